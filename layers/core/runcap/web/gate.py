"""The gate's URL: /<gate key>/<subject>/<provider>/<the provider's own path>."""

import gzip
import re
from base64 import b64encode
from collections.abc import Callable

from runcap.domain.units import SECOND
from runcap.errors import RuncapError, TooLarge, Unauthorized
from runcap.providers.routes import ProviderRequest
from runcap.providers.upstream import ProviderReply
from runcap.services import Services
from runcap.usecases import gate
from runcap.web import gate_errors
from runcap.web.http import LambdaEvent, LambdaReply, Problem, body_bytes, method_of

# Lambda cannot see a client go, so it stops waiting well inside the client's timeout.
USUAL_TIMEOUT_SECONDS = 60
SHARE_OF_TIMEOUT = 0.75
# A buffered reply is at most 6 MiB, counted after its body is encoded.
MAX_REPLY_BYTES = 4_700_000
MAX_BUFFERED_BYTES = 100_000_000
WORTH_COMPRESSING_BYTES = 2000
_GZIP = re.compile(r"\bgzip\b(?!;\s*q=0(\.0*)?\s*(,|$))")


def handle(app: Services, event: LambdaEvent) -> LambdaReply:
    """Answer one call to the Function URL, all at once."""
    request = _request_in(event)
    try:
        reply = _buffered(_answer_in_time(app, request), request)
    except RuncapError as error:
        reply = error_reply(Problem.of(error), request)
    assert isinstance(reply.body, bytes)
    body = b64encode(reply.body).decode()
    return {"statusCode": reply.status, "headers": reply.headers, "body": body, "isBase64Encoded": True}


def stream(app: Services, event: LambdaEvent) -> ProviderReply:
    """Answer one call to the Function URL, as the reply comes."""
    return _answer_in_time(app, _request_in(event))


def answer(app: Services, request: ProviderRequest, has_gone: Callable[[], bool]) -> ProviderReply:
    """The provider's reply to a call, or the gate's own. `request.path` is all of the gate's."""
    key, subject, provider, route = _parts(request.path)
    try:
        if not key:
            raise Unauthorized("The URL has no gate key.")
        base = app.env.gate_url or f"https://{request.headers.get('host')}"
        call = gate.GateRequest(base, key, subject, provider, request._replace(path=route), has_gone)
        return gate_errors.for_client(gate.forward(app, call), route, request.headers)
    except Exception as error:
        return error_reply(Problem.of(error), request)


def error_reply(problem: Problem, request: ProviderRequest) -> ProviderReply:
    """The gate's own answer to a call."""
    route = _parts(request.path)[3]
    return gate_errors.for_client(gate_errors.error_reply(problem, route), route, request.headers)


def _parts(path: str) -> tuple[str, str, str, str]:
    key, subject, provider, route = [*path.lstrip("/").split("/", 3), "", "", ""][:4]
    return key, subject, provider, f"/{route.lstrip('/')}"


def _request_in(event: LambdaEvent) -> ProviderRequest:
    query = event.get("rawQueryString") or ""
    return ProviderRequest(method_of(event), event["rawPath"], query, event["headers"], body_bytes(event))


def _answer_in_time(app: Services, request: ProviderRequest) -> ProviderReply:
    stated = request.headers.get("x-stainless-timeout", "")  # by OpenAI's and Anthropic's clients
    timeout = int(stated) if re.fullmatch(r"[1-5]?\d", stated) else 0
    deadline = app.now() + (timeout or USUAL_TIMEOUT_SECONDS) * SECOND * SHARE_OF_TIMEOUT
    return answer(app, request, lambda: app.now() >= deadline)


def _buffered(reply: ProviderReply, request: ProviderRequest) -> ProviderReply:
    body = bytearray()
    for chunk in [reply.body] if isinstance(reply.body, bytes) else reply.body:
        if len(body) <= MAX_BUFFERED_BYTES:  # past that, it is still read to its end, to be charged
            body += chunk
    is_compressible = WORTH_COMPRESSING_BYTES < len(body) <= MAX_BUFFERED_BYTES
    if is_compressible and _GZIP.search(request.headers.get("accept-encoding", "")):
        level = 1 if len(body) <= MAX_REPLY_BYTES else 6
        reply = ProviderReply(
            reply.status, reply.headers | {"content-encoding": "gzip"}, gzip.compress(body, level)
        )
    else:
        reply = reply._replace(body=bytes(body))
    if isinstance(reply.body, bytes) and len(reply.body) > MAX_REPLY_BYTES:
        # Not a 5xx, which clients would send again, and pay for again.
        raise TooLarge(
            f"The provider's reply is over {MAX_REPLY_BYTES:,} bytes, the most that the gate can return"
            " without GateStreaming. What it cost is charged."
        )
    return reply
