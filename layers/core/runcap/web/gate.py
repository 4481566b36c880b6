"""The gate's URL: /<gate key>/<subject>/<provider>/<the provider's own path>."""

import re
import zlib
from base64 import b64encode
from collections.abc import Callable, Iterator
from itertools import chain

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
WORTH_COMPRESSING_BYTES = 2000
_GZIP_FORMAT = 16 + zlib.MAX_WBITS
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
    """A long reply is compressed as it comes, so that the function never holds more than it can return."""
    chunks = iter([reply.body]) if isinstance(reply.body, bytes) else reply.body
    start = _first(chunks, MAX_REPLY_BYTES)
    if len(start) > WORTH_COMPRESSING_BYTES and _GZIP.search(request.headers.get("accept-encoding", "")):
        level = 1 if len(start) <= MAX_REPLY_BYTES else 6
        body = _first(_gzipped(chain([start], chunks), level), MAX_REPLY_BYTES)
        reply = ProviderReply(reply.status, reply.headers | {"content-encoding": "gzip"}, body)
    else:
        reply = reply._replace(body=start)
    for _ in chunks:  # one that is too long is still read to its end, to be charged
        pass
    if isinstance(reply.body, bytes) and len(reply.body) > MAX_REPLY_BYTES:
        # Not a 5xx, which clients would send again, and pay for again.
        raise TooLarge(
            f"The provider's reply is over {MAX_REPLY_BYTES:,} bytes, the most that the gate can return"
            " without GateStreaming. What it cost is charged."
        )
    return reply


def _first(chunks: Iterator[bytes], limit: int) -> bytes:
    """All of them, or just enough to be over the limit."""
    taken = bytearray()
    for chunk in chunks:
        taken += chunk
        if len(taken) > limit:
            break
    return bytes(taken)


def _gzipped(chunks: Iterator[bytes], level: int) -> Iterator[bytes]:
    compressor = zlib.compressobj(level, wbits=_GZIP_FORMAT)
    for chunk in chunks:
        yield compressor.compress(chunk)
    yield compressor.flush()
