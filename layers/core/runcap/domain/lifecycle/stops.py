"""Asking a run to stop."""

from runcap.domain.audit import RUNCAP, WORKFLOW
from runcap.domain.controls import SpendingBlock
from runcap.domain.lifecycle.endings import reopen
from runcap.domain.limits import limit_named
from runcap.domain.run import Refusal, Run, Stop, StopReason
from runcap.domain.units import SECOND

# Long enough for a workflow that was just told to stop to end cleanly by itself.
CLEAN_EXIT = 2 * SECOND
_REFUSALS = {
    "stopped": "The gate refused a call, since the run must stop.",
    "allowance": "The gate refused a call. The shared allowance for undescribed runs is used up.",
    "no_room": "The gate turned a call away. Its node stopped waiting for room beside the calls in flight.",
}


def request_stop(
    run: Run,
    now: int,
    reason: StopReason | None,
    actor: str,
    text: str,
    *,
    told_to_stop: bool = False,
    alert: bool = True,
) -> Stop:
    """Ask the run to stop. The first request names the reason, and sets when force begins."""
    if run.stop is None:
        force_at = now + _delay_before_force(run, told_to_stop=told_to_stop)
        run.stop = Stop(reason=reason, at=now, actor=actor, text=text, force_at=force_at)
        kind = "breach" if limit_named(reason) else "stop_requested"
        run.note(now, kind, actor, text, alert=alert and reason not in (None, "workflow"))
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
    alert = not block.for_one_user  # each message of a visitor's is a run, and their budget alerts once
    if block.observe:
        _note_would_stop(run, now, block.reason, block.text, alert=alert)
    else:
        request_stop(run, now, block.reason, RUNCAP, block.text, told_to_stop=True, alert=alert)


def _note_would_stop(run: Run, now: int, reason: StopReason, text: str, *, alert: bool = True) -> None:
    # A provisional run is observed only for want of knowing better.
    if run.would_stop is None and run.stop is None and not run.provisional:
        run.would_stop = reason
        run.note(now, "would_stop", RUNCAP, f"Observed, and not stopped. {text}", alert=alert)


def workflow_terminates(run: Run, now: int, text: str) -> None:
    """Take the workflow's own `/terminate`. A breach that led to it stays the reason."""
    check_limits(run, now, told_to_stop=True)
    was_asked_before = run.stop is not None
    stop = request_stop(run, now, "workflow", WORKFLOW, text, told_to_stop=True)
    if was_asked_before and not stop.reached:
        run.note(now, "stop_requested", WORKFLOW, text)
    stop.reached = True


def acts_after_end(run: Run, now: int) -> None:
    """Reopen an ended run for a call. Unless its end was never confirmed, that call is an offence."""
    if run.outcome is None or run.merged_into:
        return
    if not run.ended_unconfirmed:
        request_stop(run, now, None, RUNCAP, "It was active after its end.")
        run.unsettle(now)
    reopen(run, now, "A call arrived after it had ended.")


def call_refused(run: Run, now: int) -> None:
    """Begin the wait for quiet again, since a refused call shows that a node is still running."""
    acts_after_end(run, now)
    if run.unsettled_at or run.doubts:
        run.unsettle(now)


def note_refusal(run: Run, now: int, why: Refusal, detail: str) -> None:
    """Put the first refusal of each kind in the trail. A call with no price also raises an alert."""
    if why not in run.refusals:
        run.refusals.append(why)
        kind = "unpriceable" if why == "no_price" else "call_refused"
        text = _REFUSALS.get(why, f"The gate refused a call. {detail}")
        run.note(now, kind, RUNCAP, text, alert=why == "no_price")
