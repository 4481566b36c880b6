"""The most that a call can cost, as far as its request shows."""

from dataclasses import replace
from typing import NamedTuple

from runcap.domain.config import Prices
from runcap.domain.steps import Charge
from runcap.domain.usage import Counts, ModelUse, Order, Usage
from runcap.pricing import price_list
from runcap.pricing.models import NO_PRICE, price_usage
from runcap.pricing.rates import limits_of

GUESSED_OUTPUT = 16_384  # of a model whose ceiling is not known
MAX_OUTPUT = 1_000_000


class Bound(NamedTuple):
    """What a request accounts for."""

    charge: Charge
    is_open_ended: bool  # the call can cost more


def bound_of(prices: Prices, provider: str, model: str | None, order: Order, at: int) -> Bound:
    """Price the order as if it used all that it allows."""
    is_open_ended, output = bool(order.open_ends), 0
    if order.work == "text":
        ceiling, is_ceiling_known = _ceiling(provider, model)
        is_open_ended |= order.output_cap is None and not is_ceiling_known
        unasked = ceiling if is_ceiling_known else min(ceiling, GUESSED_OUTPUT)
        output = min(order.output_cap or unasked, ceiling) * order.choices
    charge = price_usage(prices, provider, model, _most(provider, model, order, output), at)
    has_no_rate = any(note == NO_PRICE or "no rate" in note for note in charge.notes)
    return Bound(charge, is_open_ended or has_no_rate)


def input_cost(prices: Prices, provider: str, model: str | None, order: Order, at: int) -> int:
    """The part of the bound that does not depend on how much text is written."""
    return price_usage(prices, provider, model, _most(provider, model, order, 0), at).cost


def _listed_name(provider: str, model: str | None) -> str:
    listed = price_list.listed_model(provider, [model or ""])
    return listed.id.removeprefix(f"{provider}/") if listed else model or ""


def _ceiling(provider: str, model: str | None) -> tuple[int, bool]:
    """The most tokens that it can write, and whether that is its own ceiling rather than its context."""
    own = limits_of(_listed_name(provider, model)).output
    if own:
        return own, True
    listed = price_list.listed_model(provider, [model or ""])
    return (listed and listed.context_window) or MAX_OUTPUT, False


def _most(provider: str, model: str | None, order: Order, output: int) -> Usage:
    if order.work not in ("text", "image") or not order.usage.passes:
        return order.usage
    counts: Counts = dict(order.usage.passes[0].counts)
    read = order.images * limits_of(_listed_name(provider, model)).image
    for unit in ("input_tokens", "cache_write_tokens", "cache_write_1h_tokens"):
        if unit in counts:
            counts[unit] += read
    counts["output_tokens"] = counts.get("output_tokens", 0) + output
    return replace(order.usage, passes=[ModelUse(counts)])
