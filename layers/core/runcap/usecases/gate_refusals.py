"""Records the gate's refusals on their runs, and words them.

A public chat shows a refusal to its visitor, so the text names no amount, client or operator. The trail does.
"""

from contextlib import suppress

from runcap.domain import lifecycle, wording
from runcap.domain.controls import SpendingBlock
from runcap.domain.run import Refusal, Run
from runcap.domain.steps import Step
from runcap.errors import Refused, Unavailable
from runcap.services import Services


def record(app: Services, run: Run, why: Refusal, detail: str = "", call: Step | None = None) -> None:
    """Count the refusal on its run. The caller gets its answer even if that fails."""
    with suppress(Unavailable):
        run = app.ledger.count_refusal(run, call)
        app.runs.change(run, lambda refused: lifecycle.note_refusal(refused, app.now(), why, detail))


def of_stopped(app: Services, run: Run, call: Step) -> Refused:
    """Refuse a call of a run that has to stop."""
    text, family = wording.refusal(run), [each.id for each in run.executions]
    app.cache.remember_refusal(filter(None, (call.execution, *family)), text)
    run = app.runs.change(run, lambda stopped: lifecycle.call_refused(stopped, app.now()))
    record(app, run, "stopped", call=call)
    return Refused(text)


def under_block(app: Services, run: Run, block: SpendingBlock) -> Refused:
    """Refuse a call under a pause or a spent budget, which does not stop its run."""
    record(app, run, block.reason, block.text)
    return Refused(wording.refusal_under(block.reason))


def of_unpriceable(app: Services, run: Run, route: str) -> Refused:
    """Refuse a call that has no price, and alert."""
    fix = f'To allow it, set prices.services."{route}".per_call.'
    record(app, run, "no_price", f"It cannot price {route}. {fix}")
    return Refused(
        f"runcap cannot price {route}, so run {run.id} may not call it under a cost limit or budget. {fix}"
    )
