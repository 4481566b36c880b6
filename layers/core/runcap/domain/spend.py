"""Rolled-up spend, calendar periods, and where a budget stands."""

from collections.abc import Iterable
from datetime import date, datetime, time, timedelta
from typing import Literal, NamedTuple
from zoneinfo import ZoneInfo

from pydantic import BaseModel

from runcap.domain import money
from runcap.domain.config import Budget
from runcap.domain.controls import SpendingBlock
from runcap.domain.steps import Owner, Step

Dimension = Literal["workflow", "client", "model", "day"]  # that a report groups by
THRESHOLDS = (50, 80, 100)
RECENT_RUNS = 50


class SpendKey(NamedTuple):
    """One day's spend on one model or service, by one workflow for one client. "" is none."""

    day: date
    workflow: str
    client: str
    item: str


class Spend(NamedTuple):
    """Some steps, added up."""

    cost: int = 0  # includes `estimated`
    estimated: int = 0
    steps: int = 0
    unpriced: int = 0

    def plus(self, other: "Spend", sign: int = 1) -> "Spend":
        """The sum, or with a `sign` of -1 the difference."""
        return Spend(*(mine + sign * theirs for mine, theirs in zip(self, other, strict=True)))


def local_day(at: int, zone: str) -> date:
    """The date at that moment in the zone."""
    return datetime.fromtimestamp(at // 1000, ZoneInfo(zone)).date()


def next_month(day: date) -> date:
    """The first day of the following month."""
    return (day.replace(day=1) + timedelta(days=32)).replace(day=1)


def contribution(step: Step, day: date) -> tuple[SpendKey, Spend] | None:
    """Where the step adds to the spend, and how much. None if it adds nothing."""
    if step.moved or step.basis in ("free", "charged_at_gate"):
        return None
    owner = step.owner or Owner(workflow="")
    estimated = step.cost if step.basis == "estimated" else 0
    key = SpendKey(day, owner.workflow, owner.client or "", step.item)
    return key, Spend(step.cost, estimated, 1, step.basis == "unpriced")


class BudgetStatus(NamedTuple):
    """A budget, and what has been spent in its present period."""

    budget: Budget
    first_day: date
    ends_at: int
    spent: int

    @classmethod
    def of(
        cls, budget: Budget, month: Iterable[tuple[SpendKey, Spend]], now: int, zone: str
    ) -> "BudgetStatus":
        """Work it out from this month's spend."""
        today = local_day(now, zone)
        if budget.period == "day":
            first, after = today, today + timedelta(1)
        else:
            first, after = today.replace(day=1), next_month(today)
        spent = sum(
            spend.cost
            for key, spend in month
            if first <= key.day < after and budget.covers(key.workflow, key.client)
        )
        return cls(
            budget, first, int(datetime.combine(after, time(), ZoneInfo(zone)).timestamp() * 1000), spent
        )

    @property
    def name(self) -> str:
        """The budget, for a sentence."""
        period = "daily" if self.budget.period == "day" else "monthly"
        return f"The {period} budget of ${money.to_text(self.budget.max_cost)} for {self.budget.label}"

    @property
    def consequence(self) -> str:
        """What follows from its being spent."""
        return "Spending under it is refused." if self.budget.mode == "enforce" else "It is only observed."

    @property
    def threshold(self) -> int | None:
        """The highest percentage worth an alert that the spend has reached."""
        return max((t for t in THRESHOLDS if self.spent * 100 >= self.budget.max_cost * t), default=None)

    @property
    def block(self) -> SpendingBlock | None:
        """What refuses spending, once it is spent."""
        if self.spent < self.budget.max_cost:
            return None
        return SpendingBlock(
            reason="budget",
            workflow=self.budget.workflow,
            client=self.budget.client,
            text=f"{self.name} is spent.",
            until=self.ends_at,
            observe=self.budget.mode == "observe",
        )


class History(BaseModel):
    """A workflow's latest runs, and its worst ever. A cost of None was not metered."""

    recent: dict[str, tuple[int | None, int]] = {}
    worst_cost: int | None = None
    worst_time: int = 0
    gate_models: list[str] = []
    roots: list[str] = []  # the workflows in whose runs it has called the gate, itself among them

    def add(self, run: str, cost: int | None, elapsed: int) -> None:
        """Take in a run that has ended."""
        self.recent[run] = cost, elapsed
        self.recent = dict(list(self.recent.items())[-RECENT_RUNS:])
        self.worst_time = max(self.worst_time, elapsed)
        if cost is not None:
            self.worst_cost = max(self.worst_cost or 0, cost)

    @property
    def usual_cost(self) -> int | None:
        """The median of the recent runs that were metered."""
        return _median([cost for cost, _ in self.recent.values() if cost is not None])

    @property
    def usual_time(self) -> int | None:
        """The median of the recent runs."""
        return _median([elapsed for _, elapsed in self.recent.values()])


def _median(values: list[int]) -> int | None:
    return sorted(values)[len(values) // 2] if values else None
