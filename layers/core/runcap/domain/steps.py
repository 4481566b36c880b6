"""A step is one charge. The tally is their sum."""

from collections.abc import Mapping
from types import MappingProxyType
from typing import Any, Literal, NamedTuple

from pydantic import BaseModel

from runcap.domain.holds import Load
from runcap.domain.text import digest

Basis = Literal["priced", "estimated", "unpriced", "free", "charged_at_gate"]

SOURCE = "@"  # begins a mark that says where a gate call came from


def source_mark(workflow: str, node_or_api: str) -> str:
    """The mark of a call from this node, or in this API from a node that the gate's URL does not name."""
    return SOURCE + digest(f"{workflow}~{node_or_api}")


class Charge(NamedTuple):
    """A cost, and how it was arrived at."""

    cost: int
    basis: Basis
    counts: Mapping[str, int | float] = MappingProxyType({})
    rates: Mapping[str, str] = MappingProxyType({})
    priced_as: str | None = None
    notes: tuple[str, ...] = ()  # why it is only an estimate
    # What decided its rates besides its model and its counts, so that it can be priced again.
    tier: Mapping[str, str] = MappingProxyType({})
    turns: int = 1


class Owner(BaseModel):
    """Whom reports and budgets attribute a step to."""

    workflow: str
    client: str | None = None
    end_users: dict[str, str] = {}  # hashed, by the path that names each
    is_test: bool = False


class Correction(BaseModel):
    """What a recalculated step keeps of that."""

    number: int
    by: str  # who made the last
    first_cost: int  # which the gate added to its budgets

    @classmethod
    def after(cls, step: "Step", actor: str) -> "Correction":
        """The step's next."""
        last = step.correction or cls(number=0, by=actor, first_cost=step.cost)
        return cls(number=last.number + 1, by=actor, first_cost=last.first_cost)


class Step(BaseModel):
    """One charge: a logged step, or a gate call."""

    id: str  # the digest of its idempotency key
    at: int
    execution: str | None = None
    kind: Literal["agent", "service", "internal", "gate"] = "internal"
    node: str = ""
    slug: str = ""
    provider: str | None = None
    model: str | None = None
    failed: bool = False
    error: str | None = None
    seconds: float | None = None
    cost: int = 0
    basis: Basis = "free"
    counts: dict[str, Any] | None = None
    rates: dict[str, str] | None = None
    priced_as: str | None = None
    tier: dict[str, str] | None = None
    turns: int = 1
    notes: list[str] | None = None
    owner: Owner | None = None  # None while its run is provisional
    caller: str | None = None  # at the gate: the workflow that made the call, which may be a child
    within: list[str] | None = None  # the sub-workflows from its run's workflow down to the one that made it
    counters: list[str] | None = None  # that the gate held it against, and adds it to
    node_id: str | None = None  # at the gate, if its URL gives it
    api: str | None = None  # that a gate call spoke, if its URL gives no node
    # Of a gate call that was answered: a digest of its node, route and model, and of what left its cost open.
    likeness: str | None = None
    was_lost: bool = False  # its hold expired, so that its charge is no sign of life
    moved: bool = False  # it belongs to another run, which has a copy
    moved_from: str | None = None  # on that copy, the run that had it
    lacks_payloads: bool = False  # though its run keeps them, or may come to
    correction: Correction | None = None

    def take(self, charge: Charge) -> None:
        """Give the step its cost."""
        self.cost, self.basis, self.priced_as = charge.cost, charge.basis, charge.priced_as
        self.counts, self.rates = dict(charge.counts) or None, dict(charge.rates) or None
        self.tier, self.turns = dict(charge.tier) or None, charge.turns
        if charge.notes:
            self.notes = [*(self.notes or ()), *charge.notes]

    def as_lost(self) -> "Step":
        """A gate call's estimate, as it is charged when the provider may have billed it and no reply came."""
        note = "its outcome was lost, so the most that its request allowed is charged"
        return self.model_copy(update={"notes": [note] if self.cost else None})

    @property
    def spends(self) -> bool:
        """It cost something, whether or not runcap knows how much."""
        return self.cost > 0 or self.basis == "unpriced"

    @property
    def item(self) -> str:
        """What was bought, as reports name it."""
        return self.priced_as or self.model or self.slug

    @property
    def sub_workflow(self) -> str:
        """The one that made it, or "" if that was its run's own workflow."""
        innermost = self.within[-1] if self.within else ""
        return "" if self.owner and self.owner.workflow == innermost else innermost

    def tokens(self, way: Literal["input", "output"]) -> int:
        """Of all its models. The log of a call that the gate has counted has none of its own."""
        counts = {} if self.basis == "charged_at_gate" else self.counts or {}
        return int(sum(count for name, count in counts.items() if name.rpartition(":")[2] == f"{way}_tokens"))

    @property
    def source_marks(self) -> set[str]:
        """The mark that says which node a gate call came from, if anything does."""
        source = self.node_id or self.api
        return {source_mark(self.caller, source)} if self.caller and source else set()

    @property
    def marks(self) -> set[str]:
        """What the step says of its whole run."""
        marks = {"estimated", "unpriced"} & {self.basis}
        if self.node == "circus-init":
            marks.add("circus")
        if self.kind == "gate":
            marks.add("gate")
        elif self.spends:
            marks.add("logged")
        return marks | self.source_marks


class Hold(BaseModel):
    """A gate call in flight, with the step to charge should its outcome be lost."""

    expires_at: int
    step: Step
    held: int | None = None  # None before format 3, when it was the step's cost

    @property
    def amount(self) -> int:
        """What it keeps from other calls."""
        return self.step.cost if self.held is None else self.held


class SpilledHolds(NamedTuple):
    """The sum of the holds in one bucket. See store/holds.py."""

    calls: int
    held: int
    expires_at: int  # the first of them


class Tally(NamedTuple):
    """A run's steps added up, and its gate calls in flight."""

    cost: int = 0
    steps: int = 0
    version: int = 0  # raised by every step, hold and joined execution
    active_at: int = 0
    marks: frozenset[str] = frozenset()
    holds: Mapping[str, Hold] = MappingProxyType({})  # the first few
    spilled_holds: Mapping[int, SpilledHolds] = MappingProxyType({})
    ended: Mapping[int, int] = MappingProxyType({})  # gate calls, by the group of their likeness
    refused: int = 0  # gate calls
    corrections: int = 0  # how often some of its steps have been recalculated
    receipts: frozenset[str] = frozenset()  # of the first steps; see store/ledger.py
    bucket_steps: Mapping[int, int] = MappingProxyType({})

    @property
    def in_flight(self) -> int:
        """How many gate calls have a hold."""
        return len(self.holds) + sum(each.calls for each in self.spilled_holds.values())

    @property
    def load(self) -> Load:
        """Its gate calls in flight, added up."""
        spilled = sum(each.held for each in self.spilled_holds.values())
        return Load(self.in_flight, spilled + sum(hold.amount for hold in self.holds.values()))

    def has_lost_calls(self, now: int) -> bool:
        """Whether one of its holds has expired."""
        expiries = [each.expires_at for each in self.holds.values()]
        expiries += [each.expires_at for each in self.spilled_holds.values()]
        return any(expires_at <= now for expires_at in expiries)
