"""Finds the run that a call belongs to, by n8n's execution id."""

from contextlib import suppress
from typing import TYPE_CHECKING

from runcap.domain.executions import ExecutionLink
from runcap.domain.run import Run
from runcap.domain.units import MINUTE, SECOND
from runcap.errors import Invalid, N8nChanged, N8nUnknown, N8nUnreachable, Unavailable
from runcap.services import Services
from runcap.usecases import run_assignment
from runcap.usecases.run_assignment import Assignment
from runcap.usecases.timers import tell_reconciler

if TYPE_CHECKING:
    from runcap.n8n.client import N8n

# A workflow is waiting for our reply, so this is all the time that n8n gets.
PATIENCE = 2 * SECOND
# A model call has far longer. With its wait for room, this must end inside n8n's timeout of 60 s.
GATE_PATIENCE = 25 * SECOND


def run_of(
    app: Services, execution_id: str, label: str | None = None, *, at_gate: bool = False
) -> tuple[ExecutionLink, Run]:
    """The execution's run, begun if need be. It may be seconds old, but the next write refreshes it."""
    remembered = app.cache.run_of(execution_id)
    if remembered and not (at_gate and remembered[1].provisional):
        return remembered
    has_asked = False
    for _ in range(run_assignment.MAX_RACES):
        link = app.links.get(execution_id)
        run = app.runs.get(link.run) if link else None
        found = Assignment(link, run) if link and run else None
        if not has_asked and (run is None or _may_be_outdated(app, run, at_gate=at_gate)):
            has_asked, must_exist = True, at_gate and found is None
            found = _assign(app, execution_id, link, label, at_gate=at_gate, must_exist=must_exist) or found
        if found:
            app.cache.remember_run(*found)
            return found
        _begin_provisional(app, execution_id, link)
    raise Unavailable(f"The run of execution {execution_id} keeps changing. Try again.")


def _may_be_outdated(app: Services, run: Run, *, at_gate: bool) -> bool:
    if run.all_over:
        return True
    has_just_called = app.now() - run.tally.active_at < MINUTE
    if run.provisional and at_gate and has_just_called and not run.stop:
        return not app.cache.controls().n8n.is_down
    # n8n has been away, and may have come back with a new database that uses this id again.
    return run.trouble is not None or (run.provisional and at_gate)


def _assign(
    app: Services,
    execution_id: str,
    link: ExecutionLink | None,
    label: str | None,
    *,
    at_gate: bool,
    must_exist: bool,
) -> Assignment | None:
    """Put the execution in its run, if n8n describes it in time."""
    is_worth_waiting = at_gate and not app.cache.controls().n8n.is_down and not app.cache.n8n_is_silent()
    deadline = app.now() + (GATE_PATIENCE if is_worth_waiting else PATIENCE)
    has_seen_a_change = False
    while True:
        time_left = deadline - app.now()
        n8n = app.n8n.within(time_left, each=time_left)
        try:
            snapshot = n8n.find(execution_id)
            assigned = run_assignment.assign_caller(app, n8n, snapshot, link, label) if snapshot else None
        except N8nUnreachable:
            if not is_worth_waiting:
                return None
            if app.now() + PATIENCE >= deadline:
                app.cache.remember_n8n_is_silent()
                return None
            app.sleep(app.random.randint(PATIENCE // 4, PATIENCE))
        except N8nUnknown as error:
            if not isinstance(error, N8nChanged) or has_seen_a_change:
                return None
            has_seen_a_change = True
        else:
            if snapshot is None and must_exist:
                raise Invalid(
                    f"n8n has no execution {execution_id}, or runcap's key for n8n cannot see its workflow."
                )
            return assigned


def _begin_provisional(app: Services, execution_id: str, link: ExecutionLink | None) -> None:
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
