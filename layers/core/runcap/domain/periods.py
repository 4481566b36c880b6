"""Calendar hours, days, weeks and months, in a time zone."""

from datetime import date, datetime, time, timedelta
from functools import lru_cache
from typing import NamedTuple
from zoneinfo import ZoneInfo

from runcap.domain.config import Period
from runcap.domain.units import HOUR, MINUTE
from runcap.errors import Invalid

# Every zone's offset, and so every period's start, is a whole number of these.
_QUARTER = 15 * MINUTE
_FIRST_DAY, _LAST_DAY = date(1971, 1, 1), date(2200, 1, 1)


class Span(NamedTuple):
    """One period."""

    since: int
    until: int
    first_day: date


def local_day(at: int, zone: str) -> date:
    """The date at that moment in the zone."""
    return datetime.fromtimestamp(at // 1000, ZoneInfo(zone)).date()


def next_month(day: date) -> date:
    """The first day of the following month."""
    return (day.replace(day=1) + timedelta(days=32)).replace(day=1)


def checked_range(first: date | None, last: date | None) -> None:
    """Refuse a range of days that runs backwards."""
    if first and last and first > last:
        raise Invalid(f"The range begins on {first}, after its end on {last}.")


def span_of_days(first: date | None, last: date | None, zone: str) -> tuple[int, int]:
    """When the first day begins and the last one ends. A range can be open, or reach beyond any run."""
    first, last = (min(max(day, _FIRST_DAY), _LAST_DAY) for day in (first or _FIRST_DAY, last or _LAST_DAY))
    return _midnight(first, zone), _midnight(last + timedelta(days=1), zone)


def span_of(period: Period, at: int, zone: str) -> Span:
    """The period that this moment is in. A week begins on Monday."""
    return _span_of(period, at - at % _QUARTER, zone)


@lru_cache(maxsize=64)
def _span_of(period: Period, at: int, zone: str) -> Span:
    local = datetime.fromtimestamp(at // 1000, ZoneInfo(zone))
    today = local.date()
    if period == "hour":  # counted in real time, so the hour that the clocks repeat is two periods
        since = at - local.minute * MINUTE
        return Span(since, since + HOUR, today)
    if period == "day":
        first, after = today, today + timedelta(days=1)
    elif period == "week":
        first = today - timedelta(days=today.weekday())
        after = first + timedelta(days=7)
    else:
        first, after = today.replace(day=1), next_month(today)
    return Span(_midnight(first, zone), _midnight(after, zone), first)


def _midnight(day: date, zone: str) -> int:
    return int(datetime.combine(day, time(), ZoneInfo(zone)).timestamp() * 1000)
