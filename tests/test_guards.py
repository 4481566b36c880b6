"""Narrow guards, each of which matters only at one moment or on one boundary."""

from functools import partial

import httpx

from runcap_cli.standin import nodes
from runcap_cli.standin.api import reply

HOUR = 3_600_000


def n8n_down(rig):
    rig.n8n.fault = lambda request: reply(503, {})


def hold_of(rig, **fields):
    """What a call holds, read from what is charged when its reply is lost."""

    def lose_reply(request):
        raise httpx.ReadError("connection reset")

    execution, rig.providers.override = rig.start(), lose_reply
    rig.chat(execution, **fields)
    rig.providers.override = lambda request: None
    return rig.run(execution)["cost_consumed"]


def test_a_gate_call_that_slips_in_before_the_ending_write_keeps_the_run_live(make_rig):
    rig = make_rig(sweeps=False)
    execution = rig.start()
    rig.chat(execution)
    rig.finish(execution)
    rig.providers.latency, plain_io = 30_000, rig.io

    def io(service, operation, request, do):
        if operation == "update_item" and {"S": "completed"} in request["ExpressionAttributeValues"].values():
            rig.io = plain_io
            rig.world.spawn(partial(rig.chat, execution))
            rig.world.sleep(10)
        return do()

    rig.io = io
    rig.advance(20)
    run = rig.run(execution)
    assert (rig.io is plain_io, run["calls_in_flight"], run["state"]) == (True, 1, "running")


def test_a_sub_workflow_that_turns_from_canceled_to_running_is_stopped_again(rig):
    root = rig.start()
    child = rig.engine.start("flow", mode="integrated", parent=root)
    rig.advance(0.1)
    rig.log_step(child)
    rig.terminate(root)
    rig.advance(1.5)
    assert [each["status"] for each in rig.run(root)["executions"]] == ["canceled", "canceled"]
    child.status, child.halted = "running", False
    rig.advance(3)
    assert child.status == "canceled"


def test_a_run_with_a_gate_call_in_flight_cannot_be_attested(rig):
    execution, rig.providers.latency = rig.start(), 100_000
    rig.world.spawn(partial(rig.chat, execution))
    rig.advance(1)
    n8n_down(rig)
    rig.advance(10)
    refusal = rig.operator.post(f"/runs/{rig.run(execution)['id']}/attest")
    assert (refusal.status_code, rig.run(execution)["state"]) == (409, "running")
    assert "in flight" in refusal.json()["error"]["message"]


def test_a_read_sees_the_write_before_it(rig):
    execution = rig.start()
    rig.log_step(execution)
    rig.log_step(execution)
    (listed,) = rig.get("/runs")
    assert (listed["steps"], rig.run(listed["id"])["steps"], len(rig.steps(execution))) == (2, 2, 2)


def test_a_retry_does_not_lift_a_stop_that_was_asked_for_after_it_began(make_rig):
    rig = make_rig(sweeps=False)
    rig.deliver_timer = lambda body: None
    failed = rig.start("flow", nodes.charge("dime"), nodes.fail_once, nodes.request(HOUR))
    retry = rig.engine.retry(failed)
    rig.advance(20)
    n8n_down(rig)  # so the retry's request to stop is recorded before the retry itself is
    rig.post(failed, "terminate")
    rig.n8n.fault = lambda request: None
    assert rig.log_step(failed)["abort"]
    rig.advance(3)
    rig.sweep()
    assert retry.status == "canceled"


def test_holds_that_come_to_exactly_the_limit_leave_no_room(rig):
    rig.configure(f"defaults: {{max_cost: {hold_of(rig, max_tokens=5000)}}}")
    rig.advance(3)
    execution, rig.providers.latency = rig.start(), 5000
    for _ in range(2):
        rig.world.spawn(partial(rig.chat, execution, max_tokens=5000))
    rig.advance(4)
    assert rig.run(execution)["calls_in_flight"] == 1


def test_a_hold_covers_every_choice_that_is_asked_for(rig):
    assert 0.04 < hold_of(rig, max_tokens=1000, n=4) < 0.0401


def test_a_provisional_run_keeps_no_prompts_unless_every_entry_does(make_rig):
    rig = make_rig("workflows: {other: {keep_payloads: true}}")
    execution = rig.start()
    n8n_down(rig)
    rig.log_step(execution, request_payload={"prompt": "a private matter"})
    assert rig.run(execution)["provisional"]
    assert "a private matter" not in rig.stored_text()
