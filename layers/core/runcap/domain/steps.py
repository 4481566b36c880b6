"""A step is one charge. The tally is their sum."""

from collections.abc import Mapping
from types import MappingProxyType
from typing import Any, Literal, NamedTuple

from pydantic import BaseModel

Basis = Literal["priced", "estimated", "unpriced", "free", "charged_at_gate"]


class Charge(NamedTuple):
    """A cost, and how it was arrived at."""

    cost: int
    basis: Basis
    counts: Mapping[str, int | float] = MappingProxyType({})
    rates: Mapping[str, str] = MappingProxyType({})
    priced_as: str | None = None


class Owner(BaseModel):
    """Whom reports and budgets attribute a step to."""

    workflow: str
    client: str | None = None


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
    notes: list[str] | None = None
    owner: Owner | None = None  # None while its run is provisional
    caller: str | None = None  # at the gate: the workflow that made the call, which may be a child
    moved: bool = False  # it belongs to another run, which has a copy

    def take(self, charge: Charge) -> None:
        """Give the step its cost."""
        self.cost, self.basis, self.priced_as = charge.cost, charge.basis, charge.priced_as
        self.counts, self.rates = dict(charge.counts) or None, dict(charge.rates) or None

    @property
    def spends(self) -> bool:
        """It cost something, whether or not runcap knows how much."""
        return self.cost > 0 or self.basis == "unpriced"

    @property
    def item(self) -> str:
        """What was bought, as reports name it."""
        return self.priced_as or self.model or self.slug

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
        return marks


class Hold(BaseModel):
    """A gate call in flight, with the step to charge should its outcome be lost."""

    expires_at: int
    step: Step


class Tally(NamedTuple):
    """A run's steps added up, and its gate calls in flight."""

    cost: int = 0
    steps: int = 0
    version: int = 0  # raised by every step, hold and joined execution
    active_at: int = 0
    marks: frozenset[str] = frozenset()
    holds: Mapping[str, Hold] = MappingProxyType({})
    receipts: frozenset[str] = frozenset()  # of the first steps; see store/ledger.py
    bucket_steps: Mapping[int, int] = MappingProxyType({})
