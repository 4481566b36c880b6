"""Ending a run, and taking that back."""

from runcap.domain import wording
from runcap.domain.audit import N8N, RUNCAP, WORKFLOW
from runcap.domain.run import Coverage, Outcome, Run, Stop


def workflow_completes(run: Run, now: int) -> None:
    """Note the workflow's claim that it is complete. That ends nothing, since it can go on."""
    if not run.completed:
        run.completed = True
        run.note(now, "complete_claimed", WORKFLOW, "The workflow says that it is complete.")


def end(run: Run, now: int, outcome: Outcome, cause: str, actor: str = RUNCAP) -> None:
    """Give the run its outcome, unless it has one."""
    if run.outcome is None:
        run.outcome, run.ended_at, run.cause, run.trouble = outcome, now, cause, None
        run.note(now, "ended", actor, f"{wording.ending(outcome)} {cause}")


def end_on_n8ns_word(run: Run, now: int) -> None:
    """End a quiet run with the outcome that its newest top-level execution had."""
    if run.stop and run.stop.sent_anyway:
        end_unconfirmed(run, now, "Its stop was sent anyway, so n8n's word on its end cannot be trusted.")
    else:
        end(run, now, *_outcome_of(run))


def _outcome_of(run: Run) -> tuple[Outcome, str]:
    assert run.newest
    report = wording.n8ns_report(run.newest.id, run.newest.status)
    if run.newest.status == "success":
        return "completed", report
    if run.newest.status != "gone":
        return "terminated" if run.stop_reason else "failed", report
    if run.stop and run.stop.reached:
        return "terminated", f"{report} It was stopped while live."
    if run.completed:
        return "completed", f"{report} The workflow said that it was complete."
    return "ended_unknown", f"{report} Its outcome cannot be read."


def end_unconfirmed(run: Run, now: int, cause: str, actor: str = RUNCAP) -> None:
    """End a run whose end n8n has not confirmed. It is no offence for it to show again."""
    if run.outcome is None:
        run.ended_unconfirmed = True
        end(run, now, "ended_unknown", cause, actor)


def end_unseen(run: Run, now: int, outcome: Outcome, cause: str, actor: str = RUNCAP) -> None:
    """End a launch that n8n shows no execution for. Should one appear after all, it is stopped."""
    if run.outcome is None:
        run.stop = run.stop or Stop(reason=None, at=now, actor=actor, text=cause, force_at=now)
        run.stop.binding = True
        end(run, now, outcome, cause, actor)


def correct_attested(run: Run, now: int) -> None:
    """Give an attested run its real outcome, if n8n's last word on each execution leaves no doubt."""
    is_certain = bool(run.executions) and all(each.status in ("success", "error") for each in run.executions)
    was_sent_anyway = run.stop is not None and run.stop.sent_anyway
    if run.attested_by and run.ended_unconfirmed and is_certain and not was_sent_anyway:
        run.outcome, run.cause = _outcome_of(run)
        run.ended_unconfirmed = False
        run.note(now, "ended", RUNCAP, f"n8n answers again. {wording.ending(run.outcome)}")


def reopen(run: Run, now: int, why: str) -> None:
    """Make an ended run live again. If it had to stop, that is worth an alert."""
    if run.outcome:
        run.outcome = run.ended_at = run.cause = run.attested_by = run.doubted_at = None
        run.ended_unconfirmed, run.doubted_for = False, 0
        kind = "late_activity" if run.stop else "reopened"
        run.note(now, kind, N8N, f"The run is live again. {why}", alert=run.stop is not None)


def record_coverage(run: Run, now: int, coverage: Coverage | None) -> None:
    """Keep the result of a check of its nodes. A check that had none leaves the last."""
    if coverage:
        run.coverage = coverage
    elif run.coverage:
        run.coverage = run.coverage.model_copy(update={"marks_tried": len(run.tally.marks)})


def renew(run: Run, now: int) -> None:
    """Record that the expiry of a long-lived run's other records has been put off."""
    run.renewed_at = now
