"""What has been spent and is held under a cap that runs share. Each period has an item, so none is reset.

The gate adds a call's cost as it removes the call's hold. The roll-up adds every other step, in the
transaction that has its receipt. So each is added once.
"""

import json
from collections.abc import Iterable

from runcap.domain.counters import Counter, CounterUse, Sample
from runcap.domain.holds import Load
from runcap.domain.steps import Step
from runcap.domain.units import HOUR
from runcap.store.layout import ended_counts, ended_mark
from runcap.store.table import FORMAT, Table
from runcap.store.writes import PRESENT, Change, Item, ItemKey, Update, any_of, equals, exists, missing

_HOLD = "held:"  # and a step's id. Its value is the amount, and the second at which it lapses


def _key(name: str) -> ItemKey:
    group, _, member = name.partition("|")
    return group, member


def _upkeep(until: int, run: str | None = None) -> Item:
    """What each write that may make the item sets. An end user's counter names a run that has who it is."""
    kept = {"fmt": FORMAT, "expires": (until + HOUR) // 1000, "last_run": run}
    return {name: value for name, value in kept.items() if value}


def addition(name: str, amount: int, until: int, run: str) -> Update:
    """The write that adds to a counter. `until` is 0 for a correction, which leaves the rest as it is."""
    upkeep = _upkeep(until, run if _is_an_end_users(name) else None) if until else {"fmt": FORMAT}
    return Update(_key(name), Change(set=upkeep, add={"spent": amount}))


def _is_an_end_users(name: str) -> bool:
    return name.count("#") == 2


def _use(item: Item, now: int) -> CounterUse:
    holds = {name.removeprefix(_HOLD): item[name].split() for name in item if name.startswith(_HOLD)}
    lapses = {step_id: int(second) * 1000 for step_id, (_, second) in holds.items()}
    amounts = [int(amount) for step_id, (amount, _) in holds.items() if lapses[step_id] > now]
    return CounterUse(
        spent=item.get("spent", 0),
        load=Load(len(amounts), sum(amounts)),
        ended=ended_counts(item),
        lapses=lapses,
        samples=tuple(Sample(*each) for each in json.loads(item["samples"])) if "samples" in item else (),
        last_run=item.get("last_run"),
    )


class Counters:
    """A hold that a crash leaves behind stops counting when it lapses."""

    def __init__(self, table: Table) -> None:
        self._table = table

    def use(self, counter: Counter, now: int) -> CounterUse:
        """The counter as it stands."""
        return _use(self._table.get(_key(counter.name)), now)

    def uses(self, counters: Iterable[Counter], now: int) -> dict[str, CounterUse]:
        """Several counters as they stand, by name."""
        names = [counter.name for counter in counters]
        found = {
            f"{item['pk']}|{item['sk']}": _use(item, now) for item in self._table.get_many(map(_key, names))
        }
        return {name: found.get(name, CounterUse()) for name in names}

    def in_group(self, group: str, now: int) -> list[CounterUse]:
        """Every counter of a group."""
        return [_use(item, now) for item in self._table.all(group)]

    def hold(self, counter: Counter, run: str, step: Step, amount: int, lapses_at: int) -> CounterUse:
        """Write a hold, and return it with every hold that came before it."""
        upkeep = _upkeep(counter.until, run if _is_an_end_users(counter.name) else None)
        change = Change(set={_HOLD + step.id: f"{amount} {lapses_at // 1000}", **upkeep})
        return _use(self._table.update(_key(counter.name), change).item, step.at)

    def release(self, counter: Counter, *step_ids: str) -> None:
        """Remove holds without charging them."""
        self._table.update(_key(counter.name), Change(remove=[_HOLD + each for each in step_ids]), PRESENT)

    def spend(self, step: Step) -> None:
        """Replace each of the step's holds with its cost, once."""
        change = Change(add={"spent": step.cost, **ended_mark(step)}, remove=[_HOLD + step.id])
        for name in step.counters or ():
            self._table.update(_key(name), change, exists(_HOLD + step.id))

    def catch_up(self, counter: Counter, seen: int, spent: int) -> bool:
        """Raise the counter to `spent`, unless something has been added since it was `seen`."""
        is_unchanged = any_of(missing("spent"), equals("spent", seen))
        change = Change(set={"spent": spent, **_upkeep(counter.until)})
        return self._table.update(_key(counter.name), change, is_unchanged).applied

    def keep_samples(self, counter: Counter, samples: Iterable[Sample]) -> None:
        """Store what its present rate is worked out from."""
        self._table.update(_key(counter.name), Change(set={"samples": json.dumps(list(samples))}), PRESENT)
