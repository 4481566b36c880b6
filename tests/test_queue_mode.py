"""An n8n in queue mode, which loses some stops and says `crashed` of live sub-workflows."""

import pytest

from runcap.domain.units import DAY, HOUR, MINUTE, SECOND
from runcap_cli.standin import nodes
from runcap_cli.standin.api import reply

DIME = nodes.charge("dime", obey=False)


@pytest.fixture
def rig(make_rig):
    return make_rig("defaults: {max_cost: 100}", queue=True)


def through_a_webhook_processor(rig):
    rig.engine.has_webhook_processor = lambda: True


def paid_nodes(count):
    return [DIME, nodes.wait(SECOND)] * count


def state(rig, of):
    return rig.run(of)["state"]


def learn_of_the_webhook_processor(rig):
    through_a_webhook_processor(rig)
    rig.start("earlier", nodes.wait(64 * SECOND))
    rig.advance(65)


def test_a_stop_of_a_job_that_main_enqueued_is_sent_at_once(rig):
    execution = rig.start("flow", *paid_nodes(100))
    rig.terminate(execution)
    rig.advance(0)
    assert (execution.status, execution.halted) == ("canceled", True)
    rig.advance(7)
    assert state(rig, execution) == "terminated"


@pytest.mark.parametrize("path", ["webhook processor", "main restarted"])
def test_a_stop_that_would_be_lost_is_withheld_and_the_run_ends_on_n8ns_real_word(rig, path):
    if path == "webhook processor":
        through_a_webhook_processor(rig)
    execution = rig.start("flow", *paid_nodes(100))
    if path == "main restarted":
        rig.engine.kill_main()
        rig.engine.restart()
    rig.terminate(execution)
    rig.advance(90)
    run = rig.run(execution)
    assert (run["state"], run["cannot_stop"], execution.status) == ("stopping", True, "running")
    assert "n8n cannot stop execution 1" in run["waiting_for"]
    assert (rig.chat(execution).status_code, rig.log_step(execution)["abort"]) == (402, True)
    rig.advance(45)
    assert (state(rig, execution), rig.n8n_calls("/stop")) == ("completed", [])
    assert rig.alerts == ["Run stopped", "n8n cannot stop a run"]


def test_its_sub_workflows_are_stopped_and_so_is_it_once_it_waits(rig):
    through_a_webhook_processor(rig)
    rig.engine.add("child", nodes.wait(MINUTE))
    root = rig.start(
        "flow", DIME, nodes.sub_workflow("child", waits=False), nodes.wait(20 * SECOND), nodes.wait(HOUR)
    )
    rig.advance(6)
    rig.terminate(root)
    rig.advance(5)
    assert [each.status for each in rig.engine.history] == ["running", "canceled"]
    rig.advance(60)
    assert (root.status, root.halted, state(rig, root)) == ("canceled", True, "terminated")


def test_a_sub_workflow_that_has_woken_is_a_job_whose_stop_can_be_lost(rig):
    rig.engine.add("child", nodes.wait(70 * SECOND), *paid_nodes(60))
    root = rig.start("flow", DIME, nodes.sub_workflow("child", waits=False))
    rig.advance(75)
    rig.engine.kill_main()
    rig.engine.restart()
    rig.terminate(root)
    rig.advance(30)
    assert (rig.run(root)["cannot_stop"], rig.n8n_calls("/stop")) == (True, [])


def test_an_operator_can_send_it_anyway_and_the_end_is_then_unknown(rig):
    through_a_webhook_processor(rig)
    execution = rig.start("flow", DIME, *[nodes.wait(MINUTE)] * 20, DIME)
    address = f"/runs/{rig.run(execution)['id']}/stop-anyway"
    assert rig.operator.post(address, json={"confirm": True}).status_code == 409
    rig.terminate(execution, force=True)
    rig.advance(5)
    assert (rig.operator.post(address).status_code, rig.n8n_calls("/stop")) == (400, [])
    rig.operator.post(address, json={"confirm": True}).raise_for_status()
    rig.advance(21 * 60)
    assert (execution.status, state(rig, execution)) == ("canceled", "stopping")
    rig.advance(66 * 60)
    assert (state(rig, execution), rig.run(execution)["cost_consumed"]) == ("ended_unknown", 0.2)


def test_one_listing_alone_withholds_no_stop_for_long_and_teaches_nothing(make_rig):
    rig = make_rig()
    execution, sightings = rig.start("flow", DIME, nodes.wait(MINUTE)), iter([True])
    rig.n8n.flickers = lambda _: next(sightings, False)
    rig.terminate(execution)
    rig.advance(2)
    assert (execution.status, rig.alerts) == ("canceled", ["Run stopped"])
    assert "no sign of queue mode" in rig.doctor("queue_mode")[0]["text"]


@pytest.mark.parametrize(("is_known", "status"), [(False, "canceled"), (True, "running")])
def test_when_the_listing_fails_the_stop_is_sent_unless_queue_mode_is_known(rig, is_known, status):
    if is_known:
        learn_of_the_webhook_processor(rig)
    execution = rig.start("flow", DIME, nodes.wait(MINUTE))
    rig.n8n.fault = lambda request: reply(500, {}) if request.path.endswith("/executions") else None
    rig.terminate(execution)
    rig.advance(10)
    assert execution.status == status


def test_a_queued_job_of_a_webhook_processor_gets_no_stop(rig):
    rig.engine.concurrency = 1
    rig.configure('{"workflows": {"flow": {}}}')
    through_a_webhook_processor(rig)
    rig.start("busy", nodes.wait(40 * SECOND))
    queued = rig.start("flow", nodes.wait(40 * SECOND))
    rig.operator.post("/workflows/flow/terminate").raise_for_status()
    rig.advance(70)
    assert (queued.status, state(rig, queued), rig.n8n_calls("/stop")) == ("running", "stopping", [])
    rig.advance(60)
    assert state(rig, queued) == "completed"


@pytest.mark.parametrize("status", ["new", "running"])
def test_once_a_webhook_processor_is_known_a_cancel_by_hand_is_no_proof(rig, status):
    rig.configure('{"workflows": {"flow": {}}}')
    learn_of_the_webhook_processor(rig)
    rig.engine.concurrency = 1 if status == "new" else None
    rig.start("busy", *[nodes.wait(MINUTE)] * 10)
    execution = rig.start("flow", *[nodes.wait(MINUTE)] * 15)
    rig.advance(60)
    assert execution.status == status
    rig.engine.stop(execution)
    while not execution.finished:
        assert rig.run(execution)["ended_at"] is None
        rig.advance(20)
    rig.advance(70 * 60)
    assert state(rig, execution) == {"new": "failed", "running": "ended_unknown"}[status]


@pytest.mark.parametrize("has_called", [True, False])
def test_a_sub_workflow_that_recovery_marks_crashed_stays_live_and_is_not_refused(rig, has_called):
    answers = []
    calling = [nodes.wait(30 * SECOND), lambda execution: answers.append(rig.chat(execution).status_code)]
    rig.engine.add("child", *[DIME] * has_called, *calling * 10)
    root = rig.start("flow", DIME, nodes.sub_workflow("child", waits=False))
    rig.advance(1)
    rig.engine.recover()
    child = rig.engine.history[1]
    while not child.finished:
        assert (child.status, state(rig, root)) == ("crashed", "running")
        rig.advance(7)
    rig.advance(60)
    assert (state(rig, root), answers, rig.run(root)["abort"]) == ("completed", [200] * 10, False)


def test_a_killed_workers_run_closes_at_the_bound_which_counts_only_while_n8n_answers(rig):
    rig.engine.add("child", DIME, nodes.wait(MINUTE), *[nodes.wait(MINUTE)] * 5)
    root = rig.start("flow", nodes.sub_workflow("child"))
    rig.advance(70)
    rig.engine.kill_worker()
    rig.advance(40)
    rig.engine.recover()
    rig.advance(30 * 60)
    assert (root.status, state(rig, root)) == ("error", "running")
    assert "says so of live ones too" in rig.run(root)["waiting_for"]
    rig.engine.up = False
    rig.advance(2 * 60 * 60)
    rig.engine.up = True
    rig.advance(27 * 60)
    assert state(rig, root) == "running"
    rig.advance(7 * 60)
    run = rig.run(root)
    assert (run["state"], "Nothing of it has shown for 1h" in run["cause"]) == ("ended_unknown", True)
    # What shows later is charged, and is no offence.
    assert (rig.chat(rig.engine.history[1]).status_code, state(rig, root)) == (200, "running")


def test_in_regular_mode_a_crash_of_the_whole_family_is_believed(make_rig):
    rig = make_rig()
    rig.engine.add("child", DIME, nodes.wait(MINUTE))
    root = rig.start("flow", nodes.sub_workflow("child"))
    rig.advance(1)
    rig.engine.kill()
    rig.engine.restart()
    rig.advance(10)
    assert state(rig, root) == "failed"


def test_doctor_says_what_it_has_learned_and_forgets_it_after_a_week(make_rig):
    rig = make_rig(queue=True, sweeps=False)
    rig.engine.add("child", nodes.wait(MINUTE))
    rig.start("flow", nodes.sub_workflow("child"))
    rig.advance(1)
    (finding,) = rig.doctor("queue_mode")
    assert (finding["status"], "n8n is in queue mode" in finding["text"]) == ("ok", True)
    through_a_webhook_processor(rig)
    rig.start("flow")
    (finding,) = rig.doctor("queue_mode")
    assert (finding["status"], "cannot stop" in finding["text"]) == ("warning", True)
    assert "Timeout Workflow" in finding["mend"]
    rig.world.sleep(7 * DAY)
    assert "no sign of queue mode" in rig.doctor("queue_mode")[0]["text"]


def test_a_launch_that_waits_unseen_behind_a_busy_worker_is_not_given_up(make_rig):
    rig = make_rig("workflows: {flow: {webhook: flow}}", queue=True)
    rig.engine.concurrency = 1
    rig.start("busy", *[nodes.wait(MINUTE)] * 20)
    rig.engine.add("flow", DIME)
    run = rig.launch("flow")
    rig.advance(19 * 60)
    assert state(rig, run) == "queued"
    rig.advance(2 * 60)
    assert state(rig, run) == "completed"


def test_a_crashed_sub_workflow_that_hands_over_during_a_listing_keeps_the_run_live(rig):
    rig.engine.add("leaf", nodes.wait(MINUTE))
    rig.engine.add("middle", nodes.wait(MINUTE))
    root = rig.start("flow", DIME, nodes.sub_workflow("middle", waits=False))
    rig.advance(1)
    rig.engine.recover()
    middle, has_listed_running = rig.engine.history[1], []

    def hand_over(request):
        if has_listed_running and middle.status == "crashed":
            rig.engine.start("leaf", mode="integrated", parent=middle)
            rig.finish(middle)
        has_listed_running.extend([True] * ("status=running" in request.query))

    rig.n8n.fault = hand_over
    rig.advance(10)
    assert (middle.status, state(rig, root)) == ("success", "running")


def test_a_crashed_sub_workflow_that_hands_over_just_after_the_sweeps_listing_keeps_the_run_live(make_rig):
    rig = make_rig(queue=True, sweeps=False)
    rig.engine.add("leaf", nodes.wait(HOUR))
    rig.engine.add("middle", DIME, nodes.request(HOUR))
    root = rig.start("flow", DIME, nodes.sub_workflow("middle", waits=False))
    rig.advance(1)
    rig.engine.recover()
    middle, rig.deliver_timer = rig.engine.history[1], lambda body: None
    for _ in range(3):
        rig.advance(60)
        rig.sweep()

    def hand_over(request):
        if request.path.endswith(f"/executions/{middle.id}") and middle.status == "crashed":
            rig.engine.start("leaf", mode="integrated", parent=middle)
            rig.finish(middle)
            rig.advance(0.01)

    rig.n8n.fault = hand_over
    rig.advance(60)
    rig.sweep()
    assert (middle.status, state(rig, root)) == ("success", "running")


def test_a_listing_made_while_the_key_sees_nothing_does_not_let_a_lost_stop_go(rig):
    through_a_webhook_processor(rig)
    execution = rig.start("flow", DIME, nodes.request(HOUR))
    rig.terminate(execution)
    rig.advance(10)

    def access_comes_back_just_before_a_stop(request):
        execution.workflow.hidden = not request.path.endswith("/stop")

    rig.n8n.fault = access_comes_back_just_before_a_stop
    rig.advance(3 * 60)
    assert (execution.status, rig.n8n_calls("/stop")) == ("running", [])
