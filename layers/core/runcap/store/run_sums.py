"""A long run's steps added up, so that its page need not read them.

The steps whose receipts are on the run's record are few, and are read directly. The roll-up adds each later
one here, in the transaction that has its entry in the timeline.
"""

import json
from collections import Counter, defaultdict

from runcap.domain.breakdown import Part, slot_of
from runcap.domain.run import Run
from runcap.domain.spend import Spend
from runcap.domain.steps import Step
from runcap.domain.units import SECOND
from runcap.store.layout import key_of_names, parts_of, rank
from runcap.store.table import FORMAT, Table
from runcap.store.writes import Change, Item, ItemKey, Update

MAX_PARTS = 500  # that are read. A log can give each of its steps another node's name
_PART, _SLOTS = "SUM#", "SLOTS"


def in_order_of_cost(run_id: str, step: Step) -> Item:
    """What puts a step's entry in an index, among the other summed steps of its run."""
    return {"workflow_phase": _listing(run_id), "born": rank(step.cost, step.id)}


def _listing(run_id: str) -> str:
    return f"steps#{run_id}"


class Additions:
    """What one transaction adds to the sums."""

    def __init__(self) -> None:
        self._amounts: dict[ItemKey, Counter[str]] = defaultdict(Counter)
        self._expires: dict[str, int] = defaultdict(int)

    def add(self, run_id: str, run_began_at: int, step: Step, expires: int, sign: int) -> None:
        """Add the step, or with a `sign` of -1 take it away."""
        partition = parts_of(run_id)
        part = self._amounts[partition, _PART + key_of_names(list(Part.of(step)), room=len(_PART))]
        part.update({name: sign * amount for name, amount in Spend.of(step)._asdict().items()})
        self._amounts[partition, _SLOTS][f"t{slot_of(step.at - run_began_at)}"] += sign * step.cost
        self._expires[partition] = max(self._expires[partition], expires)

    def writes(self) -> list[Update]:
        """One for each item that changes."""
        changed = {key: {n: a for n, a in amounts.items() if a} for key, amounts in self._amounts.items()}
        return [
            Update(key, Change(set={"fmt": FORMAT, "expires": self._expires[key[0]]}, add=amounts))
            for key, amounts in changed.items()
            if amounts
        ]


class RunSums:
    """Each reading is of a size that does not depend on the run's."""

    def __init__(self, table: Table) -> None:
        self._table = table

    def parts(self, run: Run) -> dict[Part, Spend]:
        """The summed steps, by node and model."""
        items, _ = self._table.page(parts_of(run.id), prefix=_PART, limit=MAX_PARTS)
        return {
            Part(*json.loads(item["sk"].removeprefix(_PART))): Spend(*(item.get(n, 0) for n in Spend._fields))
            for item in items
            if item.get("steps")
        }

    def costs(self, run: Run) -> list[tuple[int, int]]:
        """The end of each slot of time, and what the summed steps in it cost."""
        item = self._table.get((parts_of(run.id), _SLOTS))
        slots = (name for name in item if name.startswith("t"))
        return [
            (min(run.created_at + int(name[1:]) * SECOND, run.tally.active_at), item[name]) for name in slots
        ]

    def dearest(self, run: Run, cursor: str, limit: int) -> list[str]:
        """The ids of the summed steps that rank below the cursor, the dearest first."""
        entries, _ = self._table.index_page("workflow_phase", _listing(run.id), before=cursor, limit=limit)
        return [entry["born"].partition(".")[2] for entry in entries]
