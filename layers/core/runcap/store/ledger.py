"""Steps, and the tally that counts each of them exactly once.

A step is stored first, then counted. Its receipt and its cost go into one item in one write, so
every write is safe to repeat and no transaction is needed. The run's record takes the first
`INLINE_STEPS` receipts. Later ones spill into buckets, whose subtotals are copied to the run.
"""

import zlib
from collections.abc import Iterable, Iterator
from typing import Any

from runcap.domain.run import Run
from runcap.domain.steps import SOURCE, Owner, Step
from runcap.store.layout import ended_mark, expiry, hold_name, parts_of, run_key
from runcap.store.runs import BUCKETS, IS_OPEN, run_in
from runcap.store.table import FORMAT, Table, document
from runcap.store.writes import (
    ABSENT,
    Change,
    Condition,
    Item,
    ItemKey,
    all_of,
    any_of,
    below,
    equals,
    exists,
    lacks,
    missing,
)

# Like BUCKETS, part of the stored format.
INLINE_STEPS = 128
MAX_MARKS = 100  # a node's id comes from a URL, so there can be any number


def _lacks_receipt(step: Step) -> Condition:
    return lacks("seen", step.id)


def _bucket_of(step: Step) -> int:
    return zlib.crc32(step.id.encode()) % BUCKETS


def _bucket_key(run_id: str, bucket: int) -> ItemKey:
    return f"BUCKET#{run_id}#{bucket}", "BUCKET"


def _step_key(run_id: str, step_id: str) -> ItemKey:
    return parts_of(run_id), f"STEP#{step_id}"


def _is_full(run: Run) -> bool:
    return len(run.tally.receipts) >= INLINE_STEPS


def has_spilled(run: Run, step: Step) -> bool:
    """Whether a counted step's receipt is in a bucket, and not on its run's record."""
    return _is_full(run) and step.id not in run.tally.receipts


def _new_marks(run: Run, marks: set[str]) -> Item:
    has_room = len(run.tally.marks) < MAX_MARKS
    new = {mark for mark in marks - run.tally.marks if has_room or not mark.startswith(SOURCE)}
    return {"marks": new} if new else {}


class Ledger:
    """Each run's steps and tally."""

    def __init__(self, table: Table) -> None:
        self._table = table

    def store(self, run: Run, step: Step) -> Step:
        """The step as stored. The first one with its key stands."""
        item = {"doc": document(step), "expires": expiry(run, step.at)}
        applied, existing = self._table.put(_step_key(run.id, step.id), item, ABSENT)
        return step if applied else Step.model_validate_json(existing["doc"])

    def count(self, run: Run, step: Step, now: int) -> tuple[Run, bool]:
        """The run as it now stands, and whether its tally has the step. A closed run takes no new one."""
        receipt: Item = {"cost": step.cost, "steps": 1, "seen": {step.id}}
        # Once full, the run's receipts never change, so even an old copy of them can be trusted.
        if not _is_full(run) or step.id in run.tally.receipts:
            has_room = all_of(below("steps", INLINE_STEPS), _lacks_receipt(step))
            run = self._raise(run, step, now, Change(add=receipt), any_of(missing("steps"), has_room))
            if step.id in run.tally.receipts or not _is_full(run):
                return run, step.id in run.tally.receipts
        number = _bucket_of(step)
        spill = Change(set={"fmt": FORMAT, "expires": expiry(run, now)}, add=receipt)
        _, bucket = self._table.update(_bucket_key(run.id, number), spill, _lacks_receipt(step))
        steps, cost = f"n{number}", f"c{number}"
        subtotal = Change(set={"spilled": 1, steps: bucket["steps"], cost: bucket["cost"]})
        run = self._raise(run, step, now, subtotal, any_of(missing(steps), below(steps, bucket["steps"])))
        return run, run.tally.bucket_steps.get(number, 0) >= bucket["steps"]

    def _raise(self, run: Run, step: Step, now: int, change: Change, is_uncounted: Condition) -> Run:
        """One write to the tally, which also releases the step's hold."""
        added: Item = {**change.add, **ended_mark(step), "version": 1}
        added |= _new_marks(run, step.marks)
        whole = Change(set=change.set if step.was_lost else {**change.set, "active_at": now}, add=added)
        if step.kind == "gate":
            whole = whole._replace(remove=[hold_name(step.id)], discard={"holding": {step.id}})
        return run_in(self._table.update(run_key(run.id), whole, all_of(IS_OPEN, is_uncounted)).item, run.id)

    def uncount(self, run_id: str, step: Step) -> None:
        """Take a moved step out of the run's tally, unless its receipts have spilled."""
        item = self._table.get(run_key(run_id))
        while step.id in item.get("seen", ()) and len(item["seen"]) < INLINE_STEPS:
            change = Change(add={"cost": -step.cost, "steps": -1, "version": 1}, discard={"seen": {step.id}})
            _, item = self._table.update(run_key(run_id), change, equals("version", item["version"]))

    def uncounted(self, run: Run, steps: Iterable[Step]) -> list[Step]:
        """Those that the tally lacks, or may lack."""
        missing = [step for step in steps if not step.moved and step.id not in run.tally.receipts]
        if not _is_full(run):
            return missing
        counted: set[str] = set()
        for bucket in self._table.get_many(_bucket_key(run.id, _bucket_of(step)) for step in missing):
            if run.tally.bucket_steps.get(int(bucket["pk"].rpartition("#")[2]), 0) >= bucket["steps"]:
                counted.update(bucket["seen"])
        return [step for step in missing if step.id not in counted]

    def steps(self, run_id: str) -> Iterator[Step]:
        """Every step that is stored under the run, in no useful order."""
        for item in self._table.all(parts_of(run_id), prefix="STEP#"):
            yield Step.model_validate_json(item["doc"])

    def steps_by_id(self, run_id: str, step_ids: Iterable[str]) -> list[Step]:
        """Those that exist, in no order."""
        items = self._table.get_many(_step_key(run_id, step_id) for step_id in step_ids)
        return [Step.model_validate_json(item["doc"]) for item in items]

    def attribute(self, run_id: str, step: Step, owner: Owner) -> None:
        """Give a provisional run's step its owner. The first stands, since the roll-up has gone by it."""
        self._revise(run_id, step, {"owner": owner})

    def mark_moved(self, run_id: str, step: Step) -> None:
        """Record that another run now has the step."""
        self._revise(run_id, step, {"moved": True})

    def _revise(self, run_id: str, step: Step, update: dict[str, Any]) -> None:
        revised = Change(set={"doc": document(step.model_copy(update=update))})
        applied, item = self._table.update(_step_key(run_id, step.id), revised, equals("doc", document(step)))
        if applied or not item:
            return
        newer = Step.model_validate_json(item["doc"])
        if newer != step and not any(getattr(newer, name) for name in update):
            self._revise(run_id, newer, update)

    def count_refusal(self, run: Run, call: Step | None) -> Run:
        """Count one more call that the gate has refused. It too shows that its node comes to the gate."""
        change = Change(add={"refused": 1, **_new_marks(run, call.source_marks if call else set())})
        return run_in(self._table.update(run_key(run.id), change, exists("doc")).item, run.id)

    def bucket_keys(self, run: Run) -> list[ItemKey]:
        """The records that hold the run's later receipts."""
        return [_bucket_key(run.id, bucket) for bucket in run.tally.bucket_steps]
