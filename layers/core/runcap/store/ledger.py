"""Steps, and the tally that counts each of them exactly once.

A step is stored first, then counted. Its receipt and its cost go into one item in one write, so
every write is safe to repeat and no transaction is needed. The run's record takes the first
`INLINE_STEPS` receipts. Later ones spill into buckets, whose subtotals are copied to the run.
"""

import zlib
from collections.abc import Iterable, Iterator
from typing import Any

from runcap.domain.run import Run
from runcap.domain.steps import Hold, Owner, Step
from runcap.errors import NotFound
from runcap.store.layout import expiry, parts_of, run_key
from runcap.store.runs import BUCKETS, parse_run
from runcap.store.table import ABSENT, FORMAT, Item, ItemKey, Table, document

# Like BUCKETS, part of the stored format.
INLINE_STEPS = 128
_OPEN = "attribute_exists(doc) AND attribute_not_exists(closed)"
_NOT_SEEN = "NOT contains(seen, :id)"
_HAS_ROOM = "steps < :room"


def _bucket_of(step: Step) -> int:
    return zlib.crc32(step.id.encode()) % BUCKETS


def _bucket_key(run_id: str, bucket: int) -> ItemKey:
    return f"BUCKET#{run_id}#{bucket}", "BUCKET"


def _step_key(run_id: str, step_id: str) -> ItemKey:
    return parts_of(run_id), f"STEP#{step_id}"


def _run_of(run: Run, item: Item) -> Run:
    if not item:
        raise NotFound(f"Run {run.id} has expired.")
    return parse_run(item)


def _is_full(run: Run) -> bool:
    return len(run.tally.receipts) >= INLINE_STEPS


class Ledger:
    """Each run's steps, tally and holds."""

    def __init__(self, table: Table) -> None:
        self._table = table

    def store(self, run: Run, step: Step) -> Step:
        """The step as stored. The first one with its key stands."""
        item = {"doc": document(step), "expires": expiry(run, step.at)}
        applied, existing = self._table.put(_step_key(run.id, step.id), item, ABSENT)
        return step if applied else Step.model_validate_json(existing["doc"])

    def count(self, run: Run, step: Step, now: int) -> tuple[Run, bool]:
        """The run as it now stands, and whether its tally has the step. A closed run takes no new one."""
        # Once full, the run's receipts never change, so even an old copy of them can be trusted.
        if not _is_full(run) or step.id in run.tally.receipts:
            run = self._raise(
                run,
                step,
                now,
                add=", cost :cost, steps :one, seen :ids",
                condition=f"(attribute_not_exists(steps) OR {_HAS_ROOM} AND {_NOT_SEEN})",
                values={"cost": step.cost, "ids": {step.id}, "id": step.id, "room": INLINE_STEPS},
            )
            if step.id in run.tally.receipts or not _is_full(run):
                return run, step.id in run.tally.receipts
        number = _bucket_of(step)
        _, bucket = self._table.update(
            _bucket_key(run.id, number),
            "SET fmt = :fmt, expires = :expires ADD cost :cost, steps :one, seen :ids",
            f"{ABSENT} OR {_NOT_SEEN}",
            fmt=FORMAT,
            expires=expiry(run, now),
            cost=step.cost,
            one=1,
            ids={step.id},
            id=step.id,
        )
        run = self._raise(
            run,
            step,
            now,
            set_=f", spilled = :one, n{number} = :steps, c{number} = :cost",
            condition=f"(attribute_not_exists(n{number}) OR n{number} < :steps)",
            values={"steps": bucket["steps"], "cost": bucket["cost"]},
        )
        return run, run.tally.bucket_steps.get(number, 0) >= bucket["steps"]

    def _raise(
        self, run: Run, step: Step, now: int, *, condition: str, values: Item, set_: str = "", add: str = ""
    ) -> Run:
        """One write to the tally, which also releases the step's hold."""
        change, names = f"SET active_at = :now{set_} ADD version :one{add}", None
        marks = step.marks - run.tally.marks
        if marks:
            change, values["marks"] = f"{change}, marks :marks", marks
        if step.kind == "gate":
            change, names = f"{change} REMOVE #hold", {"#hold": f"hold:{step.id}"}
        _, item = self._table.update(
            run_key(run.id), change, f"{_OPEN} AND {condition}", names, now=now, one=1, **values
        )
        return _run_of(run, item)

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

    def attribute(self, run_id: str, step: Step, owner: Owner) -> None:
        """Give a provisional run's step its owner."""
        self._revise(run_id, step, {"owner": owner})

    def mark_moved(self, run_id: str, step: Step) -> None:
        """Record that another run now has the step."""
        self._revise(run_id, step, {"moved": True})

    def _revise(self, run_id: str, step: Step, update: dict[str, Any]) -> None:
        applied, item = self._table.update(
            _step_key(run_id, step.id),
            "SET doc = :new",
            "doc = :old",
            new=document(step.model_copy(update=update)),
            old=document(step),
        )
        if applied or not item:
            return
        newer = Step.model_validate_json(item["doc"])
        if newer != step:
            self._revise(run_id, newer, update)

    def hold(self, run: Run, hold: Hold) -> Run:
        """The run with every hold that came before this one. A closed run takes none."""
        _, item = self._table.update(
            run_key(run.id),
            "SET #hold = :hold, active_at = :now ADD version :one",
            _OPEN,
            {"#hold": f"hold:{hold.step.id}"},
            hold=document(hold),
            now=hold.step.at,
            one=1,
        )
        return _run_of(run, item)

    def release(self, run: Run, step_id: str) -> Run:
        """Remove a hold without charging it."""
        names = {"#hold": f"hold:{step_id}"}
        return _run_of(
            run, self._table.update(run_key(run.id), "REMOVE #hold", "attribute_exists(doc)", names)[1]
        )

    def bucket_keys(self, run: Run) -> list[ItemKey]:
        """The records that hold the run's later receipts."""
        return [_bucket_key(run.id, bucket) for bucket in run.tally.bucket_steps]
