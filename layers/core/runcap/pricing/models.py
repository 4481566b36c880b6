"""The price of a model call: the operator's rate, else the price list's, else the fallback."""

import re
from datetime import UTC, datetime
from decimal import Decimal
from functools import lru_cache
from itertools import chain
from typing import Any

from genai_prices import Usage
from genai_prices.data_snapshot import get_snapshot
from genai_prices.types import ModelInfo, ModelPrice, TieredPrices

from runcap.domain import money
from runcap.domain.config import ModelRate, Prices
from runcap.domain.steps import Basis, Charge
from runcap.domain.text import clip
from runcap.pricing.usage import ReportedUsage, listed_provider, used_by

_DATE_SUFFIX = r"[-@](20\d\d-?\d\d-?\d\d|latest)$"
_MAX_COUNT = 10**15


def price_reply(
    prices: Prices, provider: str | None, model: str | None, reply: Any, at: int
) -> Charge | None:
    """None when the reply does not say what was used."""
    used = used_by(reply, provider)
    # Some compatible servers report zeros for every call.
    if used is None or not 0 < max(vars(used.usage).values(), default=0) <= _MAX_COUNT:
        return None
    try:
        return _price(prices, provider, model, used, at)
    except ValueError:  # counts that contradict each other, such as more cached tokens than input
        return None


def price_tokens(
    prices: Prices, provider: str | None, model: str | None, tokens: tuple[Decimal, Decimal], at: int
) -> Charge:
    """Price input and output tokens, when no more is known of the call."""
    return _price(
        prices, provider, model, ReportedUsage(Usage(input_tokens=tokens[0], output_tokens=tokens[1])), at
    )


def _price(
    prices: Prices, provider: str | None, requested: str | None, used: ReportedUsage, at: int
) -> Charge:
    counts = {unit: int(n) if n == int(n) else float(n) for unit, n in vars(used.usage).items() if n}
    # The reply names the model that an alias or an Azure deployment stood for.
    names = [clip(name, 200) for name in (used.model, requested) if name]
    best_name = next(iter(names), None)
    own_rate = _operator_rate(prices, names)
    if own_rate is None and used.reported_cost is not None:
        cost = money.from_dollars(used.reported_cost)
        return Charge(cost, "priced", counts, {"reported": money.to_text(cost)}, best_name)
    rate = own_rate or _listed_rate(provider, names, used.tier, at)
    basis: Basis = "priced" if rate else "estimated"
    name, price = rate or (requested or best_name, _as_price(prices.fallback))
    cost = money.from_dollars(price.calc_price(used.usage)["total_price"])
    return Charge(cost, basis, counts, _rates(price, counts.get("input_tokens", 0)), name or None)


@lru_cache(maxsize=1024)
def _spellings(name: str) -> tuple[str, ...]:
    """From the name as given to the bare name. Nothing else is cut, so a `-mini` stays one."""
    given = name.strip().lower()
    bare = given.rpartition("/")[2]
    return tuple(dict.fromkeys((given, bare, re.sub(_DATE_SUFFIX, "", bare))))


def _operator_rate(prices: Prices, names: list[str]) -> tuple[str, ModelPrice] | None:
    if not prices.models:
        return None
    rates = {name.lower(): (name, rate) for name, rate in prices.models.items()}
    for spelling in chain.from_iterable(map(_spellings, names)):
        if spelling in rates:
            name, rate = rates[spelling]
            return name, _as_price(rate)
    return None


def _listed_rate(
    provider: str | None, names: list[str], tier: str | None, at: int
) -> tuple[str, ModelPrice] | None:
    for name in names:
        model = _listed_model(provider, name)
        if model:
            price = model.get_prices(
                datetime.fromtimestamp(at // 1000, UTC), {"service_tier": tier} if tier else None
            )
            # The list also has models that are billed by other units, or that it has no rate for.
            if price.input_mtok or price.output_mtok:
                return model.id, price
    return None


@lru_cache(maxsize=1024)
def _listed_model(provider: str | None, name: str) -> ModelInfo | None:
    listed = listed_provider(provider)
    for provider_id in (listed.id, None) if listed else (None,):
        for spelling in _spellings(name):
            try:
                return get_snapshot().find_provider_model(spelling, None, provider_id, None)[1]
            except LookupError:
                continue
    return None


def _as_price(rate: ModelRate) -> ModelPrice:
    amounts = {
        "input_mtok": rate.input,
        "output_mtok": rate.output,
        "cache_read_mtok": rate.cached,
        "cache_write_mtok": rate.cache_write,
    }
    return ModelPrice(**{name: money.to_dollars(n) for name, n in amounts.items() if n is not None})


def _rates(price: ModelPrice, input_tokens: float) -> dict[str, str]:
    def applied(rate: Decimal | TieredPrices) -> Decimal:
        if not isinstance(rate, TieredPrices):
            return rate
        return next((tier.price for tier in reversed(rate.tiers) if input_tokens > tier.start), rate.base)

    return {name: f"{applied(rate):f}" for name, rate in vars(price).items() if rate is not None}
