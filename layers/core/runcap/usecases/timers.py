"""Brings the reconciler in."""

from runcap.domain import timing
from runcap.domain.run import Run
from runcap.domain.timing import Timer
from runcap.services import Services
from runcap.telemetry import logger


def set_timer(app: Services, run: Run, timer: Timer | None) -> None:
    """Have the reconciler look at a live run then. A failure is only logged."""
    if timer is None or run.closed:
        return
    try:
        app.timers.set(run.id, timer, app.now())
    except Exception:
        # The sweep makes up for a lost timer. The caller's own work has been done, and must stand.
        logger().exception("A timer could not be set", run=run.id)


def tell_reconciler(app: Services, run: Run) -> None:
    """Set the timer that a run needs after a change."""
    set_timer(app, run, timing.timer_after_change(run, app.now()))
