"""One part of a recalculation, as the API shows it."""

from datetime import date
from typing import TYPE_CHECKING

from pydantic import BaseModel, Field

from runcap.domain import money
from runcap.domain.spend import Spend

if TYPE_CHECKING:
    from runcap.usecases.recalculation import Result


class ChangedSteps(BaseModel):
    """Steps of one workflow and model that change."""

    workflow: str | None
    model: str
    client_before: str | None
    client_after: str | None
    steps: int
    cost_before: float
    cost_after: float


class StepsOfDay(BaseModel):
    """Some of a day's steps."""

    day: date
    steps: int
    cost: float


class Recalculated(BaseModel):
    """What one part has changed, or would change."""

    changes: list[ChangedSteps]
    reported: list[StepsOfDay] = Field(description="In the first part: what the reports have for each day")
    seen: list[StepsOfDay] = Field(description="What this part has found of that. The rest has expired")
    without_counts: int = Field(
        description="Steps that were charged at a bound, which cannot be priced again"
    )
    cursor: str | None = Field(description="Null after the last part")

    @classmethod
    def of(cls, result: "Result") -> "Recalculated":
        """Show the result."""
        changes = [
            ChangedSteps(
                workflow=row.workflow,
                model=row.item,
                client_before=row.client_before,
                client_after=row.client_after,
                steps=before.steps,
                cost_before=money.to_number(before.cost),
                cost_after=money.to_number(after.cost),
            )
            for row, (before, after) in result.changes.items()
        ]
        return cls(
            changes=changes,
            reported=_days(result.reported),
            seen=_days(result.seen),
            without_counts=result.without_counts,
            cursor=result.cursor,
        )


def _days(spend: dict[date, Spend]) -> list[StepsOfDay]:
    return [
        StepsOfDay(day=day, steps=each.steps, cost=money.to_number(each.cost)) for day, each in spend.items()
    ]
