"""What `sam build` makes and `sam deploy` deploys, on ministack with IAM enforced, against a real n8n."""

import io
import json
import re
import time
import tomllib
import uuid
import zipfile
from importlib.metadata import distributions
from urllib.parse import urlencode

import httpx
import pytest

from runcap_cli.local import gateway
from runcap_cli.local.server import Request, Server
from tests.support import template
from tests.support.local import eventually
from tests.support.providers import Providers, json_response, price
from tests.system import tools
from tests.system import workflows as w
from tests.system.deployed import Deployed
from tests.system.n8n import RealN8n

PATIENCE = 90  # seconds; the sweep comes once a minute
AARCH64 = 183  # in an ELF header
UNCHECKED_HASH = 1  # in a .pyc header
SERVICES = ("dynamodb", "secretsmanager", "sns", "sqs")
ADDRESSES = """
import sys, botocore.session

for service in sys.argv[1:]:
    print(botocore.session.get_session().create_client(service, "eu-west-1").meta.endpoint_url)
"""
PROBE = """
import botocore.session

def handler(event, context):
    client = botocore.session.get_session().create_client(event["service"])
    try:
        getattr(client, event["operation"])(**event["request"])
    except client.exceptions.ClientError as error:
        return error.response["Error"]["Code"]
    return "allowed"
"""


@pytest.fixture(scope="module")
def n8n(tmp_path_factory):
    with RealN8n(tmp_path_factory.mktemp("n8n")) as started:
        yield started


@pytest.fixture(scope="module")
def provider():
    with Server(Providers()) as server:
        yield server


@pytest.fixture(scope="module")
def chat():
    """The alert webhook."""

    def receive(request):
        server.texts.append(json.loads(request.body)["text"])
        return json_response({})

    with Server(receive) as server:
        server.texts = []
        yield server


@pytest.fixture(scope="module")
def deployed(tmp_path_factory, n8n, chat):
    secrets = {"N8N_API_KEY": n8n.api_key, "RUNCAP_ALERT_WEBHOOK": chat.url}
    with Deployed(tmp_path_factory.mktemp("project"), n8n.url, **secrets) as stack:
        yield stack


@pytest.fixture
def stack(deployed):
    yield deployed
    # The functions carry on past some failures, so a missing permission can show only in their log.
    assert [line for line in deployed.log_lines() if "AccessDenied" in line] == []


def publish(stack, n8n, entry, *nodes, more="", change=lambda workflow: None, **options):
    """A workflow of these nodes, with this entry in the configuration. Its id, and its webhook's path."""
    path = uuid.uuid4().hex
    workflow = w.chain(w.webhook(path), *nodes, **options)
    change(workflow)
    workflow_id = n8n.publish(workflow)
    stack.configure(f"""
        defaults: {{settle: 1s, long_settle: 1s}}
        workflows: {{{workflow_id}: {{webhook: "{path}", {entry}}}}}
        prices: {{services: {{search: {{per_call: 0.25}}}}}}
        {more}
    """)
    return workflow_id, path


def charge(stack):
    return w.charge(stack.url, stack.machine_key, "search")


def terminate(stack):
    return w.machine_call("Terminate", stack.url, stack.machine_key, "terminate", reason="Enough")


def ended(stack, **query):
    """The one run that the query finds, once it has ended."""

    def look():
        return [run for run in stack.get("/runs", **query) if run["ended_at"]]

    [run] = eventually(look, PATIENCE, pause=0.5)
    return run


def sweep_metrics(stack):
    return [json.loads(line) for line in stack.log_lines() if '"Sweeps"' in line]


def test_the_default_layer_is_for_arm64_with_locked_versions_and_bytecode(tmp_path):
    site = tools.build(tmp_path, "arm64") / "CoreLayer/python"

    assert template.template()["Globals"]["Function"]["Architectures"] == ["arm64"]
    assert {int.from_bytes(path.read_bytes()[18:20], "little") for path in site.rglob("*.so")} == {AARCH64}
    for source in site.rglob("*.py"):
        bytecode = source.parent / "__pycache__" / f"{source.stem}.cpython-313.pyc"
        assert bytecode.read_bytes()[4] == UNCHECKED_HASH
    locked = {(p["name"], p["version"]) for p in tomllib.loads((tmp_path / "uv.lock").read_text())["package"]}
    shipped = {(re.sub("[_.]", "-", d.name.lower()), d.version) for d in distributions(path=[str(site)])}
    assert shipped < locked
    assert "moto" not in dict(shipped)
    assert list(site.glob("runcap/**/*.html"))
    # botocore's data is trimmed, and no other test has it work out one of AWS's own addresses.
    env = {"PYTHONPATH": str(site), "AWS_ACCESS_KEY_ID": "none", "AWS_SECRET_ACCESS_KEY": "none"}
    addresses = tools.run(tools.python313(), "-sBc", ADDRESSES, *SERVICES, env=env).split()
    assert addresses == [f"https://{service}.eu-west-1.amazonaws.com" for service in SERVICES]


def test_the_machine_api_takes_the_key_that_setup_printed_and_no_other(stack):
    assert stack.machine.post("/api/machine/health").json() == {"data": {"status": "ok"}}
    wrong = stack.machine.post("/api/machine/health", headers={"Authorization": "Bearer rcm_wrong"})
    assert wrong.status_code == 401


def test_a_loop_takes_the_flag_and_is_rolled_up_and_alerted(stack, n8n, chat):
    sqs, sns = stack.aws.client("sqs"), stack.aws.client("sns")
    inbox = sqs.create_queue(QueueName="inbox")["QueueUrl"]
    arn = sqs.get_queue_attributes(QueueUrl=inbox, AttributeNames=["QueueArn"])["Attributes"]["QueueArn"]
    may_send = {"Effect": "Allow", "Principal": {"Service": "sns.amazonaws.com"}, "Action": "sqs:SendMessage"}
    policy = json.dumps({"Statement": [may_send | {"Resource": arn}]})
    sqs.set_queue_attributes(QueueUrl=inbox, Attributes={"Policy": policy})
    sns.subscribe(TopicArn=stack.resources["AlertTopic"], Protocol="sqs", Endpoint=arn)
    condition = {"leftValue": "={{ $json.data.abort }}", "operator": {"type": "boolean", "operation": "true"}}
    check = w.node("Abort", "if", 2.2, conditions={"combinator": "and", "conditions": [condition]})

    def else_go_on(workflow):
        workflow["connections"]["Abort"]["main"].append([{"node": "Charge", "type": "main", "index": 0}])

    nodes = charge(stack), check, terminate(stack), w.fail()
    budget = "budgets: [{period: month, max_cost: 100}]"
    workflow, path = publish(stack, n8n, "max_cost: 1", *nodes, more=budget, change=else_go_on)
    execution = n8n.trigger(path)

    run = ended(stack, execution=execution)
    assert (run["state"], run["stop_reason"], run["cost_consumed"]) == ("terminated", "cost", 1)
    assert n8n.execution(execution)["status"] in ("error", "canceled")
    eventually(lambda: [row["cost"] for row in stack.get("/reports", workflow=workflow)] == [1], PATIENCE)
    eventually(lambda: any(run["id"] in text for text in chat.texts), PATIENCE)
    [mail] = eventually(lambda: sqs.receive_message(QueueUrl=inbox).get("Messages"), PATIENCE)
    assert f"{stack.printed['RUNCAP_URL']}/console/runs/{run['id']}" in json.loads(mail["Body"])["Message"]


def test_a_workflow_that_terminates_and_goes_on_is_stopped(stack, n8n):
    _, path = publish(stack, n8n, "max_cost: 1", terminate(stack), w.wait(3600))
    execution = n8n.trigger(path)

    run = ended(stack, execution=execution)
    assert (run["state"], run["stop_reason"], run["stop_note"]) == ("terminated", "workflow", "Enough")
    assert n8n.execution(execution)["status"] == "canceled"


def test_a_hung_run_is_stopped_at_its_deadline(stack, n8n):
    _, path = publish(stack, n8n, "max_time: 8s", charge(stack), w.wait(3600))
    execution = n8n.trigger(path)

    run = ended(stack, execution=execution)
    assert (run["state"], run["stop_reason"], run["cost_consumed"]) == ("terminated", "time", 0.25)
    assert n8n.execution(execution)["status"] == "canceled"


def test_the_gate_refuses_a_loop_of_model_calls_at_its_limit(stack, n8n, provider):
    url = f"={stack.gate_url}/{{{{ $execution.id }}}}/openai/v1/chat/completions"
    ask = w.post("Ask", url, {"model": "gpt-4o", "messages": [], "max_tokens": 1000}, "sk-mock")
    limit, mock = 3 * price("gpt-4o"), f"providers: {{openai: {{url: '{provider.url}'}}}}"
    _, path = publish(stack, n8n, f"max_cost: {limit}", ask, w.wait(0.1), more=mock, loop_to="Ask")
    execution = n8n.trigger(path)

    run = ended(stack, execution=execution)
    assert (run["state"], run["stop_reason"], run["cost_consumed"]) == ("terminated", "cost", float(limit))
    assert provider.respond.bill == limit
    assert n8n.execution(execution)["status"] in ("error", "canceled")


def test_an_operator_terminates_a_launched_run_and_the_queued_one_follows(stack, n8n):
    workflow, _ = publish(stack, n8n, "concurrency: 1", charge(stack), w.wait(3600))
    launches = (stack.operator.post(f"/workflows/{workflow}/runs") for _ in range(2))
    first, second = (launch.json()["data"]["id"] for launch in launches)

    for run_id in (first, second):
        eventually(lambda run_id=run_id: stack.get(f"/runs/{run_id}")["steps"], PATIENCE, pause=0.5)
        assert stack.operator.post(f"/runs/{run_id}/terminate").json()["data"]["state"] == "stopping"

    eventually(lambda: stack.get(f"/runs/{second}")["ended_at"], PATIENCE, pause=0.5)
    assert [run["state"] for run in stack.get("/runs", workflow=workflow)] == ["terminated"] * 2
    assert [execution["status"] for execution in n8n.executions(workflow)] == ["canceled"] * 2


def test_the_console_serves_its_sign_in_page(stack):
    with httpx.Client(base_url=stack.url, trust_env=False, timeout=30) as browser:
        page = browser.get(browser.get("/console").headers["location"])
        assert page.status_code == 200
        assert 'name="key"' in page.text
        assert "; Secure" in page.headers["set-cookie"]
        stylesheet = browser.get(re.search(r'href="(/console/[^"]+\.css[^"]*)"', page.text)[1])
        assert stylesheet.headers["content-type"].startswith("text/css")


class Visitor:
    """ministack leaves `cookies` out of its events, so the function is given API Gateway's own."""

    def __init__(self, stack):
        self._stack, self._cookies, self._domain = stack, {}, httpx.URL(stack.printed["RUNCAP_URL"]).host

    def get(self, path):
        reply = self._send("GET", path, {}, {})
        if token := re.search(r'name="csrf" value="(.+?)"', reply["body"]):
            self._token = token[1]
        return reply

    def post(self, path, origin=None, **form):
        headers = {"origin": origin or f"https://{self._domain}"}
        return self._send("POST", path, headers, form | {"csrf": self._token})

    def _send(self, method, path, headers, form):
        headers["host"] = self._domain
        headers["cookie"] = "; ".join(f"{name}={value}" for name, value in self._cookies.items())
        event = gateway.to_event(Request(method, f"/console{path}", "", headers, urlencode(form).encode()))
        event["requestContext"]["domainName"] = self._domain
        reply = self._stack.invoke("OperatorFunction", json.dumps(event))
        self._cookies.update(each.partition(";")[0].split("=") for each in reply["cookies"])
        return reply


def test_a_signed_in_operator_sees_each_page_of_the_console(stack):
    visitor = Visitor(stack)
    visitor.get("/sign-in")
    cookies = visitor.post("/sign-in", key=stack.operator_key)["cookies"]
    assert {each.endswith("; Secure") for each in cookies} == {True}
    for path in ("", "/runs", "/workflows", "/budgets", "/reports"):
        assert visitor.get(path)["statusCode"] == 200, path
    assert f"https://{stack.resources['HttpApi']}.execute-api." in visitor.get("/setup")["body"]
    assert visitor.post("/pause", "https://elsewhere.invalid", target="everything")["statusCode"] == 403
    assert stack.get("/pauses") == []
    visitor.post("/sign-out")
    assert visitor.get("")["statusCode"] == 303


def test_a_revoked_key_is_refused_by_warm_functions_within_thirty_seconds(stack):
    def status(function, method, path, scope):
        request = Request(method, path, "", {"authorization": f"Bearer {keys[scope]}"}, b"{}")
        return stack.invoke(function, json.dumps(gateway.to_event(request)))["statusCode"]

    made = {
        s: stack.operator.post("/keys", json={"name": f"leaving-{s}", "scope": s})
        for s in ("machine", "viewer")
    }
    keys = {scope: reply.json()["data"]["key"] for scope, reply in made.items()}
    calls = [
        ("LogsFunction", "POST", "/api/machine/workflow-executions/none/logs", "machine"),
        ("OperatorFunction", "GET", "/api/v1/runs", "viewer"),
    ]
    assert 401 not in [status(*call) for call in calls]
    for scope in keys:
        assert stack.operator.delete(f"/keys/leaving-{scope}").status_code == 200
    time.sleep(30)
    assert [status(*call) for call in calls] == [401, 401]


def test_doctor_finds_no_failure(stack):
    stack.configure("defaults: {max_cost: 1}")
    # A viewer's doctor makes no call to the gate, whose host here is one of AWS's.
    key = stack.operator.post("/keys", json={"name": "onlooker", "scope": "viewer"}).json()["data"]["key"]
    eventually(lambda: sweep_metrics(stack), PATIENCE, pause=2)

    findings = stack.runcap("doctor", RUNCAP_URL=stack.url, RUNCAP_OPERATOR_KEY=key)
    statuses = {each["check"]: each["status"] for each in findings}
    assert {statuses[check] for check in ("stack", "gate", "n8n", "scopes", "sweep")} == {"ok"}, findings
    assert statuses["probes"] == "not_checked"


def test_doctor_proves_the_gate_the_queue_and_the_stream(stack, provider):
    def tell_operator(variables):
        stack.aws.client("lambda").update_function_configuration(
            FunctionName=stack.resources["OperatorFunction"], Environment={"Variables": variables}
        )
        eventually(lambda: stack.get("/connections")["gate_url"] == variables["GATE_URL"].rstrip("/"))

    stack.configure(f"providers: {{openai: {{url: '{provider.url}'}}}}")
    deployed = stack.function("OperatorFunction")["Environment"]["Variables"]
    tell_operator(deployed | {"GATE_URL": stack.gate_url.rpartition("/")[0]})
    try:
        findings = stack.runcap("doctor", RUNCAP_URL=stack.url, RUNCAP_OPERATOR_KEY=stack.operator_key)
    finally:
        tell_operator(deployed)
    statuses = {each["check"]: each["status"] for each in findings}
    assert {statuses[check] for check in ("gate_call", "timer", "stream")} == {"ok"}, findings


def test_the_operator_function_manages_keys_and_alerts(stack, chat):
    stack.configure("alerts: {email: operator@example.test}")
    subscribed = stack.aws.client("sns").list_subscriptions_by_topic(TopicArn=stack.resources["AlertTopic"])
    assert "operator@example.test" in [each["Endpoint"] for each in subscribed["Subscriptions"]]
    assert stack.operator.post("/alerts/test").json() == {"data": {"sns": True, "webhook": True}}
    assert stack.operator.post("/keys", json={"name": "guest", "scope": "viewer"}).status_code == 201
    assert stack.operator.delete("/keys/guest").status_code == 200


def try_as(stack, function, service, operation, **request):
    """Make one AWS call from a scratch function that has this deployed function's role."""
    functions, name, code = stack.aws.client("lambda"), f"probe-{uuid.uuid4().hex}", io.BytesIO()
    with zipfile.ZipFile(code, "w") as archive:
        archive.writestr("probe.py", PROBE)
    functions.create_function(
        FunctionName=name,
        Role=stack.function(function)["Role"],
        Runtime="python3.13",
        Handler="probe.handler",
        Timeout=30,
        Code={"ZipFile": code.getvalue()},
    )
    event = json.dumps({"service": service, "operation": operation, "request": request})
    answer = json.load(functions.invoke(FunctionName=name, Payload=event)["Payload"])
    functions.delete_function(FunctionName=name)
    return answer


@pytest.mark.parametrize(
    ("function", "operation", "table", "answer"),
    [
        ("LogsFunction", "get_item", "SettingsTable", "allowed"),
        ("LogsFunction", "update_item", "SettingsTable", "AccessDeniedException"),
        ("GateFunction", "delete_item", "LedgerTable", "AccessDeniedException"),
        ("ReconcilerFunction", "delete_item", "SettingsTable", "AccessDeniedException"),
        ("AlertsFunction", "get_item", "SettingsTable", "AccessDeniedException"),
    ],
)
def test_a_role_is_refused_what_its_code_does_not_need(deployed, function, operation, table, answer):
    item = {"TableName": deployed.resources[table], "Key": {"pk": {"S": "PROBE"}, "sk": {"S": "PROBE"}}}
    assert try_as(deployed, function, "dynamodb", operation, **item) == answer


def test_the_daily_call_that_keeps_vpc_functions_active_does_not_fail(stack):
    statuses = {}
    for target in stack.template()["Resources"]["KeepActiveRule"]["Properties"]["Targets"]:
        event = target["Input"] if isinstance(target["Input"], str) else target["Input"]["Fn::Sub"]
        reply = stack.invoke(
            target["Arn"]["Fn::GetAtt"][0], event.replace("${HttpApi}", stack.resources["HttpApi"])
        )
        statuses[target["Id"]] = reply and reply["statusCode"]
    assert statuses == {"logs": 404, "terminate": 404, "gate": 401, "operator": 303, "rollup": None}


def test_the_scheduled_sweep_sends_the_metric_that_its_alarm_watches(stack):
    name = stack.resources["SilentReconcilerAlarm"]
    [alarm] = stack.aws.client("cloudwatch").describe_alarms(AlarmNames=[name])["MetricAlarms"]

    record = eventually(lambda: sweep_metrics(stack), PATIENCE, pause=2)[0]
    [sent] = record["_aws"]["CloudWatchMetrics"]
    assert (sent["Namespace"], sent["Metrics"][0]["Name"]) == (alarm["Namespace"], alarm["MetricName"])
    assert [{"Name": name, "Value": record[name]} for name in sent["Dimensions"][0]] == alarm["Dimensions"]


def test_each_alarm_has_its_section_in_the_runbook():
    descriptions = [alarm["AlarmDescription"] for _, alarm in template.resources("AWS::CloudWatch::Alarm")]
    sections = re.findall(r"^#+ (.+)", (tools.ROOT / "docs/runbook.md").read_text(), re.MULTILINE)
    assert {re.search(r'See "(.+)" in docs/runbook.md', text)[1] for text in descriptions} <= set(sections)
