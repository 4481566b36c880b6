"""The tools that a provider ran on its own side, and bills beside the tokens."""

import re
from collections.abc import Callable

from runcap.domain.fields import Json, number_at, objects_at, text_at, value_at
from runcap.domain.text import clip
from runcap.domain.usage import ModelUse, Piece, Usage
from runcap.pricing.rates import UNCONFIRMED_SEARCH_FEES

# Items of a Responses reply that cost only their tokens, or that `_add_openai` prices.
_KNOWN_CALLS = re.compile(
    r"(function|custom_tool|mcp|tool_search|computer|local_shell|shell|apply_patch"
    r"|web_search|file_search|code_interpreter|image_generation)_call"
)
_ALWAYS_SEARCHES = re.compile(r"gpt-.*search-(preview|api)")


def add_to(used: Usage, reply: Json, was_sent: Callable[[str], bool]) -> None:
    """Add what the reply shows of tools. Billed work that has no known price becomes a doubt."""
    if "candidates" in reply:
        _add_gemini(used, reply)
    if "output" in reply:
        _add_openai(used, reply, was_sent)
    if isinstance(value_at(reply, "usage.server_tool_use"), dict):
        _add_anthropic(used, reply)
    if "choices" in reply and _ALWAYS_SEARCHES.match(used.model or ""):
        used.passes[0].counts["web_searches"] = 1
    choices = objects_at(reply, "choices")
    if any(value_at(each, "message.executed_tools", "delta.executed_tools") for each in choices):
        used.doubts.append("the provider ran tools of its own, whose fees runcap cannot tell")
    has_own_tools = any(tool.get("type") != "function" for tool in objects_at(reply, "tools"))
    if reply.get("object") == "thread.run" and has_own_tools:
        used.doubts.append("an assistant does not report the tools that it ran")
    if "expireTime" in reply:
        used.doubts.append("a cache's storage is billed by the hour, and is not charged here")


def _add_gemini(used: Usage, reply: Json) -> None:
    groundings = [each.get("groundingMetadata") for each in objects_at(reply, "candidates")]
    lists = (
        value_at(each, kind) for each in groundings for kind in ("webSearchQueries", "imageSearchQueries")
    )
    queries = {str(query) for listed in lists if isinstance(listed, list) for query in listed if query}
    chunks = [chunk for grounding in groundings for chunk in objects_at(grounding, "groundingChunks")]
    if any("maps" in chunk for chunk in chunks):
        used.pieces.append(Piece("map_searches", 1, used.model or ""))
    if queries and (used.model or "").startswith(UNCONFIRMED_SEARCH_FEES):
        used.doubts.append("Google now serves this model with a later one, and has not stated its search fee")
    if queries:
        is_billed_by_the_prompt = re.search(r"gemini-[12]\b", used.model or "")
        used.passes[0].counts["web_searches"] = 1 if is_billed_by_the_prompt else len(queries)


def _add_anthropic(used: Usage, reply: Json) -> None:
    searches = int(number_at(reply, "usage.server_tool_use.web_search_requests") or 0)
    fetches = int(number_at(reply, "usage.server_tool_use.web_fetch_requests") or 0)
    used.passes[0].counts["web_searches"] = searches
    used.turns += searches + fetches


def _add_openai(used: Usage, reply: Json, was_sent: Callable[[str], bool]) -> None:
    calls: dict[str, list[Json]] = {}
    for item in objects_at(reply, "output"):
        calls.setdefault(str(item.get("type")), []).append(item)
    offered = {str(tool.get("type")): tool for tool in objects_at(reply, "tools")}

    # Opening a page, and looking in one, are free.
    searches = sum(
        value_at(each, "action.type") in ("search", None) for each in calls.get("web_search_call", ())
    )
    has_preview_rate = "web_search_preview" in offered and (used.model or "").startswith("gpt-4")
    if searches and has_preview_rate:
        used.pieces.append(Piece("web_searches", searches, "search-preview"))
    elif searches:
        used.passes[0].counts["web_searches"] = searches
    if "file_search_call" in calls:
        used.passes[0].counts["storage_searches"] = len(calls["file_search_call"])
    _add_images(used, reply, calls.get("image_generation_call", []), offered.get("image_generation"))

    ran_code = [*calls.get("code_interpreter_call", ()), *calls.get("shell_call", ())]
    containers = {text_at(each, "container_id", "environment.container_id") for each in ran_code}
    new = [container for container in containers if container and not was_sent(container)]
    if new:
        memory = text_at(offered.get("code_interpreter"), "container.memory_limit") or "1g"
        used.pieces.append(Piece("containers", len(new), memory))
    if new and value_at(reply, "previous_response_id", "conversation"):
        used.doubts.append("its container is charged as new, and may be that of an earlier turn")

    for kind in calls:
        if kind.endswith("_call") and not _KNOWN_CALLS.fullmatch(kind):
            used.doubts.append(f"runcap has no rate for its {clip(kind, 40)}")


def _add_images(used: Usage, reply: Json, calls: list[Json], tool: Json | None) -> None:
    model, tokens = text_at(tool, "model") or "gpt-image-1", value_at(reply, "tool_usage.image_gen")
    written = number_at(tokens, "output_tokens")
    if written:
        counts = {
            "input_tokens": number_at(tokens, "input_tokens") or 0,
            "input_image_tokens": number_at(tokens, "input_tokens_details.image_tokens") or 0,
            "output_tokens": written,
            "output_image_tokens": number_at(tokens, "output_tokens_details.image_tokens") or written,
        }
        used.passes.append(ModelUse(counts, model))
        return
    for call in (call for call in calls if call.get("status") != "failed"):
        quality, size = text_at(call, "quality"), text_at(call, "size")
        used.pieces.append(Piece("images", 1, f"{model} {quality or 'auto'} {size or 'auto'}"))
        if not quality or not size:
            used.doubts.append("the reply does not give an image's quality and size")
