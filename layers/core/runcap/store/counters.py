"""What has been spent and is held under a cap that runs share. Each period has an item, so none is reset."""

from runcap.domain.counters import Counter, CounterUse
from runcap.domain.holds import Load
from runcap.domain.steps import Step
from runcap.domain.units import DAY
from runcap.store.layout import ended_counts, ended_mark
from runcap.store.table import FORMAT, Table
from runcap.store.writes import Change, Item, ItemKey, exists

_HOLD = "held:"  # and a step's id. Its value is the amount, and the second at which it lapses


def _key(counter: Counter) -> ItemKey:
    return counter.name, str(counter.since)


def _use(item: Item, now: int) -> CounterUse:
    holds = {name.removeprefix(_HOLD): item[name].split() for name in item if name.startswith(_HOLD)}
    amounts = {step_id: int(amount) for step_id, (amount, until) in holds.items() if int(until) * 1000 > now}
    return CounterUse(item.get("spent", 0), Load(len(amounts), sum(amounts.values())), ended_counts(item))


class Counters:
    """A hold that a crash leaves behind stops counting when it lapses."""

    def __init__(self, table: Table) -> None:
        self._table = table

    def use(self, counter: Counter, now: int) -> CounterUse:
        """The counter as it stands."""
        return _use(self._table.get(_key(counter)), now)

    def hold(self, counter: Counter, step_id: str, amount: int, until: int, now: int) -> CounterUse:
        """Write a hold, and return it with every hold that came before it."""
        expires = (counter.until + DAY) // 1000
        change = Change(set={_HOLD + step_id: f"{amount} {until // 1000}", "fmt": FORMAT, "expires": expires})
        return _use(self._table.update(_key(counter), change).item, now)

    def release(self, counter: Counter, step_id: str) -> None:
        """Remove a hold without charging it."""
        self._table.update(_key(counter), Change(remove=[_HOLD + step_id]), exists(_HOLD + step_id))

    def spend(self, counter: Counter, step: Step) -> None:
        """Replace the step's hold with its cost, once."""
        change = Change(add={"spent": step.cost, **ended_mark(step)}, remove=[_HOLD + step.id])
        self._table.update(_key(counter), change, exists(_HOLD + step.id))
