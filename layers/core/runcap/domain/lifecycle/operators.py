"""What an operator does to a run. Each one's request is in the trail once, even if it changes nothing."""

from runcap.domain.lifecycle.endings import end, end_unconfirmed
from runcap.domain.lifecycle.stops import request_stop
from runcap.domain.run import Run

MAX_REQUESTS = 20  # that a run remembers


def _is_first_request(run: Run, action: str, actor: str) -> bool:
    request = f"{action} by {actor}"
    if request in run.operator_requests:
        return False
    run.operator_requests = [*run.operator_requests, request][-MAX_REQUESTS:]
    return True


def operator_terminates(run: Run, now: int, actor: str, text: str, *, force: bool) -> None:
    """Take an operator's request to stop. A run that was never sent to n8n ends here."""
    if run.merged_into:
        return
    is_news = _is_first_request(run, "terminate", actor)
    if run.outcome:
        if is_news:
            run.note(now, "stop_requested", actor, f"{text} The run had already ended.")
        return
    if run.stop and is_news:
        run.note(now, "stop_requested", actor, text)
    stop = request_stop(run, now, "operator", actor, text)
    stop.binding = True
    if force and not run.is_forced(now):
        stop.force_at = now
        run.note(now, "stop_forced", actor, "Forced without waiting for the workflow to take the flag.")
    if run.unsent:
        end(run, now, "terminated", "It was never sent to n8n.")


def operator_stops_anyway(run: Run, now: int, actor: str) -> None:
    """Have a stop sent that n8n is expected to lose. The run's real end can then never be known."""
    if run.stop and run.cannot_be_stopped:
        run.stop.sent_anyway = True
        run.note(now, "stop_forced", actor, "Had the stop sent anyway, though n8n will not pass it on.")


def give_client(run: Run, client: str) -> None:
    """File the run under the client that its workflow now has. The recalculation's event says so."""
    run.terms.client = client


def attest(run: Run, now: int, actor: str, note: str | None) -> None:
    """Close the run on an operator's word that n8n is not running it. That stops nothing."""
    if run.merged_into:
        return
    is_news = _is_first_request(run, "attest", actor)
    cause = f"{actor} attested that n8n is not running it. {note or ''}".strip()
    if run.outcome is None:
        end_unconfirmed(run, now, cause, actor)
        run.attested_by = actor
    elif is_news:
        run.note(now, "attested", actor, f"{cause} The run had already ended.")
