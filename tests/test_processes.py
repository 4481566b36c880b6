"""What only a fresh process shows: the demo, and what `/logs` imports."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest

from runcap_cli.local.server import Server
from tests.support.providers import json_response
from tests.support.rig import ENV
from tests.support.template import APP_ROOT

RUNCAP = Path(sys.executable).with_name("runcap")


def test_the_demo_stops_three_runs_by_three_layers_and_exits_without_a_terminal():
    done = subprocess.run(
        [RUNCAP, "demo"], stdin=subprocess.DEVNULL, capture_output=True, text=True, timeout=120
    )
    assert (done.returncode, done.stderr, done.stdout.count("terminated  ")) == (0, "", 3)
    for words in ("stand-in for n8n", "1. abort flag", "2. operator", "3. reconciler", "$1.00 / $1"):
        assert words in done.stdout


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
