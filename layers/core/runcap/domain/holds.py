"""How much a gate call holds while it is in flight, and when it may start. docs/gate.md gives the reasons."""

import zlib
from typing import NamedTuple

from runcap.domain.money import DOLLAR

MAX_IN_FLIGHT = 500
MARGIN = 4  # times the dearest call so far
# What is held for a call that nothing bounds. Under any cap with less than this left, it goes alone.
UNKNOWN_COST = 100 * DOLLAR
# Ended calls are counted in this many groups, by their likeness. Part of the stored format.
LIKENESS_GROUPS = 16


def group_of(likeness: str) -> int:
    """The group in which such calls are counted as they end."""
    return zlib.crc32(likeness.encode()) % LIKENESS_GROUPS


class Load(NamedTuple):
    """Calls in flight, added up."""

    calls: int = 0
    held: int = 0

    def without(self, amount: int | None) -> "Load":
        """The other calls, for one that holds this amount, or None."""
        return self if amount is None else Load(self.calls - 1, self.held - amount)


class Precedent(NamedTuple):
    """What is known from earlier calls like this one: of the same node, model and kind."""

    dearest: int
    model: str | None  # that it was priced as, which an Azure deployment's name does not tell


class Claim(NamedTuple):
    """What a call holds."""

    full: int
    reduced: int  # where full holds would keep many calls waiting

    @classmethod
    def of(cls, bound: int, input_cost: int, precedent: Precedent | None, *, is_open_ended: bool) -> "Claim":
        """From the most that the request accounts for, and the part of that which is its input."""
        if precedent is None:
            full = bound + UNKNOWN_COST if is_open_ended else bound
            return cls(full, full)
        margin = MARGIN * precedent.dearest
        full = bound + margin if is_open_ended else bound
        return cls(full, min(full, input_cost + margin))


class Account(NamedTuple):
    """A run, a budget or a shared allowance, as one call finds it."""

    cap: int | None
    spent: int
    others: Load
    ended: int  # calls like this one, ever

    def amount_to_hold(self, claim: Claim, at_first: "Account | None") -> int | None:
        """None while the call has to wait. `at_first` is the account as it was when the wait began."""
        if self.others.calls >= MAX_IN_FLIGHT:
            return None
        if self.cap is None:
            return claim.full
        left = self.cap - self.spent
        if left <= 0 or (claim.full and self.others.held >= left):
            return None
        if at_first is None or self.ended == at_first.ended:
            return claim.full
        leaves_room = self.others.held + claim.full <= left // 2
        if leaves_room or claim.reduced == claim.full:
            return claim.full
        most_in_flight = at_first.others.calls + self.ended - at_first.ended
        return claim.reduced if self.others.calls < most_in_flight else None
