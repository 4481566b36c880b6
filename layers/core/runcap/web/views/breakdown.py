"""Where a run's money went, as the API shows it."""

from pydantic import BaseModel, Field

from runcap.domain import money
from runcap.domain.breakdown import Breakdown, Grouping, Part
from runcap.domain.spend import Spend
from runcap.web.views.runs import StepView


class PartView(BaseModel):
    """Some of a run's steps, added up. A name is null where the grouping has none."""

    sub_workflow: str | None = Field(description="Null for the run's own workflow")
    node: str | None
    model: str | None
    cost: float
    steps: int
    input_tokens: int
    output_tokens: int

    @classmethod
    def of(cls, part: Part, spend: Spend) -> "PartView":
        """Show a part."""
        return cls(
            sub_workflow=part.sub_workflow or None,
            node=part.node or None,
            model=part.item or None,
            cost=money.to_number(spend.cost),
            steps=spend.steps,
            input_tokens=spend.input_tokens,
            output_tokens=spend.output_tokens,
        )


class BreakdownView(BaseModel):
    """Each list is in order of cost. With `rest`, each adds up to the run's cost."""

    by_node: list[PartView]
    by_model: list[PartView]
    by_workflow: list[PartView]
    rest: PartView = Field(description="Of a long run: steps that have not been rolled up, or are in no row")
    dearest_steps: list[StepView]

    @classmethod
    def of(cls, breakdown: Breakdown) -> "BreakdownView":
        """Show a breakdown."""

        def rows(grouping: Grouping) -> list[PartView]:
            return [PartView.of(*row) for row in breakdown.by(grouping)]

        return cls(
            by_node=rows("node"),
            by_model=rows("model"),
            by_workflow=rows("workflow"),
            rest=PartView.of(Part("", "", ""), breakdown.rest),
            dearest_steps=[StepView.of(step) for step in breakdown.dearest],
        )
