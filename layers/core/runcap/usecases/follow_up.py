"""Follows the ledger's stream to finish what a write began, so that a crash just after it loses nothing."""

from collections.abc import Iterable, Mapping

from runcap.domain import timing
from runcap.domain.run import Run
from runcap.domain.steps import Step
from runcap.domain.timing import Timer
from runcap.domain.units import SECOND
from runcap.services import Services
from runcap.store.trail import needs_filing
from runcap.usecases import metering
from runcap.usecases.timers import set_timer, tell_reconciler

# Whoever asked for the stop has nearly always set its timer, so this one comes a little after.
SPARE_TIMER_AFTER = 2 * SECOND


def file_events(app: Services, run_ids: Iterable[str]) -> None:
    """File the events that these runs still hold, and see that each new stop has a timer."""
    for run in app.runs.get_many(run_ids, unreadable=lambda run_id: None):  # the sweep reports those
        if run.unfiled and run.stop and timing.awaits_first_stop(run):
            set_timer(app, run, Timer(run.stop.force_at + SPARE_TIMER_AFTER, spare=True))
        if needs_filing(run):
            app.trail.file(run)


def needs_timer(app: Services, run_id: str, *, spare: bool) -> bool:
    """Whether to act on a timer. A spare that is not needed would start a second chain of them."""
    run = app.runs.get(run_id)
    if run is None or run.closed:
        return False
    return timing.awaits_first_stop(run) or not spare


def count_steps(app: Services, steps_by_run: Mapping[str, list[Step]]) -> list[Run]:
    """Count any of these steps that was stored and not counted, and act on a breach that nobody has."""
    runs = []
    for run in app.runs.get_many(steps_by_run, unreadable=lambda run_id: None):
        run = metering.recount(app, run, steps_by_run[run.id])
        if run.stop is None and timing.is_urgent(run, app.now()):
            tell_reconciler(app, run)
        runs.append(run)
    return runs
