"""Budgets, pauses and reports, as the API shows them."""

from collections.abc import Mapping
from datetime import date
from typing import TYPE_CHECKING

from pydantic import BaseModel, Field

from runcap.domain import money
from runcap.domain.config import Mode, Period
from runcap.domain.spend import Dimension, Spend
from runcap.web.views.shared import maybe_moment, moment

if TYPE_CHECKING:
    from runcap.usecases.budget_views import BudgetOverview
    from runcap.usecases.reports import Report


class EndUserView(BaseModel):
    """What one end user has spent of a budget with `per`."""

    value: str | None = Field(
        description="Empty for runs that name nobody. Null once their runs have expired"
    )
    cost_consumed: float
    spent: bool


class BudgetView(BaseModel):
    """Where a budget stands in its period."""

    workflow: str | None
    client: str | None
    period: Period
    mode: Mode
    max_cost: float
    per: str | None
    cost_consumed: float = Field(description="With `per`, by the end user who has spent most")
    spent: bool = Field(description="For everyone, so never with `per`")
    began_on: date
    began_at: str
    ends_at: str
    runs_out_at: str | None = Field(description="At the present rate. Null if its period ends first")
    exempt: list[str] = Field(
        description="Once spent: the observed workflows. Empty text is all under `defaults`"
    )
    end_users: list[EndUserView] = Field(description="The ten who have spent most")
    end_users_seen: int
    end_users_spent: int

    @classmethod
    def of(cls, overview: "BudgetOverview") -> "BudgetView":
        """Show a budget."""
        budget, span, users = overview.budget, overview.span, overview.end_users
        return cls(
            workflow=budget.workflow,
            client=budget.client,
            period=budget.period,
            mode=budget.mode,
            max_cost=money.to_number(budget.max_cost),
            per=budget.per,
            cost_consumed=money.to_number(overview.spent),
            spent=overview.is_spent,
            began_on=span.first_day,
            began_at=moment(span.since),
            ends_at=moment(span.until),
            runs_out_at=maybe_moment(overview.runs_out_at),
            exempt=overview.exempt,
            end_users=[
                EndUserView(value=value, cost_consumed=money.to_number(spent), spent=spent >= budget.max_cost)
                for value, spent in (users.dearest if users else ())
            ],
            end_users_seen=users.users if users else 0,
            end_users_spent=users.over if users else 0,
        )


class PauseView(BaseModel):
    """One pause."""

    workflow: str | None
    client: str | None
    text: str
    since: str | None
    out_of_reach: list[str] = Field(description="Workflows under it that spend without calling runcap")


class SpendView(BaseModel):
    """One row of a report."""

    workflow: str | None = None
    client: str | None = None
    model: str | None = None
    day: str | None = None
    node: str | None = None
    source: str | None = None
    workflow_name: str | None = None
    cost: float
    estimated_cost: float
    steps: int
    unpriced_steps: int
    input_tokens: int = 0
    output_tokens: int = 0

    @classmethod
    def of(cls, spend: Spend, names: dict[str, str | None]) -> "SpendView":
        """Show some spend under its names."""
        cost, estimated = money.to_number(spend.cost), money.to_number(spend.estimated)
        return cls(
            **names,
            cost=cost,
            estimated_cost=estimated,
            steps=spend.steps,
            unpriced_steps=spend.unpriced,
            input_tokens=spend.input_tokens,
            output_tokens=spend.output_tokens,
        )


class ReportView(BaseModel):
    """Spend over a range of days."""

    data: list[SpendView]
    total: SpendView
    by: list[Dimension]
    first_day: date
    last_day: date
    time_zone: str

    @classmethod
    def of(cls, report: "Report", workflow_names: Mapping[str, str]) -> "ReportView":
        """Show a report."""

        def names_of(row: tuple[str, ...]) -> dict[str, str | None]:
            names: dict[str, str | None] = {by: name or None for by, name in zip(report.by, row, strict=True)}
            if "workflow" in names:
                names["workflow_name"] = workflow_names.get(names["workflow"] or "")
            return names

        return cls(
            data=[SpendView.of(spend, names_of(row)) for row, spend in report.rows],
            total=SpendView.of(report.total, {}),
            by=list(report.by),
            first_day=report.first,
            last_day=report.last,
            time_zone=report.time_zone,
        )
