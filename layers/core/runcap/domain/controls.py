"""What every function must know at once: pauses, spent budgets, and what kind of n8n this is."""

from collections.abc import Sequence
from typing import Literal

from pydantic import BaseModel, Field

from runcap.domain.config import Target
from runcap.domain.n8n_traits import N8nTraits


class SpendingBlock(BaseModel):
    """One pause, or one budget that is spent."""

    reason: Literal["budget", "pause"]
    workflow: str | None = None
    client: str | None = None
    text: str
    since: int | None = None
    until: int | None = None  # the end of a budget's period
    observe: bool = False
    for_one_user: bool = False  # of a budget with `per`. Such a block is never stored
    out_of_reach: list[str] = Field(default_factory=list)  # of a pause: workflows that spend past runcap

    @property
    def target(self) -> Target:
        """What it covers."""
        return Target.model_construct(workflow=self.workflow, client=self.client)

    def applies_to(self, workflows: Sequence[str], client: str | None, now: int) -> bool:
        """Whether it covers this spender, and has not lapsed."""
        has_lapsed = self.until is not None and now >= self.until
        return not has_lapsed and self.target.covers(workflows, client)


class Controls(BaseModel):
    """Small, because every function reads it again every two seconds."""

    config_revision: int = 0
    end_user_key: str | None = None  # for their hashes. It is made once the budgets have counters
    gate_slots: int | None = None  # the most calls in flight, where the gate must count them itself
    n8n: N8nTraits = Field(default_factory=N8nTraits)
    pauses: list[SpendingBlock] = Field(default_factory=list)
    spent: list[SpendingBlock] = Field(default_factory=list)

    def block(
        self, workflows: Sequence[str], client: str | None, now: int, *, observe: bool
    ) -> SpendingBlock | None:
        """The strictest block on a spender. A pause is an operator asking, so `observe` yields to it."""
        blocks = [each for each in (*self.pauses, *self.spent) if each.applies_to(workflows, client, now)]
        for block in blocks:
            only_observed = observe or block.observe
            if block.reason == "pause" or not only_observed:
                return block
        return blocks[0].model_copy(update={"observe": True}) if blocks else None
