"""The record with which `runcap doctor` times the delay queue and the stream."""

from typing import Literal

from runcap.domain.units import HOUR
from runcap.store.table import Table
from runcap.store.writes import PRESENT, Change, Item, ItemKey, all_of, missing

PREFIX = "PROBE#"  # of its id, which a timer has in place of a run's
Route = Literal["timer", "stream"]


def _key(probe: str) -> ItemKey:
    return probe, "PROBE"


def is_probe(item: Item) -> bool:
    """Whether an item of the ledger is one."""
    return str(item["pk"]).startswith(PREFIX)


class Probes:
    """Each is written once, and marked by the functions that it reaches."""

    def __init__(self, table: Table) -> None:
        self._table = table

    def send(self, probe: str, now: int) -> None:
        """Write it as if it had events to file, so that it meets the stream's filter as a run would."""
        self._table.put(_key(probe), {"unfiled": {"probe"}, "expires": (now + HOUR) // 1000})

    def mark(self, probe: str, route: Route, now: int) -> None:
        """Record its first arrival by this route."""
        change = Change(set={route: now}, remove=["unfiled"] if route == "stream" else [])
        self._table.update(_key(probe), change, all_of(PRESENT, missing(route)))

    def arrived_at(self, probe: str, route: Route) -> int | None:
        """None until it has."""
        return self._table.get(_key(probe)).get(route)
