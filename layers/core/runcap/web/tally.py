"""A run's tally, as every `/logs` reply and the operator API give it."""

from typing import Any

from runcap.domain import money
from runcap.domain.run import Run


def tally_of(run: Run, now: int) -> dict[str, Any]:
    """Dollars and seconds, against their limits."""
    terms = run.terms
    return {
        "max_time": None if terms.max_time is None else _seconds(terms.max_time),
        "time_consumed": _seconds(run.elapsed(now)),
        "max_cost": None if terms.max_cost is None else money.to_number(terms.max_cost),
        "cost_consumed": money.to_number(run.tally.cost),
        "abort": run.abort,
    }


def _seconds(span: int) -> float:
    return span // 1000 if span % 1000 == 0 else span / 1000
