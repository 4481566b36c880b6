"""A cap that the gate calls of many runs share, for one period."""

from collections.abc import Mapping
from typing import NamedTuple

from runcap.domain.holds import Load


class Counter(NamedTuple):
    """One period of one shared cap."""

    name: str
    since: int
    until: int
    cap: int


class CounterUse(NamedTuple):
    """What has been drawn on a counter."""

    spent: int
    load: Load
    ended: Mapping[int, int]  # gate calls, by the group of their likeness
