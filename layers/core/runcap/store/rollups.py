"""Spend by day, which outlives the steps, and each workflow's history.

One item holds a month of one workflow, client and model, with a counter per day. Nothing is ever reset.
A step is added in one transaction with its entry in the run's timeline, which is thus its receipt.
"""

import json
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator
from datetime import date
from typing import NamedTuple

from runcap.domain.budgets import left_to_count
from runcap.domain.config import Config
from runcap.domain.spend import History, Spend, SpendKey, contribution
from runcap.domain.steps import Step
from runcap.store import counters
from runcap.store.layout import born, parts_of
from runcap.store.table import FORMAT, MAX_SORT_KEY_BYTES, MAX_TRANSACTION_WRITES, Table, document
from runcap.store.writes import (
    ABSENT,
    Change,
    Item,
    ItemKey,
    Put,
    Update,
    Write,
    equals,
)

# A transaction takes 100 writes: an entry for each step, with its rows of spend and its budgets' counters.
STEPS_PER_TRANSACTION = 48
_COUNTERS = "cesu"  # the fields of `Spend`


class Posting(NamedTuple):
    """A step, and the day that it counts on."""

    run: str
    step: Step
    day: date
    expires: int

    @property
    def key(self) -> ItemKey:
        """The key of its entry in the run's timeline."""
        return parts_of(self.run), f"TIME#{born(self.step.at, self.step.id)}"


def _stage(step: Step) -> int:
    """A stored step only moves forward: it may gain an owner, and it may move to another run."""
    if step.moved:
        return 2
    return 1 if step.owner else 0


def _row_key(key: SpendKey) -> ItemKey:
    """A name that would make the key too long is cut. Escapes make a character as long as six bytes."""
    item = key.item
    while True:
        names = json.dumps([key.workflow, key.client, item], ensure_ascii=False)
        if len(names.encode()) <= MAX_SORT_KEY_BYTES or not item:
            return f"SPEND#{key.day:%Y-%m}", names
        item = item[:-1]


class Rollups:
    """What is derived from steps and ended runs."""

    def __init__(self, table: Table) -> None:
        self._table = table

    def post(self, postings: Iterable[Posting], config: Config) -> None:
        """Add each step to its day and budgets once, and correct one that has gained an owner or moved."""
        latest = list(
            {posting.key: posting for posting in sorted(postings, key=lambda p: _stage(p.step))}.values()
        )
        for start in range(0, len(latest), STEPS_PER_TRANSACTION):
            self._post(latest[start : start + STEPS_PER_TRANSACTION], {}, config)

    def _post(self, batch: list[Posting], entries: dict[ItemKey, Item], config: Config) -> None:
        while batch:
            writes = self._writes(batch, entries, config)
            if len(writes) > MAX_TRANSACTION_WRITES and len(batch) > 1:
                self._post(batch[len(batch) // 2 :], entries, config)
                batch = batch[: len(batch) // 2]
            elif self._table.transact(writes):
                # Nearly every step is new, so the entries are read only after a condition has failed.
                entries = {(e["pk"], e["sk"]): e for e in self._table.get_many(p.key for p in batch)}
                batch = [p for p in batch if p.key not in entries or entries[p.key]["stage"] < _stage(p.step)]
            else:
                return

    def _writes(self, batch: list[Posting], entries: dict[ItemKey, Item], config: Config) -> list[Write]:
        writes: list[Write] = []
        rows: dict[ItemKey, dict[int, Spend]] = defaultdict(lambda: defaultdict(Spend))
        amounts, upkeep = Counter[str](), dict[str, tuple[int, str]]()

        def add(run: str, step: Step, day: date, sign: int) -> None:
            for name, until, amount in left_to_count(config, step):
                amounts[name] += sign * amount
                upkeep[name] = max(upkeep.get(name, (0, "")), (until, run))
            found = contribution(step, day)
            if found:
                spend_key, spend = found
                row = rows[_row_key(spend_key)]
                row[day.day] = row[day.day].plus(spend, sign)

        for posting in batch:
            day, condition = posting.day, ABSENT
            entry = entries.get(posting.key)
            if entry:
                day, condition = date.fromisoformat(entry["on_day"]), equals("stage", entry["stage"])
                add(posting.run, Step.model_validate_json(entry["doc"]), day, -1)
            add(posting.run, posting.step, day, 1)
            item = {"doc": document(posting.step), "stage": _stage(posting.step), "on_day": day.isoformat()}
            writes.append(Put(posting.key, item | {"expires": posting.expires}, condition))
        for key, days in rows.items():
            added: Item = {
                f"{counter}{day}": amount
                for day, spend in days.items()
                for counter, amount in zip(_COUNTERS, spend, strict=True)
                if amount
            }
            if added:
                writes.append(Update(key, Change(set={"fmt": FORMAT}, add=added)))
        return writes + [
            counters.addition(name, amount, *upkeep[name]) for name, amount in amounts.items() if amount
        ]

    def month(self, month: date) -> Iterator[tuple[SpendKey, Spend]]:
        """All the spend of the month that this day is in."""
        for item in self._table.all(f"SPEND#{month:%Y-%m}"):
            names = json.loads(item["sk"])
            for day in range(1, 32):
                if item.get(f"s{day}"):
                    spend = Spend(*(item.get(f"{counter}{day}", 0) for counter in _COUNTERS))
                    yield SpendKey(month.replace(day=day), *names), spend

    def timeline(self, run_id: str, cursor: str, limit: int) -> tuple[list[Step], str | None]:
        """A run's steps in time order. It trails the ledger by a second or two."""
        after = f"TIME#{cursor}" if cursor else ""
        items, last = self._table.page(parts_of(run_id), prefix="TIME#", after=after, limit=limit)
        return [Step.model_validate_json(item["doc"]) for item in items], last and last.removeprefix("TIME#")

    def change_history(self, workflow: str, change: Callable[[History], object]) -> None:
        """Change a workflow's history."""
        self._table.change((f"HISTORY#{workflow}", "HISTORY"), History, change)

    def histories(self, workflows: Iterable[str]) -> dict[str, History]:
        """Those that exist, by workflow."""
        items = self._table.get_many((f"HISTORY#{workflow}", "HISTORY") for workflow in workflows)
        return {
            item["pk"].removeprefix("HISTORY#"): History.model_validate_json(item["doc"]) for item in items
        }
