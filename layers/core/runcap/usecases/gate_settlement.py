"""Replaces a gate call's holds with its charge."""

from functools import partial

from runcap.domain.executions import ExecutionLink
from runcap.domain.held_call import HeldCall
from runcap.domain.holds import Precedent
from runcap.domain.run import Run
from runcap.domain.steps import Step
from runcap.domain.units import SECOND
from runcap.services import Services
from runcap.usecases import enforcement, metering
from runcap.usecases.retries import until_done


def settle(
    app: Services,
    run: Run,
    link: ExecutionLink | None,
    held: HeldCall,
    step: Step,
    *,
    was_answered: bool = False,
) -> None:
    """The reply has been paid for, so the caller gets it even if these writes fail."""
    step.seconds = (app.now() - step.at) / SECOND
    if was_answered and not step.failed:
        step.likeness = held.likeness
        # First, so that the calls that its end lets in know what it cost.
        until_done(app, partial(_remember, app, held.likeness, Precedent(step.cost, step.priced_as)))
    until_done(app, partial(_charge, app, run, link, held, step))
    app.make_durable()


def _remember(app: Services, likeness: str, call: Precedent) -> None:
    known = app.cache.precedent(likeness)
    if known is None or known.dearest < call.dearest:
        app.cache.remember_precedent(likeness, app.precedents.add(likeness, call, app.now()))


def _charge(app: Services, holder: Run, link: ExecutionLink | None, held: HeldCall, step: Step) -> None:
    run = metering.charge(app, holder, step)
    if run.id != holder.id:
        app.holds.release(holder, step.id)
    elif held.is_spilled or step.id in run.tally.holds:
        run = app.holds.release(run, step.id)
    if link:
        app.cache.remember_run(link, run)
    # The node is waiting with no hold to show for it, so n8n is not asked without a need.
    if enforcement.is_due(app, run, spending=None):
        run = enforcement.enforce(app, run, step.execution, spending=None)
        if link:
            app.cache.remember_run(link, run)
