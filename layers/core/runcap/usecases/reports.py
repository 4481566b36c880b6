"""Spend reports, from the rolled-up records alone."""

import csv
import io
from collections import defaultdict
from collections.abc import Sequence
from datetime import date
from functools import reduce
from typing import NamedTuple

from runcap.domain import money
from runcap.domain.periods import local_day, next_month
from runcap.domain.spend import Dimension, Spend, SpendKey
from runcap.errors import Invalid
from runcap.services import Services

# No spend was recorded before this, so an open-ended range need not read those months.
EARLIEST = date(2026, 1, 1)
_FORMULA_STARTS = ("=", "+", "-", "@", "\t", "\r", "\n")
_NONE = {"workflow": "(not identified)", "client": "(no client)", "model": "(unnamed)"}


class Report(NamedTuple):
    """Spend over a range of days, grouped."""

    by: Sequence[Dimension]
    first: date
    last: date
    time_zone: str
    rows: list[tuple[tuple[str, ...], Spend]]  # "" is no client, or a workflow not identified yet

    @property
    def total(self) -> Spend:
        """All its rows together."""
        return reduce(Spend.plus, (spend for _, spend in self.rows), Spend())


def report(
    app: Services,
    by: Sequence[Dimension],
    first: date | None = None,
    last: date | None = None,
    *,
    workflow: str | None = None,
    client: str | None = None,
) -> Report:
    """Both days are included. The default is the month so far."""
    zone = app.cache.config().time_zone
    today = local_day(app.now(), zone)
    last = last or max(today, first or today)
    first = first or last.replace(day=1)
    if first > last:
        raise Invalid(f"The range begins on {first}, after its end on {last}.")
    totals: dict[tuple[str, ...], Spend] = defaultdict(Spend)
    month = max(first, EARLIEST).replace(day=1)
    while month <= min(last, today):
        for key, spend in app.rollups.month(month):
            is_wanted = workflow in (None, key.workflow) and client in (None, key.client)
            if is_wanted and first <= key.day <= last:
                names = tuple(_name(key, dimension) for dimension in by)
                totals[names] = totals[names].plus(spend)
        month = next_month(month)
    rows = sorted(totals.items(), key=lambda row: (0 if "day" in by else -row[1].cost, row[0]))
    return Report(by, first, last, zone, rows)


def _name(key: SpendKey, dimension: Dimension) -> str:
    return str(getattr(key, "item" if dimension == "model" else dimension))


def label(dimension: Dimension, name: str) -> str:
    """A row's name, with words for having none."""
    return name or _NONE[dimension]


def as_csv(report: Report) -> str:
    """The report for a spreadsheet."""
    text = io.StringIO()
    writer = csv.writer(text)
    writer.writerow([*report.by, "cost", "estimated_cost", "steps", "unpriced_steps"])
    for names, spend in report.rows:
        cells = [label(dimension, name) for dimension, name in zip(report.by, names, strict=True)]
        writer.writerow(
            [*map(_as_text, cells), money.to_text(spend.cost), money.to_text(spend.estimated), *spend[2:]]
        )
    return text.getvalue()


def _as_text(cell: str) -> str:
    """A spreadsheet must not run a name as a formula."""
    is_a_formula = cell.startswith(_FORMULA_STARTS) or cell.lstrip().startswith("=")
    return f"'{cell}" if is_a_formula else cell
