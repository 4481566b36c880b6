"""What a gate call holds before it is sent, and what it is charged once it has been answered."""

from decimal import Decimal

from runcap.domain.config import Config, ServiceRate
from runcap.domain.fields import Json, text_at, value_at
from runcap.domain.holds import Claim, Precedent
from runcap.domain.steps import Charge, Step
from runcap.domain.text import clip, digest
from runcap.domain.usage import ModelUse, Order, Usage
from runcap.pricing import bounds, price_list
from runcap.pricing.models import price_usage
from runcap.pricing.replies import price_reply, usage_without_report
from runcap.pricing.services import price_service, size_in
from runcap.providers.replies import ReplyReader
from runcap.providers.routes import Call
from runcap.services import Services

_NO_USAGE = "the reply reported no usage, so the most that its request allowed is charged"


class Estimate:
    """What the call holds, and the step to charge should its outcome be lost."""

    def __init__(self, app: Services, config: Config, step: Step, call: Call) -> None:
        self._app, self._config, self.step, self.call = app, config, step, call
        self.starts_job = bool(call.order and call.order.starts_job)
        open_ends = call.order.open_ends if call.order else []
        self.likeness = digest(repr((step.caller, step.node_id, step.slug, step.model, open_ends)))
        self._precedent: Precedent | None = None
        is_open_ended = self._work_out()
        if is_open_ended:
            self._take(app.cache.precedent(self.likeness) or app.precedents.get(self.likeness))

    def refresh(self) -> None:
        """Take in what calls like this one have cost meanwhile."""
        self._take(self._app.precedents.get(self.likeness))

    def _take(self, precedent: Precedent | None) -> None:
        if precedent and precedent != self._precedent:
            self._precedent = self._app.cache.remember_precedent(self.likeness, precedent)
            self._work_out()

    def _work_out(self) -> bool:
        """Set the claim and the step's cost, and return whether the request leaves the cost open."""
        charge, input_cost, is_open_ended = self._bound()
        self.step.take(charge._replace(counts={}, notes=()))
        if charge.basis == "priced":
            self.step.basis = "estimated"
        # A job's hold lasts until it is polled, and its run may have other calls to make before that.
        may_go_alone = is_open_ended and (self._precedent is not None or not self.starts_job)
        self.claim = Claim.of(charge.cost, input_cost, self._precedent, is_open_ended=may_go_alone)
        return is_open_ended

    def _bound(self) -> tuple[Charge, int, bool]:
        prices, step, order = self._config.prices, self.step, self.call.order
        if self.call.kind == "service":
            rate = prices.services[self.call.service]
            size = size_in(rate, self.call.fields, {})
            charge = price_service(rate, size or Decimal(0))._replace(basis="priced")
            return charge, charge.cost, bool(rate.size) and size is None
        if self._config.is_free(step.provider):
            return Charge(0, "free"), 0, False
        if order is None:
            return Charge(0, "unpriced"), 0, False
        provider, model = step.provider or "", self._model()
        charge, is_open_ended = bounds.bound_of(prices, provider, model, order, step.at)
        # Only a reduced hold needs this, and only a call with a precedent can have one.
        input_cost = bounds.input_cost(prices, provider, model, order, step.at) if self._precedent else 0
        return charge, input_cost, is_open_ended

    def _model(self) -> str | None:
        """An Azure deployment's name tells nothing, but the reply to an earlier call did."""
        requested = self.step.model
        if self._precedent is None or price_list.listed_model(self.step.provider, [requested or ""]):
            return requested
        return self._precedent.model or requested


def failed(estimated: Step, error: str) -> Step:
    """The step for a call that the provider does not bill."""
    step = estimated.model_copy(update={"failed": True, "error": error})
    step.take(Charge(0, "free"))
    return step


def of_service(config: Config, estimated: Step, call: Call, reply: Json) -> Step:
    """The step for a route that the operator has priced."""
    rate: ServiceRate = config.prices.services[call.service]
    size = size_in(rate, call.fields, reply)
    if rate.size is None:
        rate = rate.model_copy(update={"price": None})  # which is for `/logs` alone
    charge = price_service(rate, size or Decimal(0))
    if rate.size and size is None:
        return _with(estimated, charge._replace(basis="unpriced"), f"it had no {rate.size}")
    return _with(estimated, charge._replace(basis="priced"))


def priced(config: Config, estimated: Step, order: Order, request_body: bytes, reader: ReplyReader) -> Step:
    """The step for a model call that its provider has answered with success."""
    prices, provider, reply = config.prices, estimated.provider, reader.summary
    model = estimated.priced_as or estimated.model
    if reader.lacks_final_usage and reply.get("error"):
        reply["usage"] = reply.get("usage", {}) | {"output_tokens": max(reader.deltas, 1)}
    elif reader.lacks_final_usage:
        return estimated.as_lost()

    def was_sent(text: str) -> bool:
        return text.encode(errors="replace") in request_body

    charge = price_reply(prices, provider, estimated.model, reply, was_sent, estimated.at)
    error = _error_in(reply)
    if error:
        return _failed_at_what_arrived(config, estimated, order, reader, charge, error)
    used = None if charge else usage_without_report(order, reply)
    if used:
        charge = price_usage(prices, provider, model, used, estimated.at)
    step = _with(estimated, charge, None if charge else _NO_USAGE)
    if config.is_free(provider):
        step.take(Charge(0, "free", step.counts or {}, tier=step.tier or {}, turns=step.turns))
        step.notes = None
    return step


def _error_in(reply: Json) -> str | None:
    """Its code alone, since its message can quote the prompt."""
    if not reply.get("error") and reply.get("status") not in ("failed", "cancelled", "expired"):
        return None
    code = value_at(reply, "error.code", "error.error.type", "error.type") or text_at(reply, "status")
    return f"The provider's reply was an error ({clip(str(code or 'no code'), 40)})."


def _failed_at_what_arrived(
    config: Config, estimated: Step, order: Order, reader: ReplyReader, charge: Charge | None, error: str
) -> Step:
    if charge is None and reader.deltas and order.work == "text":
        counts = {
            "input_tokens": order.usage.passes[0].counts["input_tokens"],
            "output_tokens": reader.deltas,
        }
        used = Usage(passes=[ModelUse(counts)])
        charge = price_usage(config.prices, estimated.provider, estimated.priced_as, used, estimated.at)
        charge = charge._replace(basis="estimated")
    step = failed(estimated, error)
    if charge is None or config.is_free(estimated.provider):
        return step
    if charge.basis == "estimated" or reader.lacks_final_usage:
        return _with(
            step, charge._replace(basis="estimated"), "it broke off, and what had arrived is charged"
        )
    return _with(step, charge)


def _with(estimated: Step, charge: Charge | None, note: str | None = None) -> Step:
    step = estimated.model_copy()
    if charge:
        step.take(charge)
    if note and step.basis != "free":
        step.notes = [*(step.notes or ()), note]
    return step
