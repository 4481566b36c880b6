"""A run's gate calls in flight.

The run's record takes the first `INLINE_HOLDS`. More spill into buckets, whose sums are copied to the run,
so that the record stays small however many there are. Every write is safe to repeat.
"""

import zlib
from collections.abc import Iterator

from runcap.domain.run import Run
from runcap.domain.steps import Hold, SpilledHolds
from runcap.store.layout import expiry, hold_name, holds_in, run_key
from runcap.store.runs import HOLD_BUCKETS, IS_OPEN, run_in
from runcap.store.table import FORMAT, Table, document
from runcap.store.writes import (
    PRESENT,
    Change,
    Item,
    ItemKey,
    all_of,
    any_of,
    below,
    exists,
    fewer_than,
    missing,
)

INLINE_HOLDS = 5  # n8n's chains make five calls at once


def _bucket_of(step_id: str) -> int:
    return zlib.crc32(step_id.encode()) % HOLD_BUCKETS


def _bucket_key(run_id: str, bucket: int) -> ItemKey:
    return f"HOLDS#{run_id}#{bucket}", "HOLDS"


class Holds:
    """Each run's holds. Counting a step also removes its hold, if that is on the run's record."""

    def __init__(self, table: Table) -> None:
        self._table = table

    def take(self, run: Run, hold: Hold) -> Run:
        """The run with this hold, and every one that came before it. A closed run takes none."""
        step = hold.step
        if len(run.tally.holds) < INLINE_HOLDS:
            change = Change(
                set={hold_name(step.id): document(hold), "active_at": step.at},
                add={"version": 1, "holding": {step.id}},
            )
            has_room = any_of(missing("holding"), fewer_than("holding", INLINE_HOLDS))
            run = run_in(self._table.update(run_key(run.id), change, all_of(IS_OPEN, has_room)).item, run.id)
            if run.closed or step.id in run.tally.holds:
                return run
        spill = {hold_name(step.id): document(hold), "fmt": FORMAT, "expires": expiry(run, step.at)}
        key = _bucket_key(run.id, _bucket_of(step.id))
        bucket = self._table.update(key, Change(set=spill, add={"rev": 1})).item
        return self._copy_sum(run, _bucket_of(step.id), bucket, {"active_at": step.at})

    def release(self, run: Run, step_id: str) -> Run:
        """Remove a hold without charging it. `run` must have been read since the hold was taken."""
        if step_id in run.tally.holds:
            change = Change(remove=[hold_name(step_id)], discard={"holding": {step_id}})
            return run_in(self._table.update(run_key(run.id), change, exists("doc")).item, run.id)
        change = Change(remove=[hold_name(step_id)], add={"rev": 1})
        _, bucket = self._table.update(_bucket_key(run.id, _bucket_of(step_id)), change, PRESENT)
        return self._copy_sum(run, _bucket_of(step_id), bucket, {}) if bucket else run

    def lapsed(self, run: Run, now: int) -> Iterator[Hold]:
        """The holds that have expired by `now`."""
        yield from (hold for hold in run.tally.holds.values() if hold.expires_at <= now)
        for number, spilled in run.tally.spilled_holds.items():
            if spilled.expires_at <= now:
                bucket = self._table.get(_bucket_key(run.id, number))
                self._copy_sum(run, number, bucket, {})  # a crash can have kept a release from the run
                yield from (hold for hold in holds_in(bucket).values() if hold.expires_at <= now)

    def bucket_keys(self, run: Run) -> list[ItemKey]:
        """The records that may have the run's spilled holds."""
        return [_bucket_key(run.id, bucket) for bucket in range(HOLD_BUCKETS)]

    def _copy_sum(self, run: Run, number: int, bucket: Item, also: Item) -> Run:
        holds, name, revision = holds_in(bucket).values(), f"h{number}", f"hr{number}"
        copied = {**also, revision: bucket["rev"]}
        if holds:
            held, expires_at = sum(hold.amount for hold in holds), min(hold.expires_at for hold in holds)
            copied[name] = " ".join(map(str, SpilledHolds(len(holds), held, expires_at)))
        # The sum can bring another call's new hold with it, so it always raises the version.
        change = Change(set=copied, add={"version": 1}, remove=[] if holds else [name])
        is_newer = any_of(missing(revision), below(revision, bucket["rev"]))
        condition = all_of(any_of(IS_OPEN, exists(name)), is_newer)
        return run_in(self._table.update(run_key(run.id), change, condition).item, run.id)
