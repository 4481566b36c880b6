"""What only a fresh process shows: the demo, `runcap local`, and what `/logs` imports."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest

from runcap_cli.local.server import Server
from runcap_cli.local.template import APP_ROOT
from runcap_cli.standin import nodes
from runcap_cli.standin.api import API_KEY, Api
from runcap_cli.standin.engine import Engine
from tests.support.local import client, eventually
from tests.support.providers import json_response
from tests.support.rig import ENV

RUNCAP = Path(sys.executable).with_name("runcap")


def test_the_demo_stops_three_runs_by_three_layers_and_exits_without_a_terminal():
    done = subprocess.run(
        [RUNCAP, "demo"], stdin=subprocess.DEVNULL, capture_output=True, text=True, timeout=120
    )
    assert (done.returncode, done.stderr, done.stdout.count("terminated  ")) == (0, "", 3)
    for words in ("stand-in for n8n", "1. abort flag", "2. operator", "3. reconciler", "$1.00 / $1"):
        assert words in done.stdout


def test_local_serves_the_stack_and_reaches_no_aws_endpoint(tmp_path):
    engine, strays, env_file = Engine(), [], tmp_path / "runcap.env"
    (tmp_path / "runcap.yaml").write_text("defaults: {max_time: 1}")
    with (
        Server(Api(engine)) as n8n,
        Server(lambda request: strays.append(request) or json_response({})) as aws,
    ):
        env = os.environ | {
            "N8N_URL": n8n.url,
            "N8N_API_KEY": API_KEY,
            "AWS_ENDPOINT_URL": aws.url,
            "AWS_PROFILE": "x",
        }
        command = [RUNCAP, "local", "--port", "0", "--env-file", env_file]
        with subprocess.Popen(command, env=env, cwd=tmp_path, stdout=subprocess.PIPE, text=True) as process:
            try:
                eventually(env_file.exists, seconds=60)
                found = dict(line.split("=", 1) for line in env_file.read_text().splitlines())
                engine.runcap = client(found["RUNCAP_URL"], found["RUNCAP_MACHINE_KEY"])
                engine.add("flow", nodes.charge("search"), nodes.wait(3_600_000))
                execution = engine.start("flow")
                eventually(lambda: execution.status == "canceled")
                runs = (
                    client(found["RUNCAP_URL"], found["RUNCAP_OPERATOR_KEY"])
                    .get("/api/v1/runs")
                    .json()["data"]
                )
                assert (
                    engine.runcap.post(
                        f"{found['RUNCAP_GATE_URL']}/x/openai/v1/responses", json={}
                    ).status_code
                    == 400
                )
            finally:
                process.terminate()
            assert "last until it exits" in process.stdout.read()
    assert ([run["stop_reason"] for run in runs], process.returncode, strays) == (["time"], 0, [])
    assert env_file.stat().st_mode & 0o777 == 0o600


ONE_LOG = """
import json, runpy, sys
reply = runpy.run_path("functions/logs/handler.py")["handler"](json.load(sys.stdin), None)
print(json.dumps([reply["statusCode"], list(sys.modules)]))
"""
NEVER = {"httpx", "jinja2", "jwt", "yaml", "boto3", "aws_lambda_powertools", "runcap.usecases.reconciler"}


@pytest.mark.parametrize(("kind", "also_not"), [("agent", set()), ("service", {"genai_prices"})])
def test_a_log_for_a_known_run_imports_nothing_that_it_does_not_need(rig, kind, also_not):
    rig.log_step(rig.start())
    event = json.loads(
        (APP_ROOT / "events/logs-logs.json").read_text().replace("MACHINE_KEY", rig.keys["machine"])
    )
    if kind == "service":
        event["body"] = json.dumps({"external_execution_id": "1", "worker_type": kind, "worker_slug": "dime"})

    def dynamodb(request):
        operation = request.headers["x-amz-target"].rpartition(".")[2].replace("Item", "_item").lower()
        return json_response(getattr(rig.dynamodb, operation)(**json.loads(request.body)))

    rig.dynamodb.on_write = lambda table, old, new: None
    with Server(dynamodb) as server:
        env = os.environ | ENV | {"AWS_ENDPOINT_URL": server.url}
        command = [sys.executable, "-c", ONE_LOG]
        done = subprocess.run(
            command, input=json.dumps(event), env=env, cwd=APP_ROOT, capture_output=True, text=True
        )
    status, modules = json.loads(done.stdout)
    assert (status, (NEVER | also_not) & set(modules)) == (201, set())
