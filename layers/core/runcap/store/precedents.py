"""The dearest gate call of each kind. It is remembered across runs, since each chat message is a run."""

from runcap.domain.holds import Precedent
from runcap.domain.units import DAY
from runcap.store.table import FORMAT, Table
from runcap.store.writes import Change, Item, ItemKey, any_of, below, equals, missing

KEPT_FOR = 90 * DAY


def _key(likeness: str) -> ItemKey:
    return f"PRECEDENT#{likeness}", "PRECEDENT"


def _precedent(item: Item) -> Precedent:
    return Precedent(item["dearest"], item["model"] or None)


class Precedents:
    """By likeness: see `Step.likeness`."""

    def __init__(self, table: Table) -> None:
        self._table = table

    def get(self, likeness: str) -> Precedent | None:
        """None until such a call has been priced."""
        item = self._table.get(_key(likeness))
        return _precedent(item) if item else None

    def lower(self, likeness: str, old: int, new: int) -> None:
        """Correct the dearest, if it is a call whose price has been."""
        self._table.update(_key(likeness), Change(set={"dearest": new}), equals("dearest", old))

    def add(self, likeness: str, call: Precedent, now: int) -> Precedent:
        """Take in a call that has been priced, and return the dearest."""
        values = {"dearest": call.dearest, "model": call.model or "", "expires": (now + KEPT_FOR) // 1000}
        is_dearer = any_of(missing("dearest"), below("dearest", call.dearest))
        return _precedent(
            self._table.update(_key(likeness), Change(set=values | {"fmt": FORMAT}), is_dearer).item
        )
