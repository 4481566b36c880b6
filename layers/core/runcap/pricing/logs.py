"""The price of a step that a workflow reports."""

from runcap.domain.config import Config, Prices
from runcap.domain.log import Log
from runcap.domain.steps import Charge, Step
from runcap.pricing.services import price_service


def price_log(config: Config, log: Log) -> Charge:
    """Price the step by its kind: an internal one is free."""
    step, prices = log.step, config.prices
    if step.kind == "internal" or config.is_free(step.provider):
        return Charge(0, "free")
    rate = prices.services.get(step.slug)
    if is_model_call(step, has_service_rate=rate is not None):
        return _price_model(prices, log)
    size = log.input_size + log.output_size
    if rate is None:
        return Charge(0, "unpriced", {"size": float(size)} if size else {})
    return price_service(rate, size, failed=step.failed)


def is_model_call(step: Step, *, has_service_rate: bool) -> bool:
    """A step is what its `worker_type` says, unless only the other kind of price can be had for it."""
    if step.kind == "agent":
        return bool(step.model) or not has_service_rate
    return bool(step.model) and not has_service_rate


def _price_model(prices: Prices, log: Log) -> Charge:
    # The price list is a fifth of a cold start, and a service's step does without it.
    from runcap.pricing.models import price_tokens
    from runcap.pricing.replies import price_reply

    def was_sent(text: str) -> bool:
        return text in str(log.request_payload)

    step = log.step
    charge = price_reply(prices, step.provider, step.model, log.response_payload, was_sent, step.at)
    if charge:
        return charge
    if log.input_size or log.output_size:
        return price_tokens(prices, step.provider, step.model, (log.input_size, log.output_size), step.at)
    return Charge(0, "free" if step.failed else "unpriced")
