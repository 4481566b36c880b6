"""Reads fields, by dotted paths, from JSON that may have any shape. A field of the wrong kind is missing."""

from collections.abc import Iterator
from typing import Any

Json = dict[str, Any]
MAX_NUMBER = 10**15


def _values(data: Any, paths: tuple[str, ...]) -> Iterator[Any]:
    for path in paths:
        value = data
        for name in path.split("."):
            if isinstance(value, list) and name.isdecimal():
                value = value[int(name)] if int(name) < len(value) else None
            else:
                value = value.get(name) if isinstance(value, dict) else None
        if value is not None:
            yield value


def value_at(data: Any, *paths: str) -> Any:
    """The first of these fields that is there, or None."""
    return next(_values(data, paths), None)


def text_at(data: Any, *paths: str) -> str | None:
    """The first that is a text, and not an empty one."""
    return next((value for value in _values(data, paths) if value and isinstance(value, str)), None)


def number_at(data: Any, *paths: str) -> int | float | None:
    """The first that is a number which could be an amount of something."""
    numbers = (value for value in _values(data, paths) if type(value) in (int, float))
    return next((number for number in numbers if 0 <= number <= MAX_NUMBER), None)


def objects_at(data: Any, path: str) -> list[Json]:
    """The objects in a list."""
    listed = value_at(data, path)
    return [each for each in listed if isinstance(each, dict)] if isinstance(listed, list) else []
