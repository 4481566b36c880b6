"""The gate's URL: /<gate key>/<execution id>/<provider>/<the provider's own path>."""

from base64 import b64encode

from runcap.domain.provider_apis import api_of_path
from runcap.errors import Unauthorized
from runcap.providers import upstream
from runcap.services import Services
from runcap.usecases import gate
from runcap.web.http import LambdaEvent, LambdaReply, Problem, body_bytes, json_reply, method_of

# Lambda returns 6 MB, counted after the body is escaped or encoded.
MAX_REPLY_BYTES = 4_500_000


def handle(app: Services, event: LambdaEvent) -> LambdaReply:
    """Answer one call."""
    key, subject, provider, path = [*event["rawPath"].lstrip("/").split("/", 3), "", "", ""][:4]
    try:
        if not key:
            raise Unauthorized("The URL has no gate key.")
        request = gate.GateRequest(
            key=key,
            subject=subject,
            provider=provider,
            method=method_of(event),
            path=f"/{path.lstrip('/')}",
            query=event.get("rawQueryString") or "",
            headers=event["headers"],
            body=body_bytes(event),
        )
        return _delivered(gate.forward(app, request), path)
    except Exception as error:
        return _error(Problem.of(error), path)


def _delivered(reply: upstream.ProviderReply, path: str) -> LambdaReply:
    if len(reply.body) > MAX_REPLY_BYTES:
        message = f"The provider's reply is over the gate's {MAX_REPLY_BYTES:,} bytes. The call was charged."
        # Not a 5xx, which clients would send again, and pay for again.
        return _error(Problem(413, "too_large", message), path)
    body = b64encode(reply.body).decode()
    return {"statusCode": reply.status, "headers": reply.headers, "body": body, "isBase64Encoded": True}


def _error(problem: Problem, path: str) -> LambdaReply:
    """In the shape of the API that was called, so that its client shows the message."""
    status, code, message = problem
    headers = {"retry-after": "5"} if status in (429, 503) else {}
    return json_reply(status, api_of_path(f"/{path}").error_body(status, code, message), **headers)
