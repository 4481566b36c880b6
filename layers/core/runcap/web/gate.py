"""The gate's URL: /<gate key>/<subject>/<provider>/<the provider's own path>."""

import json
from base64 import b64encode
from collections.abc import Mapping

from runcap.domain.provider_apis import api_of_path
from runcap.errors import Unauthorized
from runcap.providers.upstream import ProviderReply
from runcap.services import Services
from runcap.usecases import gate
from runcap.web.http import LambdaEvent, LambdaReply, Problem, body_bytes, method_of

# Lambda returns 6 MB, counted after the body is escaped or encoded.
MAX_REPLY_BYTES = 4_500_000


def handle(app: Services, event: LambdaEvent) -> LambdaReply:
    """Answer one call to the Function URL."""
    path, query = event["rawPath"], event.get("rawQueryString") or ""
    reply = answer(app, method_of(event), path, query, event["headers"], body_bytes(event))
    if len(reply.body) > MAX_REPLY_BYTES:
        message = f"The provider's reply is over the gate's {MAX_REPLY_BYTES:,} bytes. The call was charged."
        # Not a 5xx, which clients would send again, and pay for again.
        reply = error_reply(Problem(413, "too_large", message), path)
    body = b64encode(reply.body).decode()
    return {"statusCode": reply.status, "headers": reply.headers, "body": body, "isBase64Encoded": True}


def answer(
    app: Services, method: str, path: str, query: str, headers: Mapping[str, str], body: bytes
) -> ProviderReply:
    """The provider's reply to a call, or the gate's own."""
    key, subject, provider, route = _parts(path)
    try:
        if not key:
            raise Unauthorized("The URL has no gate key.")
        return gate.forward(
            app, gate.GateRequest(key, subject, provider, method, route, query, headers, body)
        )
    except Exception as error:
        return error_reply(Problem.of(error), path)


def _parts(path: str) -> tuple[str, str, str, str]:
    key, subject, provider, route = [*path.lstrip("/").split("/", 3), "", "", ""][:4]
    return key, subject, provider, f"/{route.lstrip('/')}"


def error_reply(problem: Problem, path: str) -> ProviderReply:
    """In the shape of the API that was called, so that its client shows the message."""
    headers = {"content-type": "application/json"}
    if problem.status in (429, 503):
        headers["retry-after"] = "5"
    body = api_of_path(_parts(path)[3]).error_body(*problem)
    return ProviderReply(problem.status, headers, json.dumps(body).encode())
