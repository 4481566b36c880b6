"""What a gate call holds before it is sent, and what it costs afterwards."""

from decimal import Decimal
from fnmatch import fnmatchcase

from runcap.domain.config import Config
from runcap.domain.run import Run
from runcap.domain.steps import Charge, Step
from runcap.errors import Refused
from runcap.pricing.logs import price_service
from runcap.pricing.models import price_reply, price_tokens
from runcap.providers.replies import summary_of
from runcap.providers.routes import Call
from runcap.providers.upstream import ProviderReply


def estimate(config: Config, run: Run, step: Step, call: Call, *, has_allowance: bool) -> None:
    """Give the step the cost to hold, and to charge should the call's outcome be lost."""
    route = f"{step.provider}/{call.route}"
    if call.kind == "metered":
        tokens = Decimal(call.input_tokens), Decimal(call.output_cap)
        charge = price_tokens(config.prices, step.provider, call.model, tokens, step.at)
        step.slug = route
        step.take(charge._replace(basis="estimated"))
        return
    for pattern, rate in config.prices.services.items():
        if rate.per_call is not None and fnmatchcase(route, pattern):
            step.slug = pattern
            step.take(price_service(rate.model_copy(update={"price": None}), Decimal(0)))
            return
    if has_allowance or _cost_is_capped(config, run):
        raise Refused(
            f"runcap cannot price {route}, so run {run.id} may not call it under a cost limit or budget."
            f' To allow it, set prices.services."{route}".per_call.'
        )
    step.slug = f"{step.provider}/{call.route.partition('/')[0]}"  # the rest can be an id
    step.take(Charge(0, "unpriced"))


def _cost_is_capped(config: Config, run: Run) -> bool:
    if run.terms.observe:
        return False
    enforced = (budget for budget in config.budgets if budget.mode == "enforce")
    has_budget = any(budget.covers(run.workflow, run.terms.client) for budget in enforced)
    return has_budget or run.terms.max_cost is not None


def priced(config: Config, estimated: Step, call: Call, reply: ProviderReply) -> Step:
    """The step to charge, now that the provider has answered."""
    if not 200 <= reply.status < 300:
        return failed(estimated, f"The provider answered {reply.status}.")
    step = estimated.model_copy()
    if call.kind == "metered":
        charge = price_reply(config.prices, step.provider, step.model, summary_of(reply.body), step.at)
        if charge:
            step.take(charge)
        else:
            step.notes = ["the reply reported no usage, so the hold is charged"]
    return step


def failed(estimated: Step, error: str) -> Step:
    """The step for a call that the provider does not bill."""
    step = estimated.model_copy(update={"failed": True, "error": error})
    step.take(Charge(0, "free"))
    return step
