"""A `/logs` body, read leniently.

The Circus Agent ignores an error reply and goes on spending. So an odd field is noted, never refused.
"""

from collections.abc import Mapping
from decimal import Decimal, InvalidOperation
from typing import Any, Literal, NamedTuple

from runcap.domain.steps import Step
from runcap.domain.text import clip, digest, redact

MAX_SIZE = Decimal(10**15)
MAX_NAME = 120
MAX_ERROR = 500
_KINDS: dict[str | None, Literal["agent", "service", "internal"]] = {
    "agent": "agent",
    "service": "service",
    "internal": "internal",
}


class Log(NamedTuple):
    """A step as a workflow reports it, with what pricing needs."""

    step: Step  # not priced yet
    input_size: Decimal
    output_size: Decimal
    request_payload: Any
    response_payload: Any


def read_log(body: Mapping[str, Any], execution_id: str, now: int, spare_key: str) -> Log:
    """Read any JSON object. `spare_key` stands in for a missing idempotency key."""
    notes: list[str] = []

    def text(field: str, length: int = MAX_NAME) -> str | None:
        value = body.get(field)
        if value is None:
            return None
        return clip(str(value).strip(), length) or None

    def number(field: str) -> Decimal:
        value = body.get(field)
        if value is None or value == "":
            return Decimal(0)
        try:
            amount = Decimal(str(value))
            if 0 <= amount <= MAX_SIZE:
                return amount
            taken = Decimal(0) if amount < 0 else MAX_SIZE
        except InvalidOperation:
            taken = Decimal(0)
        notes.append(f"{field} was {text(field, 40)}, and is taken as {taken}")
        return taken

    key = body.get("idempotency_key")
    if key is None or key == "":
        notes.append("it had no idempotency_key, so a repeat would count again")
        key = spare_key
    kind = _KINDS.get((text("worker_type") or "").lower())
    if kind is None:
        notes.append(f"worker_type was {text('worker_type', 40)}, and is taken as service")
    sizes, seconds = (number("input_size"), number("output_size")), number("duration_seconds")
    error, provider = text("error_message", MAX_ERROR), text("model_provider")
    step = Step(
        id=digest(str(key)),
        at=now,
        execution=execution_id,
        kind=kind or "service",
        node=text("node_name") or "",
        slug=text("worker_slug") or "",
        provider=provider and provider.lower(),
        model=text("model"),
        failed=body.get("status") == "error",
        error=error and redact(error),
        seconds=float(seconds) or None,
        notes=notes or None,
    )
    return Log(step, *sizes, body.get("request_payload"), body.get("response_payload"))
