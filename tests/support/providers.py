"""Mock model providers that keep their own bill, worked out here and not by runcap's pricing."""

import json
import re
import struct
import time
from base64 import b64encode
from decimal import Decimal
from itertools import count
from threading import Lock

from runcap_cli.local.server import Response
from tests.support import provider_routes
from tests.support.provider_routes import PICTURE_TEXT, VECTOR, json_response

# Dollars per million tokens, as the providers list them: input, cache read, cache write, output.
RATES = {
    "gpt-4o-mini": ("0.15", "0.075", "0", "0.6"),
    "gpt-4o": ("2.5", "1.25", "0", "10"),
    "text-embedding-3-small": ("0.02", "0", "0", "0"),
    "claude-sonnet-4-5": ("3", "0.3", "3.75", "15"),
    "gemini-2.5-flash": ("0.3", "0.03", "0", "2.5"),
    "gemini-2.5-flash-image": ("0.3", "0.3", "0", "2.5"),
}
FRESH, CACHED, WRITTEN, SPOKEN, THOUGHT = 1000, 2000, 500, 300, 700


def price(model):
    """Of one call."""
    tokens = (FRESH, CACHED, WRITTEN, SPOKEN + THOUGHT)
    return sum(Decimal(rate) * n for rate, n in zip(RATES[model], tokens, strict=True)) / 10**6


class Providers:
    """Answers for OpenAI, Anthropic and Gemini alike. Serve it with `Server`, or call it."""

    def __init__(self, latency=0, sleep=lambda span: time.sleep(span / 1000)):
        self.latency, self.sleep = latency, sleep  # in milliseconds
        self.requests = []
        self.paid_at = []  # when each paid call arrived, in seconds
        self.bill = Decimal(0)
        self.calls_tools = False  # ask for a tool whenever one is offered: an endless loop
        self.pace = 0  # milliseconds between the events of a stream
        self.streams_ended_at = []
        self.override = lambda request: None
        self._lock, self._ids = Lock(), count(1)

    def __call__(self, request):
        self.requests.append(request)
        if response := self.override(request):
            return response
        if routed := provider_routes.answer(request):
            self.charge(routed[1])
            return routed[0]
        if request.method == "GET" and "/responses/" in request.path:
            return self._responses(request, {}, "gpt-4o-mini", "resp_1")
        if request.method == "GET":
            return json_response({"object": "list", "data": [], "models": []})
        body = json.loads(request.body)
        named = re.search(r"/models/([^:]+):", request.path)
        model = named[1] if named else body.get("model", "gpt-4o-mini")
        if "/deployments/" in request.path:
            model = "text-embedding-3-small" if request.path.endswith("/embeddings") else "gpt-4o-mini"
        self.charge(price(model))
        self.sleep(self.latency)
        answer = self._gemini if named else getattr(self, f"_{request.path.rpartition('/')[2]}")
        return answer(request, body, model, f"mock{next(self._ids)}")

    def charge(self, cost):
        if cost:
            with self._lock:
                self.bill += cost
                self.paid_at.append(time.time())

    def _stream(self, events, named=False, last=()):
        texts = [(f"event: {e['type']}\n" if named else "") + f"data: {json.dumps(e)}\n\n" for e in events]
        texts = [text.encode() for text in (*texts, *last)]

        def paced():
            for text in texts:
                yield text
                self.sleep(self.pace)
            self.streams_ended_at.append(time.time())

        return Response(
            200, [("content-type", "text/event-stream")], paced() if self.pace else b"".join(texts)
        )

    def _completions(self, request, body, model, name):
        usage = {
            "prompt_tokens": FRESH + CACHED,
            "completion_tokens": SPOKEN + THOUGHT,
            "total_tokens": FRESH + CACHED + SPOKEN + THOUGHT,
            "prompt_tokens_details": {"cached_tokens": CACHED},
            "completion_tokens_details": {"reasoning_tokens": THOUGHT},
        }
        head, message = {"id": name, "created": 1, "model": model}, {"role": "assistant", "content": "Hello"}
        if not body.get("stream"):
            choice = {"index": 0, "finish_reason": "stop", "message": message}
            reply = head | {"object": "chat.completion", "choices": [choice], "usage": usage}
            return json_response(reply, **{"x-ratelimit-remaining-requests": "99"})
        head["object"] = "chat.completion.chunk"
        chunks = [
            head | {"choices": [{"index": 0, "delta": message, "finish_reason": "stop"}], "usage": None}
        ]
        if body.get("stream_options", {}).get("include_usage"):
            chunks.append(head | {"choices": [], "usage": usage})
        return self._stream(chunks, last=["data: [DONE]\n\n"])

    def _responses(self, request, body, model, name):
        text = {"type": "output_text", "text": "Hello", "annotations": []}
        output = {
            "type": "message",
            "id": name,
            "role": "assistant",
            "status": "completed",
            "content": [text],
        }
        if self.calls_tools and body.get("tools"):
            tool = {"name": body["tools"][0]["name"], "arguments": '{"input": "1+1"}'}
            output = {"type": "function_call", "id": name, "call_id": name, "status": "completed", **tool}
        usage = {
            "input_tokens": FRESH + CACHED,
            "output_tokens": SPOKEN + THOUGHT,
            "total_tokens": FRESH + CACHED + SPOKEN + THOUGHT,
            "input_tokens_details": {"cached_tokens": CACHED},
            "output_tokens_details": {"reasoning_tokens": THOUGHT},
        }
        head = {"id": name, "object": "response", "created_at": 1, "model": model}
        reply = head | {"status": "completed", "output": [output], "usage": usage}
        if body.get("background"):
            return json_response(head | {"id": "resp_1", "status": "queued", "output": [], "usage": None})
        if not body.get("stream"):
            return json_response(reply)
        events = [
            {"type": "response.created", "response": head | {"output": [], "usage": None}},
            {"type": "response.output_item.added", "output_index": 0, "item": output | {"content": []}},
            {"type": "response.output_text.delta", "output_index": 0, "content_index": 0, "delta": "Hello"},
            {"type": "response.completed", "response": reply},
        ]
        return self._stream(events, named=True)

    def _embeddings(self, request, body, model, name):
        is_packed = body.get("encoding_format") == "base64"
        vector = b64encode(struct.pack("2f", *VECTOR)).decode() if is_packed else VECTOR
        data = [{"object": "embedding", "index": 0, "embedding": vector}]
        return json_response(
            {"model": model, "data": data, "usage": {"prompt_tokens": FRESH, "total_tokens": FRESH}}
        )

    def _messages(self, request, body, model, name):
        usage = {
            "input_tokens": FRESH,
            "cache_read_input_tokens": CACHED,
            "cache_creation_input_tokens": WRITTEN,
        }
        head, output = {"id": name, "type": "message", "role": "assistant", "model": model}, SPOKEN + THOUGHT
        if not body.get("stream"):
            content = {"content": [{"type": "text", "text": "Hello"}], "stop_reason": "end_turn"}
            return json_response(head | content | {"usage": usage | {"output_tokens": output}})
        events = [
            {
                "type": "message_start",
                "message": head | {"content": [], "usage": usage | {"output_tokens": 1}},
            },
            {"type": "content_block_start", "index": 0, "content_block": {"type": "text", "text": ""}},
            {"type": "content_block_delta", "index": 0, "delta": {"type": "text_delta", "text": "Hello"}},
            {"type": "content_block_stop", "index": 0},
            {
                "type": "message_delta",
                "delta": {"stop_reason": "end_turn"},
                "usage": {"output_tokens": output},
            },
            {"type": "message_stop"},
        ]
        return self._stream(events, named=True)

    def _gemini(self, request, body, model, name):
        usage = {
            "promptTokenCount": FRESH + CACHED,
            "cachedContentTokenCount": CACHED,
            "candidatesTokenCount": SPOKEN,
            "thoughtsTokenCount": THOUGHT,
            "totalTokenCount": FRESH + CACHED + SPOKEN + THOUGHT,
        }
        candidate = {"content": {"role": "model", "parts": [{"text": "Hello"}]}, "finishReason": "STOP"}
        if model.endswith("-image"):
            candidate["content"]["parts"].append(
                {"inlineData": {"mimeType": "image/png", "data": PICTURE_TEXT}}
            )
        reply = {"candidates": [candidate], "usageMetadata": usage, "modelVersion": model}
        if "stream" not in request.path:
            return json_response(reply)
        opening = {"content": candidate["content"]}
        chunks = [
            reply | {"candidates": [opening], "usageMetadata": {"promptTokenCount": FRESH + CACHED}},
            reply,
        ]
        return self._stream(chunks) if "alt=sse" in request.query else json_response(chunks)
