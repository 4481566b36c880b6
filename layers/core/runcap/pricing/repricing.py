"""A stored step's price under the present rates, from the counts that it has kept."""

from collections import defaultdict
from decimal import Decimal

import genai_prices
from genai_prices.types import ModelPrice

from runcap.domain import money
from runcap.domain.config import Config, ServiceRate
from runcap.domain.steps import Charge, Step
from runcap.domain.usage import Counts, ModelUse, Usage
from runcap.pricing.logs import is_model_call
from runcap.pricing.models import DOUBTS_ABOUT_RATES, price_usage
from runcap.pricing.services import price_service


def repriced(config: Config, step: Step) -> Step:
    """The step itself if its price stands, as one that the provider reported always does."""
    is_never_billed = step.kind == "internal" or (step.failed and step.basis == "free")
    if is_never_billed or step.basis == "charged_at_gate" or "reported" in (step.rates or ()):
        return step
    charge = _charge(config, step)
    if charge is None:
        return step
    has_gained_a_price = step.basis in ("estimated", "unpriced") and charge.basis == "priced"
    if charge.cost == step.cost and not has_gained_a_price:
        return step
    new = step.model_copy(update={"notes": _notes_that_stand(step) or None})
    new.take(charge)
    return new


def has_no_counts(step: Step) -> bool:
    """It was charged at the most that its request allowed, and nothing shows what it used."""
    return step.basis == "estimated" and not step.counts


def _charge(config: Config, step: Step) -> Charge | None:
    counts, rate = step.counts or {}, config.prices.services.get(step.slug)
    if config.is_free(step.provider):
        return Charge(0, "free", counts, tier=step.tier or {}, turns=step.turns)
    if has_no_counts(step):
        return None
    has_model_counts = bool(counts.keys() - {"size"})
    if step.kind == "gate":
        calls_a_model = has_model_counts or step.model is not None
    else:
        calls_a_model = is_model_call(step, has_service_rate=rate is not None)
    if calls_a_model:
        return _of_model(config, step) if has_model_counts else None
    return _of_service(step, rate) if rate else None


def _of_service(step: Step, rate: ServiceRate) -> Charge | None:
    if step.kind == "gate" and rate.size is None:  # its `price` is then for `/logs` alone
        return price_service(rate.model_copy(update={"price": None}), Decimal(0)) if rate.per_call else None
    size = (step.counts or {}).get("size") or step.tokens("input") + step.tokens("output")
    return price_service(rate, Decimal(str(size)), failed=step.failed)


def _of_model(config: Config, step: Step) -> Charge | None:
    """Its passes are priced again. What it bought by the piece has runcap's own rates, and stays."""
    counts, rates = step.counts or {}, step.rates or {}
    by_the_piece = {unit: rates[unit] for unit in counts.keys() & rates.keys()}
    passes: dict[str, Counts] = defaultdict(dict)
    for name in counts.keys() - by_the_piece.keys():
        model, _, unit = name.rpartition(":")
        passes[model][unit] = counts[name]
    uses = [ModelUse(used, model or None) for model, used in passes.items()]
    used = Usage(step.priced_as, uses, tier=step.tier or {}, turns=step.turns)
    try:
        charge = price_usage(config.prices, step.provider, step.model, used, step.at)
        of_passes = sum(_at_its_own_rates(step, model, each) for model, each in passes.items())
    except ValueError:  # counts that contradict each other
        return None
    if not uses:
        return None
    has_same_rates = dict(charge.rates) | by_the_piece == rates
    of_pieces = max(0, step.cost - money.from_dollars(Decimal(of_passes))) if by_the_piece else 0
    is_still_a_guess = step.basis == "estimated" and (bool(_notes_that_stand(step)) or not step.notes)
    return charge._replace(
        cost=step.cost if has_same_rates else charge.cost + of_pieces,
        basis="estimated" if is_still_a_guess else charge.basis,
        counts=counts,
        rates=dict(charge.rates) | by_the_piece,
    )


def _at_its_own_rates(step: Step, model: str, counts: Counts) -> Decimal:
    named = ((name.rpartition(":"), rate) for name, rate in (step.rates or {}).items())
    rates = {
        unit: Decimal(rate)
        for (of, _, unit), rate in named
        if of == model and unit not in (step.counts or ())
    }
    return ModelPrice(**rates).calc_price(genai_prices.Usage(**counts))["total_price"]


def _notes_that_stand(step: Step) -> list[str]:
    return [note for note in step.notes or () if not note.startswith(DOUBTS_ABOUT_RATES)]
