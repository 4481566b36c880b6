"""What a run's state means, in words for an operator."""

import math

from runcap.domain.limits import limit_named
from runcap.domain.run import Outcome, Run, StopReason
from runcap.domain.timing import DOUBT_BOUND
from runcap.domain.units import MINUTE, SECOND, duration_text

NO_ALERT_CHANNEL = "There is no channel for alerts, so they are only logged. Set RUNCAP_ALERT_WEBHOOK."
STORE_N8N_KEY = "with `runcap setup`, or in N8N_API_KEY for `runcap local`"

_STATUSES = {
    "new": "is queued",
    "running": "is running",
    "waiting": "is waiting",
    "success": "succeeded",
    "error": "failed",
    "crashed": "crashed",
    "canceled": "was canceled",
}
_ENDINGS = {
    "completed": "The run completed.",
    "terminated": "The run was terminated.",
    "failed": "The run failed.",
    "ended_unknown": "The run is closed, with its outcome unknown.",
}
_BLOCKS = {"budget": "A budget that covers it is spent.", "pause": "Its spending is paused."}
_DOUBTS = {
    "crashed": "n8n reports that sub-workflow {} crashed. In queue mode it says so of live ones too.",
    "canceled": "n8n reports that execution {} was canceled. In queue mode a worker can run on regardless.",
    "missing": "n8n does not show execution {}. It ended and was not saved, or runcap's key cannot see it.",
}


def refusal(run: Run) -> str:
    """What the gate tells a call of a run that has to stop."""
    reason = run.stop.reason if run.stop else None
    if limit_named(reason):
        return f"runcap has stopped run {run.id}. It has reached its {reason} limit."
    return f"runcap has stopped run {run.id}. {_BLOCKS.get(reason or '', '')}".strip()


def refusal_under(reason: StopReason) -> str:
    """What the gate tells a call that a pause or a spent budget covers."""
    return f"runcap refuses this call. {_BLOCKS[reason]}"


def stop_cause(reason: StopReason) -> str:
    """A stop's reason as a noun, such as "cost limit"."""
    if limit_named(reason):
        return f"{reason} limit"
    return "workflow's own request" if reason == "workflow" else reason


def n8ns_report(execution_id: str, status: str) -> str:
    """What n8n says of an execution, as a sentence."""
    if status == "gone":
        return f"n8n no longer has execution {execution_id}."
    return f"n8n reports that execution {execution_id} {_STATUSES[status]}."


def ending(outcome: Outcome) -> str:
    """An outcome, as a sentence."""
    return _ENDINGS[outcome]


def cannot_stop(run: Run) -> str:
    """Why no stop is being sent for the run."""
    ids = ", ".join(each.id for each in run.executions if each.unstoppable and not each.over)
    return (
        f"n8n cannot stop execution {ids}. In queue mode, it loses the stop of an execution that came"
        " through a webhook processor, or that began before its main process restarted."
        " The gate and the abort flag refuse it."
    )


def doubt(run: Run) -> str:
    """Why n8n's word that the run is over is not believed."""
    doubted = run.doubts[0]
    return _DOUBTS[doubted.doubt or ""].format(doubted.id)


def lingering_nodes(run: Run) -> str:
    """The nodes that a canceled run is waiting out, to end a sentence."""
    return f"nodes that can go on making requests after n8n cancels: {', '.join(run.lingering_nodes)}."


def waiting_for(run: Run, now: int) -> str | None:
    """Why a live run has not started, or not ended."""
    if run.outcome:
        return None
    if run.trouble:
        tries = run.stop.unanswered_tries if run.stop else 0
        return f"{run.trouble} Tries at stopping it so far: {tries}." if tries else run.trouble
    if run.unsent:
        return "Its turn in runcap's queue."
    if run.collects_until:
        return "The end of the five minutes in which it collects calls that have no execution."
    if not run.executions:
        return "n8n to list its execution."
    if run.all_over:
        return _before_ending(run, now)
    if run.stop is None:
        return "Its turn in n8n's queue." if run.state == "queued" else None
    if not run.is_forced(now):
        return f"The workflow to stop by itself. It is forced in {_seconds_until(run.stop.force_at, now)} s."
    if run.cannot_be_stopped:
        return f"The execution to end by itself. {cannot_stop(run)}"
    return "n8n to confirm the stop."


def _before_ending(run: Run, now: int) -> str:
    if run.tally.in_flight:
        return "A model call that is in flight at the gate."
    if run.doubts:
        left = math.ceil((DOUBT_BOUND - run.doubted_for) / MINUTE) * MINUTE
        return f"Its real end, or {duration_text(left)} with no sign of it. {doubt(run)}"
    if run.quiet_at <= now:
        return "n8n's listing to show no sub-workflow or retry of it."
    quiet = f"{_seconds_until(run.quiet_at, now)} s of quiet"
    if run.lingering_nodes:
        return f"{quiet}, to wait out {lingering_nodes(run)}"
    if run.stopped_early:
        return f"{quiet}, since n8n can lose a stop such as this one, and run on."
    return f"{quiet}, since a node can run on after n8n cancels."


def _seconds_until(at: int, now: int) -> int:
    return math.ceil((at - now) / SECOND)


def caveat(run: Run) -> str | None:
    """What the run's outcome alone would not show, or runcap cannot vouch for."""
    if run.missed_its_stop:
        return "The stop came too late: the workflow ran to its end."
    if run.unsettled_at is None or not run.may_have_run:
        return None
    return "Its last node may have run on after n8n canceled it: n8n gives no sign of when such a node ends."
