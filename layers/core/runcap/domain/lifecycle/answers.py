"""Taking in what n8n says of a run's executions."""

from runcap.domain.audit import N8N
from runcap.domain.executions import MAX_LIVE_EXECUTIONS, Execution, ExecutionSnapshot, Role
from runcap.domain.lifecycle.endings import reopen
from runcap.domain.lifecycle.stops import request_stop
from runcap.domain.run import Run
from runcap.domain.units import SECOND

MAX_ENDED_CHILDREN = 20  # in the run's record
# A retry counts as later than a stop request unless it started well before it.
RETRY_SKEW = 5 * SECOND


def record_answer(run: Run, now: int, snapshot: ExecutionSnapshot) -> None:
    """Take n8n's answer about one of the run's executions."""
    execution = run.execution(snapshot.id)
    if execution is None or snapshot.status == "unknown":
        return
    if not execution.is_same(snapshot):
        snapshot = ExecutionSnapshot(snapshot.id, "gone")  # its id has passed to another
    if execution.final and snapshot.status == "gone":
        return
    before = execution.status
    execution.take(snapshot, now)
    if snapshot.status != before:
        run.note(now, "n8n_answer", N8N, f"Execution {snapshot.id} is {snapshot.status}.")
        if snapshot.status == "canceled":
            _record_cancel(run, now, execution, before)
    if snapshot.live:
        reopen(run, now, f"n8n says that execution {snapshot.id} is {snapshot.status}.")
    _update_times(run)


def _record_cancel(run: Run, now: int, execution: Execution, status_before: str) -> None:
    run.unsettled_at = now
    run.stopped_early |= status_before in ("new", "unknown")
    if execution is run.newest:
        request_stop(run, now, None, N8N, "It was canceled in n8n.")


def join(run: Run, now: int, snapshot: ExecutionSnapshot, role: Role) -> None:
    """Add an execution to the run, if it lacks it, and take n8n's answer about it."""
    if run.execution(snapshot.id) is None:
        if role == "retry":
            _begin_retry(run, now, snapshot)
        if role != "child" or snapshot.live:
            reopen(run, now, f"Execution {snapshot.id} belongs to it.")
        record_is_full = sum(not each.over for each in run.executions) >= MAX_LIVE_EXECUTIONS
        if role == "child" and record_is_full:
            return
        run.executions.append(Execution(id=snapshot.id, seen_at=now, role=role, workflow=snapshot.workflow))
        run.note(now, "execution_joined", N8N, f"Execution {snapshot.id} joined as a {role}.")
    record_answer(run, now, snapshot)
    _forget_old_children(run, now)


def _begin_retry(run: Run, now: int, retry: ExecutionSnapshot) -> None:
    started_at = retry.started_at or now
    if run.stop and run.retry_lifts_stop:
        asked_of_the_retry = run.stop.reason is not None and run.stop.at > started_at + RETRY_SKEW
        if not asked_of_the_retry:
            run.stop = None
    # Only now, since a breach is judged by the time as it stood.
    if run.stopped_at:
        run.idle += max(0, started_at - run.stopped_at)
    run.completed = False


def _forget_old_children(run: Run, now: int) -> None:
    def is_done_with(child: Execution) -> bool:
        over_for = now - (child.over_since or now)
        return child.final or over_for > run.terms.long_settle

    ended = [each for each in run.executions if each.is_child and is_done_with(each)]
    for execution in ended[:-MAX_ENDED_CHILDREN]:
        run.executions.remove(execution)
        run.forgotten += 1


def _update_times(run: Run) -> None:
    starts = (run.started_at, *(each.started_at for each in run.executions))
    run.started_at = min(filter(None, starts), default=None)
    # An execution that is gone has no end time. The last sign of life is the most we can vouch for.
    ends = [each.stopped_at or max(each.seen_at, run.tally.active_at) for each in run.executions]
    run.stopped_at = max(ends) if run.all_over else None


def record_trouble(run: Run, now: int, trouble: str | None, *, alert: bool = True) -> None:
    """Say why n8n's answer is missing, or with None that it answers again."""
    if trouble and run.trouble is None:
        run.note(now, "n8n_unknown", N8N, trouble, alert=alert)
    run.trouble = trouble
