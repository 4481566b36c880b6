"""Small records about the whole stack: the controls, the last sweep, and when each key was used."""

from collections.abc import Callable

from pydantic import BaseModel

from runcap.domain.controls import Controls
from runcap.domain.timing import SWEEP_OVERDUE
from runcap.store.table import Table, document

_CONTROLS = ("CONTROLS", "CONTROLS")
_SWEEP = ("SWEEP", "SWEEP")


class Sweep(BaseModel):
    """What the last sweep found."""

    at: int | None = None
    live_runs: int = 0
    unconfirmed_stops: int = 0
    failures: int = 0
    n8n_trouble: str | None = None
    n8n_trouble_since: int | None = None
    n8n_key_expires_at: int | None = None

    def is_overdue(self, now: int) -> bool:
        """Whether the reconciler has fallen silent."""
        return self.at is None or now - self.at > SWEEP_OVERDUE


class StackStatus:
    """The records of which the stack has one each."""

    def __init__(self, table: Table) -> None:
        self._table = table

    def controls(self) -> Controls:
        """The controls as they stand."""
        return self._table.load(_CONTROLS, Controls)

    def change_controls(self, change: Callable[[Controls], object]) -> Controls:
        """Change the controls, and return them."""
        return self._table.change(_CONTROLS, Controls, change)

    def last_sweep(self) -> Sweep:
        """The last sweep that finished."""
        return self._table.load(_SWEEP, Sweep)

    def save_sweep(self, sweep: Sweep) -> None:
        """Record a sweep."""
        self._table.put(_SWEEP, {"doc": document(sweep)})

    def key_used(self, key_id: str, now: int) -> None:
        """Record a key's use."""
        self._table.put(("KEY_USE", key_id), {"used_at": now})

    def key_uses(self) -> dict[str, int]:
        """When each key was last used, by id."""
        return {item["sk"]: item["used_at"] for item in self._table.all("KEY_USE")}
