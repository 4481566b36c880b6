"""Requests and replies in Lambda's HTTP format (payload 2.0), and the one map from errors to HTTP."""

import gzip
import json
from base64 import b64decode, b64encode
from collections.abc import Mapping
from typing import Any, NamedTuple

from runcap import errors
from runcap.telemetry import logger

LambdaEvent = Mapping[str, Any]
LambdaReply = dict[str, Any]
MAX_REPLY_BYTES = 6_000_000

_STATUS: dict[type, tuple[int, str]] = {
    errors.Invalid: (400, "invalid"),
    errors.Unauthorized: (401, "unauthorized"),
    errors.Refused: (402, "refused"),
    errors.Forbidden: (403, "forbidden"),
    errors.NotFound: (404, "not_found"),
    errors.Conflict: (409, "conflict"),
    errors.TooLarge: (413, "too_large"),
    errors.Busy: (429, "busy"),
    errors.N8nUnknown: (502, "n8n_unknown"),
    errors.ProviderUnreachable: (502, "provider_unreachable"),
    errors.Unavailable: (503, "unavailable"),
    errors.ProviderSilent: (504, "provider_silent"),
}


class Problem(NamedTuple):
    """An error as HTTP gives it."""

    status: int
    code: str
    message: str

    @classmethod
    def of(cls, error: Exception) -> "Problem":
        """Translate an error. One that is runcap's own fault is logged."""
        known = (_STATUS[kind] for kind in type(error).__mro__ if kind in _STATUS)
        status, code = next(known, (500, "internal"))
        if status in (500, 503):
            logger().exception("A request failed")
        return cls(status, code, "runcap failed. Its log has the cause." if status == 500 else str(error))

    @property
    def body(self) -> dict[str, Any]:
        """The JSON to reply with."""
        return {"error": {"code": self.code, "message": self.message}}


def json_reply(status: int, body: Any, **headers: str) -> LambdaReply:
    """A reply with a JSON body."""
    return {
        "statusCode": status,
        "headers": {"content-type": "application/json", **headers},
        "body": json.dumps(body),
    }


def fitted(reply: LambdaReply) -> LambdaReply:
    """The reply, gzipped if Lambda could not return it as it is."""
    body = reply.get("body") or ""
    # Lambda counts the body as a JSON string, with each of its quotes escaped.
    if (
        reply.get("isBase64Encoded")
        or len(body) < MAX_REPLY_BYTES // 6
        or len(json.dumps(body)) < MAX_REPLY_BYTES
    ):
        return reply
    packed = b64encode(gzip.compress(body.encode(), 6)).decode()
    if len(packed) > MAX_REPLY_BYTES:
        raise errors.TooLarge("The reply is too large, even gzipped. Ask for less, such as fewer days.")
    return reply | {
        "headers": reply["headers"] | {"content-encoding": "gzip"},
        "body": packed,
        "isBase64Encoded": True,
    }


def body_bytes(event: LambdaEvent) -> bytes:
    """The request's body."""
    body: str = event.get("body") or ""
    return b64decode(body) if event.get("isBase64Encoded") else body.encode(errors="replace")


def json_object(event: LambdaEvent) -> dict[str, Any]:
    """The request's body, which must be a JSON object."""
    try:
        body = json.loads(body_bytes(event) if event.get("isBase64Encoded") else event.get("body") or "")
    except RecursionError:
        raise errors.Invalid("The body's JSON is nested too deeply.") from None
    except ValueError as error:
        raise errors.Invalid(f"The body is not JSON: {error}.") from None
    if not isinstance(body, dict):
        raise errors.Invalid("The body must be a JSON object.")
    return body


def bearer(event: LambdaEvent) -> str:
    """The key in the Authorization header, or ""."""
    scheme, _, secret = event["headers"].get("authorization", "").strip().partition(" ")
    return str(secret.strip()) if scheme.lower() == "bearer" else ""


def method_of(event: LambdaEvent) -> str:
    """The request's method."""
    return str(event["requestContext"]["http"]["method"])
