"""Stops executions through n8n's API, but never sends a stop that n8n would lose.

In queue mode a stop reaches the worker only from the process that enqueued the job. Any other process
writes `canceled`, the worker runs on, and the true status is lost for good.
"""

from functools import partial

from runcap.domain import lifecycle
from runcap.domain.executions import ExecutionSnapshot
from runcap.domain.lifecycle import Prospect, StopAttempt
from runcap.domain.run import Run
from runcap.errors import N8nUnknown
from runcap.services import Services
from runcap.usecases import n8n_traits
from runcap.usecases.n8n_questions import Questions


def stop_executions(
    app: Services, run: Run, live: list[ExecutionSnapshot], questions: Questions
) -> tuple[Run, bool]:
    """Send each stop that can work, and record it. Also return whether n8n answered any."""
    to_send: list[tuple[ExecutionSnapshot, Prospect]] = []
    for snapshot in live:
        run, prospect = _prospect_of_stop(app, run, snapshot, questions)
        if prospect:
            to_send.append((snapshot, prospect))
    answers = questions.ask_each([partial(app.n8n.stop, snapshot.id) for snapshot, _ in to_send])
    attempts = [StopAttempt(*sent, accepted) for sent, accepted in zip(to_send, answers, strict=True)]
    if attempts:
        run = app.runs.change_live(run, partial(lifecycle.stop_called, now=app.now(), attempts=attempts))
    return run, any(attempt.accepted is not None for attempt in attempts)


def _prospect_of_stop(
    app: Services, run: Run, snapshot: ExecutionSnapshot, questions: Questions
) -> tuple[Run, Prospect | None]:
    """How a stop would fare. None for one that must not be sent."""
    recorded = run.execution(snapshot.id)
    if recorded is None or not recorded.may_be_a_job(snapshot):
        return run, "sure"
    if snapshot.status == "waiting":  # nothing is running it, whoever started it
        return _record_holding(app, run, snapshot, unheld=False, listed_at=app.now()), "sure"
    if run.stop and run.stop.sent_anyway:
        return run, "unsure"
    listed_at = app.now()
    may_be_lost = recorded.unheld_since or app.cache.controls().n8n.in_queue_mode(app.now())
    try:
        if may_be_lost and recorded.workflow:
            # The listing also leaves out what the key may not see, and this raises if that is so.
            app.n8n.read(snapshot.id, recorded.workflow)
        listed = _listed_without_status(app, snapshot.id, recorded.workflow)
        # Regular mode lists every queued execution, so only the others can show which mode this is.
        if listed and listed.status == "new" and not _shows_queue_mode(app):
            return run, "in_line" if app.n8n.is_running_any() else "unsure"
    except N8nUnknown as error:
        questions.failed(error)
        return run, None if may_be_lost else "unsure"
    if listed is None or listed.status not in ("new", "running"):
        return _record_holding(app, run, snapshot, unheld=False, listed_at=listed_at), "sure"
    run = _record_holding(app, run, snapshot, unheld=True, listed_at=listed_at)
    if run.cannot_be_stopped:
        n8n_traits.learn_from(app, [listed])
    return run, None


def _shows_queue_mode(app: Services) -> bool:
    if not app.cache.controls().n8n.in_queue_mode(app.now()):
        n8n_traits.look_for_queue_mode(app)
    return app.cache.controls().n8n.in_queue_mode(app.now())


def _listed_without_status(
    app: Services, execution_id: str, workflow: str | None
) -> ExecutionSnapshot | None:
    """The plain listing leaves out just the jobs that the answering process holds."""
    listing = app.n8n.back_to(execution_id, **({"workflowId": workflow} if workflow else {}))
    return next((listed for listed in listing if listed.id == execution_id), None)


def _record_holding(
    app: Services, run: Run, snapshot: ExecutionSnapshot, *, unheld: bool, listed_at: int
) -> Run:
    record = partial(lifecycle.record_holding, execution_id=snapshot.id, unheld=unheld, listed_at=listed_at)
    return app.runs.change_live(run, partial(record, now=app.now()))
