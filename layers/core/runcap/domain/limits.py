"""The kinds of limit on one run. Everything that enforces a limit asks these, and none knows one by name."""

from abc import ABC, abstractmethod
from typing import Literal, NamedTuple

from runcap.domain import money
from runcap.domain.config import Config
from runcap.domain.holds import Load
from runcap.domain.steps import Tally
from runcap.domain.terms import Terms
from runcap.domain.units import duration_text

LimitName = Literal["cost", "time", "steps"]

MAX_STEPS = 200_000  # the run is asked to stop here
MAX_LATE_STEPS = 20_000  # and this many more are charged while it does


class Consumption(NamedTuple):
    """What a run has used so far."""

    tally: Tally
    elapsed: int | None  # None until n8n starts it


class Limit(ABC):
    """One kind of limit. It is reached when consumed >= allowed."""

    name: LimitName  # also the run's `stop_reason`
    setting: str | None = None  # its field in `Entry` and `Terms`, if users set it
    lifted_by_retry = False
    yields_to_observe = True
    # Such a limit is breached only on evidence that the run was still executing.
    grows_with_the_clock = False

    @abstractmethod
    def is_reached(self, terms: Terms, used: Consumption) -> bool:
        """Whether the run has used all that this limit allows."""

    @abstractmethod
    def wording(self, terms: Terms, used: Consumption) -> str:
        """Say that it is reached, in a sentence for the audit trail."""

    def has_room(self, terms: Terms, tally: Tally, in_flight: Load) -> bool:
        """Whether one more gate call may start beside those in flight. Money is judged by `Account`."""
        return True

    def binds(self, terms: Terms) -> bool:
        """Whether reaching it stops the run, rather than only raising an alert."""
        return not (terms.observe and self.yields_to_observe)


class _CostLimit(Limit):
    name = "cost"
    setting = "max_cost"

    def is_reached(self, terms: Terms, used: Consumption) -> bool:
        return terms.max_cost is not None and used.tally.cost >= terms.max_cost

    def wording(self, terms: Terms, used: Consumption) -> str:
        allowed, spent = money.to_text(terms.max_cost or 0), money.to_text(used.tally.cost)
        return f"The cost limit of ${allowed} is reached (${spent} spent)."


class _TimeLimit(Limit):
    name = "time"
    setting = "max_time"
    grows_with_the_clock = True

    def is_reached(self, terms: Terms, used: Consumption) -> bool:
        if terms.max_time is None or used.elapsed is None:
            return False
        return used.elapsed >= terms.max_time

    def wording(self, terms: Terms, used: Consumption) -> str:
        return f"The time limit of {duration_text(terms.max_time or 0)} is reached."


class _StepCap(Limit):
    """runcap's own bound, since a run's record has room for only so many receipts."""

    name = "steps"
    yields_to_observe = False

    def is_reached(self, terms: Terms, used: Consumption) -> bool:
        return used.tally.steps >= MAX_STEPS

    def wording(self, terms: Terms, used: Consumption) -> str:
        return f"It has reached {MAX_STEPS:,} steps, the most that a run can have."

    def has_room(self, terms: Terms, tally: Tally, in_flight: Load) -> bool:
        return tally.steps + in_flight.calls < MAX_STEPS


# When several are reached at once, the first names the breach.
LIMITS: tuple[Limit, ...] = (_CostLimit(), _TimeLimit(), _StepCap())
LIMIT_SETTINGS = tuple(limit.setting for limit in LIMITS if limit.setting)


def limit_named(name: str | None) -> Limit | None:
    """The limit behind a stop reason, or None for a reason that is no limit."""
    return next((limit for limit in LIMITS if limit.name == name), None)


def is_full(tally: Tally) -> bool:
    """Whether the run has gone so far past the cap on steps that it can store no more."""
    return tally.steps >= MAX_STEPS + MAX_LATE_STEPS


def provisional_terms(config: Config) -> Terms:
    """Terms for a run whose workflow is not known yet: never stricter than its own will be."""
    entries = config.all_entries

    def highest(setting: str) -> int | None:
        values = [getattr(entry, setting) for entry in entries]
        return None if None in values else max(values)

    loosest: dict[str, object] = {setting: highest(setting) for setting in LIMIT_SETTINGS}
    loosest["mode"] = "observe" if any(entry.mode == "observe" for entry in entries) else "enforce"
    loosest["client"] = None
    loosest["keep_payloads"] = all(entry.keep_payloads for entry in entries)
    return Terms.of(config.defaults.model_copy(update=loosest), config.retention)
