"""Rolled-up spend, and each workflow's history."""

from datetime import date
from typing import Literal, NamedTuple, Self

from pydantic import BaseModel

from runcap.domain.steps import Owner, Step

Dimension = Literal["workflow", "client", "model", "day", "node", "source"]  # that a report groups by
Source = Literal["production", "test"]  # a test run is one that was started in n8n's editor
NO_CLIENT = "(no client)"  # as a report names it, and as a filter takes it
RECENT_RUNS = 50


class SpendKey(NamedTuple):
    """One day's spend on one model or service, by one node of one workflow for one client. "" is none."""

    day: date
    workflow: str
    client: str
    item: str
    node: str = ""
    sub_workflow: str = ""  # that the node is in
    source: Source = "production"


class Spend(NamedTuple):
    """Some steps, added up."""

    cost: int = 0  # includes `estimated`
    estimated: int = 0
    steps: int = 0
    unpriced: int = 0
    input_tokens: int = 0
    output_tokens: int = 0

    @classmethod
    def of(cls, step: Step) -> Self:
        """One step's."""
        estimated = step.cost if step.basis == "estimated" else 0
        return cls(
            step.cost, estimated, 1, step.basis == "unpriced", step.tokens("input"), step.tokens("output")
        )

    def plus(self, other: "Spend", sign: int = 1) -> "Spend":
        """The sum, or with a `sign` of -1 the difference."""
        return Spend(*(mine + sign * theirs for mine, theirs in zip(self, other, strict=True)))


def contribution(step: Step, day: date, *, in_detail: bool = True) -> tuple[SpendKey, Spend] | None:
    """Where the step adds to the spend, and how much. Before format 4, that had no node and no tokens."""
    if step.moved or step.basis in ("free", "charged_at_gate"):
        return None
    owner, spend = step.owner or Owner(workflow=""), Spend.of(step)
    key = SpendKey(day, owner.workflow, owner.client or "", step.item)
    if not in_detail:
        return key, spend._replace(input_tokens=0, output_tokens=0)
    source: Source = "test" if owner.is_test else "production"
    return key._replace(node=step.node, sub_workflow=step.sub_workflow, source=source), spend


class History(BaseModel):
    """A workflow's latest runs, and its worst ever. A cost of None was not metered."""

    recent: dict[str, tuple[int | None, int]] = {}
    worst_cost: int | None = None
    worst_run: str | None = None
    worst_time: int = 0
    roots: list[str] = []  # the workflows in whose runs it has called the gate, itself among them

    def add(self, run: str, cost: int | None, elapsed: int, *, was_recalculated: bool = False) -> None:
        """Take in a run that has ended, or whose cost has been corrected since."""
        was_the_worst = run == self.worst_run or (
            run in self.recent and self.recent[run][0] == self.worst_cost
        )
        if run in self.recent or not was_recalculated:
            self.recent[run] = cost, elapsed
            self.recent = dict(list(self.recent.items())[-RECENT_RUNS:])
        self.worst_time = max(self.worst_time, elapsed)
        costs = [(cost, run), *((each, id_) for id_, (each, _) in self.recent.items())]
        if not (was_recalculated and was_the_worst):
            costs.append((self.worst_cost, self.worst_run or ""))
        known = [(each, id_) for each, id_ in costs if each is not None]
        self.worst_cost, self.worst_run = max(known, default=(None, None))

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
