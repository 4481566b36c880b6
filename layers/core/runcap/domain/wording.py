"""What a run's state means, in words for an operator."""

import math

from runcap.domain.limits import limit_named
from runcap.domain.run import Run, StopReason
from runcap.domain.units import SECOND


def stop_cause(reason: StopReason) -> str:
    """A stop's reason as a noun, such as "cost limit"."""
    if limit_named(reason):
        return f"{reason} limit"
    return "workflow's own request" if reason == "workflow" else reason


def _seconds_until(at: int, now: int) -> int:
    return math.ceil((at - now) / SECOND)


def waiting_for(run: Run, now: int) -> str | None:
    """Why a live run has not started, or not ended."""
    if run.outcome:
        return None
    if run.trouble:
        return run.trouble
    if run.unsent:
        return "Its turn in runcap's queue."
    if not run.executions:
        return "n8n to list its execution."
    if run.all_over and run.tally.holds:
        return "A model call that is in flight at the gate."
    if run.all_over and run.quiet_at > now:
        return f"{_seconds_until(run.quiet_at, now)} s of quiet, since a node can run on after n8n cancels."
    if run.all_over:
        return "n8n's listing to show no sub-workflow or retry of it."
    if run.stop and run.stop.force_at > now:
        return f"The workflow to stop by itself. It is forced in {_seconds_until(run.stop.force_at, now)} s."
    if run.stop:
        return "n8n to confirm the stop."
    return "Its turn in n8n's queue." if run.state == "queued" else None


def caveat(run: Run) -> str | None:
    """What runcap cannot vouch for about the run's end."""
    if run.unsettled_at is None:
        return None
    return "Its last node may have run on after n8n canceled it: n8n gives no sign of when such a node ends."
