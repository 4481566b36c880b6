"""Sub-workflows, retries, provisional runs, silent workflows, and a reset of n8n's database."""

from collections import Counter

import pytest

from runcap_cli.standin import nodes
from runcap_cli.standin.api import reply
from tests.support.rig import Crash, invocation

HOUR = 3_600_000
DIME = nodes.charge("dime")


def n8n_down(rig, down=True):
    rig.n8n.fault = lambda request: reply(503, {}) if down else None


def test_a_whole_family_spends_from_one_run_and_is_stopped_by_its_own_ids(rig):
    rig.engine.add("leaf", DIME, nodes.request(HOUR))
    rig.engine.add("silent", nodes.sub_workflow("leaf", waits=False), nodes.wait(HOUR))
    rig.engine.add("pager", nodes.request(20_000))
    children = nodes.sub_workflow("silent", waits=False), nodes.sub_workflow("leaf", waits=False)
    root = rig.start("root", *children, nodes.wait(60_000), error_workflow="pager")
    rig.advance(1)
    (run,) = rig.get("/runs")
    assert (run["workflow_id"], run["cost_consumed"], len(run["executions"])) == ("root", 0.2, 4)
    rig.terminate(root)
    rig.advance(310)
    assert {(e.workflow.id, e.status) for e in rig.engine.history} == {
        ("root", "canceled"),
        ("silent", "canceled"),
        ("leaf", "canceled"),
        ("pager", "success"),
    }
    assert rig.run(root)["state"] == "terminated"


def test_a_child_that_never_calls_keeps_the_run_live_and_meets_its_time_limit(make_rig):
    rig = make_rig("defaults: {max_time: 100}")
    rig.engine.add("child", nodes.request(HOUR))
    root = rig.start("root", DIME, nodes.sub_workflow("child", waits=False), nodes.complete)
    rig.advance(99)
    assert (root.status, rig.run(root)["state"]) == ("success", "running")
    rig.advance(1)
    assert rig.engine.history[1].status == "canceled"
    # For its parent, for its lingering nodes, and for the root's paid nodes.
    assert sum("includeData" in request.query for request in rig.n8n_calls()) == 2
    rig.advance(301)
    assert (rig.run(root)["state"], rig.run(root)["breach"]) == ("completed", "time")


def test_an_error_workflow_begins_its_own_run(rig):
    rig.engine.add("pager", DIME)
    root = rig.start("root", *[DIME] * 10, error_workflow="pager")
    rig.advance(10)
    pager = rig.run(rig.engine.history[1])
    assert (rig.run(root)["state"], pager["state"], pager["cost_consumed"]) == (
        "terminated",
        "completed",
        0.1,
    )


@pytest.mark.parametrize(("entries", "limit"), [("root: {max_cost: 2}, ", 2), ("", 3)])
def test_the_limits_are_the_first_configured_workflows_from_the_root_down(make_rig, entries, limit):
    rig = make_rig(f"workflows: {{{entries}middle: {{max_cost: 3}}, leaf: {{max_cost: 4}}}}")
    rig.engine.add("leaf", DIME)
    rig.engine.add("middle", nodes.sub_workflow("leaf"))
    root = rig.start("root", nodes.sub_workflow("middle"))
    rig.advance(1)
    assert rig.run(root)["max_cost"] == limit


def test_children_of_a_parent_that_n8n_has_forgotten_share_a_run(rig):
    rig.engine.add("child", nodes.request(500), DIME)
    rig.start("root", *[nodes.sub_workflow("child", waits=False)] * 2, saves=False)
    rig.advance(20)
    (run,) = rig.get("/runs")
    assert (run["workflow_id"], run["cost_consumed"], run["state"]) == ("root", 0.2, "ended_unknown")


@pytest.mark.parametrize("waits", [True, False])
def test_hundreds_of_children_keep_the_record_small_and_are_all_stopped(make_rig, waits):
    rig = make_rig("defaults: {max_cost: 100}")
    rig.engine.add("child", DIME, nodes.request(10 if waits else HOUR))
    root = rig.start("root", *[nodes.sub_workflow("child", waits=waits)] * 260, nodes.request(HOUR))
    rig.advance(30)
    assert (rig.run(root)["cost_consumed"], len(rig.run(root)["executions"]) <= (50 if waits else 200)) == (
        26,
        True,
    )
    rig.terminate(root)
    rig.advance(20)
    assert not any(execution.status == "running" for execution in rig.engine.history)
    rig.advance(300)
    assert rig.run(root)["state"] == "terminated"


def test_children_that_n8n_cancels_one_after_another_do_not_fill_the_record(rig):
    root = rig.start()
    for _ in range(120):
        child = rig.engine.start("flow", mode="integrated", parent=root)
        rig.log_step(child, worker_type="internal")
        rig.engine.stop(child)
        rig.advance(10)
    assert (len(rig.run(root)["executions"]) < 45, root.status) == (True, "running")


def test_a_loop_of_children_does_not_bring_a_crowd_of_reconcilers_down_on_n8n(rig):
    rig.engine.add("child", nodes.charge("dime", obey=False))
    root = rig.start("root", *[nodes.sub_workflow("child"), nodes.wait(60)] * 200)
    rig.advance(2.5)
    rig.calls.clear()
    rig.advance(30)
    paths = [request.path.removeprefix("/api/v1/executions") for request in rig.n8n_calls()]
    stop = paths.index(f"/{root.id}/stop")
    assert (paths[stop - 2], paths.count(paths[stop]), rig.run(root)["state"]) == (
        f"/{root.id}",
        1,
        "terminated",
    )
    assert len(paths) < 120
    assert [message["Subject"] for message in rig.published] == ["runcap: Run stopped at its limit"]


@pytest.mark.parametrize("gap", [0.5, 500], ids=["before we looked", "after it ended"])
@pytest.mark.parametrize("before_failing", [[], [nodes.terminate]], ids=["silently", "with /terminate"])
def test_a_retry_goes_on_with_the_cost_kept_and_the_gap_not_counted(make_rig, gap, before_failing):
    rig = make_rig("defaults: {max_cost: 1, max_time: 30}")
    failed = rig.start(
        "flow", DIME, nodes.request(1000), *before_failing, nodes.fail_once, DIME, nodes.request(9000)
    )
    rig.advance(1 + gap)
    rig.engine.retry(failed)
    rig.advance(1)
    run = rig.run(failed)
    assert (run["state"], run["cost_consumed"], run["abort"]) == ("running", 0.2, False)
    rig.advance(60)
    run = rig.run(failed)
    assert (run["state"], run["time_consumed"], len(rig.get("/runs"))) == ("completed", 10, 1)


def test_a_retry_that_came_and_went_unseen_decides_the_outcome(rig):
    failed = rig.start("flow", DIME, nodes.fail_once)
    rig.engine.retry(failed)
    rig.advance(10)
    assert rig.run(failed)["state"] == "completed"


def test_the_sweep_finds_a_silent_retry_of_a_run_that_ended(rig):
    failed = rig.start("flow", DIME, nodes.fail_once, nodes.request(HOUR))
    rig.advance(10)
    assert rig.run(failed)["state"] == "failed"
    rig.engine.retry(failed)
    rig.advance(60)
    assert rig.run(failed)["state"] == "running"


@pytest.mark.parametrize("stopped_by", ["cost", "operator"])
def test_a_retry_does_not_lift_a_breach_or_an_operators_stop(rig, stopped_by):
    spend = [DIME] * (10 if stopped_by == "cost" else 1)
    first = rig.start(
        "flow", *spend, nodes.terminate, nodes.request(500), nodes.fail_once, nodes.request(HOUR)
    )
    if stopped_by == "operator":
        rig.terminate(first)
    rig.advance(20)
    retry = rig.engine.start("flow", mode="retry", retry_of=first, position=len(spend) + 3)
    rig.advance(0.1)
    assert rig.log_step(first)["abort"]
    rig.advance(3)
    assert retry.status == "canceled"


def test_the_gap_before_a_retry_does_not_undo_a_time_breach(make_rig):
    rig = make_rig("defaults: {max_time: 8}")
    first = rig.start("flow", DIME, nodes.request(HOUR))
    rig.advance(100)
    rig.engine.retry(first)
    rig.advance(0.1)
    assert (rig.log_step(first)["abort"], rig.run(first)["stop_reason"]) == (True, "time")


def test_a_provisional_run_has_the_highest_limits_until_it_learns_its_own(make_rig):
    rig = make_rig("workflows: {flow: {max_cost: 0.15, client: acme}, big: {max_cost: 9}}")
    execution = rig.start()
    n8n_down(rig)
    tallies = [rig.log_step(execution) for _ in range(2)]
    assert (tallies[1]["max_cost"], tallies[1]["cost_consumed"], tallies[1]["abort"]) == (9, 0.2, False)
    assert rig.run(execution)["provisional"]
    rig.advance(3)
    n8n_down(rig, False)
    rig.advance(5)
    run = rig.run(execution)
    assert (run["workflow_id"], run["max_cost"], run["stop_reason"]) == ("flow", 0.15, "cost")
    assert execution.status == "canceled"
    assert [(row["client"], row["cost"]) for row in rig.get("/reports", by="client")] == [("acme", 0.2)]


@pytest.mark.parametrize("crashes_at", ["RUN#", "PARTS#"])
def test_a_provisional_run_that_was_never_written_does_not_keep_its_parent_live(rig, crashes_at):
    def crash_at(partition):
        def io(service, operation, request, do):
            if operation == "put_item" and request["Item"]["pk"]["S"].startswith(partition):
                raise Crash
            return do()

        return io

    root = rig.start()
    rig.log_step(root)
    child = rig.engine.start("flow", mode="integrated", parent=root)
    for down, partition in ((True, "RUN#"), (False, crashes_at)):
        n8n_down(rig, down)
        rig.io = crash_at(partition)
        assert rig.post(child, "logs").status_code == 500
    rig.io = lambda service, operation, request, do: do()
    rig.finish(root)
    rig.finish(child)
    rig.advance(130)
    assert rig.run(root)["state"] == "completed"


def test_n8n_gets_two_seconds_at_first_sight_however_slow_the_ledger_is(rig):
    root = rig.start()
    quick, slow = (rig.engine.start("flow", mode="integrated", parent=root) for _ in range(2))
    for child, delays in ((quick, {"dynamodb": 700}), (slow, {"n8n": 700})):
        rig.io = lambda service, _, request, do, delays=delays: (
            rig.world.sleep(delays.get(service, 0)) or do()
        )
        rig.log_step(child)
    assert [rig.run(child)["provisional"] for child in (quick, slow)] == [False, True]


def test_a_provisional_run_in_breach_is_stopped_though_n8n_will_not_describe_it(rig):
    execution = rig.start()
    rig.n8n.fault = lambda request: reply(403, {}) if request.method == "GET" else None
    assert rig.log_step(execution, "tts", input_size=5000)["abort"]
    rig.advance(3)
    assert (execution.status, rig.run(execution)["state"]) == ("canceled", "stopping")


def test_a_provisional_run_that_proves_to_be_a_child_moves_to_its_parent(rig):
    root = rig.start()
    rig.log_step(root)
    child = rig.engine.start("flow", mode="integrated", parent=root)
    n8n_down(rig)
    rig.log_step(child, idempotency_key="once")
    provisional = rig.run(child)["id"]
    rig.advance(3)
    n8n_down(rig, False)
    rig.advance(4)
    assert rig.log_step(child, idempotency_key="once")["cost_consumed"] == 0.2
    assert rig.log_step(child)["cost_consumed"] == 0.3
    assert [run["id"] for run in rig.get("/runs")] == [rig.run(root)["id"]] == [rig.run(provisional)["id"]]
    rig.advance(3)
    assert [(row["workflow"], row["cost"]) for row in rig.get("/reports")] == [("flow", 0.3)]


@pytest.mark.parametrize("pause", [6, 100], ids=["still cached", "no longer cached"])
def test_an_id_that_comes_again_after_a_reset_is_a_new_run(rig, pause):
    old = rig.start()
    rig.log_step(old, idempotency_key="1-0")
    old_run = rig.run(old)["id"]
    rig.finish(old)
    rig.advance(pause)
    rig.engine.reset_database()
    new = rig.start()
    assert new.id == old.id
    assert [rig.log_step(new, idempotency_key=key)["cost_consumed"] for key in ("1-1", "1-0")] == [0.1, 0.2]
    rig.advance(3)
    assert (rig.run(old_run)["state"], rig.run(old_run)["cost_consumed"]) == ("completed", 0.1)
    assert (len(rig.steps(old_run)), rig.get("/reports")[0]["cost"]) == (1, 0.3)


def test_a_stop_never_hits_the_execution_that_took_over_an_id(rig):
    old = rig.start()
    rig.log_step(old)
    old_run = rig.run(old)["id"]
    rig.advance(100)
    rig.engine.reset_database()
    new = rig.start()
    rig.terminate(old_run)
    rig.advance(70)
    assert (new.status, rig.run(old_run)["state"]) == ("running", "ended_unknown")


def test_a_restart_of_n8n_ends_only_what_crashed(rig):
    running = rig.start("running", DIME, nodes.request(HOUR))
    waiting = rig.start("waiting", DIME, nodes.wait(200_000))
    rig.engine.kill()
    rig.advance(100)
    assert (rig.run(running)["state"], rig.run(waiting)["state"]) == ("running", "running")
    rig.engine.restart()
    rig.advance(30)
    assert (rig.run(running)["state"], rig.run(waiting)["state"]) == ("failed", "running")
    assert rig.run(waiting)["waiting_for"] is None


def test_the_sweep_stops_a_silent_workflow_and_leaves_others_alone(make_rig):
    rig = make_rig("defaults: {max_time: 5}\nworkflows: {watched: {max_time: 90}}")
    rig.engine.add("its-child", nodes.request(HOUR))
    watched, other = rig.start("watched"), rig.start("other", nodes.sub_workflow("its-child"))
    rig.advance(89)
    (run,) = rig.get("/runs")
    assert (run["state"], run["cost_consumed"], run["cost_basis"]) == ("running", None, "not_metered")
    rig.calls.clear()
    rig.advance(200)
    assert (watched.status, watched.stopped_at - watched.started_at) == ("canceled", 90_000)
    assert other.status == "running"
    assert {request.path.split("/")[4] for request in rig.n8n_calls() if request.path.count("/") > 3} == {
        watched.id
    }


def test_the_sweep_lists_and_pages_and_does_not_read_runs_one_by_one(make_rig):
    rig = make_rig("workflows: {flow: {}}", sweeps=False)
    rig.deliver_timer = lambda body: None
    for _ in range(260):
        rig.start()
    # The first also learns n8n's age and the workflow's client, and checks every workflow's protection.
    for listings, once in ((10, 1), (9, 0)):
        rig.calls.clear()
        rig.sweep()
        asked = Counter(request.path for request in rig.n8n_calls())
        others = {f"/api/v1/{path}": once for path in ("workflows/flow", "workflows", "credentials")}
        assert asked == Counter({"/api/v1/executions": listings, **others})
    assert rig.app.status.last_sweep().live_runs == 260
    for execution in rig.engine.history:
        rig.finish(execution)
    rig.calls.clear()
    rig.io = lambda service, operation, request, do: rig.world.sleep(1) or do()
    rig.sweep()
    assert (len(rig.n8n_calls("/executions")), rig.get("/runs", state="live")) == (14, [])


def test_terminating_a_whole_workflow_leaves_out_waiting_runs_unless_asked(rig):
    rig.engine.add("flow", DIME, lambda e: e.wait(HOUR) if e.id == "1" else e.work(HOUR))
    waiting, running, other = rig.start(), rig.start(), rig.start("other", DIME, nodes.request(HOUR))
    found = rig.operator.post("/workflows/flow/terminate").json()["data"]
    assert (found["runs"], found["left_waiting"], found["remaining"]) == ([rig.run(running)["id"]], 1, 0)
    rig.operator.post("/workflows/flow/terminate", json={"include_waiting": True})
    rig.advance(1)
    assert [e.status for e in (waiting, running, other)] == ["canceled", "canceled", "running"]


def test_a_run_does_not_end_while_an_unsaved_child_hands_over_to_its_own(rig):
    rig.engine.add("leaf", nodes.wait(60_000))
    rig.engine.add("middle", nodes.wait(60_000), saves=False)
    root = rig.start("root", DIME, nodes.sub_workflow("middle", waits=False))

    def hand_over(request):
        """After the listing, and before the child can be traced."""
        if "includeData" in request.query and len(rig.engine.history) == 2:
            rig.engine.start("leaf", mode="integrated", parent=rig.engine.executions.pop("2"))

    rig.n8n.fault = hand_over
    rig.advance(10)
    assert (len(rig.engine.history), rig.run(root)["state"]) == (3, "running")


@pytest.mark.parametrize("relative", ["child", "retry"])
def test_a_relative_that_is_canceled_by_hand_before_runcap_sees_it_is_waited_out(rig, relative):
    rig.engine.add("child", nodes.request(HOUR))
    starts_child = [nodes.sub_workflow("child", waits=False)] * (relative == "child")
    root = rig.start("root", DIME, *starts_child, nodes.fail_once, nodes.request(HOUR))
    if relative == "retry":
        rig.engine.retry(root)
    rig.advance(3)
    rig.engine.stop(rig.engine.history[1])
    rig.advance(290)
    assert (rig.run(root)["ended_at"], rig.run(root)["lingering_nodes"]) == (None, ["HTTP Request"])
    rig.advance(30)
    assert rig.run(root)["state"] == "failed"


@pytest.mark.parametrize("first_to_finish", ["functions/rollup", "functions/logs"])
def test_a_step_that_moves_to_a_reused_ids_run_is_not_left_in_the_old_tally_by_the_stream(
    rig, first_to_finish
):
    old = rig.start("flow", DIME)
    rig.advance(11 * 60)
    old_run = rig.run(old)["id"]
    rig.engine.reset_database()

    def answer(request):
        """n8n tells the log's function whose the id is, and gives the stream's no answer."""
        function = invocation.get().function
        if function in ("functions/rollup", "functions/logs"):
            quick, slow = (100, 1900) if first_to_finish == "functions/rollup" else (1500, 1900)
            rig.world.sleep(quick if function == first_to_finish else slow)
        return reply(500, {}) if function == "functions/rollup" else None

    new = rig.start("other")
    rig.services_for("functions/logs").cache.remember_run(
        rig.app.links.get(new.id), rig.app.runs.get(old_run)
    )
    rig.n8n.fault = answer
    rig.log_step(new)
    rig.advance(10)
    assert [rig.run(each)["cost_consumed"] for each in (old_run, new)] == [0.1, 0.1]


def test_a_step_that_is_half_moved_to_its_parent_counts_once_in_reports_and_budgets(make_rig):
    rig = make_rig("budgets: [{period: day, max_cost: 5}]")
    root = rig.start()
    child = rig.engine.start("flow", mode="integrated", parent=root)
    n8n_down(rig)
    rig.log_step(child)
    rig.advance(3)

    def crash_as_it_is_marked_moved(service, operation, request, do):
        if operation == "update_item" and '"moved":true' in str(request):
            raise Crash
        return do()

    rig.io = crash_as_it_is_marked_moved
    n8n_down(rig, False)
    rig.advance(130)
    assert rig.run(root)["cost_consumed"] == 0.1
    assert [row["cost"] for row in rig.get("/reports")] == [0.1]
    assert rig.get("/budgets")[0]["cost_consumed"] == 0.1


def test_a_gate_call_is_described_though_n8n_deletes_its_parent_meanwhile(make_rig):
    rig = make_rig("workflows: {parent: {webhook: parent}}")
    root = rig.start("parent")
    rig.engine.add("child", nodes.request(HOUR))
    child = rig.engine.start("child", mode="integrated", parent=root)
    rig.advance(1)

    def delete_it_once_it_has_been_read(request):
        if len(rig.n8n_calls(f"/executions/{root.id}")) > 1:
            rig.engine.executions.pop(root.id, None)

    rig.n8n.fault = delete_it_once_it_has_been_read
    assert rig.chat(child).status_code == 200
    assert rig.run(child)["workflow_id"] is not None


def test_a_parent_that_is_hidden_for_a_moment_is_not_taken_for_an_unsaved_root(rig):
    failed = rig.start()
    rig.log_step(failed)
    rig.finish(failed, "error")
    retry, child_workflow = rig.engine.retry(failed), rig.engine.add("child", nodes.request(10**9))
    child = rig.engine.start("child", mode="integrated", parent=retry)
    rig.advance(0.1)

    def hide_both_once_the_child_is_read(request):
        if request.path.endswith(f"/executions/{retry.id}"):
            failed.workflow.hidden = child_workflow.hidden = True

    rig.n8n.fault = hide_both_once_the_child_is_read
    rig.log_step(child)
    rig.n8n.fault, failed.workflow.hidden, child_workflow.hidden = lambda request: None, False, False
    rig.advance(70)
    assert [run["steps"] for run in rig.get("/runs")] == [2]
