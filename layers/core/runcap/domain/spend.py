"""Rolled-up spend, and each workflow's history."""

from datetime import date
from typing import Literal, NamedTuple

from pydantic import BaseModel

from runcap.domain.steps import Owner, Step

Dimension = Literal["workflow", "client", "model", "day"]  # that a report groups by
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


def contribution(step: Step, day: date) -> tuple[SpendKey, Spend] | None:
    """Where the step adds to the spend, and how much. None if it adds nothing."""
    if step.moved or step.basis in ("free", "charged_at_gate"):
        return None
    owner = step.owner or Owner(workflow="")
    estimated = step.cost if step.basis == "estimated" else 0
    key = SpendKey(day, owner.workflow, owner.client or "", step.item)
    return key, Spend(step.cost, estimated, 1, step.basis == "unpriced")


class History(BaseModel):
    """A workflow's latest runs, and its worst ever. A cost of None was not metered."""

    recent: dict[str, tuple[int | None, int]] = {}
    worst_cost: int | None = None
    worst_time: int = 0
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
