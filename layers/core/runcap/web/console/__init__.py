"""The operator's console: pages rendered on the server, over the same use cases as the API."""

from aws_lambda_powertools.event_handler import APIGatewayHttpResolver
from aws_lambda_powertools.utilities.typing import LambdaContext

from runcap.errors import NotFound, Unauthorized
from runcap.services import Services
from runcap.web.console import (
    assets,
    budgets,
    formats,
    guard,
    overview,
    reports,
    runs,
    setup,
    sign_in,
    workflows,
)
from runcap.web.console.rendering import render
from runcap.web.console.request import HOME, SIGN_IN, ConsoleRequest, router
from runcap.web.http import LambdaEvent, LambdaReply, Problem

__all__ = ["assets", "budgets", "handle", "overview", "reports", "runs", "setup", "sign_in", "workflows"]

_HEADERS = {
    "content-security-policy": (
        "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; "
        "form-action 'self'; base-uri 'none'; frame-ancestors 'none'"
    ),
    "x-content-type-options": "nosniff",
    # Under `no-referrer`, a browser would send our own forms with `Origin: null`.
    "referrer-policy": "same-origin",
    "cache-control": "no-store",
}

_resolver = APIGatewayHttpResolver()
_resolver.include_router(router, prefix=HOME)


def _no_such_page(error: Exception) -> None:
    raise NotFound("There is no such page.")


_resolver.not_found(_no_such_page)


def handle(app: Services, event: LambdaEvent) -> LambdaReply:
    """Answer one request."""
    request = ConsoleRequest(app, event)
    try:
        reply = _route(request) if request.path else _redirect(HOME)
    except Unauthorized:
        reply = _redirect(
            f"{SIGN_IN}?{formats.query({'next': request.here, 'unsent': int(request.changes)})}"
        )
    except Exception as error:
        problem = Problem.of(error)
        # With nothing from the store, which may be what failed.
        body = render("error.html", problem=problem, back=request.came_from)
        headers = {"content-type": "text/html; charset=utf-8"}
        reply = {"statusCode": problem.status, "headers": headers, "body": body}
    own = {name.lower(): value for name, value in reply["headers"].items()}
    return reply | {"headers": _HEADERS | own, "cookies": request.new_cookies}


def _route(request: ConsoleRequest) -> LambdaReply:
    # Before any routing, so that no route can forget to.
    guard.admit(request)
    try:
        _resolver.append_context(request=request)
        return _resolver.resolve({**request.event, "rawPath": request.path}, LambdaContext())
    finally:
        _resolver.clear_context()


def _redirect(place: str) -> LambdaReply:
    return {"statusCode": 303, "headers": {"location": place}, "body": ""}
