"""The geometry of the charts. Positions are percentages of the plot, from its top left corner."""

from collections.abc import Mapping, Sequence
from itertools import accumulate
from typing import NamedTuple

from runcap.domain import money
from runcap.domain.run import Run
from runcap.domain.steps import Step
from runcap.domain.units import SECOND
from runcap.web.console import formats

MAX_X_LABELS = 5
BAR_WIDTH = 0.7  # of its slot
MAX_BAR_WIDTH = 8


class Tick(NamedTuple):
    """A mark on an axis."""

    at: float
    label: str


class Segment(NamedTuple):
    """One series' part of a bar."""

    series: int
    y: float
    height: float
    amount: int


class Bar(NamedTuple):
    """One period of a bar chart."""

    label: str
    x: float
    total: int
    segments: list[Segment]


class Bars(NamedTuple):
    """A stacked bar chart."""

    series: Sequence[str]
    bars: list[Bar]
    width: float
    x_ticks: list[Tick]
    y_ticks: list[Tick]


class Curve(NamedTuple):
    """A run's cost over time."""

    line: str  # SVG paths
    area: str
    rest: str | None  # from the last step drawn to the tally, when some steps are not drawn
    drawn: int
    limit_y: float | None
    stop_x: float | None
    x_ticks: list[Tick]
    y_ticks: list[Tick]


def share(part: int, whole: int) -> float:
    """A percentage, at most 100. A whole of 0 is used up from the start."""
    return round(min(100, 100 * part / whole), 2) if whole else 100


def _money_axis(highest: int) -> tuple[int, list[Tick]]:
    """A round top above `highest`, and at most five intervals up to it."""
    highest = max(highest, 100) if highest else money.DOLLAR
    power = 10 ** (len(str(highest)) - 2)
    interval = next(n * power for n in (2, 5, 10, 20, 50) if n * power * 5 > highest)
    top = (highest // interval + 1) * interval
    whole = interval >= money.DOLLAR
    return top, [
        Tick(100 - share(amount, top), formats.dollars(amount).removesuffix(".00" if whole else ""))
        for amount in range(0, top + 1, interval)
    ]


def bars(series: Sequence[str], amounts: Mapping[str, Sequence[int]]) -> Bars:
    """One bar per label, stacked from an amount for each series."""
    top, y_ticks = _money_axis(max(map(sum, amounts.values())))
    slot = 100 / len(amounts)
    width = min(slot * BAR_WIDTH, MAX_BAR_WIDTH)
    drawn = [
        Bar(label, round(slot * (place + 0.5) - width / 2, 2), sum(stack), _segments(stack, top))
        for place, (label, stack) in enumerate(amounts.items())
    ]
    labelled = drawn[:: -len(drawn) // MAX_X_LABELS]  # back from the last, which is the one most asked about
    x_ticks = [Tick(round(bar.x + width / 2, 2), bar.label) for bar in labelled]
    return Bars(series, drawn, round(width, 2), x_ticks, y_ticks)


def _segments(stack: Sequence[int], top: int) -> list[Segment]:
    return [
        Segment(series, round(100 - share(reached, top), 2), share(amount, top), amount)
        for series, (amount, reached) in enumerate(zip(stack, accumulate(stack), strict=True))
        if amount > 0
    ]


def curve(run: Run, steps: Sequence[Step], now: int) -> Curve:
    """The cost so far, over time. `steps` are the run's first, and may not be all of them."""
    totals = list(accumulate(step.cost for step in steps))
    cost, limit = max([run.tally.cost, *totals]), run.terms.max_cost
    top, y_ticks = _money_axis(max(cost, limit or 0))
    begin = min([run.started_at or run.created_at, *(step.at for step in steps)])
    end = max(begin + SECOND, run.ended_at or now, *(step.at for step in steps))

    def x(at: int) -> float:
        return share(max(0, at - begin), end - begin)

    def y(amount: int) -> float:
        return round(100 - share(amount, top), 2)

    line = "M0 100" + "".join(f"H{x(step.at)}V{y(total)}" for step, total in zip(steps, totals, strict=True))
    rest = None
    if len(steps) < run.tally.steps:
        last = f"{x(steps[-1].at)} {y(totals[-1])}" if steps else "0 100"
        rest = f"M{last}L{x(run.tally.active_at)} {y(cost)}H100"
    else:
        line += "H100"
    return Curve(
        line=line,
        area=f"{line}V100Z",
        rest=rest,
        drawn=len(steps),
        limit_y=None if limit is None else y(limit),
        stop_x=x(run.stop.at) if run.stop and run.stop_reason else None,
        x_ticks=[Tick(at, formats.span((end - begin) * at // 100)) for at in range(0, 101, 25)],
        y_ticks=y_ticks,
    )
