"""What a model call used, by the provider's own account."""

from decimal import Decimal
from typing import Any, NamedTuple

from genai_prices import Usage
from genai_prices.data_snapshot import find_provider_by_id, get_snapshot
from genai_prices.types import Provider

from runcap.domain.provider_apis import APIS, ProviderApi


class ReportedUsage(NamedTuple):
    """A call's counts, and whatever else in its reply decides the price."""

    usage: Usage
    model: str | None = None
    tier: str | None = None
    reported_cost: Decimal | None = None


def listed_provider(name: str | None) -> Provider | None:
    """The price list's provider of this name."""
    return find_provider_by_id(get_snapshot().providers, name) if name else None


def used_by(reply: Any, provider: str | None) -> ReportedUsage | None:
    """What the reply says that the call used. None when it has no usage that can be read."""
    if not isinstance(reply, dict):
        return None
    for api in APIS.values():
        flavor = api.usage_flavor(reply)
        if flavor:
            return _read(reply, provider, api, flavor)
    return None


def _read(reply: dict[str, Any], provider: str | None, api: ProviderApi, flavor: str) -> ReportedUsage | None:
    try:
        model, usage = _reader(provider, api, flavor).extract_usage(reply, api_flavor=flavor)
    except (ValueError, TypeError, AttributeError):
        return None
    output = reply.get("output")
    if isinstance(output, list):
        kinds = [item.get("type") for item in output if isinstance(item, dict)]
        for kind, unit in api.billed_output_items.items():
            setattr(usage, unit, kinds.count(kind) or None)
    tier = reply.get("service_tier")
    cost = _openrouter_cost(reply.get("usage")) if provider == "openrouter" else None
    return ReportedUsage(usage, model, tier if isinstance(tier, str) else None, cost)


def _reader(provider: str | None, api: ProviderApi, flavor: str) -> Provider:
    """The provider's own reading of this shape of usage, if genai-prices has one. Else its maker's."""
    own = listed_provider(provider) if api.usage_varies_by_provider else None
    if own and any(extractor.api_flavor == flavor for extractor in own.extractors or ()):
        return own
    maker = listed_provider(api.usage_maker)
    assert maker
    return maker


def _openrouter_cost(usage: Any) -> Decimal | None:
    if not isinstance(usage, dict):
        return None
    parts = [usage.get("cost")]
    # With the user's own provider key, `cost` is only OpenRouter's fee.
    details = usage.get("cost_details")
    if usage.get("is_byok") and isinstance(details, dict):
        parts.append(details.get("upstream_inference_cost"))
    if all(isinstance(part, int | float) and 0 <= part < 1e9 for part in parts):
        return sum((Decimal(str(part)) for part in parts), Decimal(0))
    return None
