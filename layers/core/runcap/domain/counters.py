"""A cap that the gate calls of many runs share, for one period: a budget, or the shared allowance."""

from collections.abc import Mapping
from types import MappingProxyType
from typing import NamedTuple

from runcap.domain.config import Budget
from runcap.domain.holds import Load


class Counter(NamedTuple):
    """One period of one shared cap."""

    name: str  # a group of counters and a member of it, with `|` between them
    since: int
    until: int
    cap: int
    budget: Budget | None = None  # None for the shared allowance


class Sample(NamedTuple):
    """What a counter had spent at some moment."""

    at: int
    spent: int


class CounterUse(NamedTuple):
    """What has been drawn on a counter."""

    spent: int = 0
    load: Load = Load()  # of the holds that have not lapsed
    ended: Mapping[int, int] = MappingProxyType({})  # gate calls, by the group of their likeness
    lapses: Mapping[str, int] = MappingProxyType({})  # when each hold does, or did, by its step's id
    samples: tuple[Sample, ...] = ()  # the older first
    last_run: str | None = None  # of an end user's counter. The run has who that is
