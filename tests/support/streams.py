"""Lambda's event filters, as far as the template uses them."""

import json
from functools import cache
from typing import Any

from tests.support.template import Trigger

_parsed = cache(json.loads)


def wanted(trigger: Trigger, records: list[dict[str, Any]]) -> list[dict[str, Any]]:
    """The stream records that pass the trigger's filters."""
    patterns = [_parsed(each["Pattern"]) for each in trigger.properties["FilterCriteria"]["Filters"]]
    return [record for record in records if any(_matches(pattern, record) for pattern in patterns)]


def _matches(pattern: Any, value: Any) -> bool:
    if isinstance(pattern, dict):
        return isinstance(value, dict) and all(_matches(inner, value.get(k)) for k, inner in pattern.items())
    return any(_is(option, value) for option in pattern)


def _is(option: Any, value: Any) -> bool:
    if not isinstance(option, dict):
        return bool(option == value)
    return value is not None if "exists" in option else str(value).startswith(option["prefix"])
