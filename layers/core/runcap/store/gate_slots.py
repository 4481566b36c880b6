"""The gate's calls in flight, counted where Lambda cannot be asked to cap them."""

from collections.abc import Collection

from runcap.store.table import FORMAT, Table
from runcap.store.writes import Change

_KEY = ("GATE_SLOTS", "GATE_SLOTS")
_CALL = "call:"  # and a call's name. Its value is when it lapses


class GateSlots:
    """Writes to one item are in order, so a call sees every one that came before it."""

    def __init__(self, table: Table) -> None:
        self._table = table

    def take(self, call: str, lapses_at: int) -> dict[str, int]:
        """Add the call. Returns when each call lapses, this one too."""
        item = self._table.update(_KEY, Change(set={_CALL + call: lapses_at, "fmt": FORMAT})).item
        return {name.removeprefix(_CALL): item[name] for name in item if name.startswith(_CALL)}

    def release(self, calls: Collection[str]) -> None:
        """Remove these calls."""
        self._table.update(_KEY, Change(remove=[_CALL + call for call in calls]))
