"""A provider's reply, streamed or not, reduced to the one object that pricing reads."""

import json
import re
from collections.abc import Iterator
from typing import Any

from runcap.domain.provider_apis import APIS

_EVENT_DATA = re.compile(rb"^data:(.*)$", re.MULTILINE)


def summary_of(body: bytes) -> dict[str, Any]:
    """The reply's fields, with later events laid over earlier ones. Empty if its usage never came."""
    if _broke_off(body):
        return {}
    summary: dict[str, Any] = {}
    for event in _events(body):
        for name, value in _unwrapped(event).items():
            if name != "usage":
                summary[name] = value
            elif isinstance(value, dict):
                counts = {unit: count for unit, count in value.items() if count is not None}
                summary[name] = summary.get(name, {}) | counts
    return summary


def _broke_off(body: bytes) -> bool:
    pairs = (api.stream_usage_events for api in APIS.values() if api.stream_usage_events)
    return any(opening in body[:64] and closing not in body for opening, closing in pairs)


def _unwrapped(event: dict[str, Any]) -> dict[str, Any]:
    contents = (event.get(api.stream_envelope) for api in APIS.values() if api.stream_envelope)
    return next((each for each in contents if isinstance(each, dict)), event)


def _events(body: bytes) -> Iterator[dict[str, Any]]:
    is_plain_json = body.lstrip()[:1] in (b"{", b"[")
    texts = [body] if is_plain_json else filter(_may_count, _EVENT_DATA.findall(body))
    for text in texts:
        try:
            parsed = json.loads(text)
        except (ValueError, RecursionError):
            continue
        events = parsed if isinstance(parsed, list) else [parsed]
        yield from (event for event in events if isinstance(event, dict))


def _may_count(data: bytes) -> bool:
    """Most of a stream's thousands of events carry a word of text, and are not worth parsing."""
    return data.count(b'"usage') > data.count(b'"usage":null')
