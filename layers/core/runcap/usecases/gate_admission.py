"""Decides whether a gate call may go to its provider now, later or never."""

from collections.abc import Callable

from runcap.domain import lifecycle
from runcap.domain.limits import LIMITS
from runcap.domain.run import Run
from runcap.domain.steps import Hold, Step
from runcap.domain.units import SECOND
from runcap.errors import Busy, Refused, Unavailable
from runcap.services import Services
from runcap.telemetry import logger
from runcap.usecases import enforcement, run_lookup

MAX_WAIT = 20 * SECOND
# A hold outlasts the longest call by this much, so it never expires under one that is still in flight.
HOLD_MARGIN = 50 * SECOND
# Holds are kept on the run's item, which must leave room for its tally and its stop.
MAX_IN_FLIGHT = 500
WRITE_PAUSES = (0, 100, 300, 800, 1800)


def admit(app: Services, run: Run, step: Step, deadline: int) -> Run:
    """Take the call's hold on the run, waiting for room if need be. Raises `Refused` or `Busy`.

    The hold is written first, and judged after. Writes to one item are in order, so each call sees
    every earlier hold.
    """
    while True:
        run = _try_to_hold(app, run, step) if _has_room(app, run, step) else app.runs.get(run.id) or run
        if step.id in run.tally.holds:
            return run
        run = _refuse_if_stopped(app, run, step)
        if app.now() >= deadline:
            raise Busy(f"Run {run.id} has as many calls in flight as its limits allow. Try again.")
        if not _has_room(app, run, step):
            pause_for_room(app)


def pause_for_room(app: Services) -> None:
    """Wait for other calls to end. Each waits for a different time, or they would all collide again."""
    app.sleep(app.random.randint(100, 600))


def until_done(app: Services, write: Callable[[], object]) -> None:
    """Make a write that settles a hold. If it keeps failing that is only logged, and the hold expires."""
    for pause in WRITE_PAUSES:
        if pause:
            app.sleep(pause)
        try:
            write()
            return
        except Unavailable:
            logger().exception("A gate call's hold could not be settled")


def refusal(run: Run) -> Refused:
    """The error for a call of a run that has to stop."""
    return Refused(f"runcap has stopped run {run.id}. {run.stop.text if run.stop else 'It is at its limit.'}")


def _has_room(app: Services, run: Run, step: Step) -> bool:
    if run.closed or run.abort or enforcement.is_due(app, run, spending=True):
        return False
    in_flight = [hold.step for hold in run.tally.holds.values() if hold.step.id != step.id]
    if len(in_flight) >= MAX_IN_FLIGHT:
        return False
    binding = (limit for limit in LIMITS if limit.binds(run.terms))
    return all(limit.has_room(run.terms, run.tally, in_flight) for limit in binding)


def _try_to_hold(app: Services, run: Run, step: Step) -> Run:
    """The run, with the call's hold if there was room for it."""
    step.at = app.now()
    hold = Hold(
        expires_at=step.at + app.longest_call + HOLD_MARGIN, step=step.model_copy(update={"rates": None})
    )
    try:
        run = app.ledger.hold(run, hold)
        if step.id in run.tally.holds and not _has_room(app, run, step):
            return app.ledger.release(run, step.id)
        return run
    except Unavailable:
        # The hold may have been written all the same, and would be charged for a call that was never sent.
        until_done(app, lambda: app.ledger.release(run, step.id))
        raise


def _refuse_if_stopped(app: Services, run: Run, step: Step) -> Run:
    if run.closed:
        run = enforcement.reopen_for_call(app, run_lookup.recheck(app, run, step.execution))
    run = enforcement.enforce(app, run, step.execution, spending=True)
    if run.stop:
        app.runs.change(run, lambda stopped: lifecycle.call_refused(stopped, app.now()))
        raise refusal(run)
    return run
