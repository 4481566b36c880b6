"""When the reconciler needs to look at a run."""

from collections.abc import Iterator, Mapping
from typing import NamedTuple

from runcap.domain.executions import SECOND_LISTING_AFTER, Execution, ExecutionSnapshot
from runcap.domain.run import Run, Stop
from runcap.domain.units import DAY, HOUR, MINUTE, SECOND

# A launch that no complete listing has shown by now is given up.
LAUNCH_PATIENCE = 10 * MINUTE
# A run whose end n8n cannot confirm is closed once n8n has answered, and shown nothing of it, for this long.
DOUBT_BOUND = HOUR
# A run's records outlive its retention by this much, and a run that lasts this long renews them.
LEASE = 7 * DAY
# Most runs are short and end without a word. Looking at these ages shows that sooner than the sweep.
EARLY_LOOKS = (5 * SECOND, 15 * SECOND, 35 * SECOND)
# A schedule fires anywhere within its minute, and a sweep can take most of another.
SWEEP_OVERDUE = 3 * MINUTE
# A call that has found its collecting run may wait this long before it takes its hold.
COLLECTING_MARGIN = MINUTE
POLL = 5 * SECOND
MAX_BACKOFF = 30 * SECOND


class Timer(NamedTuple):
    """A moment at which to reconcile a run."""

    at: int
    exact: bool = False  # worth a sleeping function
    spare: bool = False  # wanted only if the timer for a new stop has been lost


def pending_deadline(run: Run) -> int | None:
    """The run's deadline, while reaching it would still change something."""
    return None if run.limits_have_acted or run.all_over else run.deadline


def next_timer(run: Run, now: int) -> Timer | None:
    """When to look at the run again. None leaves it to the sweep."""
    if run.closed or run.unsent:
        return None
    return min((timer for timer in _wanted_timers(run, now) if timer.at > now), default=None)


def _wanted_timers(run: Run, now: int) -> Iterator[Timer]:
    soon = Timer(now + POLL)
    if run.absorbing:
        yield soon
    if run.provisional:  # its limits are too high until n8n says whose it is
        yield Timer(run.created_at + SECOND)
    deadline = pending_deadline(run)
    if deadline is not None:
        yield Timer(deadline, exact=True) if deadline > now else soon
    if run.stop:
        yield Timer(run.stop.force_at, exact=True)
    for execution in run.executions:
        if execution.unheld_since and not execution.unstoppable:
            yield Timer(execution.unheld_since + SECOND_LISTING_AFTER)

    if run.collects_until:
        yield Timer(run.collects_until + COLLECTING_MARGIN)
    elif run.all_over:
        yield from _once_over(run, now)
    elif run.stop:
        # Before force begins, it may end by itself.
        yield _while_forcing(run.stop, now) if run.is_forced(now) else soon
    elif run.launch and run.started_at is None:  # its execution has yet to show, or to start
        waited = now - (run.launch.sent_at or now)
        yield Timer(now + max(POLL, waited // 4))
    elif run.launch and run.launch.limited:
        yield soon  # another launch waits for its slot
    else:
        began_at = max(run.created_at, run.started_at or 0)
        yield from (Timer(began_at + age) for age in EARLY_LOOKS)


def _once_over(run: Run, now: int) -> Iterator[Timer]:
    if run.quiet_at > now:
        # A lost stop shows soon after the cancel, so the looks start close together.
        since_cancel = now - (run.unsettled_at or 0)
        yield Timer(min(now + max(SECOND, 3 * since_cancel), run.quiet_at))
        if run.launch and run.launch.limited:
            yield Timer(run.settled_at)  # when its slot is freed
    elif run.doubted_for < MINUTE:  # after that, a real end is rare enough to leave to the sweep
        yield Timer(now + POLL)


def _while_forcing(stop: Stop, now: int) -> Timer:
    """Back off by the tries made, and by the time gone, since a try that n8n never hears is not counted."""
    doublings = min(max(stop.rounds - 1, 0), 5)
    delay = max(SECOND * 2**doublings, (now - stop.force_at) // 2)
    return Timer(now + min(delay, MAX_BACKOFF))


def timer_after_change(run: Run, now: int) -> Timer | None:
    """When to look at a run that has changed, and that the reconciler has not seen since."""
    if run.stop and not run.is_forced(now):
        return Timer(run.stop.force_at, exact=True)
    if is_urgent(run, now) or run.absorbing:
        return Timer(now)
    return next_timer(run, now)


def awaits_first_stop(run: Run) -> bool:
    """Whether the run has to stop, and n8n has not been asked yet."""
    has_been_seen_to = run.all_over or any(each.unheld_since for each in run.executions)
    return run.stop is not None and run.stop.rounds == 0 and not run.closed and not has_been_seen_to


def needs_renewal(run: Run, now: int) -> bool:
    """Whether the run has lived long enough for its oldest records to near their expiry."""
    return now - (run.renewed_at or run.created_at) >= LEASE


def is_urgent(run: Run, now: int) -> bool:
    """Whether the run has to stop, or is about to be told so."""
    deadline = pending_deadline(run)
    is_overdue = deadline is not None and deadline <= now
    return run.stop is not None or is_overdue or bool(run.unrecorded_breaches(None))


def needs_reconciling(run: Run, live: Mapping[str, ExecutionSnapshot], now: int) -> bool:
    """False for a run that n8n's listing shows going on as recorded. It costs the sweep no call."""
    has_lost_calls = run.tally.has_lost_calls(now)
    if is_urgent(run, now) or run.absorbing or needs_renewal(run, now) or has_lost_calls:
        return True
    if run.awaits_coverage_check:
        return True

    def goes_on_as_recorded(execution: Execution) -> bool:
        listed = live.get(execution.id)
        return listed is not None and not execution.over and execution.is_listed_as(listed)

    unfinished = [each for each in run.executions if not each.final]
    return not unfinished or not all(map(goes_on_as_recorded, unfinished))
