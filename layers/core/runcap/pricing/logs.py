"""The price of a step that a workflow reports."""

from decimal import Decimal

from runcap.domain import money
from runcap.domain.config import Prices, ServiceRate
from runcap.domain.log import Log
from runcap.domain.steps import Charge, Step


def price_log(prices: Prices, log: Log) -> Charge:
    """Price the step by its kind: an internal one is free."""
    step = log.step
    if step.kind == "internal":
        return Charge(0, "free")
    rate = prices.services.get(step.slug)
    if _is_model_call(step, has_service_rate=rate is not None):
        return _price_model(prices, log)
    size = log.input_size + log.output_size
    if rate is None:
        return Charge(0, "unpriced", {"size": float(size)} if size else {})
    return price_service(rate, size, failed=step.failed)


def _is_model_call(step: Step, *, has_service_rate: bool) -> bool:
    """A step is what its `worker_type` says, unless only the other kind of price can be had for it."""
    if step.kind == "agent":
        return bool(step.model) or not has_service_rate
    return bool(step.model) and not has_service_rate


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


def _price_model(prices: Prices, log: Log) -> Charge:
    # The price list is a fifth of a cold start, and a service's step does without it.
    from runcap.pricing.models import price_reply, price_tokens

    step = log.step
    charge = price_reply(prices, step.provider, step.model, log.response_payload, step.at)
    if charge:
        return charge
    if log.input_size or log.output_size:
        return price_tokens(prices, step.provider, step.model, (log.input_size, log.output_size), step.at)
    return Charge(0, "free" if step.failed else "unpriced")
