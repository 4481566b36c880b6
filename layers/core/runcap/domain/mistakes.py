"""Validation errors, in words for the person who wrote the input."""

from collections.abc import Mapping
from typing import Any, NamedTuple

_CAUSES = {
    "extra_forbidden": "is not a known setting",
    "missing": "is missing",
    "model_type": "must be a mapping of names to values",
    "dict_type": "must be a mapping of names to values",
    "list_type": "must be a list",
}


class Mistake(NamedTuple):
    """What is wrong, and where."""

    path: tuple[str | int, ...]
    cause: str

    @property
    def place(self) -> str:
        """The path, with dots."""
        return ".".join(str(part) for part in self.path)


def explain(error: Mapping[str, Any]) -> Mistake:
    """From one of pydantic's errors."""
    message = error["msg"].removeprefix("Value error, ").replace("Input should", "should").rstrip(".")
    if error.get("input") == {} and error["type"] not in ("missing", "value_error"):
        message = "has no value"
    return Mistake(
        tuple(part for part in error["loc"] if part != "[key]"), _CAUSES.get(error["type"], message)
    )
