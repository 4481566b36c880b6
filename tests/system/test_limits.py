"""Limits, families and retries on the real n8n."""

from threading import Thread

import pytest

from tests.support.local import eventually
from tests.support.providers import json_response
from tests.system import workflows as w
from tests.system.site import seconds_between


def test_a_loop_takes_the_flag_at_exactly_its_limit(site):
    execution = site.trigger(site.publish_example("runaway-loop", {"max_cost": 1}))
    run = site.ended(execution)
    assert (run["state"], run["stop_reason"], run["cost_consumed"], run["steps"]) == (
        "terminated",
        "cost",
        1,
        10,
    )
    assert site.n8n.execution(execution)["status"] == "error"


def test_a_loop_that_ignores_the_flag_is_stopped(site):
    execution = site.trigger(
        site.publish(site.charge(), w.wait(0.1), loop_to="Charge", entry={"max_cost": 0.5})
    )
    run = site.ended(execution)
    assert (run["state"], run["stop_reason"], run["cost_basis"]) == ("terminated", "cost", "at_least")
    assert site.n8n.execution(execution)["status"] == "canceled"


@pytest.mark.parametrize("hang", ["request", "short wait", "long wait"])
def test_a_run_that_hangs_is_stopped_at_its_deadline(site, hang):
    site.providers.latency = 30_000
    request = w.post("Hang", f"{site.upstream.url}/v1/responses")
    node = {"request": request, "short wait": w.wait(60), "long wait": w.wait(3600)}[hang]
    execution = site.trigger(site.publish(site.charge(), node, entry={"max_time": 4, "long_settle": 6}))
    run, seen = site.ended(execution), site.n8n.execution(execution)
    assert (run["state"], run["stop_reason"], seen["status"]) == ("terminated", "time", "canceled")
    assert 4 <= seconds_between(seen["startedAt"], seen["stoppedAt"]) < 6


def test_an_operator_terminates_a_run(site):
    execution = site.trigger(site.publish(site.charge(), w.wait(60)))
    assert site.terminate(execution)["state"] == "stopping"
    run = site.ended(execution)
    assert (run["state"], run["stop_reason"]) == ("terminated", "operator")
    assert site.n8n.execution(execution)["status"] == "canceled"


def test_a_good_run_completes_and_one_whose_node_fails_has_failed(site):
    good = site.trigger(site.publish_example("charge-and-check", None))
    bad = site.trigger(site.publish(site.charge(), w.fail()))
    assert [(run["state"], run["cost_consumed"]) for run in map(site.ended, (good, bad))] == [
        ("completed", 0.1),
        ("failed", 0.1),
    ]


def test_a_launch_passes_jwt_auth_and_a_wrong_secret_fails_the_run(site):
    run = site.ended(site.launch(site.publish_example("launched", {"webhook": True}), input={"lead": "Ünï"}))
    assert (run["state"], run["cost_consumed"], run["result"]) == ("completed", 0.1, {"lead": "Ünï"})
    trigger = w.webhook("locked", site.jwt_credential("another secret"))
    run = site.ended(site.launch(site.publish(w.wait(1), trigger=trigger, entry={"webhook": True})))
    assert (run["state"], "403" in run["cause"]) == ("failed", True)


def test_a_run_terminated_in_our_queue_never_reaches_n8n(site):
    workflow = site.publish(w.wait(3), entry={"webhook": True, "concurrency": 1})
    first, doomed, last = [site.launch(workflow) for _ in range(3)]
    assert (site.run(doomed)["state"], site.terminate(doomed)["state"]) == ("queued", "terminated")
    assert [site.ended(name)["state"] for name in (first, last)] == ["completed"] * 2
    one, two = site.n8n.executions(workflow)
    assert seconds_between(one["stoppedAt"], two["startedAt"]) >= 0


def test_a_parent_and_all_its_children_are_stopped_and_its_error_workflow_runs(site):
    def child(*nodes):
        return site.publish(*nodes, trigger=w.sub_trigger())

    leaf, sleeper = child(site.charge(), w.wait(60)), child(w.wait(3600))
    middle = child(w.call_workflow(leaf))
    pager = site.publish(w.wait(8), trigger=w.node("Error", "errorTrigger", 1))
    calls = w.call_workflow(sleeper, waits=False, name="Detached"), w.call_workflow(middle, waits=False)
    parent = site.publish(site.charge(), *calls, w.wait(60), errorWorkflow=pager)
    execution = site.trigger(parent)
    site.until(execution, lambda run: run["cost_consumed"] == 0.2)
    site.terminate(execution)
    run = site.ended(execution)
    assert (run["state"], len(run["executions"])) == ("terminated", 4)
    assert [site.n8n.executions(name)[0]["status"] for name in (parent, middle, leaf, sleeper)] == [
        "canceled"
    ] * 4
    eventually(lambda: [each["status"] for each in site.n8n.executions(pager)] == ["success"])


def test_a_silent_workflow_is_stopped_at_its_time_limit_and_others_are_left_alone(site):
    watched = site.trigger(site.publish(w.wait(3600), entry={"max_time": 5}))
    other = site.trigger(site.publish(w.wait(3600)))
    run = site.ended(watched)  # found by the schedule's own sweep
    assert (run["state"], run["stop_reason"], run["cost_consumed"]) == ("terminated", "time", None)
    assert (site.n8n.execution(other)["status"], site.get("/runs", execution=other)) == ("waiting", [])


def test_a_failed_run_is_retried_from_n8n_and_completes(site):
    site.providers.override = lambda request: json_response({}, 500)
    flaky = w.post("Flaky", f"{site.upstream.url}/v1/responses")
    execution = site.trigger(site.publish(site.charge(), flaky, site.charge("Again"), w.wait(2)))
    assert site.ended(execution)["state"] == "failed"
    site.providers.override = lambda request: None
    retry = Thread(target=lambda: site.n8n.api.post(f"/executions/{execution}/retry", json={}))
    retry.start()
    site.until(execution, lambda run: run["state"] == "running")
    retry.join()
    run = site.ended(execution)
    assert (run["state"], run["cost_consumed"], len(run["executions"])) == ("completed", 0.2, 2)
    assert run["time_consumed"] < seconds_between(run["started_at"], run["executions"][1]["stopped_at"]) - 4


def test_an_unsaved_execution_ends_as_unknown(site):
    unsaved = {"saveDataSuccessExecution": "none", "saveDataErrorExecution": "none"}
    assert site.ended(site.trigger(site.publish(site.charge(), **unsaved)))["state"] == "ended_unknown"


def test_a_daily_budget_halts_a_flood_of_runs_that_each_stay_under_their_limit(site):
    """Each of 200 runs would spend $0.50 of its $1: $100 in all."""
    workflow = site.publish_whole(w.paid_loop(w.webhook("flood"), site.charge(), turns=5), {"max_cost": 1})
    site.configure(budgets=[{"workflow": workflow, "period": "day", "max_cost": 20}])
    executions = [site.trigger(workflow) for _ in range(200)]
    eventually(lambda: site.sweep() or not site.get("/runs", workflow=workflow, state="live"), 300, pause=3)
    runs = site.get("/runs", workflow=workflow, limit=200)
    stopped = [run for run in runs if run["stop_reason"] == "budget"]
    spent = round(sum(run["cost_consumed"] for run in runs), 2)
    print(f"flood: ${spent} spent under a $20 budget; {len(stopped)} of {len(runs)} runs stopped")
    assert eventually(lambda: site.get("/budgets")[0]["cost_consumed"] == spent)
    assert (len(runs), max(run["cost_consumed"] for run in runs)) == (len(executions), 0.5)
    # /logs hears of a step after it is paid for, so each new run still makes its first.
    assert (runs[0]["stop_reason"], runs[0]["cost_consumed"]) == ("budget", 0.1)
    assert 20 <= spent < 60
