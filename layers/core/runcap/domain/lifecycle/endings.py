"""Ending a run, and taking that back."""

from runcap.domain.audit import N8N, RUNCAP, WORKFLOW
from runcap.domain.run import Outcome, Run, Stop


def workflow_completes(run: Run, now: int) -> None:
    """Note the workflow's claim that it is complete. That ends nothing, since it can go on."""
    if not run.completed:
        run.completed = True
        run.note(now, "complete_claimed", WORKFLOW, "The workflow says that it is complete.")


def end(run: Run, now: int, outcome: Outcome, cause: str, actor: str = RUNCAP) -> None:
    """Give the run its outcome, unless it has one."""
    if run.outcome is None:
        run.outcome, run.ended_at, run.cause, run.trouble = outcome, now, cause, None
        run.note(now, "ended", actor, f"Ended as {outcome}. {cause}")


def end_on_n8ns_word(run: Run, now: int) -> None:
    """End a quiet run with the outcome that its newest top-level execution had."""
    end(run, now, *_outcome_of(run))


def _outcome_of(run: Run) -> tuple[Outcome, str]:
    assert run.newest
    status = run.newest.status
    if status == "success":
        return "completed", "n8n says that it succeeded."
    if status != "gone":
        outcome: Outcome = "terminated" if run.stop_reason else "failed"
        return outcome, f"n8n says that it ended as {status}."
    gone = "n8n no longer has the execution"
    if run.stop and run.stop.reached:
        return "terminated", f"{gone}. It was stopped while live."
    if run.completed:
        return "completed", f"{gone}. The workflow said that it was complete."
    return "ended_unknown", f"{gone}, so its outcome cannot be read."


def end_unseen(run: Run, now: int, outcome: Outcome, cause: str, actor: str = RUNCAP) -> None:
    """End a run without n8n's word on an execution. Should one appear after all, it is stopped."""
    if run.outcome is None:
        run.stop = run.stop or Stop(reason=None, at=now, actor=actor, text=cause, force_at=now)
        run.stop.binding = True
        end(run, now, outcome, cause, actor)


def attest(run: Run, now: int, actor: str, note: str | None) -> None:
    """Close the run on an operator's word that n8n is not running it."""
    cause = f"{actor} attested that n8n is not running it. {note or ''}".strip()
    end_unseen(run, now, "ended_unknown", cause, actor)
    run.attested_by = actor


def reopen(run: Run, now: int, why: str) -> None:
    """Make an ended run live again. If it had to stop, that is worth an alert."""
    if run.outcome:
        run.outcome = run.ended_at = run.cause = run.attested_by = None
        kind = "late_activity" if run.stop else "reopened"
        run.note(now, kind, N8N, why, alert=run.stop is not None)


def renew(run: Run, now: int) -> None:
    """Record that the expiry of a long-lived run's other records has been put off."""
    run.renewed_at = now
