"""What every route of the operator API has in common."""

import re
from datetime import date
from typing import Annotated, Any, Literal

from aws_lambda_powertools.event_handler.openapi.params import Path, Query
from aws_lambda_powertools.event_handler.router import APIGatewayHttpRouter
from pydantic import BaseModel, BeforeValidator, ConfigDict, Field

from runcap.domain.config import WORKFLOW_ID
from runcap.domain.spend import NO_CLIENT, Source
from runcap.services import Services

router = APIGatewayHttpRouter()

WorkflowPath = Annotated[str, Path(pattern=f"^{WORKFLOW_ID}$")]
WorkflowQuery = Annotated[str | None, Query(pattern=f"^({WORKFLOW_ID})?$")]
Cursor = Annotated[str, Query(pattern=r"^[\w.-]{0,80}$", description="`next_cursor` of the page before")]
Note = Annotated[str | None, Field(max_length=500)]


def _as_written(value: object) -> object:
    """pydantic would also take a number, as seconds since 1970."""
    return value if re.fullmatch(r"\d{4}-\d\d-\d\d", str(value)) else ""


Day = Annotated[date, BeforeValidator(_as_written)]
FirstDay = Annotated[Day | None, Query(alias="from")]
LastDay = Annotated[Day | None, Query(alias="to")]
ClientQuery = Annotated[str | None, Query(max_length=100, description=f"Or `{NO_CLIENT}`")]
SourceQuery = Annotated[Literal[Source, ""], Query(description="A test run is one from n8n's editor")]


class Body(BaseModel):
    """The base of every request's body."""

    model_config = ConfigDict(extra="forbid", strict=True)


class ErrorDetail(BaseModel):
    """A code for programs, and a message for people."""

    code: str
    message: str


class Error(BaseModel):
    """Every reply that is not a success."""

    error: ErrorDetail


ERRORS: dict[int, Any] = {
    status: {"description": description, "content": {"application/json": {"model": Error}}}
    for status, description in {
        400: "The request is malformed",
        401: "The key is missing or wrong",
        402: "A budget is spent, or spending is paused",
        403: "The key's scope does not allow this",
        404: "There is no such thing",
        409: "Not in the present state",
        413: "Too large",
        502: "n8n gave no answer",
        503: "The database or another service failed",
    }.items()
}


def replies(model: Any, *statuses: int) -> dict[int, Any]:
    """A route's replies, for the OpenAPI document."""
    reply = {"description": "OK", "content": {"application/json": {"model": model}}}
    return {status: dict(reply) for status in statuses or (200,)} | ERRORS


def app() -> Services:
    """The services of the present request."""
    services: Services = router.context["app"]
    return services


def actor() -> str:
    """The name of the present request's key."""
    return str(router.context["key"].name)
