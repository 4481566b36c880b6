"""The layers that stop a run, and the Truthfulness Invariant."""

import httpx
import pytest

from runcap.store import runs
from runcap_cli.local.server import Response
from runcap_cli.standin import nodes
from runcap_cli.standin.api import STARTING, reply
from tests.support.rig import Crash

HOUR = 3_600_000


def timeout(request):
    raise httpx.ReadTimeout("timed out")


def answer_with(response, ending=""):
    return lambda request: response if request.path.endswith(ending) else None


def state(rig, of):
    return rig.run(of)["state"]


def test_a_workflow_that_takes_the_flag_ends_without_force(rig):
    execution = rig.start("flow", *[nodes.charge("dime"), nodes.request(100)] * 50)
    rig.advance(5)
    run = rig.run(execution)
    assert (run["state"], run["stop_reason"], run["cost_consumed"]) == ("terminated", "cost", 1)
    assert (execution.status, run["cost_basis"], rig.n8n_calls("/stop")) == ("error", "exact", [])


def test_one_that_ignores_the_flag_is_charged_throughout_and_stopped_after_two_seconds(rig):
    execution = rig.start()
    flags = [rig.log_step(execution)["abort"] for _ in range(110)]
    assert flags == [False] * 9 + [True] * 101
    rig.advance(1.999)
    assert execution.status == "running"
    rig.advance(0.001)
    assert (execution.status, state(rig, execution)) == ("canceled", "stopping")
    rig.advance(4.9)
    assert "quiet" in rig.run(execution)["waiting_for"]
    rig.advance(1.2)
    run = rig.run(execution)
    assert (run["state"], run["cost_consumed"], run["overshoot"]) == ("terminated", 11, 10)
    assert (run["cost_basis"], "may have run on" in run["caveat"]) == ("at_least", True)


@pytest.mark.parametrize("hang", [nodes.request, nodes.wait])
@pytest.mark.parametrize("limit", [3, 60, 2 * 3600])
def test_a_hung_run_is_stopped_at_its_deadline_and_no_sooner(make_rig, hang, limit):
    rig = make_rig(f"defaults: {{max_time: {limit}}}")
    execution = rig.start("flow", nodes.charge("dime"), hang(9 * HOUR))
    rig.advance(limit - 0.001)
    assert (execution.status in ("running", "waiting"), rig.run(execution)["abort"]) == (True, False)
    rig.advance(0.001)
    assert (execution.status, rig.run(execution)["stop_reason"]) == ("canceled", "time")


def test_a_log_at_the_deadline_hears_abort(make_rig):
    rig = make_rig("defaults: {max_time: 60}", sweeps=False)
    rig.deliver_timer = lambda body: None
    execution = rig.start()
    rig.advance(59.999)
    assert not rig.log_step(execution)["abort"]
    rig.advance(0.001)
    tally = rig.log_step(execution)
    assert (tally["time_consumed"], tally["abort"]) == (60, True)


def test_lost_timers_cost_a_minute_at_most(make_rig):
    rig = make_rig("defaults: {max_time: 10}")
    rig.deliver_timer = lambda body: None
    execution = rig.start("flow", nodes.charge("dime"), nodes.request(HOUR))
    rig.advance(60)
    assert execution.status == "canceled"
    rig.advance(420)
    assert state(rig, execution) == "terminated"


def test_a_run_that_ended_in_time_is_not_in_breach_because_we_looked_late(make_rig):
    rig = make_rig("defaults: {max_time: 50}")
    rig.deliver_timer = lambda body: None
    execution = rig.start("flow", nodes.charge("dime"), nodes.request(45_000), nodes.fail_once)
    rig.advance(61)
    run = rig.run(execution)
    assert (run["state"], run["stop_reason"], run["breach"], run["time_consumed"]) == (
        "failed",
        None,
        None,
        45,
    )


def test_success_is_completed_with_the_breach_beside_it(rig):
    execution = rig.start("flow", *[nodes.charge("dime", obey=False)] * 12, nodes.complete)
    rig.advance(3)
    assert (state(rig, execution), rig.run(execution)["breach"]) == ("completed", "cost")


@pytest.mark.parametrize("claim", ["terminate", "complete"])
def test_a_claim_ends_nothing_and_limits_hold_after_it(rig, claim):
    execution = rig.start()
    rig.n8n.fault = answer_with(reply(500, {}), "/stop")
    for _ in range(2):
        assert rig.post(execution, claim).json()["data"]["state"] in ("running", "stopping")
    rig.advance(200)
    assert rig.log_step(execution, "tts", input_size=5000)["abort"]
    assert state(rig, execution) == "stopping"


def test_an_operators_stop_is_at_once_and_is_in_the_audit_trail(rig):
    execution = rig.start()
    rig.log_step(execution)
    assert rig.terminate(execution, reason="Wrong list")["state"] == "stopping"
    assert rig.log_step(execution)["abort"]
    rig.advance(0)
    assert execution.status == "canceled"
    rig.advance(6)
    assert rig.terminate(execution)["state"] == "terminated"
    assert [(e["kind"], e["actor"]) for e in rig.events(execution)] == [
        ("execution_joined", "n8n"),
        ("stop_requested", "operator"),
        ("stop_called", "runcap"),
        ("n8n_answer", "n8n"),
        ("ended", "runcap"),
    ]
    assert rig.events(execution)[1]["text"] == "Wrong list"


def test_ungated_circus_agents_get_grace_and_the_long_settle(rig):
    execution = rig.start("flow", nodes.init, nodes.request(HOUR))
    rig.terminate(execution)
    rig.advance(29.9)
    assert execution.status == "running"
    rig.advance(0.1)
    assert execution.status == "canceled"
    rig.advance(299.9)
    assert state(rig, execution) == "stopping"
    rig.advance(1.1)
    assert state(rig, execution) == "terminated"


def test_an_operator_can_force_it_sooner(rig):
    execution = rig.start("flow", nodes.init, nodes.request(HOUR))
    rig.terminate(execution)
    rig.advance(3)
    rig.terminate(execution, force=True)
    rig.advance(0)
    assert execution.status == "canceled"


def test_logs_after_canceled_are_charged_answered_abort_and_keep_the_run_live(rig):
    execution = rig.start()
    rig.log_step(execution)
    rig.engine.stop(execution)
    rig.advance(5)
    for _ in range(3):
        assert rig.log_step(execution)["abort"]
        rig.advance(4)
        assert state(rig, execution) == "stopping"
    rig.advance(60)
    run = rig.run(execution)
    assert (run["state"], run["stop_reason"], run["cost_consumed"]) == ("failed", None, 0.4)


def test_the_outcome_is_n8ns_last_word(rig):
    execution = rig.start()
    rig.log_step(execution)
    rig.terminate(execution)
    rig.advance(3)
    rig.finish(execution, "success")
    rig.advance(10)
    assert state(rig, execution) == "completed"


def test_a_stop_that_does_not_take_is_sent_again_and_alerted(rig):
    execution = rig.start()
    rig.log_step(execution)
    rig.n8n.fault = answer_with(reply(200, {"status": "canceled"}), "/stop")
    rig.terminate(execution)
    rig.advance(20)
    assert (state(rig, execution), len(rig.n8n_calls("/stop")) >= 5) == ("stopping", True)
    assert any("not confirmed" in message["Subject"] for message in rig.published)
    rig.advance(45)
    assert rig.app.status.last_sweep().unconfirmed_stops == 1
    rig.n8n.fault = lambda request: None
    rig.advance(60)
    assert state(rig, execution) == "terminated"


def test_an_execution_missing_from_the_listing_is_live_and_meets_its_deadline(make_rig):
    rig = make_rig("defaults: {max_time: 150}")
    execution = rig.start("flow", nodes.charge("dime"), nodes.wait(HOUR))
    rig.n8n.fault = answer_with(reply(200, {"data": [], "nextCursor": None}), "/executions")
    rig.advance(149.9)
    assert (state(rig, execution), execution.status) == ("running", "waiting")
    rig.advance(0.1)
    assert execution.status == "canceled"


@pytest.mark.parametrize(
    ("last", "outcome"),
    [(nodes.request(1), "ended_unknown"), (nodes.complete, "completed"), (nodes.terminate, "terminated")],
)
def test_an_unsaved_execution_never_becomes_an_invented_success(rig, last, outcome):
    execution = rig.start("flow", nodes.charge("dime"), last, saves=False)
    rig.advance(15)
    assert state(rig, execution) == outcome


def test_an_execution_that_is_gone_may_have_been_canceled_and_so_settles(rig):
    execution = rig.start()
    rig.log_step(execution)
    rig.advance(4.5)
    rig.engine.stop(execution)
    del rig.engine.executions[execution.id]
    rig.advance(5)
    assert state(rig, execution) == "running"
    rig.advance(1)
    assert state(rig, execution) == "ended_unknown"


def test_an_execution_of_a_deleted_workflow_is_gone(rig):
    execution = rig.start()
    rig.log_step(execution)
    rig.engine.reset_database()
    del rig.engine.workflows["flow"]
    rig.advance(15)
    assert state(rig, execution) == "ended_unknown"


@pytest.mark.parametrize(
    ("fault", "why"),
    [
        (answer_with(reply(500, {})), "500"),
        (answer_with(reply(401, {"message": "Unauthorized"})), "runcap setup"),
        (answer_with(reply(403, {"message": "Forbidden"})), "scope"),
        (answer_with(reply(404, {"message": "not found"})), "N8nUrl"),
        (answer_with(Response(404, [], b"<html>")), "N8nUrl"),
        (answer_with(STARTING), "starting"),
        (
            answer_with(
                reply(200, {"id": "1", "status": "dozing", "data": [{"id": "1", "status": "dozing"}]})
            ),
            "dozing",
        ),
        (answer_with(reply(500, {}), "/executions"), "500"),
        (timeout, "in time"),
    ],
)
def test_unknown_never_ends_a_run_and_says_why(rig, fault, why):
    execution = rig.start()
    rig.log_step(execution)
    rig.finish(execution)
    rig.n8n.fault = fault
    rig.advance(300)
    assert state(rig, execution) == "running"
    assert why in rig.run(execution)["waiting_for"]
    assert {"runcap: n8n gives no answer about a run", "runcap: n8n is unreachable"} == {
        message["Subject"] for message in rig.published
    }
    rig.n8n.fault = lambda request: None
    rig.advance(60)
    assert state(rig, execution) == "completed"


def test_a_404_for_a_workflow_that_the_key_cannot_see_is_not_gone(rig):
    execution = rig.start()
    rig.log_step(execution)
    execution.workflow.hidden = True
    rig.advance(300)
    assert (state(rig, execution), "403" in rig.run(execution)["waiting_for"]) == ("running", True)


def test_an_operator_can_attest_only_what_n8n_gives_no_answer_about(rig):
    execution = rig.start()
    rig.log_step(execution)
    attest = f"/runs/{rig.run(execution)['id']}/attest"
    assert rig.operator.post(attest).status_code == 409
    rig.n8n.fault = timeout
    rig.advance(6)
    rig.n8n.fault = lambda request: None
    assert "is running" in rig.operator.post(attest).json()["error"]["message"]
    rig.n8n.fault = timeout
    run = rig.operator.post(attest, json={"note": "The server is off."}).json()["data"]
    assert (run["state"], run["attested_by"]) == ("ended_unknown", "operator")
    rig.n8n.fault = lambda request: None  # the operator was wrong
    rig.advance(60)
    assert (execution.status, state(rig, execution)) == ("running", "running")


def test_a_step_after_the_end_is_charged_and_takes_the_run_back_to_stopping(rig):
    execution = rig.start()
    rig.log_step(execution, idempotency_key="first")
    rig.finish(execution)
    rig.advance(6)
    assert not rig.log_step(execution, idempotency_key="first")["abort"]
    assert state(rig, execution) == "completed"
    tally = rig.log_step(execution)
    assert (tally["abort"], tally["cost_consumed"], state(rig, execution)) == (True, 0.2, "stopping")
    rig.advance(15)
    assert state(rig, execution) == "completed"
    assert [message["Subject"] for message in rig.published] == ["runcap: Activity after a run's end"]


def test_a_step_that_lands_while_n8n_is_being_asked_keeps_the_run_from_ending(make_rig):
    rig = make_rig(sweeps=False)
    execution = rig.start()
    rig.log_step(execution)
    rig.finish(execution)
    ended_with = []
    rig.on_write = lambda old, new: (
        "closed" in new and "closed" not in old and ended_with.append(int(new["steps"]["N"]))
    )

    def io(service, operation, request, do):
        result = do()
        if operation == "query" and rig.io is io:
            rig.io = lambda service, operation, request, do: do()
            rig.log_step(execution)
        return result

    rig.io = io
    rig.advance(6)
    assert ended_with == [2]


def test_one_bad_run_does_not_hold_up_the_others(make_rig):
    rig = make_rig("defaults: {max_time: 10}")
    rig.deliver_timer = lambda body: None
    corrupt, unstoppable, *others = executions = [rig.start() for _ in range(5)]
    for execution in executions:
        rig.log_step(execution)
    rig.dynamodb.tables["LedgerTable"][f"RUN#{rig.run(corrupt)['id']}"]["RUN"]["doc"] = {"S": "{"}
    rig.n8n.fault = answer_with(reply(500, {}), f"/{unstoppable.id}/stop")
    rig.advance(61)
    assert [execution.status for execution in others] == ["canceled"] * 3
    assert (state(rig, unstoppable), rig.app.status.last_sweep().failures > 0) == ("stopping", True)
    rig.log.clear()


def test_a_crash_between_the_stop_and_its_record_is_made_good(rig):
    execution = rig.start()
    rig.log_step(execution)

    def io(service, operation, request, do):
        result = do()
        if service == "n8n" and request.path.endswith("/stop"):
            raise Crash
        return result

    rig.io = io
    rig.terminate(execution)
    rig.advance(70)
    assert state(rig, execution) == "terminated"


def test_no_chain_of_timers_is_long_enough_for_lambdas_recursion_guard(rig):
    execution = rig.start()
    rig.log_step(execution)
    rig.n8n.fault = timeout
    rig.terminate(execution)
    rig.advance(3600)
    hops = [httpx.Response(200, text=r["MessageBody"]).json()["hops"] for s, _, r in rig.calls if s == "sqs"]
    assert max(hops) == 12
    assert len(hops) < 60 * 15


def test_records_expire_after_the_retention_and_never_while_the_run_is_live(make_rig, monkeypatch):
    monkeypatch.setattr(runs, "RENEWALS_AT_ONCE", 100)
    rig = make_rig("retention: 1d", sweeps=False)
    execution = rig.start()
    for _ in range(130):
        rig.log_step(execution, worker_type="internal")
    run_id = rig.run(execution)["id"]

    of_many_runs = ("HISTORY", "RUN_LISTS")

    def expiries():
        items = (item for part in rig.dynamodb.tables["LedgerTable"].values() for item in part.values())
        mine = [
            item for item in items if run_id in str(item) and not item["pk"]["S"].startswith(of_many_runs)
        ]
        return {
            (i["pk"]["S"], i["sk"]["S"]): int(i["expires"]["N"]) * 1000 if "expires" in i else None
            for i in mine
        }

    for _ in range(20):
        rig.advance(24 * 3600)
        found = expiries()
        assert found.pop((f"RUN#{run_id}", "RUN")) is None
        assert min(found.values()) > rig.world.now()
        for _ in range(3):
            rig.sweep()
    rig.finish(execution)
    rig.sweep()
    rig.advance(6)
    assert min(expiries().values()) == expiries()[f"RUN#{run_id}", "RUN"]
    assert abs(min(expiries().values()) - (rig.world.now() + 24 * HOUR)) < 10_000


def test_a_run_that_is_slow_to_end_does_not_gather_chains_of_timers(rig):
    execution = rig.start()
    rig.log_step(execution)
    rig.n8n.fault = answer_with(reply(500, {}), "/stop")
    rig.terminate(execution)
    rig.advance(20 * 60)
    rig.calls.clear()
    rig.advance(10 * 60)
    assert len(rig.n8n_calls("/stop")) <= 31
