"""Terminating a whole workflow, attesting, and what the trail says of it all."""

import httpx
import pytest

from runcap.domain.units import HOUR, MINUTE
from runcap.usecases import access
from runcap_cli.standin import nodes
from tests.support.memory_dynamodb import error
from tests.support.rig import Crash

DIME = nodes.charge("dime")


def down(request):
    raise httpx.ConnectError("refused")


def terminate_all(rig, workflow, **options):
    return (
        rig.operator.post(f"/workflows/{workflow}/terminate", json=options).raise_for_status().json()["data"]
    )


def attest_while_n8n_is_down(rig, execution):
    rig.n8n.fault = down
    rig.advance(70)
    run = rig.operator.post(f"/runs/{rig.run(execution)['id']}/attest").json()["data"]
    assert run["state"] == "ended_unknown"


def test_terminate_all_stops_executions_that_have_never_called_runcap(rig):
    rig.engine.concurrency = 2
    executions = [rig.start("flow", nodes.wait(MINUTE)) for _ in range(3)]
    assert len(terminate_all(rig, "flow")["runs"]) == 3
    rig.advance(3)
    assert [each.status for each in executions] == ["canceled"] * 3


@pytest.mark.parametrize("has_called", [True, False])
def test_on_a_sub_workflow_it_offers_the_runs_that_contain_it(rig, has_called):
    rig.engine.add("child", *[DIME] * has_called, nodes.wait(MINUTE))
    root = rig.start("root", nodes.sub_workflow("child"))
    rig.advance(1)
    done = terminate_all(rig, "child")
    rig.advance(3)
    offered = [run["id"] for run in rig.get("/runs")]
    assert (done["runs"], done["left_in_parents"], done["parent_runs"]) == ([], 1, offered)
    assert (root.status, len(offered)) == ("running", has_called)
    assert len(terminate_all(rig, "child", include_parents=True)["runs"]) == 1
    rig.advance(3)
    assert [each.status for each in rig.engine.history] == ["canceled"] * 2


def test_without_n8ns_listing_terminate_all_says_that_it_may_have_missed_some(rig):
    execution = rig.start("flow", DIME, nodes.wait(MINUTE))
    rig.n8n.fault = down
    done = terminate_all(rig, "flow", include_waiting=True)
    assert (done["runs"], "cannot be reached" in done["n8n_trouble"]) == ([rig.run(execution)["id"]], True)


def test_an_attested_run_that_was_only_waiting_is_left_alone_and_is_live_again(rig):
    execution = rig.start("flow", DIME, nodes.wait(10 * MINUTE), DIME)
    attest_while_n8n_is_down(rig, execution)
    rig.n8n.fault = lambda request: None
    rig.advance(70)
    assert (execution.status, rig.run(execution)["state"]) == ("waiting", "running")
    rig.advance(10 * 60)
    assert (rig.run(execution)["state"], rig.run(execution)["cost_consumed"]) == ("completed", 0.2)


@pytest.mark.parametrize(("status", "state"), [("success", "completed"), ("crashed", "ended_unknown")])
def test_an_attested_run_gets_n8ns_last_word(rig, status, state):
    execution = rig.start("flow", DIME, nodes.wait(HOUR))
    attest_while_n8n_is_down(rig, execution)
    rig.finish(execution, status)
    rig.n8n.fault = lambda request: None
    rig.advance(70)
    run = rig.run(execution)
    assert (run["executions"][0]["status"], run["state"], run["attested_by"]) == (status, state, "operator")


def test_an_unreachable_n8n_is_in_the_trail_once_with_a_count(rig):
    execution = rig.start("flow", DIME, nodes.wait(HOUR))
    rig.n8n.fault = down
    rig.terminate(execution)
    rig.advance(10 * 60)
    (text,) = [event["text"] for event in rig.events(execution) if "ot reach n8n" in event["text"]]
    assert text.startswith("Could not reach n8n to stop the run. Tries: ")
    assert int(text.split()[-1].rstrip(".")) > 10
    assert not any("accept" in event["text"] for event in rig.events(execution))


def test_each_operators_request_is_in_the_trail_once(rig):
    second = rig.client("http://api.test/api/v1", access.create_key(rig.app, "second", "operator")[1])
    execution = rig.start("flow", DIME, nodes.wait(HOUR))
    rig.n8n.fault, run = down, rig.run(execution)["id"]
    for action in ("terminate", "attest"):
        for operator in (rig.operator, second) * 2:
            operator.post(f"/runs/{run}/{action}").raise_for_status()
        rig.advance(5)
    assert [(e["kind"], e["actor"]) for e in rig.events(run) if e["actor"] in ("operator", "second")] == [
        ("stop_requested", "operator"),
        ("stop_requested", "second"),
        ("ended", "operator"),
        ("attested", "second"),
    ]


@pytest.mark.parametrize("fault", [Crash(), error("ProvisionedThroughputExceededException")])
@pytest.mark.parametrize("calls_after_the_count", range(3))
def test_a_fault_just_after_a_breach_loses_no_alert_and_hardly_delays_the_stop(
    make_rig, fault, calls_after_the_count
):
    rig = make_rig("defaults: {max_cost: 0.1}")
    execution = rig.start()
    rig.log_step(execution, "tts", input_size=1)
    rig.advance(36)  # past the early looks
    calls = []

    def io(service, operation, request, do):
        if service == "n8n":
            return do()
        if calls or "seen" in request.get("ExpressionAttributeNames", {}).values():
            calls.append(operation)
        if len(calls) == calls_after_the_count + 2:
            rig.io = lambda service, operation, request, do: do()
            raise fault
        return do()

    rig.io = io
    reply = rig.post(execution, "logs", idempotency_key="last", worker_type="service", worker_slug="dime")
    assert isinstance(fault, Crash) or reply.json()["data"]["abort"]
    rig.advance(6)
    assert len(calls) == calls_after_the_count + 2
    assert (execution.status, rig.alerts) == ("canceled", ["Run stopped at its limit"])
    assert [event["kind"] for event in rig.events(execution)].count("breach") == 1
