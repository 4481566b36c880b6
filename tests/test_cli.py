"""The `runcap` command, against the local stack and the stand-in for n8n."""

import csv
import json
import subprocess
import sys
from pathlib import Path

import pytest
from botocore.client import BaseClient
from botocore.exceptions import ClientError, NoCredentialsError

from runcap.aws import clients
from runcap.domain.n8n_traits import N8nTraits
from runcap.environment import AwsEnvironment
from runcap.store.status import Sweep
from runcap.usecases import configuration
from runcap.usecases.sweep import sweep
from runcap.web.views.doctor import StackView
from runcap_cli.client import OperatorClient
from runcap_cli.commands import stack_checks, watching
from runcap_cli.commands.account import Deployment
from runcap_cli.config_file import load_config, parse_config
from runcap_cli.local.server import Response, Server
from runcap_cli.standin import nodes
from runcap_cli.standin.api import reply
from runcap_cli.standin.engine import Engine
from tests.support.cli import command_for
from tests.support.definitions import calls, logs, model
from tests.support.local import client, eventually, with_stand_in

CONFIG = """
defaults: {max_cost: 5, settle: 0}
workflows:
  quick: {webhook: quick, client: acme}
  costly: {webhook: costly, max_cost: 0.05}
  slow: {webhook: slow, concurrency: 1}
  odd: {webhook: odd}
prices: {services: {search: {per_call: 0.05}}}
budgets: [{period: day, max_cost: 50}]
"""
HOSTILE = "[red]x[/nope]\x1b]0;t\x07\x9b\u202e\nmax_cost: 9"
LOGS, MODEL = logs(), model("Chat", "key", model="zork-9")


def log_hostile_text(execution):
    nodes.report(execution, node_name=HOSTILE, worker_type="service", worker_slug=HOSTILE)


@pytest.fixture(scope="module")
def local():
    engine = Engine()
    engine.add("quick", nodes.charge("search"), name="Quick one", definition=[LOGS])
    engine.add("costly", nodes.charge("search"), definition=[LOGS])
    engine.add("slow", nodes.charge("search"), nodes.wait(60_000), definition=[LOGS])
    engine.add("odd", log_hostile_text, name=HOSTILE, definition=[LOGS])
    with with_stand_in(CONFIG, engine) as running:
        eventually(lambda: running.stack.app.status.last_sweep().at)
        yield running


@pytest.fixture
def runcap(local, monkeypatch, capsys, tmp_path):
    monkeypatch.setattr(watching, "POLL_SECONDS", 0.1)
    return command_for(local.stack, monkeypatch, capsys, tmp_path)


@pytest.fixture
def configure(local):
    def store(text):
        config = parse_config(text.encode())
        configuration.apply(local.stack.app, config, revision=None, on_edit="overwrite", dry_run=False)

    yield store
    store(CONFIG)


@pytest.fixture
def account(local, monkeypatch, moto_dynamodb):
    """The answers of CloudFormation and Lambda, for a stack whose tables are the local server's."""
    monkeypatch.setattr(Deployment, "table", lambda _, name: local.stack.app.table(name))
    secret = clients.client("secretsmanager").create_secret(Name=f"empty-{local.stack.app.now()}")["ARN"]
    outputs = {
        "ApiUrl": local.stack.url,
        "GateUrl": f"{local.stack.url}/gate/",
        "SettingsTable": "SettingsTable",
        "LedgerTable": "LedgerTable",
        "GateFunction": "gate",
        "ReconcilerFunction": "reconciler",
        "SecretId": secret,
    }
    stack = {
        "StackStatus": "CREATE_COMPLETE",
        "Outputs": [{"OutputKey": name, "OutputValue": value} for name, value in outputs.items()],
        "Parameters": [{"ParameterKey": "GateConcurrency", "ParameterValue": "0"}],
    }
    limits = {"ConcurrentExecutions": 10, "UnreservedConcurrentExecutions": 10}
    answers = {"DescribeStacks": {"Stacks": [stack]}, "GetAccountSettings": {"AccountLimit": limits}}
    trigger = {"UUID": "timers", "ScalingConfig": {"MaximumConcurrency": 50}}
    answers["ListEventSourceMappings"] = {"EventSourceMappings": [trigger]}
    answers["GetFunctionConcurrency"] = {"ResponseMetadata": {}}
    call_moto = BaseClient._make_api_call

    def call(aws, operation, parameters):
        if operation == "UpdateEventSourceMapping":
            return trigger.update(parameters)
        if operation == "PutFunctionConcurrency":
            limits["UnreservedConcurrentExecutions"] -= parameters["ReservedConcurrentExecutions"]
            assert limits["UnreservedConcurrentExecutions"] >= 100, "Lambda would refuse this"
            return answers["GetFunctionConcurrency"].update(parameters)
        if isinstance(answer := answers.get(operation), Exception):
            raise answer
        return answer or call_moto(aws, operation, parameters)

    monkeypatch.setattr(BaseClient, "_make_api_call", call)
    yield answers
    local.stack.app.status.change_controls(lambda controls: setattr(controls, "gate_slots", None))


def stored_secret(account):
    secret_id = account["DescribeStacks"]["Stacks"][0]["Outputs"][-1]["OutputValue"]
    return json.loads(clients.client("secretsmanager").get_secret_value(SecretId=secret_id)["SecretString"])


def findings(result, check):
    return [each for each in result.json if each["check"] == check]


def assert_plain(text):
    assert "[red]x[/nope]" in text
    assert all(character.isprintable() for character in text.replace("\n", ""))
    assert "\nmax_cost" not in text


def test_help_loads_nothing_slow():
    code = "import sys, runcap_cli.main; print(*sys.modules)"
    loaded = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True).stdout
    assert not {"httpx", "pydantic", "botocore", "yaml", "moto"} & set(loaded.split())


def test_setup_fills_a_new_stack_and_later_rotates_only_what_it_is_given(runcap, local, account, monkeypatch):
    settings = local.stack.app.settings
    settings.remove_key(next(key for key in settings.all_keys() if key.scope == "gate"))
    assert runcap("setup").code == 2

    monkeypatch.setenv("N8N_API_KEY", "first")
    monkeypatch.setenv("RUNCAP_ALERT_WEBHOOK", "http://127.0.0.1/hook")
    monkeypatch.setenv("N8N_HEADERS", "X-Token: hush")
    refused = runcap("setup")
    assert (refused.code, "JSON object" in refused.err, "hush" in refused.err) == (2, True, False)
    monkeypatch.setenv("N8N_HEADERS", '{"X-Token": "hush"}')
    first = runcap("setup", "--json").json
    assert first["RUNCAP_GATE_URL"].startswith(f"{local.stack.url}/gate/rcg_")
    assert first["RUNCAP_MACHINE_KEY"] is None  # n8n holds one already
    kept = {"webhook_secret": first["N8N_WEBHOOK_SECRET"], "alert_webhook": "http://127.0.0.1/hook"}
    kept["n8n_headers"] = {"X-Token": "hush"}
    assert stored_secret(account) == {"n8n_api_key": "first", **kept}

    monkeypatch.setenv("N8N_API_KEY", "second")
    monkeypatch.delenv("RUNCAP_ALERT_WEBHOOK")
    monkeypatch.delenv("N8N_HEADERS")
    again = runcap("setup")
    assert stored_secret(account) == {"n8n_api_key": "second", **kept}
    assert "second" not in again.out
    new_key = again.out.partition("export RUNCAP_OPERATOR_KEY=")[2].split()[0]
    for key in (first["RUNCAP_OPERATOR_KEY"], new_key):
        monkeypatch.setenv("RUNCAP_OPERATOR_KEY", key)
        assert runcap("keys", "list").code == 0


@pytest.mark.parametrize(
    ("error", "code", "words"),
    [
        (NoCredentialsError(), 3, "No AWS credentials"),
        (ClientError({"Error": {"Code": "ValidationError"}}, ""), 4, "no stack named prod in eu-west-1"),
    ],
)
def test_setup_says_why_it_cannot_find_the_stack(runcap, account, error, code, words):
    account["DescribeStacks"] = error
    result = runcap("setup", "--stack", "prod", "--region", "eu-west-1")
    assert result.code == code
    assert words in result.err


def test_init_asks_again_after_a_bad_answer_and_writes_a_file_that_applies(runcap):
    result = runcap("init", typed="lots\n$2\n\nnobody\nops@example.com\ny\n")
    assert "Quick one" in result.out
    assert "'lots' is not an amount" in result.err
    assert load_config(Path("runcap.yaml")).written() == {
        "defaults": {"max_cost": "2.00", "mode": "observe"},
        "budgets": [{"period": "day", "max_cost": "100.00", "mode": "observe"}],
        "alerts": {"email": "ops@example.com"},
        "workflows": {"costly": {}, "odd": {}, "quick": {}, "slow": {}},
    }
    assert '  "quick": {}  # Quick one. To launch it' in Path("runcap.yaml").read_text()
    assert "2. `runcap connect`" in result.out
    assert_plain(result.out)
    assert_plain(Path("runcap.yaml").read_text())
    assert runcap("apply", "--dry-run").code == 0
    assert runcap("init").code == 5


def test_init_takes_its_answers_as_options(runcap):
    options = ["--daily-budget", "none", "--email", "none", "--enforce", "--json"]
    assert runcap("init", "--max-cost", "1,5", *options).code == 2
    written = runcap("init", "--max-cost", "none", *options).json["config"]
    assert (written["defaults"], "budgets" in written) == ({"max_cost": None, "mode": "enforce"}, False)


def test_init_needs_no_stack_and_gives_a_parent_no_entry(runcap, local, monkeypatch):
    monkeypatch.setattr(local.engine, "workflows", {})
    local.engine.add("parent", definition=[calls("child")])
    local.engine.add("child", definition=[MODEL])
    local.engine.add("idle")
    options = ["--max-cost", "1", "--daily-budget", "none", "--email", "none", "--enforce"]
    for name in ("RUNCAP_URL", "RUNCAP_OPERATOR_KEY"):
        monkeypatch.delenv(name)
    assert "1. `runcap local --config first.yaml`" in runcap("init", "first.yaml", *options).out
    monkeypatch.setenv("N8N_URL", local.stack.app.env.n8n_url)
    monkeypatch.setenv("N8N_API_KEY", local.n8n.api_key)
    assert runcap("init", *options, "--json").json["config"]["workflows"] == {"child": {}}
    assert '  # "parent": {}  # parent' in Path("runcap.yaml").read_text()


def test_commands_find_the_runcap_local_of_their_folder(runcap, local, monkeypatch):
    for name in ("RUNCAP_URL", "RUNCAP_OPERATOR_KEY"):
        monkeypatch.delenv(name)
    assert runcap("keys", "list").code == 2
    Path(".runcap").mkdir()
    variables = f"RUNCAP_URL={local.stack.url}\nRUNCAP_OPERATOR_KEY={local.stack.operator_key}\n"
    Path(".runcap/runcap.env").write_text(variables)
    assert runcap("keys", "list").code == 0


def test_apply_shows_the_difference_before_it_stores_anything(runcap, local, configure):
    Path("runcap.yaml").write_text(CONFIG.replace("max_cost: 5,", "max_cost: 7,"))
    assert "defaults.max_cost 5.00 7.00" in " ".join(runcap("apply", "--dry-run").out.split())
    assert runcap("apply", typed="n\n").code == 1
    assert runcap("apply", "--json").json["changes"][0]["before"] == "5.00"
    assert runcap("apply").out == "No changes.\n"


def test_apply_undoes_a_console_edit_only_when_told_to(runcap, local, configure):
    def limit():
        return local.operator.get("/config").json()["data"]["config"]["workflows"]["costly"]["max_cost"]

    Path("runcap.yaml").write_text(CONFIG)
    configuration.set_limits(local.stack.app, "costly", {"max_cost": "3"}, "dana")
    refused = runcap("apply", "--yes")
    assert refused.code == 5
    assert "dana set this in the console" in refused.out
    assert runcap("apply", "--console-edits", "keep").code == 0
    assert runcap("apply", typed="\ny\n").code == 0
    assert limit() == "3.00"
    assert runcap("apply", "--console-edits", "overwrite").code == 0
    assert limit() == "0.05"


def test_apply_stores_nothing_over_a_change_made_while_it_asked(runcap, local, configure, monkeypatch):
    Path("runcap.yaml").write_text("defaults: {max_cost: 7}")
    monkeypatch.setattr("typer.confirm", lambda *_, **__: configure("defaults: {max_cost: 8}"))
    assert runcap("apply", typed="").code == 5
    assert local.operator.get("/config").json()["data"]["config"] == {"defaults": {"max_cost": "8.00"}}


def test_a_run_is_started_followed_listed_and_reported(runcap, local):
    Path("input.json").write_text('{"lead": 7}')
    started = runcap("runs", "start", "quick", "--input", "@input.json", "--json").json
    eventually(lambda: local.engine.history[-1].status == "success")
    assert local.engine.history[-1].body["workspace_snapshot"] == {"lead": 7}
    sweep(local.stack.app)
    watched = runcap("runs", "watch", started["id"])
    assert watched.code == 0
    assert "completed  $0.05 / $5.00" in watched.out
    assert started["id"] in runcap("runs", "list", "--workflow", "quick", "--state", "completed").out
    assert [step["cost"] for step in runcap("runs", "show", started["id"], "--json").json["steps"]] == [0.05]

    report = ("report", "--by", "client,model", "--client", "acme")
    eventually(lambda: runcap(*report, "--json").json["total"]["cost"] == 0.05, pause=0.2)
    assert "acme search $0.05 1 Total $0.05 1" in " ".join(runcap(*report).out.split())
    assert list(csv.reader(runcap(*report, "--csv").out.splitlines()))[1][:3] == ["acme", "search", "0.05"]
    assert "everything day" in " ".join(runcap("budgets").out.split())


def test_following_a_run_that_is_stopped_exits_1(runcap):
    result = runcap("runs", "start", "costly", "--wait", "--json")
    last = json.loads(result.out.splitlines()[-1])
    assert (result.code, last["state"], last["stop_reason"]) == (1, "terminated", "cost")


def test_runs_are_terminated_singly_and_by_workflow(runcap):
    running, *queued = (runcap("runs", "start", "slow", "--json").json["id"] for _ in range(3))
    assert runcap("runs", "attest", queued[0]).code == 5
    assert "terminated (operator)" in runcap("runs", "terminate", queued[0], "--reason", "Wrong list").out
    assert "Wrong list" in runcap("runs", "show", queued[0]).out
    asked = runcap("runs", "terminate", "--workflow", "slow", "--force", "--json").json["runs"]
    assert sorted(asked) == sorted([running, queued[1]])
    assert runcap("runs", "show", running, "--json").json["run"]["abort"]
    assert len(runcap("runs", "list", "--workflow", "slow", "--limit", "2", "--json").json) == 2


def test_watching_live_runs_ends_with_ctrl_c(runcap, monkeypatch):
    run_id = runcap("runs", "start", "slow", "--json").json["id"]

    def interrupt(_):
        raise KeyboardInterrupt

    monkeypatch.setattr(watching, "time", type("Clock", (), {"sleep": interrupt}))
    result = runcap("runs", "watch")
    assert (result.code, result.err) == (130, "")
    assert run_id in result.out


def test_text_from_a_workflow_stays_text(runcap):
    run_id = runcap("runs", "start", "odd", "--json").json["id"]
    eventually(lambda: "nope" in runcap("report", "--by", "model").out, pause=0.2)
    eventually(lambda: runcap("runs", "show", run_id, "--json").json["steps"])
    for arguments in (["runs", "show", run_id], ["report", "--by=model"], ["report", "--by=model", "--csv"]):
        assert_plain(runcap(*arguments).out)
    assert_plain(runcap("doctor").out)


def test_a_pause_refuses_a_launch_until_it_is_resumed(runcap):
    assert "client acme" in runcap("pause", "--client", "acme", "--reason", "Unpaid").out
    refused = runcap("runs", "start", "quick")
    assert refused.code == 5
    assert "Unpaid" in refused.err
    assert "client acme" in runcap("resume").out
    assert runcap("resume", "--client", "acme").out == "Nothing is paused.\n"


def test_a_key_works_within_its_scope_until_it_is_revoked(runcap, local, monkeypatch):
    secret = runcap("keys", "create", "Dana B", "--scope", "viewer").out.strip()
    assert "never" in next(line for line in runcap("keys", "list").out.splitlines() if "Dana B" in line)
    with monkeypatch.context() as viewer:
        viewer.setenv("RUNCAP_OPERATOR_KEY", secret)
        assert runcap("pause").code == 3
        listed = runcap("keys", "list", "--json")
    assert secret not in listed.out
    assert next(key for key in listed.json if key["name"] == "Dana B")["last_used_at"]
    assert runcap("keys", "revoke", "Dana B").code == 0
    with client(local.stack.url, secret) as revoked:
        assert revoked.get("/api/v1/runs").status_code == 401


def test_a_test_alert_exits_1_when_a_channel_refuses_it(runcap, local, monkeypatch):
    result = runcap("alerts", "test")
    assert (result.code, "no channel" in result.err, "SNS" in result.out) == (1, True, False)
    statuses = iter([200, 500])
    with Server(lambda request: Response(next(statuses), [], b"")) as slack:
        monkeypatch.setattr(local.stack.app.cache.secrets(), "alert_webhook", slack.url)
        assert runcap("alerts", "test", "--json").json == {"webhook": True}
        result = runcap("alerts", "test")
    assert (result.code, "did not take it" in result.out) == (1, True)


def test_doctor_passes_a_sound_local_stack_without_calling_aws(runcap, account):
    account["DescribeStacks"] = AssertionError("AWS was called")
    result = runcap("doctor", "--json")
    status = {each["check"]: each["status"] for each in result.json}
    assert result.code == 0
    assert {status[check] for check in ("stack", "concurrency", "gate")} == {"not_checked"}
    assert {status[check] for check in ("n8n", "scopes", "workflows", "protection", "sweep")} == {"ok"}


def test_doctor_finds_each_fault_of_the_configuration(runcap, local, configure, monkeypatch):
    monkeypatch.setattr(local.engine, "workflows", dict(local.engine.workflows))
    monkeypatch.setattr(local.stack.app.status, "last_sweep", lambda: Sweep(at=1))
    local.engine.add("parent", definition=[LOGS, calls("middle")])
    local.engine.add("middle", definition=[calls("child"), calls("parent")])
    local.engine.add("child", definition=[MODEL])
    configure("defaults: {max_cost: 5}\nworkflows: {gone: {}, parent: {}, child: {max_cost: 1}}")
    result = runcap("doctor", "--json")
    assert result.code == 1
    for check, words in {
        "workflows": "Workflow gone",
        "protection": "not metered: Chat (not connected)",
        "children": '(child) does not keep its max_cost when "parent"',
        "prices": "zork-9 has no price",
        "sweep": "last sweep was",
        "budget": "No budget",
        "alerts": "no channel",
    }.items():
        assert any(words in each["text"] and each["mend"] for each in findings(result, check)), check


def test_doctor_names_a_missing_scope_and_an_absent_n8n(runcap, local, monkeypatch):
    monkeypatch.setattr(
        local.n8n,
        "fault",
        lambda request: reply(403, {"message": "Forbidden"}) if "stop" in request.path else None,
    )
    assert findings(runcap("doctor", "--json"), "scopes")[0]["text"] == "n8n's key lacks execution:stop."
    monkeypatch.setattr(local.n8n, "fault", lambda _: reply(503, {}))
    result = runcap("doctor", "--json")
    assert (result.code, findings(result, "n8n")[0]["status"]) == (1, "failed")
    assert findings(result, "workflows")[0]["status"] == "not_checked"


def test_doctor_checks_as_much_of_a_deployed_stack_as_the_credentials_allow(
    runcap, local, account, monkeypatch
):
    def statuses():
        return [each["status"] for each in runcap("doctor", "--json").json[:3]]

    on_aws = {"aws_lambda_function_name": "operator", "aws_region": "us-east-1", "stack_name": "runcap"}
    monkeypatch.setattr(
        local.stack.app, "env", AwsEnvironment.model_construct(**dict(local.stack.app.env), **on_aws)
    )
    monkeypatch.setattr(OperatorClient, "probe", lambda _: [])  # this stack has no queue to try
    stack = account["DescribeStacks"]["Stacks"][0]
    assert statuses() == ["ok", "warning", "failed"]
    stack["StackStatus"], stack["Parameters"][0]["ParameterValue"] = "UPDATE_ROLLBACK_FAILED", "200"
    account["GetFunctionConcurrency"]["ReservedConcurrentExecutions"] = 200
    assert statuses() == ["failed", "ok", "ok"]
    account["GetAccountSettings"] = ClientError({"Error": {"Code": "AccessDenied"}}, "")
    assert statuses() == ["failed", "not_checked", "not_checked"]
    stack["Outputs"][1]["OutputValue"] = "https://another.example.com"
    assert statuses() == ["not_checked"] * 3


@pytest.mark.parametrize(
    ("arguments", "code", "words"),
    [
        (["runs", "list", "--state", "x"], 2, "state: should be 'queued'"),
        (["runs", "list", "--workflow", "\udcff"], 2, "not valid text"),
        (["runs", "show", "nothing"], 4, "no such run"),
        (["runs", "show", ".."], 2, "not an id"),
        (["runs", "start", "quick", "--input", "{"], 2, "not JSON"),
        (["runs", "start", "quick", "--input", "NaN"], 2, "not JSON"),
        (["runs", "start", "quick", "--input", "@absent"], 2, "No such file"),
        (["runs", "terminate"], 2, "Give either RUN"),
        (["runs", "terminate", "r1", "--workflow", "slow"], 2, "Give either RUN"),
        (["apply"], 2, "runcap.yaml: No such file"),
        (["report", "--from", "May"], 2, "from: should be a date"),
        (["pause", "--workflow", ""], 2, "not an n8n workflow id"),
        (["keys", "create", "operator", "--scope", "viewer"], 5, "already"),
    ],
)
def test_a_mistake_gets_one_line_and_an_exit_code(runcap, arguments, code, words):
    result = runcap(*arguments)
    assert (result.code, result.out, result.err.count("\n")) == (code, "", 1)
    assert words in result.err


@pytest.mark.parametrize(
    ("name", "value", "code"),
    [
        ("RUNCAP_URL", "", 2),
        ("RUNCAP_URL", "example.com", 2),
        ("RUNCAP_OPERATOR_KEY", "wrong", 3),
        ("RUNCAP_OPERATOR_KEY", "rco_\u2026", 3),
    ],
)
def test_a_bad_environment_gets_an_exit_code(runcap, monkeypatch, name, value, code):
    monkeypatch.setenv(name, value)
    assert runcap("budgets").code == code


def test_an_address_that_is_not_runcap_exits_6(runcap, monkeypatch):
    with Server(lambda _: Response(200, [], b"<html>")) as other:
        monkeypatch.setenv("RUNCAP_URL", other.url)
        assert "not as runcap does" in runcap("budgets").err
    result = runcap("budgets")
    assert result.code == 6
    assert "No answer" in result.err


def test_a_withheld_stop_is_sent_only_on_a_yes(runcap, local):
    local.engine.add("unheld", nodes.charge("search"), nodes.wait(60_000))
    execution = local.engine.start("unheld", held=False)
    run = eventually(lambda: runcap("runs", "list", "--execution", execution.id, "--json").json)[0]["id"]
    runcap("runs", "terminate", run, "--force")
    eventually(lambda: "n8n cannot stop execution" in runcap("runs", "show", run).out)
    refused = [runcap("runs", "stop-anyway", run).code, runcap("runs", "stop-anyway", run, typed="n\n").code]
    assert (refused, execution.status) == ([2, 1], "running")
    assert runcap("runs", "stop-anyway", run, "--yes").code == 0
    eventually(lambda: execution.status == "canceled")
    eventually(lambda: runcap("runs", "attest", run).code == 0)
    local.stack.app.status.change_controls(lambda controls: setattr(controls, "n8n", N8nTraits()))
    local.stack.app.cache.forget_controls()


def test_terminating_a_sub_workflow_names_the_way_to_its_parents(runcap, local):
    local.engine.add("inner", nodes.wait(60_000))
    local.engine.add("outer", nodes.sub_workflow("inner"))
    root = local.engine.start("outer")
    eventually(lambda: local.engine.history[-1].parent is root)
    assert "--include-parents" in runcap("runs", "terminate", "--workflow", "inner").err
    assert (
        "Runs asked to stop: 1."
        in runcap("runs", "terminate", "--workflow", "inner", "--include-parents").out
    )
    eventually(lambda: root.status == "canceled")


def test_budgets_shows_who_has_spent_most_and_what_is_exempt(runcap, local, configure):
    configure(
        "workflows: {chat: {}, watched: {mode: observe}}\nprices: {services: {search: {per_call: 0.05}}}\n"
        "budgets: [{workflow: chat, period: month, max_cost: 0.10, per: body.user},"
        " {workflow: watched, period: month, max_cost: 0}]"
    )
    local.engine.add("chat", nodes.charge("search"))
    for user in ("ann", "ann", HOSTILE):
        local.engine.start("chat", {"user": user})
    eventually(lambda: "spent by 1 of 2" in runcap("budgets").out, pause=0.2)
    shown = runcap("budgets").out
    assert "\n\nWho has spent most in the present month, for workflow chat:\n" in shown
    assert "ann $0.10 refused" in " ".join(shown.split())
    assert "\n\nThe budget for workflow watched does not stop observed workflows: watched.\n" in shown
    assert_plain(shown)


def test_setup_says_how_to_get_past_a_first_deployment_that_rolled_back(runcap, account):
    account["DescribeStacks"]["Stacks"][0] |= {"StackStatus": "ROLLBACK_COMPLETE", "Outputs": []}
    assert "run `sam delete`" in " ".join(runcap("setup").err.split())


@pytest.mark.parametrize(
    ("quota", "reserved", "slots", "timers"),
    [(10, None, 5, 2), (50, None, 25, 10), (120, None, 60, 24), (150, 50, None, 50), (1000, 200, None, 50)],
)
def test_doctor_fails_until_setup_has_shared_out_the_accounts_concurrency(
    runcap, local, account, monkeypatch, quota, reserved, slots, timers
):
    def verdicts():
        found = stack_checks.check(StackView(name="runcap", region="us-east-1", gate_url=gate_url))
        return {each.check: each.status for each in found}

    gate_url, limits = f"{local.stack.url}/gate", account["GetAccountSettings"]["AccountLimit"]
    limits.update(dict.fromkeys(limits, quota))
    monkeypatch.setenv("N8N_API_KEY", "key")
    assert verdicts()["gate"] == "failed"

    for _ in range(2):
        assert f"At most {reserved or slots} model calls and {timers} timers" in runcap("setup").out
        assert verdicts() == {"stack": "ok", "concurrency": "ok" if reserved else "warning", "gate": "ok"}
    [trigger] = account["ListEventSourceMappings"]["EventSourceMappings"]
    assert trigger["ScalingConfig"] == {"MaximumConcurrency": timers}
    assert account["GetFunctionConcurrency"].get("ReservedConcurrentExecutions") == reserved
    assert local.stack.app.status.controls().gate_slots == slots
