"""Spend by day, which outlives the steps, and each workflow's history.

One item holds a month of one workflow, client, model and node, with a counter per day. Nothing is ever reset.
A step is added in one transaction with its entry in the run's timeline, which is thus its receipt.
"""

import json
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator
from datetime import date
from typing import NamedTuple

from runcap.domain.budgets import Addition, left_to_count
from runcap.domain.config import Config
from runcap.domain.spend import History, Spend, SpendKey, contribution
from runcap.domain.steps import Step
from runcap.store import counters, run_sums
from runcap.store.layout import born, key_of_names, parts_of
from runcap.store.table import FORMAT, MAX_TRANSACTION_WRITES, Table, document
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
_COUNTERS = "cesuio"  # the fields of `Spend`
_IN_DETAIL_FROM = 4  # the format in which rows gained nodes and tokens
_MOVED = 10**9


class Posting(NamedTuple):
    """A step, and the day that it counts on."""

    run: str
    step: Step
    day: date
    expires: int
    summed_from: int | None = None  # when its run began, if it is one of those that `run_sums` adds up

    @property
    def key(self) -> ItemKey:
        """The key of its entry in the run's timeline."""
        return parts_of(self.run), f"TIME#{born(self.step.at, self.step.id)}"


def _stage(step: Step) -> int:
    """A stored step only moves forward: it may gain an owner, be recalculated, and move to another run."""
    if step.moved:
        return _MOVED
    return bool(step.owner) + 10 * (step.correction.number if step.correction else 0)


def _row_key(key: SpendKey) -> ItemKey:
    """One with no more than its first three names has the key that it had before format 4."""
    partition, names = f"SPEND#{key.day:%Y-%m}", list(key[1:])
    if key == SpendKey(*key[:4]):
        return partition, key_of_names(names[:3], cuttable=(2,))
    return partition, key_of_names(names, cuttable=(2, 3))


class _Transaction:
    """The writes that post some steps."""

    def __init__(self, config: Config) -> None:
        self._config, self._entries, self._sums = config, list[Write](), run_sums.Additions()
        self._rows: dict[ItemKey, dict[int, Spend]] = defaultdict(lambda: defaultdict(Spend))
        self._amounts, self._upkeep = Counter[str](), dict[str, tuple[int, str]]()

    def post(self, posting: Posting, entry: Item | None) -> None:
        """Add the step, in place of whatever its entry says was added before."""
        step, day = posting.step, date.fromisoformat(entry["on_day"]) if entry else posting.day
        if entry:
            self._take_back(posting, entry, day)
        additions = list(left_to_count(self._config, step))
        self._count(posting.run, additions, 1)
        self._add_to_row(contribution(step, day), 1)
        item: Item = {"doc": document(step), "stage": _stage(step), "on_day": day.isoformat()}
        item["counters"] = " ".join(each.counter for each in additions if not each.is_in_reports) or None
        if posting.summed_from is not None and not step.moved:
            self._sums.add(posting.run, posting.summed_from, step, posting.expires, 1)
            item |= {"summed_from": posting.summed_from, **run_sums.in_order_of_cost(posting.run, step)}
        condition = equals("stage", entry["stage"]) if entry else ABSENT
        self._entries.append(Put(posting.key, item | {"expires": posting.expires}, condition))

    def _take_back(self, posting: Posting, entry: Item, day: date) -> None:
        step, in_detail = Step.model_validate_json(entry["doc"]), entry["fmt"] >= _IN_DETAIL_FROM
        # A budget that was made after the step may never have counted it.
        counted = entry.get("counters", "").split()
        additions = left_to_count(self._config, step)
        made = [each for each in additions if each.is_in_reports or each.counter in counted or not in_detail]
        self._count(posting.run, made, -1)
        self._add_to_row(contribution(step, day, in_detail=in_detail), -1)
        if "summed_from" in entry:
            self._sums.add(posting.run, entry["summed_from"], step, posting.expires, -1)

    def _count(self, run: str, additions: list[Addition], sign: int) -> None:
        for each in additions:
            self._amounts[each.counter] += sign * each.amount
            self._upkeep[each.counter] = max(self._upkeep.get(each.counter, (0, "")), (each.until, run))

    def _add_to_row(self, found: tuple[SpendKey, Spend] | None, sign: int) -> None:
        if found:
            key, spend = found
            row = self._rows[_row_key(key)]
            row[key.day.day] = row[key.day.day].plus(spend, sign)

    def writes(self) -> list[Write]:
        """All of them."""
        writes = [*self._entries, *self._sums.writes()]
        for key, days in self._rows.items():
            added: Item = {
                f"{counter}{day}": amount
                for day, spend in days.items()
                for counter, amount in zip(_COUNTERS, spend, strict=True)
                if amount
            }
            if added:
                writes.append(Update(key, Change(set={"fmt": FORMAT}, add=added)))
        changed = ((name, amount) for name, amount in self._amounts.items() if amount)
        return writes + [counters.addition(name, amount, *self._upkeep[name]) for name, amount in changed]


class Rollups:
    """What is derived from steps and ended runs."""

    def __init__(self, table: Table) -> None:
        self._table = table

    def post(self, postings: Iterable[Posting], config: Config) -> None:
        """Add each step to its day and budgets once, and correct one that has changed since."""
        latest = list(
            {posting.key: posting for posting in sorted(postings, key=lambda p: _stage(p.step))}.values()
        )
        for start in range(0, len(latest), STEPS_PER_TRANSACTION):
            self._post(latest[start : start + STEPS_PER_TRANSACTION], {}, config)

    def _post(self, batch: list[Posting], entries: dict[ItemKey, Item], config: Config) -> None:
        while batch:
            transaction = _Transaction(config)
            for posting in batch:
                transaction.post(posting, entries.get(posting.key))
            writes = transaction.writes()
            if len(writes) > MAX_TRANSACTION_WRITES and len(batch) > 1:
                self._post(batch[len(batch) // 2 :], entries, config)
                batch = batch[: len(batch) // 2]
            elif self._table.transact(writes):
                # Nearly every step is new, so the entries are read only after a condition has failed.
                entries = {(e["pk"], e["sk"]): e for e in self._table.get_many(p.key for p in batch)}
                batch = [p for p in batch if p.key not in entries or entries[p.key]["stage"] < _stage(p.step)]
            else:
                return

    def month(self, month: date, workflow: str | None = None) -> Iterator[tuple[SpendKey, Spend]]:
        """The spend of the month that this day is in: all of it, or one workflow's."""
        prefix = "" if workflow is None else f"[{json.dumps(workflow)},"
        for item in self._table.all(f"SPEND#{month:%Y-%m}", prefix=prefix):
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

    def end_of_timeline(self, run_id: str, limit: int) -> list[Step]:
        """A run's last steps, in time order."""
        items = self._table.last_items(parts_of(run_id), "TIME#", limit)
        return [Step.model_validate_json(item["doc"]) for item in items]

    def change_history(self, workflow: str, change: Callable[[History], object]) -> None:
        """Change a workflow's history."""
        self._table.change((f"HISTORY#{workflow}", "HISTORY"), History, change)

    def histories(self, workflows: Iterable[str]) -> dict[str, History]:
        """Those that exist, by workflow."""
        items = self._table.get_many((f"HISTORY#{workflow}", "HISTORY") for workflow in workflows)
        return {
            item["pk"].removeprefix("HISTORY#"): History.model_validate_json(item["doc"]) for item in items
        }
