"""Spend reports, as a page and as CSV."""

from collections.abc import Sequence
from datetime import date, timedelta
from functools import partial
from typing import cast, get_args

from aws_lambda_powertools.event_handler import Response

from runcap.domain.periods import local_day
from runcap.domain.spend import Dimension
from runcap.errors import Invalid
from runcap.usecases import reports, workflows
from runcap.usecases.reports import EARLIEST, Report
from runcap.web.console import filters, regrouping
from runcap.web.console.directory import Names
from runcap.web.console.filters import Asked
from runcap.web.console.replies import HtmlReply, page
from runcap.web.console.request import request, router

DEFAULT_DAYS = 30
ROWS_SHOWN = 200
BYTE_ORDER_MARK = "\ufeff"  # without it, Excel reads UTF-8 as its own code page
_DIMENSIONS = get_args(Dimension)


@router.get("/reports")
def show_report() -> HtmlReply:
    """Spend over a range of days, as a chart and a table."""
    by, today, asked = _dimension(), _today(), filters.asked()
    report = _report(list(dict.fromkeys(("day", by))), asked)
    label = Names(request().app) if by == "workflow" else partial(reports.label, by)
    # Nothing was spent outside these days, however wide a range is asked for.
    last = min(report.last, today)
    charted = report._replace(first=min(max(report.first, EARLIEST), last), last=last)
    rows = regrouping.totals(report, by)
    return page(
        "reports.html",
        400 if asked.mistake else 200,
        by=by,
        dimensions=_DIMENSIONS,
        asked=asked,
        clients=filters.clients(),
        report=report,
        chart=regrouping.over_time(charted, by, label),
        label=label,
        rows=rows[:ROWS_SHOWN],
        left_out=max(0, len(rows) - ROWS_SHOWN),
        ranges=_ranges(today),
    )


@router.get("/reports/csv")
def download_report() -> HtmlReply:
    """The same, as CSV."""
    by, asked = _dimension(), filters.asked()
    if asked.mistake:
        raise Invalid(asked.mistake)
    report = _report([by], asked)
    disposition = f'attachment; filename="runcap-by-{by}-{report.first}-to-{report.last}.csv"'
    text = BYTE_ORDER_MARK + reports.as_csv(report, workflows.Names(request().app))
    return Response(200, "text/csv; charset=utf-8", text, {"content-disposition": disposition})


def _today() -> date:
    return local_day(request().app.now(), request().config.time_zone)


def _dimension() -> Dimension:
    return cast(Dimension, request().asked("by", "|".join(_DIMENSIONS), "a way to group spend") or "workflow")


def _report(by: Sequence[Dimension], asked: Asked) -> Report:
    app, last = request().app, asked.last or max(_today(), asked.first or date.min)
    days = int(request().asked("range", "[1-9][0-9]{0,2}", "a number of days") or DEFAULT_DAYS)
    first = asked.first or min(last, max(last, EARLIEST) - timedelta(days - 1))
    return reports.report(
        app,
        by,
        first,
        last,
        workflow=asked.workflow,
        client=asked.client,
        source=asked.source,
        names=workflows.Names(app),
    )


def _ranges(today: date) -> dict[str, tuple[date, date]]:
    end_of_last_month = today.replace(day=1) - timedelta(1)
    return {
        "7 days": (today - timedelta(6), today),
        "30 days": (today - timedelta(29), today),
        "This month": (today.replace(day=1), today),
        "Last month": (end_of_last_month.replace(day=1), end_of_last_month),
    }
