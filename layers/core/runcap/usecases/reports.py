"""Spend reports, from the rolled-up records alone."""

import csv
import io
from collections import defaultdict
from collections.abc import Mapping, Sequence
from datetime import date
from functools import reduce
from types import MappingProxyType
from typing import NamedTuple

from runcap.domain import money
from runcap.domain.periods import checked_range, local_day, next_month
from runcap.domain.spend import NO_CLIENT, Dimension, Source, Spend, SpendKey
from runcap.services import Services

# No spend was recorded before this, so an open-ended range need not read those months.
EARLIEST = date(2026, 1, 1)
_FORMULA_STARTS = ("=", "+", "-", "@", "\t", "\r", "\n")
_NONE = {"workflow": "(not identified)", "client": NO_CLIENT, "model": "(unnamed)", "node": "(unnamed)"}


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
    source: Source | None = None,
    names: Mapping[str, str] = MappingProxyType({}),
) -> Report:
    """Both days are included. The default is the month so far. `names` are for sub-workflows' nodes."""
    zone = app.cache.config().time_zone
    today = local_day(app.now(), zone)
    last = last or max(today, first or today)
    first = first or last.replace(day=1)
    checked_range(first, last)
    totals: dict[tuple[str, ...], Spend] = defaultdict(Spend)
    month = max(first, EARLIEST).replace(day=1)
    while month <= min(last, today):
        for key, spend in app.rollups.month(month, workflow):
            is_wanted = client in (None, key.client or NO_CLIENT) and source in (None, key.source)
            if is_wanted and first <= key.day <= last:
                row = tuple(_name(key, dimension, names) for dimension in by)
                totals[row] = totals[row].plus(spend) if row in totals else spend
        month = next_month(month)
    rows = sorted(totals.items(), key=lambda row: (0 if "day" in by else -row[1].cost, row[0]))
    return Report(by, first, last, zone, rows)


def _name(key: SpendKey, dimension: Dimension, names: Mapping[str, str]) -> str:
    if dimension == "node" and key.sub_workflow:  # many workflows have a node of the same name
        return f"{label('node', key.node)}, in {names.get(key.sub_workflow, key.sub_workflow)}"
    return str(getattr(key, "item" if dimension == "model" else dimension))


def label(dimension: Dimension, name: str) -> str:
    """A row's name, with words for having none."""
    return name or _NONE[dimension]


def as_csv(report: Report, names: Mapping[str, str]) -> str:
    """The report for a spreadsheet. A new column goes at the end, where no formula will trip over it."""
    text = io.StringIO()
    writer = csv.writer(text)
    figures = ("cost", "estimated_cost", "steps", "unpriced_steps", "input_tokens", "output_tokens")
    place = report.by.index("workflow") if "workflow" in report.by else None
    writer.writerow([*report.by, *figures, *(() if place is None else ("workflow_name",))])
    for row, spend in report.rows:
        cells = [_as_text(label(dimension, name)) for dimension, name in zip(report.by, row, strict=True)]
        named = () if place is None else (_as_text(names.get(row[place], "")),)
        writer.writerow(
            [*cells, money.to_text(spend.cost), money.to_text(spend.estimated), *spend[2:], *named]
        )
    return text.getvalue()


def _as_text(cell: str) -> str:
    """A spreadsheet must not run a name as a formula."""
    is_a_formula = cell.startswith(_FORMULA_STARTS) or cell.lstrip().startswith("=")
    return f"'{cell}" if is_a_formula else cell
