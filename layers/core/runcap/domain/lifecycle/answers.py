"""Taking in what n8n says of a run's executions."""

from runcap.domain import wording
from runcap.domain.audit import N8N, AuditEvent
from runcap.domain.executions import MAX_LIVE_EXECUTIONS, WAKING, Execution, ExecutionSnapshot, Role
from runcap.domain.lifecycle.endings import reopen
from runcap.domain.lifecycle.stops import request_stop
from runcap.domain.run import Run
from runcap.domain.units import MINUTE, SECOND

MAX_ENDED_CHILDREN = 20  # in the run's record
# A canceled child stays there this long, in case it turns back to `running`. Later, the listing shows that.
MAY_TURN_BACK = MINUTE
# A retry counts as later than a stop request unless it started well before it.
RETRY_SKEW = 5 * SECOND
_JOINED = {
    "root": "The run began, as execution {}.",
    "retry": "It was retried in n8n, as execution {}.",
    "child": "It called a sub-workflow, as execution {}.",
}


def record_answer(run: Run, now: int, snapshot: ExecutionSnapshot) -> None:
    """Take n8n's answer about one of the run's executions."""
    execution = run.execution(snapshot.id)
    if execution is None or snapshot.status == "unknown":
        return
    if snapshot.status != "gone" and not execution.is_same(snapshot):
        snapshot, execution.id_reused = ExecutionSnapshot(snapshot.id, "gone"), True
    if execution.final and snapshot.status == "gone":
        return
    before, had_started = execution.status, execution.started_at is not None
    execution.take(snapshot, now)
    is_told_by_its_joining = before == "unknown" and snapshot.status == "running"
    if snapshot.status != before and not is_told_by_its_joining:
        run.note(now, "n8n_answer", N8N, wording.n8ns_report(snapshot.id, snapshot.status))
    if snapshot.status == "canceled":
        _record_cancel(run, now, execution, is_news=before != "canceled", had_started=had_started)
    if snapshot.live:
        reopen(run, now, wording.n8ns_report(snapshot.id, snapshot.status))
    if run.started_at is None:
        run.clock_offset = snapshot.clock_offset  # taken once, since each reading differs a little
    _update_times(run)


def _record_cancel(run: Run, now: int, execution: Execution, *, is_news: bool, had_started: bool) -> None:
    if not had_started and execution.started_at is not None:
        ran_for = (execution.stopped_at or 0) - execution.started_at
        run.stopped_early |= ran_for < WAKING
    if is_news:
        run.unsettle(now)
        if execution is run.newest and run.outcome is None:
            request_stop(run, now, None, N8N, "It was canceled in n8n.")


def join(run: Run, now: int, snapshot: ExecutionSnapshot, role: Role) -> None:
    """Add an execution to the run, if it lacks it, and take n8n's answer about it."""
    if run.execution(snapshot.id) is None:
        if role == "retry":
            _begin_retry(run, now, snapshot)
        news = _JOINED[role].format(snapshot.id)
        if role != "child" or snapshot.live:
            reopen(run, now, news)
        if role == "child" and not has_room_for_children(run):
            return
        run.executions.append(Execution(id=snapshot.id, seen_at=now, role=role, workflow=snapshot.workflow))
        run.note(now, "execution_joined", N8N, news)
    record_answer(run, now, snapshot)
    _forget_old_children(run, now)


def begin(run: Run, now: int, root: ExecutionSnapshot) -> None:
    """Give a new run its first execution. The record itself tells of that, so no event is stored."""
    run.began_as = root.id
    run.executions.append(Execution(id=root.id, seen_at=now, workflow=root.workflow))
    record_answer(run, now, root)


def first_event(run: Run) -> AuditEvent | None:
    """The event that `begin` stands for."""
    if run.began_as is None:
        return None
    text = _JOINED["root"].format(run.began_as)
    return AuditEvent(at=run.created_at, kind="execution_joined", actor=N8N, text=text, run=run.id)


def has_room_for_children(run: Run) -> bool:
    """Whether the run's record can take another sub-workflow that may be live."""
    return sum(not each.over or each.is_crashed_child for each in run.executions) < MAX_LIVE_EXECUTIONS


def _begin_retry(run: Run, now: int, retry: ExecutionSnapshot) -> None:
    started_at = retry.started_at + run.clock_offset if retry.started_at else now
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
        if child.is_crashed_child or child.needs_node_check or child.doubt:
            return False
        over_for = now - (child.over_since or now)
        return child.final or over_for > MAY_TURN_BACK

    ended = [each for each in run.executions if each.is_child and is_done_with(each)]
    for execution in ended[:-MAX_ENDED_CHILDREN]:
        run.executions.remove(execution)
        run.forgotten += 1


def _update_times(run: Run) -> None:
    starts = [each.started_at + run.clock_offset for each in run.executions if each.started_at]
    run.started_at = min(filter(None, (run.started_at, *starts)), default=None)
    run.stopped_at = max(_end_of(run, each) for each in run.executions) if run.all_over else None


def _end_of(run: Run, execution: Execution) -> int:
    """Where n8n gives no end time, or one that may be false, the last sign of life is all there is."""
    if execution.stopped_at is None:
        return max(execution.seen_at, run.tally.active_at)
    stopped_at = execution.stopped_at + run.clock_offset
    return max(stopped_at, run.tally.active_at) if execution.doubt else stopped_at


def record_trouble(run: Run, now: int, trouble: str | None, *, alert: bool = True) -> None:
    """Say why n8n's answer is missing, or with None that it answers again."""
    if trouble and run.trouble is None:
        run.note(now, "n8n_unknown", N8N, trouble, alert=alert)
    run.trouble = trouble
    if trouble:
        run.doubted_at = None  # time in which n8n does not answer brings no run nearer its end
