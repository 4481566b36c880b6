"""The geometry of the charts. Positions are percentages of the plot, from its top left corner."""

import math
from bisect import bisect
from collections import Counter
from collections.abc import Mapping, Sequence
from datetime import date
from itertools import accumulate, pairwise
from typing import NamedTuple

from runcap.domain import money
from runcap.domain.run import Run
from runcap.domain.units import SECOND
from runcap.web.console import formats

MAX_X_LABELS = 5
BAR_WIDTH = 0.7  # of its slot
MAX_BAR_WIDTH = 8
MAX_EDGE_LABELS = 4
MAX_POINTS = 50
LIMIT_IN_VIEW = 2  # times the cost. A limit further up would flatten the line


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
    first: date
    last: date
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


class Period(NamedTuple):
    """The days of one bar."""

    label: str
    first: date
    last: date


class Point(NamedTuple):
    """A place in a chart whose values can be read, and the band of the chart that shows them on hover."""

    x: float
    y: float
    band_x: float
    band_width: float
    text: str


class Curve(NamedTuple):
    """A run's cost over time."""

    line: str  # an SVG path
    points: list[Point]
    limit_y: float | None  # None if the limit is far above
    breach_x: float | None
    stop_x: float | None
    x_ticks: list[Tick]
    y_ticks: list[Tick]


class Spread(NamedTuple):
    """How many runs cost how much. One runaway would flatten an even scale, so this one goes by ratios."""

    bars: list[Point]
    limit_x: float | None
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


def bars(series: Sequence[str], amounts: Mapping[Period, Sequence[int]]) -> Bars:
    """One bar for each period, stacked from an amount for each series."""
    top, y_ticks = _money_axis(max(map(sum, amounts.values())))
    slot = 100 / len(amounts)
    width = min(slot * BAR_WIDTH, MAX_BAR_WIDTH)
    drawn = [
        Bar(*period, round(slot * (place + 0.5) - width / 2, 2), sum(stack), _segments(stack, top))
        for place, (period, stack) in enumerate(amounts.items())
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


def curve(run: Run, costs: Sequence[tuple[int, int]], now: int) -> Curve:
    """The cost so far, over time. `costs` are when something was spent and how much, in order."""
    totals = list(zip((at for at, _ in costs), accumulate(cost for _, cost in costs), strict=True))
    spent, limit = totals[-1][1] if totals else 0, run.terms.max_cost
    if run.tally.cost > spent:  # some steps have not been rolled up
        totals.append((max([run.tally.active_at, *(at for at, _ in costs[-1:])]), run.tally.cost))
    highest = max(spent, run.tally.cost)
    is_limit_in_view = limit is not None and limit <= LIMIT_IN_VIEW * highest
    top, y_ticks = _money_axis(max(highest, limit or 0) if is_limit_in_view else highest)
    begin = min([run.started_at or run.created_at, *(at for at, _ in totals)])
    stop_at = run.stop.at if run.stop and run.stop_reason else None
    # The wait for quiet after a cancel can be far longer than the run.
    end = max(begin + SECOND, run.stopped_at or run.ended_at or now, stop_at or 0, *(at for at, _ in totals))

    def x(at: int) -> float:
        return share(max(0, at - begin), end - begin)

    def y(amount: int) -> float:
        return round(100 - share(amount, top), 2)

    readable = list({x(at) * MAX_POINTS // 100: (at, total) for at, total in totals}.values())
    edges = [0, *(x(at) for at, _ in readable[1:]), 100]
    breach_at = _breach_at(run, totals, now)
    return Curve(
        line="M0 100" + "".join(f"H{x(at)}V{y(total)}" for at, total in totals) + "H100",
        points=[
            Point(
                x(at),
                y(total),
                left,
                round(right - left, 2),
                f"{formats.dollars(total)} after {formats.span(at - begin)}",
            )
            for (at, total), (left, right) in zip(readable, pairwise(edges), strict=False)
        ],
        limit_y=y(limit or 0) if is_limit_in_view else None,
        breach_x=None if breach_at is None else x(breach_at),
        stop_x=None if stop_at is None else x(stop_at),
        x_ticks=[Tick(at, formats.span((end - begin) * at // 100)) for at in range(0, 101, 25)],
        y_ticks=y_ticks,
    )


def _breach_at(run: Run, totals: list[tuple[int, int]], now: int) -> int | None:
    breach = run.breach(now)
    if breach == "cost":
        return next((at for at, total in totals if total >= (run.terms.max_cost or 0)), None)
    return run.deadline if breach == "time" else None


def spread(costs: Sequence[int], limit: int | None) -> Spread:
    """Some of the costs must be above 0. Those that are not go in the first bar."""
    amounts = [amount for amount in (*costs, limit) if amount]
    rounds = [digit * 10**power for power in range(len(str(max(amounts))) + 1) for digit in (1, 2, 5)]
    edges = rounds[bisect(rounds, min(amounts)) - 1 : bisect(rounds, max(amounts)) + 1]
    counts, width = Counter(max(0, bisect(edges, cost) - 1) for cost in costs), 100 / (len(edges) - 1)
    interval = max(counts.values()) // 4 + 1

    def bar(place: int) -> Point:
        low = formats.dollars(edges[place] if place or all(costs) else 0)
        text = f"{formats.counted(counts[place], 'run')} from {low} to {formats.dollars(edges[place + 1])}"
        left = round(place * width, 2)
        return Point(left, round(100 - share(counts[place], 4 * interval), 2), left, round(width, 2), text)

    def x(amount: int) -> float:
        place = bisect(edges, amount) - 1
        return round(width * (place + math.log(amount / edges[place], edges[place + 1] / edges[place])), 2)

    labelled = list(enumerate(edges))[:: -(-len(edges) // MAX_EDGE_LABELS)]
    return Spread(
        bars=[bar(place) for place in sorted(counts)],
        limit_x=None if limit is None else x(max(limit, edges[0])),
        x_ticks=[
            Tick(round(place * width, 2), formats.dollars(edge).removesuffix(".00"))
            for place, edge in labelled
        ],
        y_ticks=[Tick(100 - 25 * line, str(interval * line)) for line in range(5)],
    )
