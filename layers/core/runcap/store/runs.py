"""A run's record, and the texts kept beside it.

The record has two halves. `doc` is the `Run`, replaced whole when `rev` is unchanged. The tally's
attributes are added to in place by `ledger`, so steps never contend with each other or with a stop.
"""

import zlib
from collections.abc import Callable, Iterable, Iterator
from itertools import islice
from typing import Any

from runcap.domain.run import LIVE_STATES, Run
from runcap.domain.steps import SpilledHolds, Tally
from runcap.domain.units import DAY
from runcap.errors import NotFound, Throttled
from runcap.store.layout import born, ended_counts, expiry, holds_in, parts_of, run_key
from runcap.store.table import FORMAT, Index, Table, document
from runcap.store.trail import Trail, unfiled_entries
from runcap.store.writes import (
    ABSENT,
    PRESENT,
    Change,
    Item,
    ItemKey,
    all_of,
    any_of,
    equals,
    exists,
    missing,
)

MAX_CHANGE_ATTEMPTS = 60
RACES_BEFORE_A_PAUSE = 3
# The stream files events within seconds. Should it lag, writers file their own, to keep the record small.
MAX_UNFILED = 50
_ATTESTED = "ATTESTED"
RENEWALS_AT_ONCE = 2000  # a run of 200,000 steps would outlast the function
BUCKETS = 64
_BUCKET_NAMES = [(bucket, f"n{bucket}", f"c{bucket}") for bucket in range(BUCKETS)]
HOLD_BUCKETS = 16
_SPILLED_NAMES = {f"h{bucket}": bucket for bucket in range(HOLD_BUCKETS)}
IS_OPEN = all_of(exists("doc"), missing("closed"))


def parse_run(item: Item) -> Run:
    """Read a run's record, both halves."""
    run = Run.model_validate_json(item["doc"])
    cost, steps = item.get("cost", 0), item.get("steps", 0)
    bucket_steps = {}
    if "spilled" in item:
        for bucket, count_name, cost_name in _BUCKET_NAMES:
            count = item.get(count_name)
            if count:
                bucket_steps[bucket] = count
                steps += count
                cost += item[cost_name]
    run.revision, run.unfiled = item["rev"], frozenset(item.get("unfiled") or ())
    run.tally = Tally(
        cost=cost,
        steps=steps,
        version=item.get("version", 0),
        active_at=item.get("active_at", 0),
        marks=frozenset(item.get("marks", ())),
        holds=holds_in(item),
        spilled_holds={
            _SPILLED_NAMES[name]: SpilledHolds(*map(int, item[name].split()))
            for name in _SPILLED_NAMES.keys() & item.keys()
        },
        ended=ended_counts(item),
        refused=item.get("refused", 0),
        corrections=item.get("corrections", 0),
        receipts=frozenset(item.get("seen", ())),
        bucket_steps=bucket_steps,
    )
    return run


def run_in(item: Item, run_id: str) -> Run:
    """The run that a write has returned."""
    if not item:
        raise NotFound(f"Run {run_id} has expired.")
    return parse_run(item)


def _derived(run: Run) -> dict[str, Any]:
    """What indexes, conditions and the TTL need outside the document. None is no attribute."""
    listed = not run.merged_into
    return {
        "phase": run.state if listed else None,
        "workflow_phase": f"{run.workflow}#{run.state}" if listed and run.workflow else None,
        "closed": True if run.closed else None,
        "expires": (run.ended_at + run.terms.retention) // 1000 if run.ended_at else None,
    }


def _listing(state: str, workflow: str | None) -> tuple[Index, str]:
    """The index, and the partition of it, that lists such runs."""
    return ("workflow_phase", f"{workflow}#{state}") if workflow else ("phase", state)


class Runs:
    """Every run, by id and by state."""

    def __init__(self, table: Table, trail: Trail) -> None:
        self._table, self._trail = table, trail

    def get(self, run_id: str) -> Run | None:
        """The run as it stands."""
        # An id can come from a URL or a webhook's body, and DynamoDB refuses an overlong key.
        item = self._table.get(run_key(run_id)) if len(run_id) < 64 and run_id.isascii() else None
        return parse_run(item) if item else None

    def get_many(self, run_ids: Iterable[str], unreadable: Callable[[str], None] | None = None) -> list[Run]:
        """Those that exist. With `unreadable`, a damaged one is reported to it and left out."""
        runs = []
        for item in self._table.get_many(run_key(run_id) for run_id in run_ids):
            try:
                runs.append(parse_run(item))
            except (ValueError, KeyError):
                if unreadable is None:
                    raise
                unreadable(item["pk"].removeprefix("RUN#"))
        return runs

    def create(self, run: Run) -> Run:
        """The run as stored: this one, or the one that was there first."""
        item = {"doc": document(run), "rev": 1, "born": born(run.created_at, run.id), **_derived(run)}
        item["unfiled"] = unfiled_entries(run, 1) or None
        applied, existing = self._table.put(run_key(run.id), item, ABSENT)
        return parse_run(item if applied else existing)

    def change(self, run: Run, change: Callable[[Run], object], *, version: int | None = None) -> Run:
        """Apply `change`, and again to the newer record if another writer came first.

        With `version`, nothing is written once any step, hold or execution has come since.
        """
        for attempt in range(1, MAX_CHANGE_ATTEMPTS + 1):
            if version is not None and run.tally.version != version:
                return run
            before = document(run)
            changed = Run.model_validate_json(before)
            changed.tally = run.tally
            change(changed)
            after, entries = document(changed), unfiled_entries(changed, run.revision + 1)
            if after == before and not entries:
                return run
            applied, item = self._replace(run, changed, after, entries, version)
            # The SDK's retry can fail against its own first attempt.
            was_ours = item.get("doc") == after and item["rev"] == run.revision + 1
            run = run_in(item, run.id)
            if applied or was_ours:
                if len(run.unfiled) > MAX_UNFILED:
                    self._trail.file(run, entries)
                return run
            if attempt % RACES_BEFORE_A_PAUSE == 0:
                # Sub-workflows that start together all write here. Each pauses for a different time.
                self._table.sleep(zlib.crc32(after.encode()) % (20 * attempt))
                run = self.get(run.id) or run
        raise Throttled(f"Run {run.id} is changing too fast. Try again.")

    def change_live(self, run: Run, change: Callable[[Run], object], *, version: int | None = None) -> Run:
        """As `change`, but a run that has ended or merged is left as it is."""
        return self.change(run, lambda newest: None if newest.closed else change(newest), version=version)

    def _replace(
        self, old: Run, new: Run, doc: str, entries: set[str], version: int | None
    ) -> tuple[bool, Item]:
        derived = {"fmt": FORMAT, "doc": doc, **_derived(new)}
        added: Item = {"rev": 1}
        if {e.id for e in new.executions} - {e.id for e in old.executions}:
            added["version"] = 1
        if entries:
            added["unfiled"] = entries
        change = Change(
            set={name: value for name, value in derived.items() if value is not None},
            add=added,
            remove=[name for name, value in derived.items() if value is None],
        )
        is_unchanged = equals("rev", old.revision)
        if version is not None:
            is_unchanged = all_of(is_unchanged, any_of(missing("version"), equals("version", version)))
        return self._table.update(run_key(old.id), change, is_unchanged)

    def page(
        self, states: Iterable[str], workflow: str | None, cursor: str, limit: int
    ) -> tuple[list[Run], str | None]:
        """Newest first. The indexes hold keys alone: a projected tally would double each step's cost."""
        states, found, more = tuple(states), dict[str, str](), False
        for state in states:
            index, partition = _listing(state, workflow)
            items, last = self._table.index_page(index, partition, before=cursor, limit=limit + 1)
            found |= {item["born"]: item["pk"].removeprefix("RUN#") for item in items}
            more |= last is not None
        newest = sorted(found, reverse=True)[:limit]
        runs = [r for r in self.get_many(found[n] for n in newest) if r.state in states and not r.merged_into]
        runs.sort(key=lambda run: born(run.created_at, run.id), reverse=True)
        return runs, newest[-1] if newest and (more or len(found) > limit) else None

    def live_ids(self, workflow: str | None = None) -> Iterator[str]:
        """The ids of live runs, from an index that can be a moment behind."""
        # In the order of the states, so that a run moving on meanwhile is met twice rather than never.
        for state in LIVE_STATES:
            index, partition = _listing(state, workflow)
            yield from (
                item["pk"].removeprefix("RUN#") for item in self._table.all_in_index(index, partition)
            )

    def remember_attested(self, run: Run, now: int) -> None:
        """List the run among those to ask n8n about again."""
        self._table.put((_ATTESTED, run.id), {"expires": (now + run.terms.retention) // 1000})

    def forget_attested(self, run_id: str) -> None:
        """Take the run off that list."""
        self._table.delete((_ATTESTED, run_id))

    def attested_ids(self) -> list[str]:
        """The attested runs that n8n has not answered about since."""
        return [item["sk"] for item in self._table.all(_ATTESTED)]

    def keep_text(self, run: Run, name: str, text: str, now: int) -> None:
        """Store a text that is too large for the run's record."""
        self._table.put((parts_of(run.id), f"TEXT#{name}"), {"doc": text, "expires": expiry(run, now)})

    def text(self, run_id: str, name: str) -> str | None:
        """A text that was kept."""
        return self._table.get((parts_of(run_id), f"TEXT#{name}")).get("doc")

    def renew(self, run: Run, now: int, also: Iterable[ItemKey]) -> bool:
        """Put off the expiry of what belongs to a long-lived run. False if some is left for another call."""
        until = expiry(run, now)
        stale = (i for i in self._table.all(parts_of(run.id)) if i["expires"] < until - DAY // 1000)
        parts = [(item["pk"], item["sk"]) for item in islice(stale, RENEWALS_AT_ONCE)]
        for key in (*also, *parts):
            self._table.update(key, Change(set={"expires": until}), PRESENT)
        return len(parts) < RENEWALS_AT_ONCE
