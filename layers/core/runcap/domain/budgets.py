"""Which budgets cover a step, which counters they keep, and where each stands."""

import hmac
import json
from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import lru_cache
from types import MappingProxyType
from typing import NamedTuple, Self

from runcap.domain import money
from runcap.domain.config import Budget, Config
from runcap.domain.controls import SpendingBlock
from runcap.domain.counters import Counter, CounterUse, Sample
from runcap.domain.periods import Span, span_of
from runcap.domain.steps import Owner, Step
from runcap.domain.text import digest

THRESHOLDS = (50, 80, 100)
SAMPLES_IN_A_PERIOD = 24  # so the present rate of a daily budget is that of the last hour or two
NAME_PREFIX = "BUDGET#"
ADJECTIVES = {"hour": "hourly", "day": "daily", "week": "weekly", "month": "monthly"}
_NOBODY = "-"  # the end user of the runs whose trigger names none


class Spender(NamedTuple):
    """All that decides which budgets and pauses cover a step."""

    workflows: Sequence[str] = ()  # its run's, and the sub-workflows down to the one that made it
    client: str | None = None
    end_users: Mapping[str, str] = MappingProxyType({})  # hashed, by the path that names each

    @classmethod
    def of(cls, owner: Owner | None, within: Sequence[str] | None) -> Self:
        """A provisional run's step has no owner yet."""
        if owner is None:
            return cls(within or ())
        return cls((owner.workflow, *(within or ())), owner.client, owner.end_users)


def hash_end_user(key: str, value: str | None) -> str:
    """What stands for an end user in a counter's name."""
    if value is None:
        return _NOBODY
    return hmac.new(key.encode(), value.encode(errors="surrogatepass"), "sha256").hexdigest()[:20]


@lru_cache(maxsize=1024)
def _series(workflow: str | None, client: str | None, period: str, per: str | None) -> str:
    """Its amount and its mode are left out, so that changing them keeps what has been counted."""
    return NAME_PREFIX + digest(json.dumps([workflow, client, period, per]))


def users_group(budget: Budget, span: Span) -> str:
    """The group of the counters that a budget with `per` has in one period."""
    return f"{_series(budget.workflow, budget.client, budget.period, budget.per)}#{span.since}"


def counter_of(budget: Budget, at: int, zone: str, end_user: str = "") -> Counter:
    """The budget's counter at that moment. One with `per` has a counter for each end user."""
    span = span_of(budget.period, at, zone)
    if budget.per:
        name = f"{users_group(budget, span)}|{end_user}"
    else:
        name = f"{_series(budget.workflow, budget.client, budget.period, None)}|{span.since}"
    return Counter(name, span.since, span.until, budget.max_cost, budget)


def counters_covering(config: Config, spender: Spender, at: int) -> Iterator[Counter]:
    """One for each budget that covers the spender. Two that differ only in amount or mode share a name."""
    for budget in config.budgets_covering(spender.workflows, spender.client):
        if budget.per is None or budget.per in spender.end_users:
            yield counter_of(budget, at, config.time_zone, spender.end_users.get(budget.per or "", ""))


def enforced_counters(config: Config, spender: Spender, at: int) -> list[Counter]:
    """Those that a gate call holds against, each once and with its lowest cap."""
    found = (
        each for each in counters_covering(config, spender, at) if each.budget and each.budget.is_enforced
    )
    return list({each.name: each for each in sorted(found, key=lambda each: -each.cap)}.values())


def follows_the_reports(budget: Budget) -> bool:
    """Whether its counter takes in the reports, so that a new one has its period's earlier steps."""
    return budget.period != "hour" and not budget.per


class Addition(NamedTuple):
    """What the roll-up adds to one counter for one step."""

    counter: str
    until: int  # when the counter's period ends, or 0 for one that the step only leaves
    amount: int
    is_in_reports: bool = False  # so the counter has the step, even if its budget is the younger


def left_to_count(config: Config, step: Step) -> Iterator[Addition]:
    """What the roll-up adds for a step, beyond what the gate has."""
    at_gate = step.correction.first_cost if step.correction else step.cost
    if step.moved or not (step.cost or at_gate):
        return
    due = {
        each.name: each for each in counters_covering(config, Spender.of(step.owner, step.within), step.at)
    }
    held = [name for name in step.counters or () if name.startswith(NAME_PREFIX)]
    for name, each in due.items():
        assert each.budget
        is_its_runs = each.budget.workflow in (None, step.owner and step.owner.workflow)
        amount = step.cost - at_gate if name in held else step.cost
        if amount:
            yield Addition(name, each.until, amount, is_its_runs and follows_the_reports(each.budget))
    if step.owner:  # the gate may have had to guess whose it was
        yield from (Addition(name, 0, -at_gate) for name in held if name not in due)


def title(budget: Budget) -> str:
    """The budget, for a sentence."""
    amount, each = money.to_text(budget.max_cost), f"each {budget.per} of " if budget.per else ""
    return f"The {ADJECTIVES[budget.period]} budget of ${amount} for {each}{budget.label}"


def without_a_ceiling(config: Config, among: Iterable[Budget]) -> Iterator[str]:
    """A sentence for each budget with `per` whose spending no enforced budget without `per` covers."""
    for budget in (budget for budget in among if budget.per):
        client = config.entry(budget.workflow).client if budget.workflow else budget.client
        covering = config.budgets_covering([budget.workflow] if budget.workflow else [], client)
        if not any(each.is_enforced and not each.per for each in covering):
            yield (
                f"{title(budget)} is no ceiling, since a visitor can take a new {budget.per}."
                " No enforced budget without `per` covers the same spending."
            )


def block_of(counter: Counter) -> SpendingBlock:
    """What refuses spending, once the counter is spent."""
    budget = counter.budget
    assert budget
    return SpendingBlock(
        reason="budget",
        workflow=budget.workflow,
        client=budget.client,
        text=f"{title(budget)} is spent{' by this end user' if budget.per else ''}.",
        until=counter.until,
        observe=not budget.is_enforced,
        for_one_user=budget.per is not None,
    )


class BudgetStatus(NamedTuple):
    """A budget without `per`, or one end user's share of one with it, in its present period."""

    budget: Budget
    counter: Counter
    use: CounterUse

    @property
    def spent(self) -> int:
        """What has been charged. Holds are no part of it."""
        return self.use.spent

    @property
    def name(self) -> str:
        """The budget, for a sentence."""
        return title(self.budget)

    @property
    def consequence(self) -> str:
        """What follows from its being spent."""
        return "Spending under it is refused." if self.budget.is_enforced else "It is only observed."

    @property
    def threshold(self) -> int | None:
        """The highest percentage worth an alert that the spend has reached."""
        return max((t for t in THRESHOLDS if self.spent * 100 >= self.budget.max_cost * t), default=None)

    @property
    def block(self) -> SpendingBlock | None:
        """What refuses spending, once it is spent."""
        return block_of(self.counter) if self.spent >= self.budget.max_cost else None

    def runs_out_at(self, now: int) -> int | None:
        """When it will be spent, at the present rate. None if it is, or if its period ends first."""
        earlier = self.use.samples[0] if self.use.samples else Sample(self.counter.since, 0)
        lately, left = self.spent - earlier.spent, self.budget.max_cost - self.spent
        if lately <= 0 or left <= 0:
            return None
        at = now + left * (now - earlier.at) // lately
        return at if at < self.counter.until else None

    def new_samples(self, now: int) -> tuple[Sample, Sample] | None:
        """The two samples to keep from now on. None while those that it has will do."""
        newest = self.use.samples[-1] if self.use.samples else Sample(self.counter.since, 0)
        is_due = now - newest.at >= (self.counter.until - self.counter.since) // SAMPLES_IN_A_PERIOD
        return (newest, Sample(now, self.spent)) if is_due and self.spent else None
