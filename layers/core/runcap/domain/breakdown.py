"""Where one run's money went."""

from collections import defaultdict
from collections.abc import Mapping
from typing import Literal, NamedTuple, Self

from runcap.domain.spend import Spend
from runcap.domain.steps import Step
from runcap.domain.units import SECOND

Grouping = Literal["node", "model", "workflow"]
SIGNIFICANT_BITS = 6  # of a slot's end, so that the last half of any run has some 32 slots


class Part(NamedTuple):
    """What one node bought of one model or service. "" is none."""

    sub_workflow: str
    node: str
    item: str

    @classmethod
    def of(cls, step: Step) -> Self:
        """The part that the step is in."""
        return cls(step.sub_workflow, step.node, step.item)

    def under(self, grouping: Grouping) -> "Part":
        """With only the names that the grouping tells apart."""
        if grouping == "model":
            return Part("", "", self.item)
        return Part(self.sub_workflow, self.node if grouping == "node" else "", "")


def slot_of(elapsed: int) -> int:
    """The end of the slot of time that a step is in, in seconds. Slots widen, so a long run has few."""
    seconds = max(0, elapsed) // SECOND
    shift = max(0, seconds.bit_length() - SIGNIFICANT_BITS)
    return ((seconds >> shift) + 1) << shift


class Breakdown(NamedTuple):
    """A run's steps, added up."""

    parts: Mapping[Part, Spend]
    rest: Spend  # in the tally, and in no part: not rolled up yet, or past the parts that are read
    costs: list[tuple[int, int]]  # when, and how much, in order
    dearest: list[Step]

    def by(self, grouping: Grouping) -> list[tuple[Part, Spend]]:
        """The costliest first."""
        found = defaultdict[Part, Spend](Spend)
        for part, spend in self.parts.items():
            found[part.under(grouping)] = found[part.under(grouping)].plus(spend)
        return sorted(found.items(), key=lambda row: (-row[1].cost, row[0]))
