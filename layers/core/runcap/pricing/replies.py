"""The price of a call that its provider has answered."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

from runcap.domain.config import Prices
from runcap.domain.fields import Json, objects_at, value_at
from runcap.domain.steps import Charge
from runcap.domain.usage import Order, Usage
from runcap.pricing.models import price_usage
from runcap.pricing.usage import used_by


def price_reply(
    prices: Prices,
    provider: str | None,
    model: str | None,
    reply: Any,
    was_sent: Callable[[str], bool],
    at: int,
) -> Charge | None:
    """Price the usage that the reply reports. None when it has none that makes sense."""
    used = used_by(reply, provider, was_sent)
    try:
        return price_usage(prices, provider, model, used, at) if used else None
    except ValueError:  # counts that contradict each other, such as more cached tokens than input
        return None


def usage_without_report(order: Order, reply: Json) -> Usage | None:
    """What a call used whose reply reports nothing, where the request and the result show it."""
    if order.work in ("text", "pages"):
        return None
    if order.work not in ("image", "video"):
        return order.usage
    (piece,) = order.usage.pieces
    delivered = _delivered(reply)
    if delivered is not None:
        piece = piece._replace(number=piece.number * delivered / order.choices)
    return replace(order.usage, passes=[], pieces=[piece])


def _delivered(reply: Json) -> int | None:
    """How many images or videos came. One that a safety filter held back is not billed."""
    if isinstance(value_at(reply, "data"), list):
        return len(reply["data"])
    if "done" in reply:
        return len(objects_at(reply, "response.generateVideoResponse.generatedSamples"))
    if "predictions" in reply:
        return sum("raiFilteredReason" not in each for each in objects_at(reply, "predictions"))
    return None
