"""Gives an error at the gate the shape in which the caller's client fails, and shows its message."""

import json
import re
from collections.abc import Mapping
from contextlib import suppress

from runcap.domain.fields import text_at
from runcap.domain.provider_apis import api_of_path
from runcap.providers.upstream import ProviderReply, whole
from runcap.web.http import Problem

_JSON = {"content-type": "application/json"}
_GEMINI_CALL = re.compile(
    r"(?::|%3A)(generateContent|streamGenerateContent|embedContent|batchEmbedContents)$"
)


def error_reply(problem: Problem, route: str) -> ProviderReply:
    """In the shape of the API that was called."""
    headers = _JSON | ({"retry-after": "5"} if problem.status in (429, 503) else {})
    return ProviderReply(
        problem.status, headers, json.dumps(api_of_path(route).error_body(*problem)).encode()
    )


def for_client(reply: ProviderReply, route: str, headers: Mapping[str, str]) -> ProviderReply:
    """The reply, unless it is an error for the Gemini client in n8n's chat and embeddings models.

    Given an error status, that client quotes the URL, and so the gate's key, or stores empty vectors.
    A 200 that it cannot read fails its node instead.
    """
    call = None if reply.is_success else _GEMINI_CALL.search(route)
    if call is None or "genai-js/" not in headers.get("x-goog-api-client", ""):
        return reply
    message = f"The provider answered {reply.status}."
    with suppress(ValueError):
        message = text_at(json.loads(whole(reply.body)), "error.message", "0.error.message") or message
    error = {"code": reply.status, "message": message}
    # A part that is a text, and no object, is quoted in the client's error.
    body = json.dumps(
        {"error": error, "candidates": [{"content": {"parts": [f"[{reply.status}] {message}"]}}]}
    )
    if call[1] == "streamGenerateContent":
        return ProviderReply(200, {"content-type": "text/event-stream"}, f"data: {body}\r\n\r\n".encode())
    return ProviderReply(200, _JSON, body.encode())
