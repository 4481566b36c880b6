"""Amounts, times and prices, as a page shows them."""

import json
from collections.abc import Callable, Iterable, Mapping
from datetime import date, datetime
from decimal import Decimal
from typing import Any
from urllib.parse import urlencode
from zoneinfo import ZoneInfo

from runcap.domain import money
from runcap.domain.spend import Spend
from runcap.domain.steps import Step
from runcap.domain.units import DAY, HOUR, MINUTE, SECOND

MAX_JSON_SHOWN = 50_000
MAX_DECIMALS = 6


def dollars(amount: int) -> str:
    """To the cent from a dollar up. Below that, with enough digits that a paid call never reads as $0."""
    value = money.to_dollars(amount)
    if amount >= money.DOLLAR or amount == 0:
        return f"${value:,.2f}"
    rounded = round(value, max(3, 1 - value.adjusted()))
    return f"${money.to_text(money.from_dollars(rounded))}"


def column(amounts: Iterable[int]) -> Callable[[int], str]:
    """A format that gives all these amounts the same decimals, enough for two digits of the smallest."""
    paid = [money.to_dollars(amount) for amount in amounts if amount]
    needed = max(
        (min(-int(each.normalize().as_tuple().exponent), 1 - each.adjusted()) for each in paid), default=2
    )
    places = min(max(needed, 2), MAX_DECIMALS)

    def text(amount: int) -> str:
        value = money.to_dollars(amount)
        return (
            f"<${10**-places:.{places}f}" if amount and not round(value, places) else f"${value:,.{places}f}"
        )

    return text


def count(number: float) -> str:
    """With separators, and with no decimals unless it has some."""
    return f"{number:,.6f}".rstrip("0").rstrip(".")


def tokens(spend: Spend) -> str:
    """Its tokens in words, or "" if it has none."""
    has_any = spend.input_tokens or spend.output_tokens
    return f"{spend.input_tokens:,} tokens in, {spend.output_tokens:,} out" if has_any else ""


def query(values: Mapping[str, object]) -> str:
    """A query string of those that are set."""
    return urlencode({name: value for name, value in values.items() if value})


def span(length: int) -> str:
    """In its two largest units."""
    for large, name, small, small_name in (
        (DAY, "d", HOUR, "h"),
        (HOUR, "h", MINUTE, "m"),
        (MINUTE, "m", SECOND, "s"),
    ):
        if length >= large:
            rest = length % large // small
            return f"{length // large}{name}" + (f" {rest}{small_name}" if rest else "")
    if 0 < length < SECOND:
        return f"{length}ms"
    return f"{length // SECOND}s" if length >= 10 * SECOND else f"{length // 100 / 10:g}s"


def ago(at: int, now: int) -> str:
    """How long ago, in its largest unit."""
    return "just now" if now - at < 10 * SECOND else f"{span(now - at).split()[0]} ago"


def clock(at: int, zone: str, form: str = "%-d %b %Y, %H:%M:%S %Z") -> str:
    """A moment in the zone."""
    return datetime.fromtimestamp(at // SECOND, ZoneInfo(zone)).strftime(form)


def day(when: date) -> str:
    """A date without its year."""
    return f"{when.day} {when:%b}"


def counted(number: int, noun: str) -> str:
    """A number with its noun."""
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def continuing(sentence: str) -> str:
    """As the rest of another sentence."""
    return sentence[:1].lower() + sentence[1:]


def usage(step: Step) -> list[str]:
    """Each count of the step, in words."""
    counts = (step.counts or {}).items()
    return [
        f"{count(number)} {'units' if unit == 'size' else _words(unit.removesuffix('_tokens'))}"
        for unit, number in counts
    ]


def rates(step: Step) -> list[str]:
    """Those that applied. A model's price also lists rates for what this call did not use."""
    used, found = step.counts or {}, []
    for name, rate in (step.rates or {}).items():
        price = f"${money.to_text(money.from_dollars(Decimal(rate)))}"
        unit, _, per = name.rpartition("_")
        if name == "reported":
            found.append(f"{price}, as the provider reported")
        elif per == "mtok" and f"{unit}_tokens" in used:
            found.append(f"{price}/M {_words(unit)}")
        elif per != "mtok" and (unit == "per" or any(counted.startswith(unit) for counted in used)):
            found.append(f"{price} {_words(name.replace('kcount', 'per 1000'))}")
    return found


def _words(name: str) -> str:
    return name.replace("_", " ")


def indented(value: Any) -> str:
    """JSON to read, cut if it is long."""
    text = json.dumps(value, indent=2, ensure_ascii=False)
    return text if len(text) <= MAX_JSON_SHOWN else f"{text[:MAX_JSON_SHOWN]}\n… The API has the rest."
