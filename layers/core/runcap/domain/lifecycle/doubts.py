"""Ends that n8n reports and that prove nothing, and the bound on waiting for a better word."""

from runcap.domain import wording
from runcap.domain.audit import RUNCAP
from runcap.domain.executions import Doubt, Execution
from runcap.domain.lifecycle.endings import end_unconfirmed
from runcap.domain.n8n_traits import N8nTraits
from runcap.domain.run import Run
from runcap.domain.timing import DOUBT_BOUND, SWEEP_OVERDUE
from runcap.domain.units import duration_text


def judge_endings(run: Run, now: int, traits: N8nTraits) -> None:
    """Decide, for each execution that n8n says is over, whether that can be believed."""
    for execution in run.executions:
        execution.doubt = _doubt_about(run, execution, traits, now)
        # A worker that had just taken the job misses the stop, and starts it when it gets to it.
        never_started = execution.status == "canceled" and execution.started_at is None
        if never_started and traits.in_queue_mode(now):
            run.stopped_early = True
    if not run.doubts or not run.all_over:
        restart_doubt(run)


def _doubt_about(run: Run, execution: Execution, traits: N8nTraits, now: int) -> Doubt | None:
    if execution.status == "gone" and run.provisional:
        return "missing"
    if execution.status == "crashed" and execution.is_child:
        # A real crash takes the top-level execution too. Queue recovery never does.
        top_level_crashed = run.newest is not None and run.newest.status == "crashed"
        return "crashed" if traits.in_queue_mode(now) or not top_level_crashed else None
    if execution.status == "canceled" and not execution.stop_was_sure:
        may_be_unheld = traits.loses_stops(now) and not execution.is_child
        return "canceled" if may_be_unheld or execution.unheld_since else None
    return None


def restart_doubt(run: Run) -> None:
    """Begin the bound again, since something of the run is live."""
    run.doubted_for, run.doubted_at = 0, None


def count_doubt(run: Run, now: int) -> None:
    """Count the time since n8n last listed nothing of the run, and close the run at the bound."""
    if not run.doubt_was_noted:
        run.doubt_was_noted = True
        run.note(now, "end_unconfirmed", RUNCAP, wording.doubt(run), alert=True)
    last_sign_of_life = max(run.tally.active_at, run.unsettled_at or 0)
    if last_sign_of_life > run.doubt_began_at:
        restart_doubt(run)
    if run.doubted_for == 0 and run.doubted_at is None:
        run.doubt_began_at = now
    if run.doubted_at is not None:
        # After a long silence of the reconciler, nobody knows whether n8n was answering.
        run.doubted_for += min(max(0, now - run.doubted_at), SWEEP_OVERDUE)
    run.doubted_at = now
    if run.doubted_for >= DOUBT_BOUND:
        end_unconfirmed(
            run, now, f"{wording.doubt(run)} Nothing of it has shown for {duration_text(DOUBT_BOUND)}."
        )
