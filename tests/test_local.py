"""`runcap local`, as a process with a folder."""

import resource
import sqlite3
import subprocess
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from threading import Event

import httpx
import pytest

from runcap_cli.local.server import Server
from runcap_cli.standin import nodes
from runcap_cli.standin.api import Api
from runcap_cli.standin.engine import Engine
from tests.support.local import eventually
from tests.support.process import LocalProcess
from tests.support.providers import Providers, price
from tests.test_console import Browser

HOUR = 3_600_000
PRICES = "prices: {services: {dime: {per_call: 0.1}}}"


@pytest.fixture
def engine():
    engine = Engine()
    engine.add("flow", nodes.wait(HOUR))
    yield engine
    engine.kill()


@pytest.fixture
def providers():
    return Providers()


@pytest.fixture
def local(tmp_path, engine, providers):
    with Server(Api(engine)) as n8n, Server(providers) as upstream, LocalProcess(tmp_path, n8n.url) as local:

        def write_config(more="defaults: {max_cost: 100}"):
            providers = f"providers: {{openai: {{url: '{upstream.url}'}}}}"
            (tmp_path / "runcap.yaml").write_text(f"{more}\n{PRICES}\n{providers}")

        local.write_config, local.database = write_config, tmp_path / ".runcap/runcap.db"
        write_config()
        yield local


def started(engine):
    execution = engine.start("flow")
    eventually(lambda: execution.started_at, pause=0.01)
    return execution


def test_keys_sessions_and_spend_survive_a_restart_in_a_private_folder(local, engine):
    subprocess.run(["git", "init", "-q"], cwd=local.folder, check=True)
    first, execution = dict(local.start().variables), started(engine)
    assert (".runcap is new" in local.output, f"{local.url}/console" in local.output) == (True, True)
    browser = Browser(local.url)
    browser.sign_in(first["RUNCAP_OPERATOR_KEY"])
    assert (local.log(execution, "one").status_code, local.chat(execution).status_code) == (201, 200)
    local.stop()
    assert not any(
        key.rpartition("/")[2] in local.output for name, key in first.items() if name != "RUNCAP_URL"
    )

    assert (local.start().variables, "is new" in local.output) == (first, False)
    total = 0.1 + float(price("gpt-4o"))
    assert local.log(execution, "one").json()["data"]["cost_consumed"] == pytest.approx(total)
    assert eventually(lambda: local.get("/reports"))[0]["cost"] == pytest.approx(total)
    assert browser.get("/runs").url.path == "/console/runs"
    browser.http.close()
    private = local.database.parent, local.database, local.folder / "ready.env"
    assert [path.stat().st_mode & 0o777 for path in private] == [0o700, 0o600, 0o600]
    status = subprocess.run(["git", "status", "--short"], cwd=local.folder, capture_output=True, text=True)
    assert ("runcap.yaml" in status.stdout, ".runcap" in status.stdout) == (True, False)


def test_the_file_is_applied_when_it_has_changed_and_never_undoes_the_console(local):
    def limits():
        config = local.get("/config")["config"]
        return float(config["defaults"]["max_cost"]), float(config["workflows"]["flow"]["max_cost"])

    def restart():
        local.stop()
        return local.start().output

    local.write_config("defaults: {max_cost: 1}\nworkflows: {flow: {max_cost: 2}}")
    local.start()
    stored = local.get("/config")["config"] | {"defaults": {"max_cost": 3}}
    local.operator.put("/config", json={"config": stored}).raise_for_status()
    browser = Browser(local.url)
    browser.sign_in(local.variables["RUNCAP_OPERATOR_KEY"])
    browser.post("/workflows/flow/limits", max_cost="4")
    browser.http.close()
    assert ("has not changed" in restart(), limits()) == (True, (3, 4))
    local.write_config(
        "defaults: {max_cost: 5}\nworkflows: {flow: {max_cost: 2}}\nalerts: {email: a@example.com}"
    )
    output = restart()
    assert ("workflows.flow.max_cost" in output, "sends no email" in output, limits()) == (
        True,
        True,
        (5, 4),
    )
    local.write_config("defaults: {max_cots: 6}")
    assert ("serving the stored limits" in restart(), "max_cots" in local.output, limits()) == (
        True,
        True,
        (5, 4),
    )
    (local.folder / "runcap.yaml").unlink()
    assert ("There is no runcap.yaml" in restart(), limits()) == (True, (5, 4))


def test_a_first_start_with_a_mistake_makes_nothing(local):
    assert local.refusal("--url", "https://example.com/runcap")[0] == 2
    local.write_config("defaults: {max_cots: 6}")
    code, words = local.refusal()
    assert (code, "max_cots" in words, local.database.parent.exists()) == (2, True, False)


def test_a_folder_that_is_someone_elses_is_left_alone(local):
    mode = local.folder.stat().st_mode
    code, words = local.refusal("--data", ".")
    assert (code, "other files" in words, local.folder.stat().st_mode) == (2, True, mode)
    assert not (local.folder / ".gitignore").exists()


def test_a_second_server_a_damaged_file_and_a_newer_one_are_refused_with_nothing_lost(local, engine):
    local.start().log(started(engine), "one")
    code, words = local.refusal()
    assert (code, "Another `runcap local` is using .runcap" in words) == (5, True)
    local.stop()
    good = local.database.read_bytes()
    with closing(sqlite3.connect(local.database)) as connection:
        connection.execute("PRAGMA user_version = 99")
    cases = [
        (local.database.read_bytes(), "later release"),
        (b"", "damaged"),
        (b"not a database" * 100, "damaged"),
        (good[: len(good) // 2], "damaged"),
        (good[:4096] + bytes(4096) + good[8192:], "damaged"),
    ]
    for content, cause in cases:
        local.database.write_bytes(content)
        code, words = local.refusal()
        assert (code in (2, 6), cause in words, "Traceback" in words) == (True, True, False), words
        assert local.database.read_bytes() == content
    local.database.unlink()
    assert "has lost its runcap.db" in local.refusal()[1]
    local.database.write_bytes(good)
    assert local.start().get("/runs")[0]["cost_consumed"] == 0.1


def test_a_full_disk_is_named_refuses_model_calls_and_loses_nothing_that_was_answered(
    local, engine, providers
):
    execution, most = started(engine), resource.RLIM_INFINITY
    local.start(stdout=subprocess.DEVNULL)
    resource.prlimit(local.process.pid, resource.RLIMIT_FSIZE, (1_000_000, most))
    replies = [local.log(execution, f"step-{number}") for number in range(100)]
    answered = sum(reply.status_code == 201 for reply in replies)
    assert (replies[-1].status_code, "is full" in replies[-1].json()["error"]["message"]) == (503, True)
    assert (local.chat(execution).status_code, providers.requests) == (503, [])
    resource.prlimit(local.process.pid, resource.RLIMIT_FSIZE, (most, most))
    assert local.log(execution, "after").status_code == 201
    local.kill()
    assert local.start().get("/runs")[0]["steps"] > answered > 5


def test_on_sigterm_a_call_in_flight_is_charged_and_logs_are_still_taken(local, engine, providers):
    execution, release = started(engine), Event()
    providers.override = lambda request: None if release.wait(30) else 1
    local.start()
    with ThreadPoolExecutor() as pool:
        call = pool.submit(local.chat, execution)
        eventually(lambda: providers.requests)
        local.process.terminate()
        eventually(lambda: "Stopping" in local.output)
        assert eventually(lambda: local.gate.get("/1/nobody").status_code == 503)
        assert local.log(execution, "meanwhile").status_code == 201
        release.set()
        assert (call.result().status_code, local.process.wait(30)) == (200, 0)
    (run,) = local.start().get("/runs")
    assert (run["cost_consumed"], run["estimated"]) == (pytest.approx(0.1 + float(price("gpt-4o"))), False)


def test_after_a_kill_a_cut_off_call_is_charged_and_an_overdue_run_is_stopped_at_the_start(
    local, engine, providers
):
    local.write_config("defaults: {max_time: 2}")
    local.start()
    execution, providers.latency = started(engine), 3000
    with ThreadPoolExecutor() as pool:
        call = pool.submit(local.chat, execution)
        eventually(lambda: providers.requests)
        local.kill()
        assert isinstance(call.exception(), httpx.TransportError)
    time.sleep(2)
    assert execution.status == "waiting"
    (run,) = local.start().get("/runs")
    assert (run["calls_in_flight"], run["steps"], run["estimated"]) == (0, 1, True)
    eventually(lambda: execution.status == "canceled", seconds=10)
    assert eventually(lambda: "The time limit of 2s is reached" in local.output)


def test_its_urls_are_those_that_n8n_sees_and_a_revoked_first_key_stays_revoked(local):
    local.start().operator.delete("/keys/machine").raise_for_status()
    local.stop()
    variables = local.start("--url", "http://runcap:8787/", "--host", "localhost").variables
    assert variables["RUNCAP_GATE_URL"].startswith("http://runcap:8787/gate/rcg_")
    assert ("RUNCAP_MACHINE_KEY" in variables, "revoked" in local.output) == (False, True)
    assert local.machine.post("/api/machine/health").status_code == 401


def test_a_backup_taken_while_it_runs_restores_into_an_empty_folder(local, engine):
    first = dict(local.start().variables)
    local.log(started(engine), "one")
    (local.folder / "restored").mkdir()
    with closing(sqlite3.connect(local.database)) as connection:
        connection.execute("VACUUM INTO ?", [str(local.folder / "restored/runcap.db")])
    local.kill()
    assert local.start("--data", "restored").variables == first
    assert local.get("/runs")[0]["cost_consumed"] == 0.1
