"""What an operator sees of one run's steps: pages of them, and where its money went."""

from collections import defaultdict
from typing import Literal

from runcap.domain.breakdown import Breakdown, Part
from runcap.domain.run import Run
from runcap.domain.spend import Spend
from runcap.domain.steps import Step
from runcap.services import Services
from runcap.store.layout import born, rank

# Up to this many, a run's steps are read from the ledger itself, and so are never a moment behind.
FEW_STEPS = 500
DEAREST_SHOWN = 5
Order = Literal["time", "cost"]


def _by_time(step: Step) -> str:
    return born(step.at, step.id)


def _by_cost(step: Step) -> str:
    return rank(step.cost, step.id)


class RunSteps:
    """A long run's first steps are read too. The roll-up has summed and ranked the rest."""

    def __init__(self, app: Services, run: Run) -> None:
        self._app, self._run, self._is_long = app, run, run.tally.steps > FEW_STEPS
        self._read: list[Step] | None = None

    @property
    def _at_hand(self) -> list[Step]:
        if self._read is None:
            ledger, run = self._app.ledger, self._run
            steps = ledger.steps_by_id(run.id, run.tally.receipts) if self._is_long else ledger.steps(run.id)
            self._read = sorted((step for step in steps if not step.moved), key=_by_time)
        return self._read

    def page(self, order: Order, cursor: str, limit: int) -> tuple[list[Step], str | None]:
        """Oldest or dearest first, with the cursor of the next page."""
        if order == "cost":
            steps = self._dearest(cursor, limit + 1)
            return steps[:limit], _by_cost(steps[limit - 1]) if len(steps) > limit else None
        if self._is_long:
            steps, following = self._app.rollups.timeline(self._run.id, cursor, limit)
            return [step for step in steps if not step.moved], following
        steps = [step for step in self._at_hand if _by_time(step) > cursor]
        return steps[:limit], _by_time(steps[limit - 1]) if len(steps) > limit else None

    def last(self, limit: int) -> list[Step]:
        """The newest, oldest first."""
        steps = (
            self._app.rollups.end_of_timeline(self._run.id, limit)
            if self._is_long
            else self._at_hand[-limit:]
        )
        return [step for step in steps if not step.moved]

    def _dearest(self, cursor: str, limit: int) -> list[Step]:
        steps = list(self._at_hand)
        if self._is_long:
            steps += self._app.ledger.steps_by_id(
                self._run.id, self._app.run_sums.dearest(self._run, cursor, limit)
            )
        later = (step for step in steps if not cursor or _by_cost(step) < cursor)
        return sorted(later, key=_by_cost, reverse=True)[:limit]

    def breakdown(self) -> Breakdown:
        """Its parts and its rest add up to the run's tally."""
        run, sums = self._run, self._app.run_sums
        parts = defaultdict(Spend, sums.parts(run) if self._is_long else {})
        for step in self._at_hand:
            parts[Part.of(step)] = parts[Part.of(step)].plus(Spend.of(step))
        cost, steps = (sum(getattr(spend, name) for spend in parts.values()) for name in ("cost", "steps"))
        costs = [(step.at, step.cost) for step in self._at_hand] + (sums.costs(run) if self._is_long else [])
        return Breakdown(
            parts=parts,
            rest=Spend(cost=max(0, run.tally.cost - cost), steps=max(0, run.tally.steps - steps)),
            costs=sorted(costs),
            dearest=[step for step in self._dearest("", DEAREST_SHOWN) if step.cost],
        )
