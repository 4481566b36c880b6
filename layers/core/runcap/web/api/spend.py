"""Routes for budgets, pauses, reports and alerts."""

from typing import Annotated, Any, Literal, cast, get_args

from aws_lambda_powertools.event_handler import Response
from aws_lambda_powertools.event_handler.openapi.params import Query

from runcap.domain.config import Target
from runcap.domain.controls import SpendingBlock
from runcap.domain.spend import Dimension
from runcap.usecases import alerts, budget_views, pauses, reports, workflows
from runcap.web.api.shared import (
    ClientQuery,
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
from runcap.web.views.shared import One, Page, maybe_moment
from runcap.web.views.spend import BudgetView, PauseView, ReportView

_DIMENSION = f"({'|'.join(get_args(Dimension))})"


class Pause(Target):
    """What to pause, and why."""

    reason: Note = None


@router.get("/budgets", summary="Where each budget stands in its period", responses=replies(Page[BudgetView]))
def list_budgets() -> Page[BudgetView]:
    return Page(data=[BudgetView.of(each) for each in budget_views.overviews(app(), app().cache.config())])


def _pauses(blocks: list[SpendingBlock]) -> Page[PauseView]:
    return Page(
        data=[
            PauseView(
                workflow=b.workflow,
                client=b.client,
                text=b.text,
                since=maybe_moment(b.since),
                out_of_reach=b.out_of_reach,
            )
            for b in blocks
        ]
    )


@router.get("/pauses", summary="What is paused", responses=replies(Page[PauseView]))
def list_pauses() -> Page[PauseView]:
    return _pauses(app().status.controls().pauses)


@router.post(
    "/pause",
    summary="Refuse spending by a workflow, a client, or with neither named everything",
    responses=replies(Page[PauseView]),
)
def pause(body: Pause) -> Page[PauseView]:
    return _pauses(pauses.pause(app(), body, actor(), body.reason))


@router.post("/resume", summary="Lift the pause on the same target", responses=replies(Page[PauseView]))
def resume(body: Target) -> Page[PauseView]:
    return _pauses(pauses.resume(app(), body))


def _report_replies() -> dict[int, Any]:
    found = replies(ReportView)
    found[200]["content"]["text/csv"] = {"schema": {"type": "string"}}
    return found


@router.get("/reports", summary="Spend over a range of days, both included", responses=_report_replies())
def report(
    by: Annotated[str, Query(pattern=f"^{_DIMENSION}(,{_DIMENSION}){{0,5}}$")] = "workflow",
    first: FirstDay = None,
    last: LastDay = None,
    workflow: WorkflowQuery = None,
    client: ClientQuery = None,
    source: SourceQuery = "",
    form: Annotated[Literal["json", "csv"], Query(alias="format")] = "json",
) -> Response[Any]:
    dimensions = cast(list[Dimension], list(dict.fromkeys(by.split(","))))
    names = workflows.Names(app())
    found = reports.report(
        app(),
        dimensions,
        first,
        last,
        workflow=workflow or None,
        client=client or None,
        source=source or None,
        names=names,
    )
    if form == "csv":
        return Response(200, "text/csv; charset=utf-8", reports.as_csv(found, names))
    # Already as text, which the router would otherwise walk through once more, row by row.
    return Response(200, "application/json", ReportView.of(found, names).model_dump_json(exclude_unset=True))


@router.post(
    "/alerts/test",
    summary="Send a test alert, and say which channels took it",
    responses=replies(One[dict[str, bool]]),
)
def send_test_alert() -> One[dict[str, bool]]:
    return One(data=alerts.send_test(app(), actor()))
