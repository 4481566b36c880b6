"""Finds a model, by any of its usual spellings, in genai-prices or among the operator's own rates."""

import re
from collections.abc import Iterable
from datetime import UTC, datetime
from decimal import Decimal
from functools import lru_cache
from itertools import chain

from genai_prices.data_snapshot import find_provider_by_id, get_snapshot
from genai_prices.types import ModelInfo, Provider, TieredPrices

from runcap.domain import money
from runcap.domain.config import ModelRate, Prices
from runcap.pricing.rates import unlisted_token_rates

Rates = dict[str, Decimal | TieredPrices]  # by genai-prices' names, such as `input_mtok`
_DATE_SUFFIX = r"[-@](20\d\d-?\d\d-?\d\d|latest)$"


def listed_provider(name: str | None) -> Provider | None:
    """The price list's provider of this name."""
    return find_provider_by_id(get_snapshot().providers, name) if name else None


def listed_model(provider: str | None, names: Iterable[str]) -> ModelInfo | None:
    """The first of these models that the list has."""
    return next(filter(None, (_listed_model(provider, name) for name in names)), None)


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


@lru_cache(maxsize=1024)
def _spellings(name: str) -> tuple[str, ...]:
    """From the name as given to the bare name. Nothing else is cut, so a `-mini` stays one."""
    given = name.strip().lower()
    bare = given.rpartition("/")[2]
    return tuple(dict.fromkeys((given, bare, re.sub(_DATE_SUFFIX, "", bare))))


def listed_rates(model: ModelInfo, tier: dict[str, str], at: int) -> Rates:
    """The model's rates at that moment, in that tier."""
    price = model.get_prices(datetime.fromtimestamp(at // 1000, UTC), tier)
    listed = {name: rate for name, rate in vars(price).items() if rate is not None}
    return {**unlisted_token_rates(model.id), **listed}


def lists_tier(model: ModelInfo, setting: str, value: str) -> bool:
    """Whether the list has rates for the model under this setting."""
    return any(variant.when.get(setting) == value for variant in model.price_variants or ())


def operator_rates(prices: Prices, names: Iterable[str]) -> tuple[str, Rates] | None:
    """The operator's own name and rates for the first of these models that has them."""
    if not prices.models:
        return None
    own = {name.lower(): name for name in prices.models}
    for spelling in chain.from_iterable(map(_spellings, names)):
        if spelling in own:
            return own[spelling], as_rates(prices.models[own[spelling]])
    return None


def as_rates(rate: ModelRate) -> Rates:
    """A rate from the configuration, in the list's terms."""
    amounts = {
        "input_mtok": rate.input,
        "output_mtok": rate.output,
        "cache_read_mtok": rate.cached,
        "cache_write_mtok": rate.cache_write,
    }
    return {name: money.to_dollars(amount) for name, amount in amounts.items() if amount is not None}
