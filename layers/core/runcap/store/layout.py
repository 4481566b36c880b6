"""Where a run's records are in the ledger table, and how long they last."""

from runcap.domain.run import Run
from runcap.domain.timing import LEASE
from runcap.domain.units import DAY
from runcap.store.writes import (
    ItemKey,
)

PENDING_ALERT = "alert"  # the `phase` of an alert that has not been delivered


def run_key(run_id: str) -> ItemKey:
    """The key of a run's record."""
    return f"RUN#{run_id}", "RUN"


def parts_of(run_id: str) -> str:
    """The partition of a run's steps, events and texts. It is not the run's own, to spare its throughput."""
    return f"PARTS#{run_id}"


def born(at: int, name: str) -> str:
    """A key that sorts by time."""
    return f"{at:013}.{name}"


def expiry(run: Run, now: int) -> int:
    """When a run's other records expire. The extra days let a renewal be late, and take its time."""
    return (now + run.terms.retention + LEASE + 2 * DAY) // 1000
