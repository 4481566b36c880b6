"""What a model call used, by the provider's own account."""

from collections.abc import Callable
from decimal import Decimal
from typing import Any

from genai_prices.types import Provider

from runcap.domain.fields import Json, number_at, objects_at, text_at, value_at
from runcap.domain.text import clip
from runcap.domain.usage import Counts, ModelUse, Usage
from runcap.pricing import tools
from runcap.pricing.price_list import listed_provider

_MAX_COUNT = 10**15
_TICKS_IN_A_DOLLAR = 10**10  # xAI's unit
# Other providers' names for OpenAI's `prompt_tokens_details.cached_tokens`.
_CACHED = (
    "num_cached_tokens",
    "prompt_cache_hit_tokens",
    "cached_tokens",
    "prompt_token_details.cached_tokens",
)
_TIERS = {
    "service_tier": ("service_tier", "usage.service_tier", "usageMetadata.serviceTier"),
    "speed": ("usage.speed",),
    "inference_geo": ("usage.inference_geo",),
}


def used_by(reply: Any, provider: str | None, was_sent: Callable[[str], bool]) -> Usage | None:
    """None when the reply has no usage that can be read. `was_sent` says if a text is in the request."""
    if not isinstance(reply, dict):
        return None
    if isinstance(value_at(reply, "x_groq.usage"), dict):  # in a stream
        reply = reply | reply["x_groq"]
    used = Usage(text_at(reply, "model", "modelVersion"), tier=_tier(reply), reported_cost=_reported(reply))
    try:
        used.passes = _passes(reply, provider)
    except (ValueError, TypeError, AttributeError):
        used.passes = []
    # Some compatible servers report zeros for every call.
    largest = max((number for each in used.passes for number in each.counts.values()), default=0)
    if not 0 < largest <= _MAX_COUNT:
        used.passes = []
        return None if used.reported_cost is None else used
    tools.add_to(used, reply, was_sent)
    if provider == "openrouter" and not (used.model or "").endswith(":free"):
        used.doubts.append("OpenRouter did not report its cost, which varies with its choice of host")
    return used


def _tier(reply: Json) -> dict[str, str]:
    named = {setting: text_at(reply, *places) for setting, places in _TIERS.items()}
    return {setting: clip(value.lower(), 30) for setting, value in named.items() if value}


def _reported(reply: Json) -> Decimal | None:
    ticks = number_at(reply, "usage.cost_in_usd_ticks")
    if ticks is not None:
        return Decimal(str(ticks)) / _TICKS_IN_A_DOLLAR
    parts = [number_at(reply, "usage.cost", "usage.cost.total_cost", "usage.estimated_cost")]
    # With the user's own provider key, OpenRouter's `cost` is only its fee.
    if value_at(reply, "usage.is_byok"):
        parts.append(number_at(reply, "usage.cost_details.upstream_inference_cost"))
    if None in parts:
        return None
    return sum((Decimal(str(part)) for part in parts), Decimal(0))


def _passes(reply: Json, provider: str | None) -> list[ModelUse]:
    """Where a reply lists its passes, its top-level counts leave some of them out."""
    if "usageMetadata" in reply:
        return [ModelUse(_gemini_counts(reply))]
    if "usage_info" in reply:
        return [ModelUse(_extract("mistral", "ocr", reply))]
    listed = objects_at(reply, "usage.iterations") or objects_at(reply, "usage")
    if listed:
        return [ModelUse(_counts({"usage": each}, provider), text_at(each, "model")) for each in listed]
    listed = objects_at(reply, "usage_breakdown.models")
    if listed:
        return [ModelUse(_counts(each, provider), text_at(each, "model")) for each in listed]
    return [ModelUse(_counts(reply, provider))]


def _gemini_counts(reply: Json) -> Counts:
    usage = reply["usageMetadata"]
    if usage.keys() == {"totalTokenCount"}:  # a new cache
        return {"input_tokens": usage["totalTokenCount"]}
    if "promptTokenDetails" in usage:  # as embeddings spell it
        usage = usage | {"promptTokensDetails": usage["promptTokenDetails"]}
    return _extract("google", "default", {"usageMetadata": usage})


def _counts(reply: Json, provider: str | None) -> Counts:
    """By the shape of the usage, since many providers speak more than one API."""
    usage = reply.get("usage") or {}
    seconds = number_at(reply, "usage.seconds", "usage.prompt_audio_seconds", "duration")
    counts: Counts = {"audio_seconds": seconds, "input_audio_seconds": seconds} if seconds else {}
    if "completion_tokens" in usage:
        return counts | _chat_counts(reply, provider)
    if usage.get("type") == "tokens":  # a transcription
        return _extract("openai", "realtime", {"response": reply})
    if "image_tokens" in (usage.get("input_tokens_details") or ()):
        return _image_counts(reply)
    if "input_tokens_details" in usage or reply.get("object") == "response":
        return _extract("openai", "responses", reply, provider)
    if "input_tokens" in usage:
        return _extract("anthropic", "default", reply)
    embedded = number_at(usage, "prompt_tokens", "total_tokens")
    return counts | ({"input_tokens": embedded} if embedded else {})


def _chat_counts(reply: Json, provider: str | None) -> Counts:
    counts, usage = _extract("openai", "chat", reply, provider), reply["usage"]
    cached = number_at(usage, *_CACHED)
    if cached and not counts.get("cache_read_tokens"):
        counts["cache_read_tokens"] = cached
    # Gemini shows its thinking only in the total.
    unlisted = (number_at(usage, "total_tokens") or 0) - counts["input_tokens"] - counts["output_tokens"]
    counts["output_tokens"] += max(0, unlisted)
    return counts


def _image_counts(reply: Json) -> Counts:
    counts = _extract("openai", "images", reply)
    return {"output_image_tokens": counts["output_tokens"] - counts.get("output_text_tokens", 0)} | counts


def _extract(maker: str, flavor: str, reply: Json, provider: str | None = None) -> Counts:
    """By the provider's own way of counting, if genai-prices has one. xAI, for one, adds reasoning apart."""
    reader: Provider | None = listed_provider(provider)
    if reader is None or not any(each.api_flavor == flavor for each in reader.extractors or ()):
        reader = listed_provider(maker)
    assert reader
    return dict(vars(reader.extract_usage(reply, api_flavor=flavor)[1]))
