"""The price of a model call: the operator's rate, else the provider's figure, the list's, or the fallback."""

from decimal import Decimal

import genai_prices
from genai_prices.types import ModelInfo, ModelPrice, TieredPrices

from runcap.domain import money
from runcap.domain.config import Prices
from runcap.domain.steps import Basis, Charge
from runcap.domain.text import clip
from runcap.domain.usage import Counts, ModelUse, Piece, Usage
from runcap.pricing import price_list, rates
from runcap.pricing.price_list import Rates

# The ending of a count's name, and of the name of a rate for it.
_MEASURES = {"_tokens": "_mtok", "_characters": "_mchars", "_seconds": "_hours", "_pages": "_kpages"}
_TOOL_CALLS = ("web_searches", "storage_searches")
_STANDARD_TIERS = ("default", "auto", "standard", "on_demand", "unspecified")
NO_PRICE = "its model has no price, so the fallback rate is charged"
_NO_TIER, _SUM_OF_TURNS = "runcap has no rates for the", "its input is a sum of turns"
DOUBTS_ABOUT_RATES = (NO_PRICE, _NO_TIER, _SUM_OF_TURNS)  # how the notes begin that pricing again would give


def has_price(prices: Prices, provider: str | None, model: str, at: int) -> bool:
    """Whether the model has a rate of any kind, so that the fallback is not needed."""
    listed = price_list.listed_model(provider, [model])
    is_listed = listed is not None and any(price_list.listed_rates(listed, {}, at).values())
    by_the_piece = any(
        rates.piece_rate(unit, f"{model} auto auto")[1] for unit in ("images", "video_seconds")
    )
    return is_listed or by_the_piece or price_list.operator_rates(prices, [model]) is not None


def price_tokens(
    prices: Prices, provider: str | None, model: str | None, tokens: tuple[Decimal, Decimal], at: int
) -> Charge:
    """Price input and output tokens, when no more is known of the call."""
    counts: Counts = {"input_tokens": float(tokens[0]), "output_tokens": float(tokens[1])}
    return price_usage(prices, provider, model, Usage(passes=[ModelUse(counts)]), at)


def price_usage(prices: Prices, provider: str | None, requested: str | None, used: Usage, at: int) -> Charge:
    """Price all that a call used. Any doubt makes the charge `estimated`, and is among its notes."""
    # The reply names the model that an alias or an Azure deployment stood for.
    names = [clip(name, 200) for name in dict.fromkeys((used.model, requested)) if name]
    bill = _Bill(prices, provider, names, used, at)
    if used.reported_cost is not None and price_list.operator_rates(prices, names) is None:
        return bill.as_reported(used.reported_cost)
    for each in used.passes or ([ModelUse({})] if used.guessed_tokens else []):
        bill.add_pass(each)
    for piece in used.pieces:
        bill.add_piece(piece)
    return bill.charge()


def _has_rate_for(counts: Counts, offered: Rates) -> bool:
    """The list also has models that are billed by other units, or that it has no rate for."""
    used = tuple(rate for count, rate in _MEASURES.items() if any(name.endswith(count) for name in counts))
    return any(name.endswith(used) and rate for name, rate in offered.items())


class _Bill:
    """One call's charge, as it is added up."""

    def __init__(self, prices: Prices, provider: str | None, names: list[str], used: Usage, at: int) -> None:
        self._prices, self._provider, self._names, self._used, self._at = prices, provider, names, used, at
        self._dollars, self._doubts = Decimal(0), list(used.doubts)
        self._counts: Counts = {}
        self._rates: dict[str, str] = {}
        self._priced_as = next(iter(names), None)

    def charge(self) -> Charge:
        counts = {unit: int(n) if n == int(n) else n for unit, n in self._counts.items() if n}
        doubts = tuple(dict.fromkeys(self._doubts))
        cost = money.from_dollars(self._dollars)
        tier = {name: value for name, value in self._used.tier.items() if value not in _STANDARD_TIERS}
        # The counts of a model's passes are kept as one sum, which is no long prompt either.
        turns = max(self._used.turns, sum(not each.model for each in self._used.passes))
        basis: Basis = "estimated" if doubts else "priced"
        return Charge(cost, basis, counts, self._rates, self._priced_as, doubts, tier, turns)

    def as_reported(self, dollars: Decimal) -> Charge:
        for each in self._used.passes:
            self._count(each.counts)
        self._dollars, self._doubts = dollars, []
        self._rates = {"reported": money.to_text(money.from_dollars(dollars))}
        return self.charge()

    def add_piece(self, piece: Piece) -> None:
        rate, is_known = rates.piece_rate(piece.unit, piece.variant)
        self._dollars += rate * Decimal(str(piece.number))
        self._count({piece.unit: piece.number})
        self._rates[piece.unit] = f"{rate:f}"
        if not is_known:
            self._doubts.append(f"runcap has no rate for its {piece.unit.replace('_', ' ')}")

    def add_pass(self, use: ModelUse) -> None:
        name, offered, counts = self._find_rates([use.model] if use.model else self._names, use.counts)
        applied = {unit: self._applied(rate, counts) for unit, rate in offered.items()}
        for unit in _TOOL_CALLS:
            if counts.get(unit) and f"{unit}_kcount" not in applied:
                self.add_piece(Piece(unit, counts[unit], name or ""))
                counts = {other: number for other, number in counts.items() if other != unit}
        if self._used.tier.get("inference_geo") == "us":
            applied |= {
                u: rate * rates.US_ONLY_SURCHARGE for u, rate in applied.items() if u.endswith("_mtok")
            }
        self._dollars += ModelPrice(**applied).calc_price(genai_prices.Usage(**counts))["total_price"]
        prefix = f"{name}:" if use.model else ""
        self._count(counts, prefix)
        self._rates |= {prefix + unit: f"{rate:f}" for unit, rate in applied.items()}
        if not use.model:
            self._priced_as = name

    def _count(self, counts: Counts, prefix: str = "") -> None:
        for unit, number in counts.items():
            self._counts[prefix + unit] = self._counts.get(prefix + unit, 0) + number

    def _find_rates(self, names: list[str], measured: Counts) -> tuple[str | None, Rates, Counts]:
        """The model's name, its rates, and the counts that they apply to."""
        offers = self._offers(names)
        for name, offered, is_own in offers:
            for counts in (measured, self._used.guessed_tokens):
                has_tokens = any(unit.endswith("_tokens") for unit in counts)
                if (is_own and has_tokens) or _has_rate_for(counts, offered):
                    if counts is not measured:
                        self._doubts.append("the reply reported no usage, so its tokens are guessed")
                    return name, offered, counts
        self._doubts.append(NO_PRICE)
        for unit in ("audio_seconds", "input_document_pages"):  # which the fallback's tokens do not cover
            if unit in measured and not self._used.guessed_tokens:
                self.add_piece(Piece(unit, measured[unit]))
                measured = {other: number for other, number in measured.items() if other != unit}
        fallback = price_list.as_rates(self._prices.fallback)
        return names[-1] if names else None, fallback, self._used.guessed_tokens or measured

    def _offers(self, names: list[str]) -> list[tuple[str, Rates, bool]]:
        """The operator's rates and then the list's, each with its name and whether it may be zero."""
        own = price_list.operator_rates(self._prices, names)
        offers = [(*own, True)] if own else []
        if self._provider == "openrouter" and names and names[0].endswith(":free"):
            return [*offers, (names[0], {}, True)]
        model = price_list.listed_model(self._provider, names)
        if model:
            offers.append((model.id, price_list.listed_rates(model, self._used.tier, self._at), False))
        if model and not own:
            self._doubt_unlisted_tiers(model)
        return offers

    def _doubt_unlisted_tiers(self, model: ModelInfo) -> None:
        for setting in ("service_tier", "speed"):
            tier = self._used.tier.get(setting, "default")
            if tier not in _STANDARD_TIERS and not price_list.lists_tier(model, setting, tier):
                self._doubts.append(f"{_NO_TIER} {tier} tier of its model")

    def _applied(self, rate: Decimal | TieredPrices, counts: Counts) -> Decimal:
        """Some models charge more for a long prompt."""
        if not isinstance(rate, TieredPrices):
            return rate

        def for_prompt_of(tokens: float) -> Decimal:
            return next((tier.price for tier in reversed(rate.tiers) if tokens > tier.start), rate.base)

        total = counts.get("input_tokens", 0)
        for_each_turn = for_prompt_of(total / self._used.turns)
        if for_each_turn != for_prompt_of(total):
            self._doubts.append(f"{_SUM_OF_TURNS}, of which none is taken to be a long prompt")
        return for_each_turn
