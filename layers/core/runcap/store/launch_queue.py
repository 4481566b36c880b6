"""Launched runs that wait their turn, and the slots that a workflow's `concurrency` allows."""

from collections.abc import Collection
from typing import NamedTuple

from pydantic import BaseModel

from runcap.store.layout import born
from runcap.store.table import Table


class QueueEntry(NamedTuple):
    """A run's place in its workflow's queue."""

    workflow: str
    at: int
    run: str


class _Slots(BaseModel):
    runs: list[str] = []


class LaunchQueue:
    """One queue for each workflow, oldest first."""

    def __init__(self, table: Table) -> None:
        self._table = table

    def add(self, entry: QueueEntry) -> None:
        """Queue a run."""
        self._table.put((f"QUEUE#{entry.workflow}", born(entry.at, entry.run)), {})

    def remove(self, entry: QueueEntry) -> None:
        """Take a run off its queue."""
        self._table.delete((f"QUEUE#{entry.workflow}", born(entry.at, entry.run)))

    def first(self, workflow: str, limit: int) -> list[QueueEntry]:
        """The workflow's oldest entries."""
        items, _ = self._table.page(f"QUEUE#{workflow}", limit=limit)
        return [QueueEntry(workflow, int(at), run) for at, run in (item["sk"].split(".") for item in items)]

    def slot_holders(self, workflow: str) -> list[str]:
        """The runs that count against the workflow's concurrency, some of which may have ended."""
        return self._table.load((f"SLOTS#{workflow}", "SLOTS"), _Slots).runs

    def take_slot(self, workflow: str, run_id: str, concurrency: int, ended: Collection[str]) -> bool:
        """Free the slots of the `ended`, and take one for the run. False if there is none."""

        def take(slots: _Slots) -> None:
            slots.runs = [holder for holder in slots.runs if holder not in ended]
            if run_id not in slots.runs and len(slots.runs) < concurrency:
                slots.runs.append(run_id)

        return run_id in self._table.change((f"SLOTS#{workflow}", "SLOTS"), _Slots, take).runs
