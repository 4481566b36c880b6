"""Spend reports, as a page and as CSV."""

from collections.abc import Sequence
from datetime import date, timedelta
from functools import partial
from typing import cast, get_args

from aws_lambda_powertools.event_handler import Response

from runcap.domain.config import WORKFLOW_ID
from runcap.domain.periods import local_day
from runcap.domain.spend import Dimension
from runcap.errors import Invalid
from runcap.usecases import reports
from runcap.usecases.reports import EARLIEST, Report
from runcap.web.console import breakdown
from runcap.web.console.directory import Names
from runcap.web.console.replies import HtmlReply, page
from runcap.web.console.request import request, router

DEFAULT_DAYS = 30
ROWS_SHOWN = 200
_DIMENSIONS = get_args(Dimension)


@router.get("/reports")
def show_report() -> HtmlReply:
    """Spend over a range of days, as a chart and a table."""
    by, today = _dimension(), _today()
    report = _report(list(dict.fromkeys(("day", by))))
    label = Names(request().app) if by == "workflow" else partial(reports.label, by)
    # Nothing was spent outside these days, however wide a range is asked for.
    last = min(report.last, today)
    charted = report._replace(first=min(max(report.first, EARLIEST), last), last=last)
    rows = breakdown.totals(report, by)
    return page(
        "reports.html",
        by=by,
        dimensions=_DIMENSIONS,
        report=report,
        chart=breakdown.over_time(charted, by, label),
        label=label,
        rows=rows[:ROWS_SHOWN],
        left_out=max(0, len(rows) - ROWS_SHOWN),
        ranges=_ranges(today),
    )


@router.get("/reports/csv")
def download_report() -> HtmlReply:
    """The same, as CSV."""
    by = _dimension()
    report = _report([by])
    disposition = f'attachment; filename="runcap-by-{by}-{report.first}-to-{report.last}.csv"'
    return Response(
        200, "text/csv; charset=utf-8", reports.as_csv(report), {"content-disposition": disposition}
    )


def _today() -> date:
    return local_day(request().app.now(), request().config.time_zone)


def _dimension() -> Dimension:
    return cast(Dimension, request().asked("by", "|".join(_DIMENSIONS), "a way to group spend") or "workflow")


def _report(by: Sequence[Dimension]) -> Report:
    current = request()
    last = _day("to") or _today()
    days = int(current.asked("range", "[1-9][0-9]{0,2}", "a number of days") or DEFAULT_DAYS)
    first = _day("from") or min(last, max(last, EARLIEST) - timedelta(days - 1))
    workflow = current.asked("workflow", WORKFLOW_ID, "a workflow's id") or None
    return reports.report(current.app, by, first, last, workflow=workflow, client=current.query.get("client"))


def _day(name: str) -> date | None:
    text = request().query.get(name)
    try:
        return date.fromisoformat(text) if text else None
    except ValueError:
        raise Invalid(f"{text!r} is not a day, such as 2027-01-31.") from None


def _ranges(today: date) -> dict[str, tuple[date, date]]:
    end_of_last_month = today.replace(day=1) - timedelta(1)
    return {
        "7 days": (today - timedelta(6), today),
        "30 days": (today - timedelta(29), today),
        "This month": (today.replace(day=1), today),
        "Last month": (end_of_last_month.replace(day=1), end_of_last_month),
    }
