"""Money is a whole number of 1e-12 dollars, so totals add and compare exactly."""

from decimal import ROUND_CEILING, Decimal

DOLLAR = 10**12
# No real step costs this much. The cap keeps an absurd size from outgrowing DynamoDB's 38 digits.
MAX_AMOUNT = 10**9 * DOLLAR


def from_dollars(dollars: Decimal) -> int:
    """Convert, rounding up so that nothing paid counts as free."""
    return min(int((dollars * DOLLAR).to_integral_value(ROUND_CEILING)), MAX_AMOUNT)


def to_dollars(amount: int) -> Decimal:
    """Convert exactly."""
    return Decimal(amount) / DOLLAR


def to_number(amount: int) -> float:
    """For JSON replies only."""
    return amount / DOLLAR


def to_text(amount: int) -> str:
    """Every digit, and at least the cents: `5.00`, `0.000384`."""
    whole, fraction = divmod(amount, DOLLAR)
    return f"{whole}.{f'{fraction:012}'.rstrip('0'):0<2}"
