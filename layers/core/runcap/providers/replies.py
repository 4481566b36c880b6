"""Reads a provider's reply as it passes, and keeps only what pricing needs."""

import json
import re
from collections.abc import Iterator
from typing import Literal

from runcap.domain.fields import Json, objects_at, value_at

MAX_KEPT_BYTES = 64_000_000  # of a JSON reply, or of one event of a stream

_MEDIA = ("audio/", "video/", "image/", "application/octet-stream")
# Most of a stream's thousands of events carry a word of text, and are not worth parsing.
_MAY_COUNT = re.compile(
    rb'"(?:(?:usage|usageMetadata|groundingMetadata|error)": ?[{"]'
    rb'|type": ?"error"|executed_tools"|background": ?true)'
)
_ENDS_STREAM = re.compile(
    rb'\[DONE\]|"message_stop"|"response\.(?:completed|failed|incomplete)"|"finishReason"'
)
_USAGE_ALONE = re.compile(rb'^data:(?=.*"choices": ?\[\])(?=.*"usage": ?\{).*\n\r?\n', re.MULTILINE)
_ENVELOPES = ("response", "message")  # in which an event wraps the whole reply
_BILLED_PARTS = {"candidates": "groundingMetadata", "choices": "delta.executed_tools"}
_MAX_BILLED_PARTS = 50


class ReplyReader:
    """Takes a reply's chunks in turn. It holds one event of a stream at a time, however long the stream."""

    def __init__(self, content_type: str, *, hides_usage: bool = False) -> None:
        self._form: Literal["json", "events", "other"] | None = None
        if content_type.startswith(_MEDIA):
            self._form = "other"
        self._hides_usage = hides_usage  # the gate asked for it, and the client does not expect it
        self._unread = bytearray()
        self.summary = Json()  # the reply's fields, with later events laid over earlier ones
        # Anthropic counts the input as a stream opens, and the output only as it closes.
        self.lacks_final_usage = False
        self.deltas = 0  # each has at least one token

    def take(self, chunk: bytes) -> bytes:
        """Read the chunk, and return what is ready to pass on."""
        if self._form is None and chunk.strip():
            self._form = "json" if chunk.lstrip()[:1] in (b"{", b"[") else "events"
        if self._form in (None, "other"):
            return chunk
        self._unread += chunk
        if len(self._unread) > MAX_KEPT_BYTES:
            unsent = bytes(self._unread) if self._hides_usage and self._form == "events" else chunk
            self._form, self._unread, self.summary = "other", bytearray(), {}
            return unsent
        if self._form == "json":
            return chunk
        events = self._take_whole_events(len(chunk))
        return self._without_usage(events) if self._hides_usage else chunk

    def finish(self) -> bytes:
        """Complete the summary now that the reply has ended, and return what is left to pass on."""
        if self._form == "json":
            self._read(self._unread)
            return b""
        rest = bytes(self._unread)
        self._read_events(rest)
        return rest if self._hides_usage else b""

    def may_be_last(self, chunk: bytes) -> bool:
        """Whether a client could take the reply to be complete, once it has this chunk."""
        if self._form == "json":
            return chunk.rstrip().endswith(b"]" if self._unread[:64].lstrip()[:1] == b"[" else b"}")
        return self._form == "events" and bool(_ENDS_STREAM.search(chunk))

    def _take_whole_events(self, new_bytes: int) -> bytes:
        start = max(0, len(self._unread) - new_bytes - 2)
        found = [(self._unread.rfind(blank, start), len(blank)) for blank in (b"\n\n", b"\n\r\n")]
        end = max((position + length for position, length in found if position >= 0), default=0)
        events = bytes(self._unread[:end])
        del self._unread[:end]
        self._read_events(events)
        return events

    def _without_usage(self, events: bytes) -> bytes:
        return _USAGE_ALONE.sub(b"", events) if "usage" in self.summary else events

    def _read_events(self, events: bytes) -> None:
        self.deltas += events.count(b'"delta":')
        if _MAY_COUNT.search(events):
            for line in events.split(b"\n"):
                if line.startswith(b"data:") and _MAY_COUNT.search(line):
                    self._read(line[5:], is_event=True)

    def _read(self, text: bytes | bytearray, *, is_event: bool = False) -> None:
        try:
            parsed = json.loads(text, object_hook=_without_vectors)
        except (ValueError, RecursionError):
            return
        if isinstance(parsed, dict) and not is_event:
            self.summary = parsed
            return
        for event in parsed if isinstance(parsed, list) else [parsed]:
            if isinstance(event, dict):
                self._lay_over(event)

    def _lay_over(self, event: Json) -> None:
        if "usage" in event or value_at(event, "message.usage"):
            self.lacks_final_usage = "usage" not in event
        if event.get("type") == "error":
            self.summary["error"] = event
        for name, value in next(_contents(event), event).items():
            if name in _BILLED_PARTS:
                billed = [part for part in objects_at(event, name) if value_at(part, _BILLED_PARTS[name])]
                self.summary[name] = [*self.summary.get(name, ()), *billed][-_MAX_BILLED_PARTS:]
            elif name == "usage" and isinstance(value, dict):
                counts = {unit: count for unit, count in value.items() if count is not None}
                self.summary[name] = self.summary.get(name, {}) | counts
            elif value is not None and name != "usage":
                self.summary[name] = value


def _without_vectors(part: Json) -> Json:
    """Dropped as they are read: a batch of embeddings would take several times its own size in memory."""
    part.pop("embedding", None)
    part.pop("values", None)
    return part


def _contents(event: Json) -> Iterator[Json]:
    return (event[name] for name in _ENVELOPES if isinstance(event.get(name), dict))
