"""Runs for calls that n8n has not accounted for.

A provisional run is for an execution that n8n has not described. Once n8n does, the run is either
identified as a run of its own, or merged into its parent's. A collecting run is for calls with no execution.
"""

from runcap.domain.audit import N8N, RUNCAP
from runcap.domain.config import Config, Entry
from runcap.domain.executions import Execution, ExecutionSnapshot
from runcap.domain.lifecycle.answers import record_answer
from runcap.domain.lifecycle.endings import end, reopen
from runcap.domain.lifecycle.stops import check_limits, request_stop
from runcap.domain.limits import LIMIT_SETTINGS
from runcap.domain.run import Coverage, Run
from runcap.domain.terms import Terms
from runcap.domain.timing import COLLECTING_MARGIN


def new_provisional_run(run_id: str, now: int, terms: Terms, execution_id: str) -> Run:
    """A run whose time counts from now, since its real start is not known."""
    execution = Execution(id=execution_id, seen_at=now)
    run = Run(
        id=run_id, created_at=now, started_at=now, terms=terms, executions=[execution], coverage=Coverage()
    )
    run.note(
        now, "provisional", RUNCAP, f"Execution {execution_id} called, and n8n has not said whose it is."
    )
    return run


def name_workflow(run: Run, workflow: str) -> None:
    """Keep the gate URL's word on a provisional run's workflow, for should n8n lose the execution."""
    if run.provisional:
        run.named_workflow = workflow


def new_collecting_run(
    run_id: str, now: int, config: Config, workflow: str | None, entry: Entry, until: int
) -> Run:
    """A run for gate calls that have no execution. It has no limits of its own: they share an allowance."""
    terms = Terms.of(entry.model_copy(update=dict.fromkeys(LIMIT_SETTINGS)), config.retention)
    run = Run(id=run_id, created_at=now, started_at=now, terms=terms, workflow=workflow, collects_until=until)
    run.coverage = Coverage()
    run.note(now, "collecting", RUNCAP, "A gate call came with no execution, as under an MCP trigger.")
    return run


def end_collecting(run: Run, now: int) -> None:
    """End a collecting run whose time is up, and whose calls have all ended."""
    if run.collects_until and now >= run.collects_until + COLLECTING_MARGIN and not run.tally.in_flight:
        run.stopped_at = max(run.created_at, run.tally.active_at)
        end(run, now, "completed", "Its calls have ended. Later ones with no execution go to another run.")


def identify(
    run: Run, now: int, workflow: str, terms: Terms, *, untraced: bool = False, is_test: bool = False
) -> None:
    """Make a provisional run a run of `workflow`, with that workflow's terms."""
    if run.provisional and not run.merged_into:
        check_limits(run, now, told_to_stop=False, executing=False)  # an `abort` that was given must not fall
        run.workflow, run.terms, run.started_at = workflow, terms, None
        run.untraced, run.is_test = untraced, is_test
        run.note(
            now, "identified", N8N, f"It proved to be a run of workflow {workflow}, and took its limits."
        )


def record_missing(run: Run, now: int) -> None:
    """n8n does not show a provisional run's execution. That says nothing of a run identified meanwhile."""
    if run.provisional:
        record_answer(run, now, ExecutionSnapshot(run.executions[0].id, "gone"))


def start_absorbing(run: Run, now: int, provisional_id: str) -> None:
    """Keep the run live until the provisional run's steps have moved to it."""
    if provisional_id not in run.absorbing:
        run.absorbing.append(provisional_id)
        reopen(run, now, f"Run {provisional_id} proved to be part of it.")


def merge(provisional: Run, now: int, home_id: str) -> None:
    """Close a provisional run to new steps, and point it at the run that it is part of."""
    if provisional.merged_into is None:
        provisional.merged_into, provisional.ended_at = home_id, None
        provisional.note(now, "merged", RUNCAP, f"It proved to be part of run {home_id}.")


def finish_merge(provisional: Run, now: int) -> None:
    """Let a merged run expire, now that its steps have moved."""
    provisional.ended_at = provisional.ended_at or now


def inherit(run: Run, now: int, provisional: Run) -> None:
    """Take over what was asked of a provisional run that has merged into this one."""
    asked = provisional.stop
    if asked and asked.reason:
        stop = request_stop(run, now, asked.reason, asked.actor, asked.text)
        stop.binding |= asked.binding
        stop.reached |= asked.reached
    execution = run.execution(provisional.executions[0].id)
    run.stopped_early |= provisional.stopped_early
    if provisional.completed and execution and not execution.is_child:
        run.completed = True
    run.unsettled_at = max(filter(None, (run.unsettled_at, provisional.unsettled_at)), default=None)
    if provisional.id in run.absorbing and not provisional.tally.in_flight:
        run.absorbing.remove(provisional.id)
        run.note(
            now,
            "absorbed",
            RUNCAP,
            f"Run {provisional.id} proved to be part of this one, and its steps moved here.",
        )
