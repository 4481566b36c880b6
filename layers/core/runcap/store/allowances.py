"""What has been drawn on each shared allowance. Each five minutes has an item, so none is reset."""

from runcap.domain.allowance import Allowance, AllowanceUse
from runcap.domain.units import DAY
from runcap.store.table import FORMAT, Table
from runcap.store.writes import (
    Change,
    Item,
    ItemKey,
    exists,
)

_HOLD = "hold:"


def _key(allowance: Allowance) -> ItemKey:
    return f"ALLOWANCE#{allowance.workflow or ''}", str(allowance.since)


def _use(item: Item) -> AllowanceUse:
    holds = {name.removeprefix(_HOLD): item[name] for name in item if name.startswith(_HOLD)}
    return AllowanceUse(item.get("spent", 0), holds)


class Allowances:
    """A hold that a crash leaves behind lasts only until the next refill."""

    def __init__(self, table: Table) -> None:
        self._table = table

    def hold(self, allowance: Allowance, step_id: str, amount: int) -> AllowanceUse:
        """Write a hold, and return it with every hold that came before it."""
        expires = (allowance.since + DAY) // 1000
        change = Change(set={_HOLD + step_id: amount, "fmt": FORMAT, "expires": expires})
        return _use(self._table.update(_key(allowance), change).item)

    def spend(self, allowance: Allowance, step_id: str, cost: int) -> None:
        """Replace a hold with what its call cost, once. A call that was never sent costs 0."""
        hold = _HOLD + step_id
        self._table.update(_key(allowance), Change(add={"spent": cost}, remove=[hold]), exists(hold))
