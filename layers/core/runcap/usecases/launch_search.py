"""Finds the execution that a launch started, since n8n's webhook does not name it."""

from collections.abc import Iterator
from functools import partial
from itertools import chain, takewhile

from runcap.domain import lifecycle
from runcap.domain.executions import ExecutionSnapshot
from runcap.domain.run import Run
from runcap.domain.timing import DOUBT_BOUND, LAUNCH_PATIENCE
from runcap.domain.units import MINUTE
from runcap.services import Services
from runcap.usecases import run_assignment


def find_execution(app: Services, run: Run) -> Run:
    """Give a run that was sent its execution, known by the payload. End the run only if there is none."""
    n8n, launch, asked_at = app.n8n, run.launch, app.now()
    assert launch and launch.sent_at and run.workflow
    for listed in _candidates(app, run, run.workflow, since=launch.sent_at - MINUTE):
        origin = run_assignment.origin_of(app, n8n, listed)
        snapshot = n8n.find(listed.id) if origin and origin.launched_run == run.id else None
        if snapshot:
            run_assignment.assign(app, n8n, snapshot, label=run.id)
            return app.runs.get(run.id) or run
    refusal = None if run.tally.active_at else launch.refusal
    last_sign_of_life = max(launch.sent_at, run.tally.active_at)
    silent_for, patience = asked_at - last_sign_of_life, LAUNCH_PATIENCE
    if refusal is None and silent_for >= patience and _may_be_queued_unseen(app):
        patience = DOUBT_BOUND
    if refusal is None and silent_for < patience:
        return run
    n8n.workflow(run.workflow)  # a key that cannot see the workflow gets empty listings, and 403 here
    give_up = partial(lifecycle.give_up_launch, now=app.now(), refusal=refusal, waited=patience)
    return app.runs.change(run, give_up, version=run.tally.version)


def _may_be_queued_unseen(app: Services) -> bool:
    """In queue mode, no listing shows a job of main's while it waits for a worker. A busy n8n may be so."""
    return app.cache.controls().n8n.in_queue_mode(app.now()) or app.n8n.is_running_any()


def _candidates(app: Services, run: Run, workflow: str, since: int) -> Iterator[ExecutionSnapshot]:
    """The workflow's recent webhook executions that no other run has."""

    def is_recent(listed: ExecutionSnapshot) -> bool:
        return listed.started_at is None or listed.started_at + listed.clock_offset >= since

    def not_running() -> Iterator[ExecutionSnapshot]:
        return takewhile(is_recent, app.n8n.executions(workflowId=workflow))

    # The plain listing has every status but `running`, so an execution that moves on is in one of the three.
    running = app.n8n.executions(workflowId=workflow, status="running")
    by_id = {listed.id: listed for listed in chain(not_running(), running, not_running())}
    links = app.links.get_many(by_id)
    for listed in by_id.values():
        link = links.get(listed.id)
        is_anothers = link is not None and link.run != run.id and link.is_listed_as(listed)
        if listed.mode == "webhook" and not is_anothers:
            yield listed
