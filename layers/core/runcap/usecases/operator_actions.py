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

MAX_TERMINATED = 500  # in one request, which API Gateway gives 30 s


def terminate(app: Services, run: Run, actor: str, reason: str | None, *, force: bool = False) -> Run:
    """Ask for the run to stop. With `force`, it gets no time to stop by itself."""
    text = reason or "An operator terminated it."
    run = app.runs.change_live(
        run, lambda live: lifecycle.operator_terminates(live, app.now(), actor, text, force=force)
    )
    if run.merged_into:
        return terminate(app, run_queries.get_run(app, run.id), actor, reason, force=force)
    tell_reconciler(app, run)
    if run.stop and not run.is_forced(app.now()):
        set_timer(app, run, Timer(app.now()))  # it may have ended by itself already
    return run


def terminate_all(
    app: Services, workflow: str, actor: str, reason: str | None, *, force: bool, include_waiting: bool
) -> tuple[list[Run], int, int]:
    """The runs terminated, how many were left out as waiting, and how many remain for another request."""
    runs = [run for run in app.runs.get_many(app.runs.live_ids(workflow)) if not run.closed]
    waiting: set[str] = set()
    if not include_waiting:
        waiting = {listed.id for listed in app.n8n.executions(status="waiting", workflowId=workflow)}
    chosen = [run for run in runs if not (run.newest and run.newest.id in waiting)]
    todo = [run for run in chosen if not _was_terminated(run, force=force)]
    # Queued runs first, or they would start in the slots that the others leave.
    todo.sort(key=lambda run: not run.unsent)
    jobs = [partial(terminate, app, run, actor, reason, force=force) for run in todo[:MAX_TERMINATED]]
    return app.in_parallel(jobs), len(runs) - len(chosen), len(todo) - len(jobs)


def _was_terminated(run: Run, *, force: bool) -> bool:
    if run.stop is None or not run.stop.binding:
        return False
    return run.stop.rounds > 0 or not force


def attest(app: Services, run: Run, actor: str, note: str | None) -> Run:
    """Close a run on an operator's word that n8n is not running it."""
    if run.outcome:
        return run
    if run.unsent:
        raise Conflict("This run has not been sent to n8n. Terminate it instead.")
    run = metering.charge_lost_calls(app, run)
    if run.tally.holds:
        raise Conflict("A model call of this run is in flight at the gate, so it is still running.")
    if run.trouble is None or run.absorbing:
        raise Conflict("n8n is answering about this run, so it ends on n8n's word. Terminate it instead.")
    _refuse_if_live_in_n8n(app, run)
    run = metering.recount(app, run, app.ledger.steps(run.id))
    close = partial(lifecycle.attest, now=app.now(), actor=actor, note=note)
    run = app.runs.change_live(run, close, version=run.tally.version)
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
