"""Where a run's records are in the ledger table, and how long they last."""

import json

from runcap.domain.holds import LIKENESS_GROUPS, group_of
from runcap.domain.run import Run
from runcap.domain.steps import Hold, Step
from runcap.domain.timing import LEASE
from runcap.domain.units import DAY
from runcap.store.table import MAX_SORT_KEY_BYTES
from runcap.store.writes import (
    Item,
    ItemKey,
)

_HOLD = "hold:"
_ENDED_NAMES = {f"e{group}": group for group in range(LIKENESS_GROUPS)}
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


def rank(cost: int, name: str) -> str:
    """A key that sorts by cost."""
    return f"{cost:028}.{name}"


def key_of_names(names: list[str], cuttable: tuple[int, ...] = (1, 2), room: int = 0) -> str:
    """A sort key. Names that would make it too long are cut: an escape makes a character six bytes."""
    while True:
        key, longest = json.dumps(names, ensure_ascii=False), max(cuttable, key=lambda each: len(names[each]))
        if len(key.encode()) + room <= MAX_SORT_KEY_BYTES or not names[longest]:
            return key
        names = [name[:-1] if place == longest else name for place, name in enumerate(names)]


def expiry(run: Run, now: int) -> int:
    """When a run's other records expire. The extra days let a renewal be late, and take its time."""
    return (now + run.terms.retention + LEASE + 2 * DAY) // 1000


def hold_name(step_id: str) -> str:
    """The attribute that has a gate call's hold."""
    return _HOLD + step_id


def holds_in(item: Item) -> dict[str, Hold]:
    """The holds on a run's record or in a bucket, by step id."""
    names = (name for name in item if name.startswith(_HOLD))
    return {name.removeprefix(_HOLD): Hold.model_validate_json(item[name]) for name in names}


def ended_mark(step: Step) -> dict[str, int]:
    """What to add to an item's counts of ended gate calls."""
    return {f"e{group_of(step.likeness)}": 1} if step.likeness else {}


def ended_counts(item: Item) -> dict[int, int]:
    """Those counts, by group."""
    return {_ENDED_NAMES[name]: item[name] for name in _ENDED_NAMES.keys() & item.keys()}
