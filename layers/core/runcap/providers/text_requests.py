"""What a request for text or embeddings allows, in any of the providers' dialects."""

import re
from collections.abc import Iterator
from typing import Any

from runcap.domain.fields import Json, number_at, objects_at, text_at, value_at
from runcap.domain.usage import Counts, ModelUse, Order, Piece, Usage

# Prose is nearer four bytes a token. A hold should err high.
BYTES_PER_TOKEN = 3
TOOL_PROMPT_TOKENS = 1000  # that a provider adds to explain tools
USUAL_SEARCHES = 10
MAX_CHOICES = 128

_OUTPUT_CAPS = (
    "max_output_tokens",
    "max_completion_tokens",
    "max_tokens",
    "generationConfig.maxOutputTokens",
    "generation_config.max_output_tokens",
)
_CHOICES = ("best_of", "n", "generationConfig.candidateCount", "generation_config.candidate_count")
# Each of these has the provider read or do something that the request does not contain.
_OPEN_FIELDS = {
    "previous_response_id",
    "conversation",
    "assistant_id",
    "agent_id",
    "cachedContent",
    "cached_content",
    "context_management",
    "container",
    "mcp_servers",
    "web_search_options",
    "search_parameters",
    "plugins",
    "models",
    "preset",
    "audio",
}
_OPEN_MODELS = re.compile(r"search|sonar|compound|grok|:online|/auto$|-image|-tts")
# The caller runs these, so they cost only their description.
_CALLERS_TOOLS = re.compile(
    r"function|custom|namespace|computer|bash|text_editor|memory|local_shell|apply_patch|name$|description$"
)
_MEDIA_TYPES = {
    "image": "image",
    "image_url": "image",
    "input_image": "image",
    "computer_screenshot": "image",
    "input_audio": "audio",
    "video_url": "video",
    "file": "file",
    "input_file": "file",
    "document": "file",
    "document_url": "file",
    "container_upload": "file",
    "item_reference": "file",
}
_GEMINI_MEDIA = ("inlineData", "inline_data", "fileData", "file_data")
_MEDIA_DATA = (
    "data",
    "source.data",
    "image_url",
    "image_url.url",
    "input_audio.data",
    "file_data",
    "file.file_data",
    "video_url.url",
    "document_url",
)


def text_order(request: Json, body: bytes, model: str | None) -> Order:
    """Its input by its length, its media by their kind, and the tier and tools that it asks for."""
    cap, choices = _count(request, _OUTPUT_CAPS), _count(request, _CHOICES) or 1
    order = Order("text", Usage(tier=_tier(request)), output_cap=cap, choices=min(choices, MAX_CHOICES))
    tokens = _read_input(order, request, body) + (TOOL_PROMPT_TOKENS if request.get("tools") else 0)
    # A provider may write all of the input to its cache, which some charge more for.
    counts: Counts = {"input_tokens": tokens, "cache_write_tokens": tokens}
    if b'"1h"' in body:  # Anthropic's dearer cache
        counts["cache_write_1h_tokens"] = tokens
    order.usage.passes.append(ModelUse(counts))
    _allow_tools(order, request, counts)
    order.open_ends += (name for name in _OPEN_FIELDS.intersection(request) if request[name])
    if isinstance(request.get("prompt"), dict) or _OPEN_MODELS.search(model or ""):
        order.open_ends.append("model")
    order.open_ends = sorted(set(order.open_ends))
    order.starts_job = bool(request.get("background")) or "assistant_id" in request
    return order


def embedding_order(request: Json, body: bytes) -> Order:
    """Its input alone. Not every reply counts it, so the guess here may be what is charged."""
    order = Order("embedding", Usage())
    order.usage.guessed_tokens = {"input_tokens": _read_input(order, request, body)}
    if order.images:
        order.open_ends.append("image")
    return order


def _count(request: Json, paths: tuple[str, ...]) -> int | None:
    return int(number_at(request, *paths) or 0) or None


def _tier(request: Json) -> dict[str, str]:
    named = {
        "service_tier": text_at(request, "service_tier", "serviceTier"),
        "speed": text_at(request, "speed"),
        "inference_geo": text_at(request, "inference_geo"),
    }
    return {setting: value.lower().removesuffix("_only")[:30] for setting, value in named.items() if value}


def _read_input(order: Order, request: Json, body: bytes) -> int:
    """Note the request's media on the order, and return the tokens of the rest."""
    text_bytes = len(body)
    for kind, media in _media_in([value for name, value in request.items() if name != "tools"]):
        text_bytes -= len(text_at(media, *_MEDIA_DATA) or "")
        if kind == "image":
            order.images += 1
        else:
            order.open_ends.append(kind)  # its bytes say little of its length or its pages
    return max(0, text_bytes) // BYTES_PER_TOKEN + 1


def _media_in(values: list[Any]) -> Iterator[tuple[str, Json]]:
    while values:
        value = values.pop()
        if isinstance(value, dict):
            if isinstance(value.get("content"), str) and "role" in value and len(value) == 2:
                continue  # plain text, as most of a long conversation is
            kind, media = _media(value)
            if kind:
                yield kind, media
            else:
                values.extend(value.values())
        elif isinstance(value, list):
            values.extend(value)


def _media(part: Json) -> tuple[str | None, Json]:
    """The kind of medium that this part of a message is, if any, and the object that has its data."""
    for name in _GEMINI_MEDIA:
        if isinstance(part.get(name), dict):
            is_image = (text_at(part[name], "mimeType", "mime_type") or "").startswith("image/")
            return "image" if is_image else "file", part[name]
    kind = part.get("type")
    return _MEDIA_TYPES.get(kind) if isinstance(kind, str) else None, part


def _allow_tools(order: Order, request: Json, counts: Counts) -> None:
    """A provider's own tool has a fee, and adds input that nothing bounds."""
    for tool in objects_at(request, "tools"):
        # Gemini names a tool by its key, and Anthropic gives the caller's own no type.
        kinds = ["function"] if "input_schema" in tool else [text_at(tool, "type") or name for name in tool]
        for kind in {kind for kind in kinds if not _CALLERS_TOOLS.match(kind)}:
            order.open_ends.append(kind[:40])
            if re.match(r"web_search|google_?search", kind, re.IGNORECASE):
                allowed = number_at(tool, "max_uses") or number_at(request, "max_tool_calls")
                counts["web_searches"] = min(allowed or USUAL_SEARCHES, 100 * USUAL_SEARCHES)
            elif kind == "code_interpreter":
                order.usage.pieces.append(Piece("containers", 1, "1g"))
            elif kind == "image_generation":
                quality = value_at(tool, "quality") or "auto"
                order.usage.pieces.append(Piece("images", 1, f"gpt-image-1 {quality} auto"))
