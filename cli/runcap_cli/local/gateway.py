"""What API Gateway does: HTTP to the events that the handlers take (payload 2.0), and back."""

from base64 import b64decode, b64encode
from typing import Any
from urllib.parse import parse_qs

from runcap_cli.local.server import Request, Response

_TEXT_TYPES = ("text/", "application/json", "application/xml", "application/javascript")


def to_event(request: Request) -> dict[str, Any]:
    """The request as a function receives it."""
    headers = dict(request.headers)
    event: dict[str, Any] = {
        "version": "2.0",
        "routeKey": "$default",
        "rawPath": request.path,
        "rawQueryString": request.query,
        "headers": headers,
        "requestContext": {
            "http": {"method": request.method, "path": request.path},
            "stage": "$default",
            "domainName": headers.get("host", ""),
        },
        "isBase64Encoded": False,
    }
    if cookies := headers.pop("cookie", None):
        event["cookies"] = [cookie.strip() for cookie in cookies.split(";")]
    if query := parse_qs(request.query, keep_blank_values=True):
        event["queryStringParameters"] = {name: ",".join(values) for name, values in query.items()}
    if request.body and headers.get("content-type", "").startswith(_TEXT_TYPES):
        event["body"] = request.body.decode(errors="replace")
    elif request.body:
        event |= {"body": b64encode(request.body).decode(), "isBase64Encoded": True}
    return event


def to_response(reply: dict[str, Any]) -> Response:
    """A function's reply as its caller receives it."""
    body = reply.get("body") or ""
    headers = [*reply.get("headers", {}).items(), *(("set-cookie", c) for c in reply.get("cookies", ()))]
    return Response(
        reply["statusCode"], headers, b64decode(body) if reply.get("isBase64Encoded") else body.encode()
    )
