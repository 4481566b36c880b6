"""The few changes that the gate makes to what passes it, without which metering or n8n's nodes would fail."""

import json
import re

from runcap.domain.fields import objects_at, text_at, value_at
from runcap.domain.provider_apis import Provider
from runcap.providers.routes import Call
from runcap.providers.upstream import ProviderReply, whole

_COMPLETIONS = ("chat/completions", "completions", "models/chat/completions")
_ANTHROPIC_FILE = re.compile(r"https?://(?:api\.anthropic\.com|[^?#]+/rc[gr]_[^?#]+)/v1/files/([\w-]+)")


def asking_for_usage(provider: Provider, call: Call) -> bytes | None:
    """A body that has the stream report its usage. None if it does so anyway, or is no such stream."""
    if call.route not in _COMPLETIONS or not call.fields.get("stream") or provider.always_reports_usage:
        return None
    if value_at(call.fields, "stream_options.include_usage"):
        return None
    options = call.fields.get("stream_options")
    asked = (options if isinstance(options, dict) else {}) | {"include_usage": True}
    return json.dumps(call.fields | {"stream_options": asked}).encode()


def with_file_ids(call: Call) -> bytes:
    """The body, with each URL of a file uploaded to Anthropic replaced by the file's id.

    n8n does that itself only for a URL that begins with its base URL, which at the gate differs by node.
    """
    is_changed = False
    for message in objects_at(call.fields, "messages") if call.route == "messages" else ():
        for part in objects_at(message, "content"):
            uploaded = _ANTHROPIC_FILE.fullmatch(text_at(part, "source.url") or "")
            if uploaded:
                part["source"], is_changed = {"type": "file", "file_id": uploaded[1]}, True
    return json.dumps(call.fields).encode() if is_changed else call.request.body


def with_downloads_through(reply: ProviderReply, call: Call, provider: Provider, base: str) -> ProviderReply:
    """The reply, with Gemini's download links leading to `base`.

    n8n downloads a video only from the host that is in its credential, which is now the gate's.
    """
    if "/operations/" in call.request.path:
        link = re.escape(provider.url.encode()) + rb"(?=/[\w/-]+:download\b)"
        return reply._replace(body=re.sub(link, lambda _: base.encode(), whole(reply.body)))
    location = reply.headers.get("location", "")
    if call.request.path.endswith(":download") and location.startswith(f"{provider.url}/"):
        return reply._replace(
            headers=reply.headers | {"location": base + location.removeprefix(provider.url)}
        )
    return reply
