"""The envelopes that every reply comes in, and its units."""

from datetime import UTC, datetime
from typing import Generic, TypeVar

from pydantic import BaseModel

from runcap.domain import money

T = TypeVar("T")


class One(BaseModel, Generic[T]):
    """A reply with one thing."""

    data: T


class Page(BaseModel, Generic[T]):
    """A reply with a list, and the cursor of the next page."""

    data: list[T]
    next_cursor: str | None = None


def moment(at: int) -> str:
    """A time in ISO 8601, in UTC."""
    return datetime.fromtimestamp(at / 1000, UTC).isoformat(timespec="milliseconds").replace("+00:00", "Z")


def maybe_moment(at: int | None) -> str | None:
    """As `moment`, for a time that may be missing."""
    return None if at is None else moment(at)


def dollars(amount: int | None) -> float | None:
    """An amount as a JSON number."""
    return None if amount is None else money.to_number(amount)
