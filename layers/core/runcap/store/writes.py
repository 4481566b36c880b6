"""Writes and their conditions, as plain values. Each database's adapter carries them out in its own way."""

from collections.abc import Collection, Mapping
from collections.abc import Set as AbstractSet
from typing import Any, Literal, NamedTuple

# An attribute is a str, an int, a bool or a set of str. A set is read back as a list, in no order.
Item = dict[str, Any]
ItemKey = tuple[str, str]


class Comparison(NamedTuple):
    """A test of one attribute. One that the item does not have passes only `missing` and `lacks`."""

    name: str
    operator: Literal["exists", "missing", "=", "<", "<=", "lacks", "fewer_than"]
    value: str | int | None = None


class Combination(NamedTuple):
    """Several conditions, of which all or any must hold."""

    word: Literal["AND", "OR"]
    parts: tuple["Condition", ...]


Condition = Comparison | Combination


def exists(name: str) -> Condition:
    """The item has this attribute."""
    return Comparison(name, "exists")


def missing(name: str) -> Condition:
    """The item does not have this attribute."""
    return Comparison(name, "missing")


def equals(name: str, value: str | int) -> Condition:
    """The attribute has this value."""
    return Comparison(name, "=", value)


def below(name: str, value: int) -> Condition:
    """The attribute is less than this."""
    return Comparison(name, "<", value)


def at_most(name: str, value: int) -> Condition:
    """The attribute is this or less."""
    return Comparison(name, "<=", value)


def lacks(name: str, member: str) -> Condition:
    """The set does not have this member."""
    return Comparison(name, "lacks", member)


def fewer_than(name: str, members: int) -> Condition:
    """The set has fewer members than this."""
    return Comparison(name, "fewer_than", members)


def all_of(*parts: Condition) -> Condition:
    """Each of these holds."""
    return Combination("AND", parts)


def any_of(*parts: Condition) -> Condition:
    """One of these holds."""
    return Combination("OR", parts)


ABSENT = missing("pk")
PRESENT = exists("pk")


class Change(NamedTuple):
    """What an update does to an item, which it makes if there is none. It may name an attribute once."""

    set: Mapping[str, Any] = {}
    add: Mapping[str, int | AbstractSet[str]] = {}  # to a number, or to a set
    remove: Collection[str] = ()
    discard: Mapping[str, Collection[str]] = {}  # from a set, which goes when it is empty


class Put(NamedTuple):
    """Replace an item. None is no attribute."""

    key: ItemKey
    item: Mapping[str, Any]
    condition: Condition | None = None


class Update(NamedTuple):
    """Change part of an item."""

    key: ItemKey
    change: Change
    condition: Condition | None = None


Write = Put | Update
