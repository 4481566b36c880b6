"""What AWS bills for, cuts short or lets lapse."""

import socket

import httpx
import pytest
from botocore import compat

from runcap.aws.dynamodb import DynamoDBTable
from runcap.domain.units import HOUR
from runcap.errors import Throttled
from runcap.services import Services
from runcap_cli.local import gateway
from runcap_cli.local.server import Server
from runcap_cli.standin import nodes
from runcap_cli.standin.api import reply
from tests.support.memory_dynamodb import MemoryDynamoDB
from tests.support.rig import Crash


def test_a_function_sleeps_only_for_the_deadline_of_a_live_run(make_rig):
    rig, lengths = make_rig("defaults: {max_time: 20}"), []
    deliver = rig.deliver_timer

    def timed(body):
        began_at = rig.world.now()
        deliver(body)
        lengths.append(rig.world.now() - began_at)

    rig.deliver_timer, rig.io = timed, lambda service, operation, request, do: (rig.world.sleep(1), do())[1]
    rig.start("quick", nodes.charge("dime"), nodes.complete)
    rig.advance(120)
    assert len(lengths) > 1
    assert max(lengths) < 100

    slow = rig.start("slow", nodes.charge("dime"), nodes.request(HOUR))
    rig.advance(20.1)
    assert slow.status == "canceled"


@pytest.mark.parametrize("answered", [1, 0])
def test_a_batch_read_goes_on_for_as_long_as_it_gets_somewhere(answered):
    class Sparing(MemoryDynamoDB):
        def batch_get_item(self, RequestItems):
            keys = RequestItems["t"]["Keys"]
            found = {"Responses": {"t": [key | {"fmt": {"N": "1"}} for key in keys[:answered]]}}
            return found | {"UnprocessedKeys": {"t": {"Keys": keys[answered:]}} if keys[answered:] else {}}

    table, keys = DynamoDBTable(Sparing(), "t", lambda _: None), [("p", str(n)) for n in range(150)]
    if answered:
        assert len(table.get_many(keys)) == 150
    else:
        with pytest.raises(Throttled):
            table.get_many(keys)


@pytest.mark.parametrize(("state", "mails"), [("PendingConfirmation", 2), ("arn:aws:sns:confirmed", 1)])
def test_an_alert_address_is_asked_again_until_it_has_confirmed(make_rig, state, mails):
    config = "alerts: {email: ops@example.test}"
    rig = make_rig(config)
    listed = {"Subscriptions": [{"Endpoint": "ops@example.test", "SubscriptionArn": state}]}
    rig.aws["sns"].list_subscriptions_by_topic = lambda TopicArn: listed
    rig.configure(config)
    assert len(rig.subscribed) == mails


def test_a_silent_connection_to_a_provider_is_probed_before_a_nat_would_drop_it(rig):
    with (
        Server(lambda request: reply(200, {})) as provider,
        httpx.Client(transport=Services.new_transport(rig.app)) as http,
    ):
        connection = http.get(provider.url).extensions["network_stream"].get_extra_info("socket")
        assert connection.getsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE)
        assert connection.getsockopt(socket.IPPROTO_TCP, socket.TCP_KEEPIDLE) < 350


def test_the_cli_has_what_botocore_needs_for_the_credentials_of_aws_login():
    assert compat.HAS_CRT


def dynamodb_calls(rig, *operations):
    return [request for service, each, request in rig.calls if service == "dynamodb" and each in operations]


def test_first_sight_of_a_run_takes_six_calls_to_dynamodb_at_most(make_rig):
    rig = make_rig(sweeps=False)
    rig.log_step(rig.start())
    rig.advance(10)
    execution = rig.start()
    rig.calls.clear()
    rig.log_step(execution)
    assert len([each for each in rig.calls if each[0] == "dynamodb"]) <= 6


def test_an_uneventful_run_has_its_whole_trail_and_no_write_for_it(rig):
    execution = rig.start("flow", rig.chat)
    rig.advance(30)
    assert [each["kind"] for each in rig.events(execution)] == ["execution_joined", "n8n_answer", "ended"]
    assert "EVENT#" not in rig.stored_text()


def test_stopping_many_families_reads_keys_in_step_with_their_number(make_rig):
    def keys_read(families):
        rig = make_rig("defaults: {max_time: 20}", sweeps=False)
        rig.engine.add("child", nodes.charge("dime"), nodes.request(HOUR))
        for _ in range(families):
            rig.engine.start("child", mode="integrated", parent=rig.start())
        rig.advance(30)
        assert {each.status for each in rig.engine.history} == {"canceled"}
        return str(dynamodb_calls(rig, "batch_get_item")).count("EXECUTION#")

    assert keys_read(40) <= 4.5 * keys_read(10)


def test_executions_that_were_waiting_before_a_run_began_cost_it_no_calls(make_rig):
    def calls_to_n8n(waiting):
        rig = make_rig(sweeps=False)
        rig.engine.add("patient", nodes.wait(HOUR))
        for _ in range(waiting):
            rig.engine.start("patient")
        rig.advance(1)
        execution = rig.start("flow", rig.chat)
        rig.advance(30)
        assert rig.run(execution)["state"] == "completed"
        return len(rig.n8n_calls())

    assert calls_to_n8n(600) == calls_to_n8n(0)


def with_gate_slots(rig, slots):
    rig.app.status.change_controls(lambda controls: setattr(controls, "gate_slots", slots))
    return rig.start()


def test_in_a_small_account_the_gate_turns_away_at_once_what_would_starve_the_rest(rig):
    execution, rig.providers.latency = with_gate_slots(rig, 3), 10_000

    def call():
        began_at = rig.world.now()
        return rig.chat(execution, max_tokens=1000).status_code, rig.world.now() - began_at

    for _ in range(2):
        assert sorted(rig.world.gather([call] * 8)) == [(200, 10_000)] * 3 + [(429, 0)] * 5
    assert rig.run(execution)["steps"] == 6


def test_a_refused_call_frees_its_slot_and_a_crashed_one_does_in_time(rig):
    def crash_at_the_provider(service, operation, request, do):
        if service == "provider":
            raise Crash
        return do()

    execution, usual = with_gate_slots(rig, 1), rig.io
    assert rig.chat(execution, provider="nobody").status_code == 404
    rig.io = crash_at_the_provider
    assert rig.chat(execution, max_tokens=1000).status_code == 500
    rig.io = usual
    assert rig.chat(execution).status_code == 429
    rig.advance(13 * 60)
    assert [rig.chat(execution).status_code for _ in range(2)] == [200, 200]


@pytest.fixture
def on_lambda(rig):
    """A stack whose operator function knows that it is on AWS, and can reach the gate's URL."""
    app, send = rig.services_for("functions/operator"), rig.send
    app.env = app.env.model_copy(update={"aws_lambda_function_name": "operator"})

    def with_the_gate(host, request, timeout):
        if host != "gate.test":
            return send(host, request, timeout)
        return rig.url_fault or gateway.to_response(rig.invoke("functions/gate", gateway.to_event(request)))

    rig.send, rig.url_fault = with_the_gate, None
    return rig


def unreachable(service, operation, request, do):
    if service == "provider":
        raise httpx.ConnectError("no route")
    return do()


@pytest.mark.parametrize(
    ("part", "fault", "failing", "words"),
    [
        ("url_fault", None, None, "A free call went through the gate to openai"),
        ("url_fault", reply(403, {"Message": "Forbidden"}), "gate_call", "Lambda answered 403"),
        ("io", unreachable, "gate_call", "The provider cannot be reached"),
        ("deliver_timer", lambda body: None, "timer", "did not reach the reconciler in 20 s"),
        ("deliver_batch", lambda *_: True, "stream", "did not reach the roll-up function in 20 s"),
    ],
)
def test_doctors_probes_name_the_part_that_fails_and_cost_nothing(on_lambda, part, fault, failing, words):
    rig, keys = on_lambda, on_lambda.get("/keys")
    setattr(rig, part, fault)
    findings = rig.operator.post("/doctor/probes").json()["data"]

    expected = {check: "failed" if check == failing else "ok" for check in ("gate_call", "timer", "stream")}
    assert {each["check"]: each["status"] for each in findings} == expected
    assert words in str(findings)
    assert (rig.providers.bill, rig.get("/runs"), len(rig.get("/keys"))) == (0, [], len(keys))


def test_a_stop_asks_n8n_only_for_what_is_live(make_rig):
    rig = make_rig(sweeps=False)
    execution = rig.start()
    rig.log_step(execution)
    rig.terminate(execution)
    rig.advance(2)
    assert execution.status == "canceled"
    assert not [call for call in rig.n8n_calls() if "crashed" in call.query or "canceled" in call.query]
