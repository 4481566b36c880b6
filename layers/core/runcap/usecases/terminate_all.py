"""Terminates every live run of a workflow, those that have never called runcap among them."""

from functools import partial
from typing import NamedTuple

from runcap.domain.executions import ExecutionSnapshot
from runcap.domain.run import Run
from runcap.errors import N8nUnknown
from runcap.services import Services
from runcap.usecases import operator_actions, run_assignment
from runcap.usecases.n8n_questions import Questions

MAX_TERMINATED = 500  # in one request, which API Gateway gives 30 s
MAX_ASSIGNED = 100  # of those, since each can take several calls to n8n


class Request(NamedTuple):
    """Who asks, and for what."""

    actor: str
    reason: str | None
    force: bool
    include_waiting: bool
    include_parents: bool  # the runs of other workflows, in which this one is a sub-workflow


class Result(NamedTuple):
    """What was done, and what was left."""

    runs: list[Run]
    left_waiting: int
    remaining: int  # for another request
    left_in_parents: int  # executions of it as a sub-workflow
    parent_runs: list[str]  # those of their runs that runcap has
    trouble: str | None  # why n8n may have more


def terminate_all(app: Services, workflow: str, request: Request) -> Result:
    """Ask each run to stop. Without n8n's listing, that is done only if waiting runs are to be included."""
    questions = Questions(app)
    listed = questions.ask(lambda: app.n8n.live(workflowId=workflow))
    if listed is None and not request.include_waiting:
        raise N8nUnknown(questions.trouble)
    live = list((listed or {}).values())
    waiting = set() if request.include_waiting else {each.id for each in live if each.status == "waiting"}
    awake = [each for each in live if each.id not in waiting]
    runs = {run.id: run for run in app.runs.get_many(app.runs.live_ids(workflow)) if not run.closed}

    found, unassigned = _runs_of(app, awake, request, questions)
    in_parents = {
        id_: run
        for id_, run in found.items()
        if run is None or (run.workflow != workflow and not request.include_parents)
    }
    runs |= {run.id: run for id_, run in found.items() if run and id_ not in in_parents}
    chosen = [run for run in runs.values() if not (run.newest and run.newest.id in waiting)]
    todo = [run for run in chosen if not _was_terminated(run, force=request.force)]
    # Queued runs first, or they would start in the slots that the others leave.
    todo.sort(key=lambda run: not run.unsent)
    terminate = partial(
        operator_actions.terminate, app, actor=request.actor, reason=request.reason, force=request.force
    )
    terminated = app.in_parallel([partial(terminate, run) for run in todo[:MAX_TERMINATED]])
    return Result(
        runs=terminated,
        left_waiting=len(waiting),
        remaining=len(todo) - len(terminated) + unassigned,
        left_in_parents=len(in_parents),
        parent_runs=sorted({run.id for run in in_parents.values() if run}),
        trouble=questions.trouble,
    )


def _runs_of(
    app: Services, listed: list[ExecutionSnapshot], request: Request, questions: Questions
) -> tuple[dict[str, Run | None], int]:
    """The run of each execution, and how many were not got to. None is a parent that is not watched."""
    links = app.links.get_many(each.id for each in listed)
    linked = {
        each.id: links[each.id].run
        for each in listed
        if each.id in links and links[each.id].is_listed_as(each)
    }
    live_runs = {run.id: run for run in app.runs.get_many(linked.values()) if not run.closed}
    found: dict[str, Run | None] = {id_: live_runs[run] for id_, run in linked.items() if run in live_runs}

    def assign(snapshot: ExecutionSnapshot) -> None:
        # Only offering a parent must not bring it under `defaults`.
        only_offered = snapshot.is_sub_workflow and not request.include_parents
        run = run_assignment.assign_listed(
            app, snapshot, is_linked=snapshot.id in links, only_if_watched=only_offered
        )
        if run or only_offered:
            found[snapshot.id] = run

    others = sorted((each for each in listed if each.id not in found), key=lambda each: each.is_sub_workflow)
    questions.ask_each([partial(assign, each) for each in others[:MAX_ASSIGNED]])
    not_got_to = others[MAX_ASSIGNED:]
    if not request.include_parents:
        found |= {each.id: None for each in not_got_to if each.is_sub_workflow}
    return found, sum(each.id not in found for each in not_got_to)


def _was_terminated(run: Run, *, force: bool) -> bool:
    if run.stop is None or not run.stop.binding:
        return False
    return run.stop.force_at <= run.stop.at or run.stop.rounds > 0 or not force
