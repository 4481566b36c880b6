"""Asking a run to stop, and following that up."""

from runcap.domain.audit import RUNCAP, WORKFLOW
from runcap.domain.controls import SpendingBlock
from runcap.domain.executions import MAX_LIVE_EXECUTIONS, ExecutionSnapshot
from runcap.domain.lifecycle.endings import end, reopen
from runcap.domain.limits import limit_named
from runcap.domain.run import Run, Stop, StopReason
from runcap.domain.units import SECOND

# Long enough for a workflow that was just told to stop to end cleanly by itself.
CLEAN_EXIT = 2 * SECOND
UNCONFIRMED_ROUNDS = 3
UNCONFIRMED_AFTER = 30 * SECOND


def request_stop(
    run: Run, now: int, reason: StopReason | None, actor: str, text: str, *, told_to_stop: bool = False
) -> Stop:
    """Ask the run to stop. The first request names the reason, and sets when force begins."""
    if run.stop is None:
        force_at = now + _delay_before_force(run, told_to_stop=told_to_stop)
        run.stop = Stop(reason=reason, at=now, actor=actor, text=text, force_at=force_at)
        kind = "breach" if limit_named(reason) else "stop_requested"
        run.note(now, kind, actor, text, alert=reason not in (None, "workflow"))
    return run.stop


def _delay_before_force(run: Run, *, told_to_stop: bool) -> int:
    if run.has_ungated_agents:
        return run.terms.grace  # a forced stop would cut them off from /logs, not from their provider
    return CLEAN_EXIT if told_to_stop else 0


def check_limits(run: Run, now: int, *, told_to_stop: bool, executing: bool = True) -> None:
    """Act on each limit that the run has reached. Time counts only on evidence that it is `executing`."""
    for limit in run.reached_limits(now if executing else None):
        text = limit.wording(run.terms, run.consumption(now))
        if limit.binds(run.terms):
            request_stop(run, now, limit.name, RUNCAP, text, told_to_stop=told_to_stop)
        else:
            _note_would_stop(run, now, limit.name, text)


def check_block(run: Run, now: int, block: SpendingBlock) -> None:
    """Act on a pause or a spent budget that a spending call of the run has met."""
    if block.observe:
        _note_would_stop(run, now, block.reason, block.text)
    else:
        request_stop(run, now, block.reason, RUNCAP, block.text, told_to_stop=True)


def _note_would_stop(run: Run, now: int, reason: StopReason, text: str) -> None:
    if run.would_stop is None and run.stop is None:
        run.would_stop = reason
        run.note(now, "would_stop", RUNCAP, f"Observed, and not stopped. {text}", alert=True)


def workflow_terminates(run: Run, now: int, text: str) -> None:
    """Take the workflow's own `/terminate`. A breach that led to it stays the reason."""
    check_limits(run, now, told_to_stop=True)
    was_asked_before = run.stop is not None
    stop = request_stop(run, now, "workflow", WORKFLOW, text, told_to_stop=True)
    if was_asked_before and not stop.reached:
        run.note(now, "stop_requested", WORKFLOW, text)
    stop.reached = True


def operator_terminates(run: Run, now: int, actor: str, text: str, *, force: bool) -> None:
    """Take an operator's request. A run that was never sent to n8n ends here."""
    was_asked_before = run.stop is not None
    stop = request_stop(run, now, "operator", actor, text)
    if was_asked_before and not stop.binding:
        run.note(now, "stop_requested", actor, text)
    stop.binding = True
    if force and not run.is_forced(now):
        stop.force_at = now
        run.note(now, "stop_forced", actor, "Forced without waiting for the workflow to take the flag.")
    if run.unsent:
        end(run, now, "terminated", "It was never sent to n8n.")


def acts_after_end(run: Run, now: int) -> None:
    """Take an ended run back to `stopping`, since something that n8n does not list is spending for it."""
    if run.outcome and not run.merged_into:
        request_stop(run, now, None, RUNCAP, "It was active after its end.")
        run.unsettled_at = now
        reopen(run, now, "A call arrived after the run had ended.")


def call_refused(run: Run, now: int) -> None:
    """Begin the wait for quiet again, since a refused call shows that a node is still running."""
    acts_after_end(run, now)
    if run.unsettled_at:
        run.unsettled_at = now


def stop_called(run: Run, now: int, asked: list[ExecutionSnapshot], accepted: list[str]) -> None:
    """Record one round of asking n8n to stop the run's executions."""
    stop = run.stop
    if stop is None:
        return
    # Several reconciles can meet at one moment. That is one try, and no sign that n8n ignores it.
    if now - stop.last_round_at >= SECOND:
        stop.rounds, stop.last_round_at = stop.rounds + 1, now
    if accepted:
        stop.reached, run.unsettled_at = True, now
    for snapshot in asked[:MAX_LIVE_EXECUTIONS]:
        run.stopped_early |= snapshot.is_starting_or_waking(now)
        answer = "accepted it" if snapshot.id in accepted else "did not accept it"
        run.note(now, "stop_called", RUNCAP, f"Asked n8n to stop execution {snapshot.id}. n8n {answer}.")


def is_stop_unconfirmed(run: Run, now: int) -> bool:
    """Whether n8n has had long enough to confirm the stop, and has not."""
    stop = run.stop
    if stop is None or run.outcome or run.all_over:
        return False
    return stop.rounds >= UNCONFIRMED_ROUNDS or now >= stop.force_at + UNCONFIRMED_AFTER


def check_confirmation(run: Run, now: int) -> None:
    """Alert, once, when the stop is unconfirmed."""
    if run.stop and not run.stop.alerted and is_stop_unconfirmed(run, now):
        run.stop.alerted = True
        run.note(now, "stop_unconfirmed", RUNCAP, "n8n has not confirmed the stop.", alert=True)
