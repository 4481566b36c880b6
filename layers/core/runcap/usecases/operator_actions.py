"""What an operator does to runs."""

from contextlib import suppress
from functools import partial

from runcap.domain import lifecycle
from runcap.domain.run import Run
from runcap.domain.timing import Timer
from runcap.errors import Conflict, N8nUnknown
from runcap.services import Services
from runcap.usecases import launch_queue, metering, run_lookup, run_queries
from runcap.usecases.timers import set_timer, tell_reconciler


def terminate(app: Services, run: Run, actor: str, reason: str | None, *, force: bool = False) -> Run:
    """Ask for the run to stop. With `force`, it gets no time to stop by itself."""
    text = reason or "An operator terminated it."
    run = app.runs.change(
        run, partial(lifecycle.operator_terminates, now=app.now(), actor=actor, text=text, force=force)
    )
    if run.merged_into:
        return terminate(app, run_queries.get_run(app, run.id), actor, reason, force=force)
    tell_reconciler(app, run)
    if run.stop and not run.is_forced(app.now()):
        set_timer(app, run, Timer(app.now()))  # it may have ended by itself already
    return run


def stop_anyway(app: Services, run: Run, actor: str) -> Run:
    """Send the stop that runcap is withholding. The run can then end only as `ended_unknown`."""
    run = app.runs.change_live(run, partial(lifecycle.operator_stops_anyway, now=app.now(), actor=actor))
    if not (run.stop and run.stop.sent_anyway):
        raise Conflict("runcap is withholding no stop of this run. Terminate it in the usual way.")
    tell_reconciler(app, run)
    return run


def attest(app: Services, run: Run, actor: str, note: str | None) -> Run:
    """Close a run on an operator's word that n8n is not running it."""
    close = partial(lifecycle.attest, now=app.now(), actor=actor, note=note)
    if run.outcome:  # it only goes in the trail
        return app.runs.change(run, lambda newest: close(newest) if newest.outcome else None)
    if run.unsent:
        raise Conflict("This run has not been sent to n8n. Terminate it instead.")
    run = metering.charge_lost_calls(app, run)
    if run.tally.in_flight:
        raise Conflict("A model call of this run is in flight at the gate, so it is still running.")
    if not run.can_be_attested:
        raise Conflict("n8n is answering about this run, so it ends on n8n's word. Terminate it instead.")
    _refuse_if_live_in_n8n(app, run)
    run = metering.recount(app, run, app.ledger.steps(run.id))
    app.runs.remember_attested(run, app.now())
    run = app.runs.change(run, close, version=run.tally.version)
    if run.outcome is None:
        raise Conflict("This run has just been active, so it is still running.")
    launch_queue.pass_on_slot(app, run)
    return run


def _refuse_if_live_in_n8n(app: Services, run: Run) -> None:
    with suppress(N8nUnknown):
        for execution in (each for each in run.executions if not each.final):
            snapshot = app.n8n.within(run_lookup.PATIENCE).find(execution.id)
            if snapshot and snapshot.live and execution.is_same(snapshot):
                raise Conflict(
                    f"n8n says that execution {execution.id} is {snapshot.status}. Terminate it instead."
                )
