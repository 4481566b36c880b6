"""Regroups one report, so that a page's chart, table and totals come from a single reading."""

from collections import defaultdict
from collections.abc import Callable
from datetime import date, timedelta

from runcap.domain.periods import next_month
from runcap.domain.spend import Dimension, Spend
from runcap.usecases.reports import Report
from runcap.web.console import charts, formats

MAX_SERIES = 5  # the stylesheet has a colour for each, and a grey for the others
MAX_DAILY_BARS = 92


def since(report: Report, first: date) -> Report:
    """The report from this day on."""
    place = report.by.index("day")
    return report._replace(first=first, rows=[row for row in report.rows if row[0][place] >= str(first)])


def totals(report: Report, by: Dimension) -> list[tuple[str, Spend]]:
    """The costliest first, or the newest day."""
    place, found = report.by.index(by), defaultdict[str, Spend](Spend)
    for names, spend in report.rows:
        found[names[place]] = found[names[place]].plus(spend)
    return sorted(found.items(), key=lambda row: row[0] if by == "day" else row[1].cost, reverse=True)


def over_time(report: Report, by: Dimension, label: Callable[[str], str]) -> charts.Bars:
    """A bar for each day, or for each month of a long range, stacked by the costliest few."""
    days = [report.first + timedelta(n) for n in range((report.last - report.first).days + 1)]
    period = {str(day): _period(day, days) for day in days}
    ranked = [] if by == "day" else [name for name, spend in totals(report, by) if spend.cost]
    positions = {name: position for position, name in enumerate(ranked[:MAX_SERIES])}
    series = [label(name) for name in positions] + ["Others"] * (len(ranked) > MAX_SERIES) or ["Spend"]
    amounts = {name: [0] * len(series) for name in period.values()}
    day_place, place = report.by.index("day"), report.by.index(by)
    for names, spend in report.rows:
        if names[day_place] in period:
            amounts[period[names[day_place]]][positions.get(names[place], -1)] += spend.cost
    return charts.bars(series, amounts)


def _period(day: date, days: list[date]) -> charts.Period:
    if len(days) <= MAX_DAILY_BARS:
        return charts.Period(formats.day(day), day, day)
    first, last = max(days[0], day.replace(day=1)), min(days[-1], next_month(day) - timedelta(1))
    return charts.Period(f"{day:%b %Y}", first, last)
