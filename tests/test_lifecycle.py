"""Each change to a run, called directly."""

import pytest

from runcap.domain import lifecycle
from runcap.domain.config import Config
from runcap.domain.controls import SpendingBlock
from runcap.domain.executions import MAX_LIVE_EXECUTIONS, ExecutionSnapshot
from runcap.domain.n8n_traits import N8nTraits
from tests.support.runs import START, answer, at, hold, running, spend, terms, trail

CONFIG = Config.model_validate({"workflows": {"flow": {"webhook": "flow", "concurrency": 1}}})


def launched():
    return lifecycle.new_launched_run("run", START, CONFIG, "flow", "digest", "ann")


def provisional(**entry):
    return lifecycle.new_provisional_run("provisional", START, terms(**entry), "2")


def terminate(run, when, actor="ann", force=False):
    lifecycle.operator_terminates(run, at(when), actor, "Wrong list", force=force)


def ended(run, status="success", when=10):
    lifecycle.record_answer(run, at(when), answer(status, stopped=when))
    lifecycle.end_on_n8ns_word(run, at(when))
    run.events.clear()
    return run


@pytest.mark.parametrize(
    ("cost", "seconds", "executing", "reason"),
    [
        (0.99, 59.999, True, None),
        (1, 0, True, "cost"),
        (0, 60, True, "time"),
        (0, 60, False, None),
        (1, 60, True, "cost"),
        (1, 60, False, "cost"),
    ],
)
def test_a_limit_is_breached_once_it_is_reached(cost, seconds, executing, reason):
    run = spend(running(max_cost=1, max_time=60), cost)
    for _ in range(2):
        lifecycle.check_limits(run, at(seconds), told_to_stop=False, executing=executing)
    assert (run.stop_reason, run.abort, trail(run)) == (reason, bool(reason), ["breach!"] * bool(reason))


def test_an_observed_breach_alerts_once_and_stops_nothing():
    run = spend(running(max_cost=1, mode="observe"), 2)
    for _ in range(2):
        lifecycle.check_limits(run, START, told_to_stop=True)
    assert (run.state, run.abort, run.would_stop, trail(run)) == ("running", False, "cost", ["would_stop!"])
    assert (run.breach(START), run.unrecorded_breaches(START)) == ("cost", [])


def test_an_observed_budget_leaves_the_runs_own_limits_in_force():
    run = running(max_time=60)
    lifecycle.check_block(run, START, SpendingBlock(reason="budget", text="Spent.", observe=True))
    assert (run.would_stop, run.stop, len(run.unrecorded_breaches(at(60)))) == ("budget", None, 1)


@pytest.mark.parametrize(
    ("marks", "told_to_stop", "delay"), [((), False, 0), ((), True, 2), (("circus",), False, 30)]
)
def test_when_force_begins(marks, told_to_stop, delay):
    run = spend(running(max_cost=1), 1, marks=marks)
    lifecycle.check_limits(run, START, told_to_stop=told_to_stop)
    assert (run.is_forced(at(delay) - 1), run.is_forced(at(delay))) == (False, True)


def test_an_operator_binds_an_earlier_stop_and_can_force_it_sooner():
    run = spend(running(), 0, marks=("circus",))
    lifecycle.workflow_terminates(run, START, "Giving up")
    assert (run.retry_lifts_stop, trail(run)) == (True, ["stop_requested"])
    terminate(run, 1)
    assert (run.retry_lifts_stop, run.is_forced(at(2)), trail(run)) == (False, False, ["stop_requested"])
    for _ in range(2):
        terminate(run, 2, force=True)
    assert (run.stop_reason, run.is_forced(at(2)), trail(run)) == ("workflow", True, ["stop_forced"])


def test_a_workflows_terminate_keeps_the_breach_as_the_reason():
    run = spend(running(max_cost=1), 1)
    for _ in range(2):
        lifecycle.workflow_terminates(run, START, "Told to abort")
    assert (run.stop_reason, run.stop.force_at, trail(run)) == ("cost", at(2), ["breach!", "stop_requested"])


def test_a_run_that_was_never_sent_ends_at_its_terminate_and_is_never_sent():
    run = launched()
    assert (run.state, run.cost_basis) == ("queued", "exact")
    terminate(run, 1)
    assert (run.state, run.ended_at, run.unsent) == ("terminated", at(1), True)


def test_only_the_first_sender_gets_its_token_stored():
    run = launched()
    for token in ("first", "second"):
        lifecycle.mark_sent(run, START, CONFIG.entry("flow"), token)
    lifecycle.fail_unsent(run, START, "Its webhook left the configuration.")
    assert (run.launch.token_hash, run.state, trail(run)) == ("first", "queued", ["launched", "sent"])


@pytest.mark.parametrize(("refusal", "outcome"), [("404", "failed"), (None, "ended_unknown")])
def test_a_launch_is_given_up_only_with_no_sign_of_it(refusal, outcome):
    silent, calling = launched(), hold(launched(), until=600)
    for run in (silent, calling):
        lifecycle.give_up_launch(run, at(1), refusal, waited=1000)
    assert (silent.outcome, calling.outcome) == (outcome, None)
    lifecycle.join(silent, at(2), answer("running"), "root")
    assert (silent.state, silent.is_forced(at(2)), silent.retry_lifts_stop) == ("stopping", True, False)


@pytest.mark.parametrize(
    ("status", "asked", "claimed", "outcome"),
    [
        ("success", True, False, "completed"),
        ("error", False, True, "failed"),
        ("error", True, False, "terminated"),
        ("canceled", False, False, "failed"),
        ("gone", True, True, "terminated"),
        ("gone", False, True, "completed"),
        ("gone", False, False, "ended_unknown"),
    ],
)
def test_the_outcome(status, asked, claimed, outcome):
    run = running()
    if claimed:
        lifecycle.workflow_completes(run, START)
    if asked:
        lifecycle.workflow_terminates(run, START, "Giving up")
    assert (ended(run, status).outcome, run.ended_at) == (outcome, at(10))


def test_a_stop_that_never_reached_an_unsaved_execution_is_not_said_to_have_ended_it():
    run = running()
    terminate(run, 1)
    assert ended(run, "gone").outcome == "ended_unknown"


def test_a_late_log_of_a_run_that_ended_in_time_is_no_breach():
    run = running(max_time=60)
    lifecycle.check_limits(run, at(70), told_to_stop=True)
    assert (ended(run, "error", when=59).outcome, run.stop_reason, run.breach(at(70))) == (
        "failed",
        None,
        None,
    )


def test_a_final_answer_outlasts_pruning_and_a_reused_id_reads_as_gone():
    pruned, reused = ended(running()), running()
    lifecycle.record_answer(pruned, at(20), ExecutionSnapshot("1", "gone"))
    lifecycle.record_answer(reused, at(20), answer("running", created_at=at(15)))
    assert (pruned.newest.status, reused.newest.status) == ("success", "gone")
    assert (reused.is_quiet(at(24.999)), reused.is_quiet(at(25))) == (False, True)


@pytest.mark.parametrize(
    ("was_stopped", "state", "kind"), [(0, "running", "reopened"), (1, "stopping", "late_activity!")]
)
def test_an_ended_run_is_live_again_when_n8n_says_so(was_stopped, state, kind):
    run = running()
    if was_stopped:
        terminate(run, 1)
    lifecycle.record_answer(ended(run, "error"), at(20), answer("running"))
    assert (run.state, run.ended_at, run.stopped_at, trail(run)[-1]) == (state, None, None, kind)


def test_a_call_after_the_end_stops_the_run_and_each_refusal_puts_its_end_off():
    run = ended(running())
    lifecycle.call_refused(run, at(20))
    assert (run.state, run.stop_reason, run.quiet_at) == ("stopping", None, at(25))
    lifecycle.call_refused(run, at(23))
    assert run.quiet_at == at(28)


def test_a_run_is_not_quiet_with_a_call_in_flight_or_steps_to_absorb():
    calling, absorbing = hold(ended(running()), until=600), ended(running())
    assert absorbing.is_quiet(at(10))
    lifecycle.start_absorbing(absorbing, at(11), "provisional")
    assert (calling.is_quiet(at(99)), absorbing.is_quiet(at(99)), absorbing.state) == (
        False,
        False,
        "running",
    )


def test_only_the_cancel_of_the_top_level_execution_asks_the_run_to_stop():
    run = running()
    lifecycle.join(run, at(1), answer("running", "2"), "child")
    lifecycle.record_answer(run, at(5), answer("canceled", "2", stopped=5))
    assert (run.state, run.all_over) == ("running", False)
    lifecycle.record_answer(run, at(6), answer("canceled", stopped=6))
    assert (run.state, run.stop_reason, run.stopped_at) == ("stopping", None, at(6))


@pytest.mark.parametrize(
    ("asked_at", "state"), [(9, "running"), (105, "running"), (105.001, "stopping")], ids=str
)
def test_a_retry_lifts_a_stop_from_before_it_began_and_its_gap_is_not_time(asked_at, state):
    run = running()
    lifecycle.workflow_completes(run, at(9))
    lifecycle.check_block(run, at(asked_at), SpendingBlock(reason="pause", text="Paused."))
    lifecycle.join(ended(run, "error"), at(110), answer("running", "2", started=100), "retry")
    assert (run.state, run.elapsed(at(110)), run.completed, run.newest.id) == (state, 20_000, False, "2")


def test_a_retry_moves_the_deadline_by_its_gap_and_lifts_no_breach():
    in_time, breached = running(max_time=60), spend(running(max_cost=1), 1)
    lifecycle.check_limits(breached, START, told_to_stop=True)
    for run in (in_time, breached):
        lifecycle.join(ended(run, "error"), at(100), answer("running", "2", started=100), "retry")
    assert (in_time.deadline, breached.state) == (at(150), "stopping")


def test_the_record_keeps_a_bounded_number_of_children():
    live, done = running(), running()
    for number in range(2, MAX_LIVE_EXECUTIONS + 20):
        lifecycle.join(live, at(1), answer("running", str(number)), "child")
        lifecycle.join(done, at(1), answer("success", str(number), stopped=1), "child")
    assert (len(live.executions), live.forgotten) == (MAX_LIVE_EXECUTIONS, 0)
    assert (len(done.executions), done.forgotten) == (21, MAX_LIVE_EXECUTIONS - 2)


def test_a_stop_is_unconfirmed_after_three_tries_or_thirty_seconds():
    tried, untried = running(), running()
    for run in (tried, untried):
        terminate(run, 0)
    for when, unconfirmed in ((0, False), (0.999, False), (1, False), (2, True)):
        lifecycle.stop_called(tried, at(when), [lifecycle.StopAttempt(answer("running"), "sure", False)])
        assert lifecycle.is_stop_unconfirmed(tried, at(when)) == unconfirmed
    trail(untried)
    for when, kinds in ((29.999, []), (30, ["stop_unconfirmed!"]), (31, [])):
        lifecycle.check_confirmation(untried, at(when))
        assert trail(untried) == kinds


def test_trouble_is_noted_when_it_begins():
    run = running()
    for trouble in ("Down.", "Still down.", None, "Down again."):
        lifecycle.record_trouble(run, START, trouble)
        assert run.trouble == trouble
    assert trail(run) == ["n8n_unknown!"] * 2


def test_an_abort_that_a_provisional_run_was_given_outlasts_its_identifying():
    run = spend(provisional(max_cost=1), 1)
    lifecycle.identify(run, at(1), "flow", terms(max_cost=9))
    lifecycle.identify(run, at(2), "other", terms())
    assert (run.workflow, run.started_at, run.abort) == ("flow", None, True)


def test_a_run_inherits_what_was_asked_of_its_provisional_child():
    run, child = running(), hold(provisional(), until=600)
    lifecycle.join(run, at(1), answer("running", "2"), "child")
    lifecycle.start_absorbing(run, at(1), child.id)
    lifecycle.workflow_completes(child, at(1))
    terminate(child, 1)
    lifecycle.merge(child, at(2), run.id)
    lifecycle.inherit(run, at(2), child)
    assert (run.stop_reason, run.retry_lifts_stop, run.completed) == ("operator", False, False)
    assert (child.closed, run.absorbing) == (True, [child.id])
    child.tally = child.tally._replace(holds={})
    lifecycle.inherit(run, at(3), child)
    assert run.absorbing == []


@pytest.mark.parametrize(
    ("marks", "canceled", "basis"),
    [
        (None, False, "not_metered"),
        (("logged",), False, "exact"),
        (("gate", "unpriced"), False, "at_least"),
        (("gate",), True, "exact"),
        (("gate", "logged"), True, "at_least"),
        (("gate", "circus"), True, "at_least"),
    ],
)
def test_how_far_a_cost_can_be_trusted(marks, canceled, basis):
    run = spend(running(), 1, marks=marks) if marks else running()
    assert ended(run, "canceled" if canceled else "success").cost_basis == basis


@pytest.mark.parametrize(("wakes_in", "quiet_after"), [(2, 300), (2.001, 5)])
def test_a_stop_just_before_a_wait_ends_may_be_lost_and_so_settles_long(wakes_in, quiet_after):
    run, asleep = running(), answer("waiting", stopped=1, wakes_at=at(100 + wakes_in))
    terminate(run, 100)
    lifecycle.stop_called(run, at(100), [lifecycle.StopAttempt(asleep, "sure", True)])
    assert (run.quiet_at, run.stop.reached) == (at(100 + quiet_after), True)


def test_a_slow_writers_record_of_a_stop_does_not_shorten_the_wait():
    run = running()
    terminate(run, 0)
    for when in (3, 1):
        lifecycle.stop_called(run, at(when), [lifecycle.StopAttempt(answer("running"), "sure", True)])
    assert run.quiet_at == at(8)


def test_the_waits_before_two_retries_add_up():
    run = running()
    for failed, retry, when in (("1", "2", 10), ("2", "3", 110)):
        lifecycle.record_answer(run, at(when), answer("error", failed, started=when - 10, stopped=when))
        lifecycle.join(
            run, at(when + 90), answer("running", retry, started=when + 90, retry_of=failed), "retry"
        )
    assert run.elapsed(at(205)) == 25_000


@pytest.mark.parametrize("cause", ["pause", "terminate"])
def test_a_run_that_hears_why_it_must_stop_gets_two_seconds_to_end_cleanly(cause):
    run = running()
    if cause == "pause":
        lifecycle.check_block(run, at(1), SpendingBlock(reason="pause", text="Paused."))
    else:
        lifecycle.workflow_terminates(run, at(1), "Gave up")
    assert run.stop.force_at == at(3)


def test_a_block_lapses_at_the_very_end_of_its_period():
    block = SpendingBlock(reason="budget", text="Spent.", until=at(10))
    assert [block.applies_to("flow", None, at(when)) for when in (9.999, 10)] == [True, False]


def test_a_call_of_a_live_run_is_no_offence():
    run = running()
    lifecycle.acts_after_end(run, at(1))
    assert (run.stop, trail(run)) == (None, [])


def test_a_late_look_shows_a_time_breach_only_once_n8n_has_answered():
    run = running(max_time=5)
    assert run.breach(at(10)) is None
    lifecycle.record_answer(run, at(10), answer("success", stopped=8))
    assert run.breach(at(10)) == "time"


def test_a_merged_root_hands_on_its_claims_and_its_wait_and_can_then_expire():
    run, merged = launched(), provisional()
    lifecycle.workflow_terminates(merged, at(1), "Gave up")
    lifecycle.workflow_completes(merged, at(1))
    merged.unsettle(at(2))
    lifecycle.join(run, at(3), answer("running", "2"), "root")
    lifecycle.inherit(run, at(3), merged)
    lifecycle.finish_merge(merged, at(3))
    assert (run.completed, run.stop.reached, run.unsettled_at, merged.ended_at) == (True, True, at(2), at(3))


def test_only_an_unsent_launch_fails_for_want_of_its_webhook():
    unsent, sent = launched(), launched()
    lifecycle.mark_sent(sent, at(1), CONFIG.entry("flow"), "hash")
    for run in (unsent, sent):
        lifecycle.fail_unsent(run, at(2), "Its webhook left the configuration.")
    assert (unsent.outcome, "webhook" in unsent.cause, sent.outcome) == ("failed", True, None)


def test_time_in_which_n8n_does_not_answer_brings_an_unconfirmed_end_no_nearer():
    run = provisional()
    lifecycle.record_answer(run, at(1), ExecutionSnapshot("2", "gone"))
    lifecycle.judge_endings(run, at(1), N8nTraits())
    for when in (10, 70):
        lifecycle.count_doubt(run, at(when))
    lifecycle.record_trouble(run, at(80), "n8n is away.")
    lifecycle.record_trouble(run, at(130), None)
    lifecycle.count_doubt(run, at(130))
    assert run.doubted_for == 60_000
