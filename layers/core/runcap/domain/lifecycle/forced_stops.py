"""Stopping a run's executions through n8n's API, and what is left running afterwards."""

from collections.abc import Sequence
from typing import Literal, NamedTuple

from runcap.domain import wording
from runcap.domain.audit import RUNCAP
from runcap.domain.executions import SECOND_LISTING_AFTER, ExecutionSnapshot, LingeringNode
from runcap.domain.run import Run, Stop
from runcap.domain.units import SECOND

UNCONFIRMED_ROUNDS = 3
UNCONFIRMED_AFTER = 30 * SECOND
MAX_LINGERING_NODES = 10  # that a run names


# Whether a stop reaches whatever runs its execution. `in_line` waits behind others, in regular mode.
Prospect = Literal["sure", "in_line", "unsure"]


class StopAttempt(NamedTuple):
    """One stop that was sent to n8n."""

    snapshot: ExecutionSnapshot
    prospect: Prospect
    accepted: bool | None  # None if n8n gave no answer


def record_holding(run: Run, now: int, execution_id: str, *, unheld: bool, listed_at: int) -> None:
    """Take one listing's word on whether a stop would be lost. Only two that agree are believed."""
    execution = run.execution(execution_id)
    if execution is None or execution.over:
        return
    if not unheld:
        execution.unheld_since, execution.unstoppable = None, False
        return
    execution.stop_was_sure = False
    if execution.unheld_since is None:
        execution.unheld_since = now
    elif listed_at - execution.unheld_since >= SECOND_LISTING_AFTER and not execution.unstoppable:
        execution.unstoppable = True
        if run.stop:
            run.stop.alerted = True  # this alert says more than that the stop is unconfirmed
        run.note(now, "stop_withheld", RUNCAP, wording.cannot_stop(run), alert=True)


def stop_called(run: Run, now: int, attempts: Sequence[StopAttempt]) -> None:
    """Record one round of asking n8n to stop the run's executions."""
    if run.stop is None:
        return
    _count_round(run.stop, now)
    for attempt in attempts:
        if attempt.accepted:
            run.stop.reached = True
            run.unsettle(now)
        if attempt.accepted is not False:  # one with no answer may have landed too
            run.stopped_early |= attempt.snapshot.is_waking(now) or attempt.prospect == "unsure"
        if attempt.accepted is not None:
            _record_answer_to_stop(run, now, attempt)


def _count_round(stop: Stop, now: int) -> None:
    # Several reconciles can meet at one moment. That is one try, and no sign that n8n ignores it.
    if now - stop.last_round_at >= SECOND:
        stop.rounds, stop.last_round_at = stop.rounds + 1, now


def _record_answer_to_stop(run: Run, now: int, attempt: StopAttempt) -> None:
    snapshot, execution = attempt.snapshot, run.execution(attempt.snapshot.id)
    if execution is None:
        return
    if attempt.accepted:
        execution.stop_was_sure = attempt.prospect == "sure"
        execution.nodes_checked = snapshot.status == "waiting"  # no node was running
        if not execution.stop_was_noted:
            execution.stop_was_noted = True
            run.note(
                now, "stop_called", RUNCAP, f"Asked n8n to stop execution {snapshot.id}. n8n accepted it."
            )


def stop_unanswered(run: Run, now: int, *, unreachable: bool) -> None:
    """Count a try at stopping the run that n8n gave no answer to. The trail has only the first."""
    stop = run.stop
    if stop is None:
        return
    _count_round(stop, now)
    if stop.unanswered_tries == 0:
        text = (
            "Could not reach n8n to stop the run."
            if unreachable
            else "Could not stop the run through n8n's API."
        )
        run.note(now, "stop_unanswered", RUNCAP, text)
    stop.unanswered_tries += 1


def record_lingering_nodes(run: Run, now: int, execution_id: str, nodes: Sequence[LingeringNode]) -> None:
    """Record which nodes of a canceled execution can go on making requests that runcap does not see."""
    execution = run.execution(execution_id)
    if execution is None or not execution.needs_node_check:
        return
    execution.nodes_checked = True
    unseen = [node.name for node in nodes if not (node.is_circus_agent and run.gated)]
    before = run.lingering_nodes
    run.lingering_nodes = list(dict.fromkeys([*before, *unseen]))[:MAX_LINGERING_NODES]
    if run.lingering_nodes != before:
        run.unsettle(execution.over_since or now)
        run.note(now, "settling", RUNCAP, f"Waiting out {wording.lingering_nodes(run)}")


def is_stop_unconfirmed(run: Run, now: int) -> bool:
    """Whether n8n has had long enough to confirm the stop, and has not."""
    stop = run.stop
    if stop is None or run.outcome or run.all_over:
        return False
    return (
        run.cannot_be_stopped or stop.rounds >= UNCONFIRMED_ROUNDS or now >= stop.force_at + UNCONFIRMED_AFTER
    )


def check_confirmation(run: Run, now: int) -> None:
    """Alert, once, when the stop is unconfirmed."""
    if run.stop and not run.stop.alerted and is_stop_unconfirmed(run, now):
        run.stop.alerted = True
        run.note(now, "stop_unconfirmed", RUNCAP, "n8n has not confirmed the stop.", alert=True)
