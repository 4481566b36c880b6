"""The operator API. Its OpenAPI document comes from the routes and models here."""

from typing import Any

from aws_lambda_powertools.event_handler import APIGatewayHttpResolver, Response
from aws_lambda_powertools.event_handler.exceptions import NotFoundError
from aws_lambda_powertools.event_handler.openapi.exceptions import RequestValidationError
from aws_lambda_powertools.utilities.typing import LambdaContext

from runcap.errors import Invalid, NotFound
from runcap.services import Services
from runcap.usecases import access
from runcap.web.api import connections, doctor, mistakes, recalculation, runs, settings, spend, workflows
from runcap.web.api.document import document_of, methods_at
from runcap.web.api.shared import ERRORS, router
from runcap.web.http import (
    LambdaEvent,
    LambdaReply,
    Problem,
    bearer,
    fitted,
    json_object,
    json_reply,
    method_of,
)

__all__ = [
    "connections",
    "doctor",
    "handle",
    "openapi",
    "recalculation",
    "runs",
    "settings",
    "spend",
    "workflows",
]

_resolver = APIGatewayHttpResolver(enable_validation=True)


@router.get("/openapi.json", responses={200: {"description": "This document"}, **ERRORS})
def openapi() -> dict[str, Any]:
    """The OpenAPI document."""
    return document_of(_resolver)


def _refuse(error: RequestValidationError) -> None:
    raise Invalid(mistakes.describe(error.errors()))


def _no_route(_: NotFoundError) -> Response[dict[str, Any]]:
    request = _resolver.current_event
    methods = methods_at(openapi(), request.path)
    if not methods or request.http_method in methods:
        raise NotFound("There is no such route.")
    allowed = ", ".join(methods)
    problem = Problem(405, "wrong_method", f"This route takes {allowed}.")
    return Response(problem.status, "application/json", problem.body, {"allow": allowed})


_resolver.exception_handler(RequestValidationError)(_refuse)
_resolver.exception_handler(NotFoundError)(_no_route)
_resolver.include_router(router, prefix="/api/v1")


def handle(app: Services, event: LambdaEvent) -> LambdaReply:
    """Answer one request."""
    try:
        # The key is checked before any routing, so that no route can forget to.
        key = access.authenticate(
            app, bearer(event), ("operator", "viewer") if method_of(event) == "GET" else ("operator",)
        )
        # Every body is JSON whatever `curl -d` calls it, and none means no options.
        headers = {**event["headers"], "content-type": "application/json"}
        body = mistakes.checked_json(json_object(event) if event.get("body") else {})
        plain = {**event, "headers": headers, "body": body, "isBase64Encoded": False}
        _resolver.append_context(app=app, key=key)
        return fitted(_resolver.resolve(plain, LambdaContext()))
    except Exception as error:
        problem = Problem.of(error)
        return json_reply(problem.status, problem.body)
    finally:
        _resolver.clear_context()
