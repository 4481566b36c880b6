"""Routes for runs."""

from typing import Annotated, Any, Literal

from aws_lambda_powertools.event_handler.openapi.params import Path, Query

from runcap.domain.run import Run, State
from runcap.errors import NotFound
from runcap.usecases import operator_actions, run_queries
from runcap.usecases.run_queries import STATE_FILTERS, RunFilter, RunOrder
from runcap.usecases.run_steps import Order, RunSteps
from runcap.web.api.shared import (
    Body,
    ClientQuery,
    Cursor,
    FirstDay,
    LastDay,
    Note,
    SourceQuery,
    WorkflowQuery,
    actor,
    app,
    replies,
    router,
)
from runcap.web.views.breakdown import BreakdownView
from runcap.web.views.runs import EventView, RunDetail, RunView, StepView
from runcap.web.views.shared import One, Page


class Termination(Body):
    """A request that a run stop."""

    reason: Note = None
    force: bool = False


class Confirmation(Body):
    """An operator's word that they accept what follows."""

    confirm: Literal[True]


class Attestation(Body):
    """An operator's word that n8n is not running a run."""

    note: Note = None


def one_run(run: Run) -> One[RunView]:
    """A run as a reply."""
    return One(data=RunView.of(run, app().now()))


@router.get(
    "/runs", summary="A page of runs, the newest or the dearest first", responses=replies(Page[RunView])
)
def list_runs(
    state: Annotated[Literal[State, "live", ""], Query()] = "",
    workflow: WorkflowQuery = None,
    client: ClientQuery = None,
    source: SourceQuery = "",
    first: FirstDay = None,
    last: LastDay = None,
    execution: Annotated[str | None, Query(pattern="^[0-9]{0,20}$")] = None,
    order: Annotated[RunOrder, Query()] = "time",
    cursor: Cursor = "",
    limit: Annotated[int, Query(ge=1, le=200)] = 50,
) -> Page[RunView]:
    wanted = RunFilter(STATE_FILTERS[state], workflow or None, client or None, source or None, first, last)
    if execution:
        run, following = run_queries.run_of_execution(app(), execution), None
        runs = [run] if run and wanted.takes(run, app().cache.config().time_zone) else []
    else:
        runs, following = run_queries.list_runs(app(), wanted, order=order, cursor=cursor, limit=limit)
    return Page(data=[RunView.of(run, app().now()) for run in runs], next_cursor=following)


@router.get("/runs/<run_id>", summary="A run", responses=replies(One[RunDetail]))
def get_run(run_id: str) -> One[RunDetail]:
    run = run_queries.get_run(app(), run_id)
    result = run_queries.kept(app(), run, "result") if run.completed else None
    return One(data=RunDetail(**dict(RunView.of(run, app().now())), result=result))


@router.get(
    "/runs/<run_id>/breakdown",
    summary="A run's cost by node, model and sub-workflow, and its dearest steps",
    responses=replies(One[BreakdownView]),
)
def get_breakdown(run_id: str) -> One[BreakdownView]:
    return One(data=BreakdownView.of(RunSteps(app(), run_queries.get_run(app(), run_id)).breakdown()))


@router.get(
    "/runs/<run_id>/steps",
    summary="A run's charges, the oldest or the dearest first",
    responses=replies(Page[StepView]),
)
def list_steps(
    run_id: str,
    order: Annotated[Order, Query()] = "time",
    cursor: Cursor = "",
    limit: Annotated[int, Query(ge=1, le=1000)] = 500,
) -> Page[StepView]:
    steps, following = RunSteps(app(), run_queries.get_run(app(), run_id)).page(order, cursor, limit)
    return Page(data=[StepView.of(step) for step in steps], next_cursor=following)


@router.get(
    "/runs/<run_id>/steps/<step_id>/payloads",
    summary="A step's request and reply, under `keep_payloads`",
    responses=replies(One[dict[str, Any]]),
)
def get_payloads(run_id: str, step_id: Annotated[str, Path(max_length=20)]) -> One[dict[str, Any]]:
    payloads = run_queries.kept(app(), run_queries.get_run(app(), run_id), f"payloads.{step_id}")
    if payloads is None:
        raise NotFound("No payloads were kept for this step.")
    return One(data=payloads)


@router.get("/runs/<run_id>/events", summary="A run's audit trail", responses=replies(Page[EventView]))
def list_events(
    run_id: str, cursor: Cursor = "", limit: Annotated[int, Query(ge=1, le=1000)] = 500
) -> Page[EventView]:
    events, following = run_queries.trail_of(app(), run_queries.get_run(app(), run_id), cursor, limit)
    return Page(data=[EventView.of(event) for event in events], next_cursor=following)


@router.post("/runs/<run_id>/terminate", summary="Ask for a run to stop", responses=replies(One[RunView]))
def terminate(run_id: str, body: Termination) -> One[RunView]:
    run = run_queries.get_run(app(), run_id)
    return one_run(operator_actions.terminate(app(), run, actor(), body.reason, force=body.force))


@router.post(
    "/runs/<run_id>/stop-anyway",
    summary="Send a stop that n8n is expected to lose. The run can then end only as `ended_unknown`",
    responses=replies(One[RunView]),
)
def stop_anyway(run_id: str, body: Confirmation) -> One[RunView]:
    return one_run(operator_actions.stop_anyway(app(), run_queries.get_run(app(), run_id), actor()))


@router.post(
    "/runs/<run_id>/attest",
    summary="Close a run that n8n gives no answer about, on your word that it is not running",
    responses=replies(One[RunView]),
)
def attest(run_id: str, body: Attestation) -> One[RunView]:
    return one_run(operator_actions.attest(app(), run_queries.get_run(app(), run_id), actor(), body.note))
