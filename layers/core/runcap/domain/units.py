"""Amounts and durations as people write them, and as runcap writes them back."""

import re
from decimal import Decimal
from typing import Annotated

from pydantic import BeforeValidator, PlainSerializer, WithJsonSchema

from runcap.domain import money

SECOND = 1000
MINUTE = 60 * SECOND
HOUR = 60 * MINUTE
DAY = 24 * HOUR
MAX_DURATION = 3650 * DAY

_NUMBER = r"(?:[0-9]{1,15}(?:\.[0-9]{0,20})?|\.[0-9]{1,20})"
_UNITS = {
    **dict.fromkeys(("d", "day", "days"), DAY),
    **dict.fromkeys(("h", "hr", "hrs", "hour", "hours"), HOUR),
    **dict.fromkeys(("m", "min", "mins", "minute", "minutes"), MINUTE),
    **dict.fromkeys(("s", "sec", "secs", "second", "seconds"), SECOND),
}


def _written(value: object) -> str:
    if value in ("", {}, None):
        raise ValueError("has no value")
    return str(value).strip()


def parse_money(value: object) -> int:
    """Read dollars, such as `5`, `$5` or `0.50 USD`."""
    text = _written(value)
    number = re.fullmatch(rf"\$?\s*({_NUMBER}(?:e[-+]?[0-9]{{1,2}})?)\s*(?:\$|usd)?", text, re.IGNORECASE)
    if not number:
        comma = " Use a point for decimals, and no thousands separator." if "," in text else ""
        raise ValueError(f"{text!r} is not an amount of dollars, such as 5, $5 or 0.50.{comma}")
    amount = money.from_dollars(Decimal(number[1]))
    if amount >= money.MAX_AMOUNT:
        raise ValueError(f"{text!r} is a billion dollars or more")
    return amount


def parse_duration(value: object) -> int:
    """Read a span, such as `90`, `5m` or `1h30m`, as milliseconds."""
    text = _written(value)
    spelled = text.lower() + ("s" if re.fullmatch(_NUMBER, text) else "")
    part = rf"({_NUMBER})\s*([a-z]+)\s*"
    parts = re.findall(part, spelled) if re.fullmatch(f"(?:{part}){{1,4}}", spelled) else []
    if not parts or any(unit not in _UNITS for _, unit in parts):
        raise ValueError(f"{text!r} is not a duration, such as 90, 90s, 5m or 1h30m")
    span = int(sum(Decimal(number) * _UNITS[unit] for number, unit in parts))
    if span > MAX_DURATION:
        raise ValueError(f"{text!r} is longer than ten years")
    return span


def duration_text(span: int) -> str:
    """Write a span as `parse_duration` reads it."""
    parts = []
    for name in "dhm":
        count, span = divmod(span, _UNITS[name])
        parts.append(f"{count}{name}" if count else "")
    return "".join(parts) + (f"{span / SECOND:g}s" if span or not any(parts) else "")


_WRITTEN = WithJsonSchema({"anyOf": [{"type": "string"}, {"type": "number", "minimum": 0}]})
Money = Annotated[int, BeforeValidator(parse_money), PlainSerializer(money.to_text), _WRITTEN]
Duration = Annotated[int, BeforeValidator(parse_duration), PlainSerializer(duration_text), _WRITTEN]
