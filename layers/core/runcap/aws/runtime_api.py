"""Lambda's Runtime API, for replies that stream. The managed Python runtime returns only whole ones."""

import json
from base64 import b64encode
from collections.abc import Callable, Iterator
from http.client import HTTPConnection, HTTPException
from typing import Any

from runcap.providers.upstream import ProviderReply
from runcap.telemetry import logger

_INVOCATIONS = "/2018-06-01/runtime/invocation"
_ERROR_TYPE, _ERROR_BODY = "Lambda-Runtime-Function-Error-Type", "Lambda-Runtime-Function-Error-Body"
_STREAMING = {
    "Lambda-Runtime-Function-Response-Mode": "streaming",
    "Content-Type": "application/vnd.awslambda.http-integration-response",
    "Transfer-Encoding": "chunked",
    "Trailer": f"{_ERROR_TYPE}, {_ERROR_BODY}",
}
_END_OF_HEAD = bytes(8)


def serve(address: str, handler: Callable[[Any], ProviderReply]) -> None:
    """Answer one invocation after another, for as long as the environment lasts."""
    while True:
        # Lambda freezes the process in this request, so it has no timeout, and its connection is new.
        connection = HTTPConnection(address)
        connection.request("GET", f"{_INVOCATIONS}/next")
        invocation = connection.getresponse()
        event, request_id = json.load(invocation), invocation.headers["Lambda-Runtime-Aws-Request-Id"]
        try:
            reply = handler(event)
        except Exception as error:
            logger().exception("An invocation failed")
            connection.request("POST", f"{_INVOCATIONS}/{request_id}/error", _described(error))
            connection.getresponse().read()
        else:
            _stream(connection, f"{_INVOCATIONS}/{request_id}/response", reply)
        connection.close()


def _stream(connection: HTTPConnection, path: str, reply: ProviderReply) -> None:
    frames = _frames(reply)
    try:
        connection.request("POST", path, headers=_STREAMING)
        for frame in frames:
            connection.send(frame)
        connection.getresponse().read()
    except (OSError, HTTPException):
        logger().exception("Lambda did not take all of a reply")
        for _ in frames:  # the call is still metered to its end
            pass


def _frames(reply: ProviderReply) -> Iterator[bytes]:
    """Framed here, since no HTTP client at hand sends trailers, which alone can report a late error."""
    yield _frame(json.dumps({"statusCode": reply.status, "headers": reply.headers}).encode() + _END_OF_HEAD)
    trailers = b""
    try:
        chunks = [reply.body] if isinstance(reply.body, bytes) else reply.body
        yield from (_frame(chunk) for chunk in chunks if chunk)
    except Exception as error:
        logger().exception("A reply broke off")
        body = b64encode(_described(error)).decode()
        trailers = f"{_ERROR_TYPE}: {type(error).__name__}\r\n{_ERROR_BODY}: {body}\r\n".encode()
    yield b"0\r\n" + trailers + b"\r\n"


def _frame(chunk: bytes) -> bytes:
    return b"%x\r\n%s\r\n" % (len(chunk), chunk)


def _described(error: Exception) -> bytes:
    return json.dumps({"errorType": type(error).__name__, "errorMessage": "See the function's log."}).encode()
