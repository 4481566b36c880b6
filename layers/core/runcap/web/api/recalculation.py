"""The route behind `runcap recalculate`."""

from pydantic import Field

from runcap.domain.config import WORKFLOW_ID
from runcap.usecases import recalculation
from runcap.web.api.shared import Body, Day, actor, app, replies, router
from runcap.web.views.recalculation import Recalculated
from runcap.web.views.shared import One


class Recalculation(Body):
    """Which steps to recalculate, and how."""

    first: Day = Field(alias="from", strict=False)
    last: Day = Field(alias="to", strict=False)
    workflow: str | None = Field(None, pattern=f"^{WORKFLOW_ID}$")
    model: str | None = Field(None, min_length=1, max_length=200, description="Or a service")
    prices: bool = False
    clients: bool = False
    dry_run: bool = False
    cursor: str = Field(
        "", pattern=r"^([0-9]{1,13}(~[0-9A-Za-z_.-]{0,80}){3})?$", description="Of the part before"
    )


@router.post(
    "/recalculate",
    summary="Price steps again, or file them under their runs' present clients. Repeat with each `cursor`",
    responses=replies(One[Recalculated]),
)
def recalculate(body: Recalculation) -> One[Recalculated]:
    asked = recalculation.Request(actor=actor(), **{name: value for name, value in body if name != "cursor"})
    return One(data=Recalculated.of(recalculation.recalculate(app(), asked, body.cursor)))
