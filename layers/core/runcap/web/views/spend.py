"""Budgets, pauses and reports, as the API shows them."""

from datetime import date

from pydantic import BaseModel

from runcap.domain import money
from runcap.domain.config import Mode, Period
from runcap.domain.spend import Dimension, Spend


class BudgetView(BaseModel):
    """Where a budget stands in its period."""

    workflow: str | None
    client: str | None
    period: Period
    mode: Mode
    max_cost: float
    cost_consumed: float
    spent: bool
    began_on: date
    ends_at: str


class PauseView(BaseModel):
    """One pause."""

    workflow: str | None
    client: str | None
    text: str
    since: str | None


class SpendView(BaseModel):
    """One row of a report."""

    workflow: str | None = None
    client: str | None = None
    model: str | None = None
    day: str | None = None
    cost: float
    estimated_cost: float
    steps: int
    unpriced_steps: int

    @classmethod
    def of(cls, spend: Spend, names: dict[str, str | None]) -> "SpendView":
        """Show some spend under its names."""
        cost, estimated = money.to_number(spend.cost), money.to_number(spend.estimated)
        return cls(
            **names, cost=cost, estimated_cost=estimated, steps=spend.steps, unpriced_steps=spend.unpriced
        )


class ReportView(BaseModel):
    """Spend over a range of days."""

    data: list[SpendView]
    total: SpendView
    by: list[Dimension]
    first_day: date
    last_day: date
    time_zone: str
