"""Finds the run that a call belongs to, by n8n's execution id."""

from contextlib import suppress
from typing import TYPE_CHECKING

from runcap.domain.executions import ExecutionLink
from runcap.domain.run import Run
from runcap.domain.units import SECOND
from runcap.errors import Invalid, N8nUnknown, Unavailable
from runcap.services import Services
from runcap.usecases import run_assignment
from runcap.usecases.timers import tell_reconciler

if TYPE_CHECKING:
    from runcap.n8n.client import N8n

# A workflow is waiting for our reply, so this is all the time that n8n gets.
PATIENCE = 2 * SECOND


def run_of(
    app: Services, execution_id: str, label: str | None, *, must_exist: bool = False
) -> tuple[ExecutionLink, Run]:
    """The execution's run, begun if need be. It may be seconds old, but the next write refreshes it."""
    remembered = app.cache.run_of(execution_id)
    if remembered:
        return remembered
    for _ in range(run_assignment.MAX_RACES):
        link = app.links.get(execution_id)
        run = app.runs.get(link.run) if link else None
        if link is None or run is None:
            _first_sight(app, execution_id, link, label, must_exist)
            continue
        # n8n has been away, and may have come back with a new database that uses this id again.
        id_may_be_reused = run.trouble and not run.provisional
        if id_may_be_reused and recheck(app, run, execution_id, label).id != run.id:
            continue
        app.cache.remember_run(link, run)
        return link, run
    raise Unavailable(f"The run of execution {execution_id} keeps changing. Try again.")


def _first_sight(
    app: Services, execution_id: str, link: ExecutionLink | None, label: str | None, must_exist: bool
) -> None:
    n8n = app.n8n.within(PATIENCE)
    with suppress(N8nUnknown):
        snapshot = n8n.find(execution_id)
        if snapshot:
            run_assignment.assign(app, n8n, snapshot, label=label)
            return
        if must_exist:
            raise Invalid(
                f"n8n has no execution {execution_id}, or runcap's API key for n8n cannot see its workflow."
            )
    run = run_assignment.begin_provisional(app, execution_id, link)
    if run:
        tell_reconciler(app, run)


def follow_merge(app: Services, run: Run) -> Run:
    """The run that a provisional run has become part of, or else the run itself."""
    home = app.runs.get(run.merged_into) if run.merged_into else None
    return home or run


def recheck(app: Services, run: Run, execution_id: str | None, label: str | None = None) -> Run:
    """Ask n8n again about a call that the run's record does not explain. It may belong to another run."""
    if run.merged_into:
        return follow_merge(app, run)
    if execution_id is None:
        if run.newest is None:
            return run
        execution_id = run.newest.id
    n8n = app.n8n.within(PATIENCE)
    with suppress(N8nUnknown):
        snapshot = n8n.find(execution_id)
        if snapshot:
            run = run_assignment.assign(app, n8n, snapshot, label=label) or run
        workflow = snapshot.workflow if snapshot else run.workflow
        # In a retry, the Circus nodes still send the id of the execution that failed.
        caller_may_be_a_retry = snapshot is None or not snapshot.live
        if caller_may_be_a_retry and workflow:
            run = _with_running_retries(app, n8n, run, workflow)
    return run


def _with_running_retries(app: Services, n8n: "N8n", run: Run, workflow: str) -> Run:
    with suppress(N8nUnknown):
        for listed in n8n.executions(status="running", workflowId=workflow):
            if listed.retry_of and run.execution(listed.id) is None:
                assigned = run_assignment.assign(app, n8n, listed, only_if_watched=True)
                if assigned and assigned.id == run.id:
                    run = assigned
    return run
