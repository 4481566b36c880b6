"""The price of a paid service that is no model, by the operator's own rate."""

from decimal import Decimal

from runcap.domain import money
from runcap.domain.config import ServiceRate
from runcap.domain.fields import Json, number_at, value_at
from runcap.domain.steps import Charge


def price_service(rate: ServiceRate, size: Decimal, *, failed: bool = False) -> Charge:
    """Price one call of a service. A rate by size with no size is `unpriced`."""
    cost, rates = rate.per_call or 0, {}
    if rate.per_call is not None:
        rates["per_call"] = money.to_text(rate.per_call)
    if rate.price is not None:
        cost += money.from_dollars(money.to_dollars(rate.price) * size / rate.per)
        rates[f"per_{rate.per}"] = money.to_text(rate.price)
    unsized = bool(rate.price) and not size and not failed
    return Charge(cost, "unpriced" if unsized else "priced", {"size": float(size)} if size else {}, rates)


def size_in(rate: ServiceRate, request: Json, reply: Json) -> Decimal | None:
    """The field that the rate names, if it is there: a number, a text's characters or a list's items."""
    call, path = {"request": request, "reply": reply}, rate.size or ""
    value = value_at(call, path)
    if isinstance(value, str | list):
        return Decimal(len(value))
    number = number_at(call, path)
    return None if number is None else Decimal(str(number))
