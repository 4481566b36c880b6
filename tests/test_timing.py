"""When the reconciler looks at a run."""

import pytest

from runcap.domain import lifecycle, timing
from runcap.domain.timing import Timer
from runcap.domain.units import DAY
from tests.support.runs import START, answer, at, hold, running, spend
from tests.test_lifecycle import CONFIG, ended, launched, provisional, terminate


def looks(run, start, most=10):
    """The seconds at which timers would come, if nothing changed."""
    found, timer = [], timing.next_timer(run, at(start))
    while timer and len(found) < most:
        found.append((timer.at - START) / 1000)
        timer = timing.next_timer(run, timer.at)
    return found


def test_a_calm_run_gets_three_early_looks_and_is_then_left_to_the_sweep():
    assert looks(running(), 0) == [5, 15, 35]
    assert looks(ended(running()), 10) == looks(launched(), 0) == []


def test_a_deadline_gets_an_exact_timer_and_is_polled_once_it_has_passed():
    run = running(max_time=20)
    assert looks(run, 0, 5) == [5, 15, 20, 25, 30]
    assert timing.next_timer(run, at(15)) == Timer(at(20), exact=True)


def test_a_deadline_is_dropped_once_it_can_change_nothing():
    observed, over = running(max_time=20, mode="observe"), running(max_time=20)
    assert timing.pending_deadline(observed) == at(20)
    lifecycle.check_limits(observed, at(20), told_to_stop=False)
    lifecycle.record_answer(over, at(9), answer("success", stopped=9))
    assert (timing.pending_deadline(observed), timing.pending_deadline(over)) == (None, None)


def test_a_run_in_its_grace_is_polled_until_force_begins():
    run = spend(running(grace=12), 0, marks=("circus",))
    terminate(run, 0)
    assert looks(run, 0, 3) == [5, 10, 12]
    assert timing.timer_after_change(run, START) == Timer(at(12), exact=True)
    assert timing.timer_after_change(run, at(12)) == Timer(at(12))


def test_stops_back_off_by_the_tries_made():
    run, now, gaps = running(), START, []
    terminate(run, 0)
    for _ in range(8):
        lifecycle.stop_called(run, now, [lifecycle.StopAttempt(answer("running"), "sure", False)])
        gaps.append((timing.next_timer(run, now).at - now) // 1000)
        now += gaps[-1] * 1000
    assert gaps == [1, 2, 4, 8, 16, 30, 30, 30]


def test_stops_that_are_never_tried_back_off_by_the_time_gone():
    run = running()
    terminate(run, 0)
    assert (looks(run, 10, 2), looks(run, 600, 1)) == ([15, 22.5], [630])


def test_after_a_cancel_the_looks_start_close_together_and_one_falls_on_the_end_of_the_wait():
    run = running(settle=30)
    lifecycle.record_answer(run, at(100), answer("canceled", stopped=100))
    assert looks(run, 100, 5) == [101, 104, 116, 130, 135]


def test_what_waits_on_runcap_itself_is_polled():
    sent, absorbing = launched(), running()
    lifecycle.mark_sent(sent, START, CONFIG.entry("flow"), "token")
    lifecycle.start_absorbing(absorbing, START, "provisional")
    assert looks(sent, 0, 2) == [5, 10]
    assert looks(sent, 100, 1) == [125]  # less often, the longer it has not shown
    assert looks(absorbing, 100, 2) == [105, 110]
    assert timing.timer_after_change(absorbing, at(100)) == Timer(at(100))
    assert looks(provisional(), 0) == [1, 5, 15, 35]


def test_a_run_is_urgent_from_its_breach():
    assert not timing.is_urgent(spend(running(max_cost=1, max_time=60), 0.99), at(59.999))
    assert timing.is_urgent(spend(running(max_cost=1), 1), START)
    assert timing.is_urgent(running(max_time=60), at(60))


@pytest.mark.parametrize(
    ("run", "listed", "seconds", "needed"),
    [
        (running(), answer("waiting"), 100, False),
        (running(), None, 100, True),
        (running(), answer("running", started=50), 100, True),
        (running(max_time=100), answer("running"), 100, True),
        (hold(running(), until=100), answer("running"), 99.999, False),
        (hold(running(), until=100), answer("running"), 100, True),
        (running(), answer("running"), 7 * DAY / 1000 - 1, False),
        (running(), answer("running"), 7 * DAY / 1000, True),
        (launched(), None, 100, True),
    ],
)
def test_the_sweep_reads_only_a_run_that_its_listing_does_not_explain(run, listed, seconds, needed):
    assert timing.needs_reconciling(run, {"1": listed} if listed else {}, at(seconds)) == needed


def test_renewing_puts_the_next_renewal_off():
    run = running()
    lifecycle.renew(run, START + 7 * DAY)
    assert [timing.needs_renewal(run, START + days * DAY) for days in (13, 14)] == [False, True]
