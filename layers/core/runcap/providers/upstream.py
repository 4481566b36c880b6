"""Passes a request to a provider, and its reply back."""

from collections.abc import Callable, Iterator
from typing import NamedTuple

import httpx

from runcap.domain.provider_apis import join_url
from runcap.domain.units import SECOND
from runcap.errors import ProviderSilent, ProviderUnreachable
from runcap.providers.routes import ProviderRequest

# A reply that gives its length, and is no longer than this, is at hand. Passing it on whole is quickest.
MAX_WHOLE_BYTES = 1_000_000

_HOP_BY_HOP = {"connection", "keep-alive", "te", "trailer", "transfer-encoding", "upgrade", "content-length"}
_NOT_SENT = _HOP_BY_HOP | {"host", "accept-encoding", "expect", "forwarded", "proxy-authorization", "cookie"}
_NOT_SENT_PREFIXES = ("x-forwarded-", "x-amzn-", "x-http-method", "x-method-override")
_NOT_RETURNED = _HOP_BY_HOP | {"content-encoding", "set-cookie"}


class ProviderReply(NamedTuple):
    """A reply. A body that is an iterator must be run to its end, and can raise `ProviderSilent`."""

    status: int
    headers: dict[str, str]
    body: bytes | Iterator[bytes]

    @property
    def is_success(self) -> bool:
        """The provider took the request."""
        return 200 <= self.status < 300


def whole(body: bytes | Iterator[bytes]) -> bytes:
    """All of a body, once it has come."""
    return body if isinstance(body, bytes) else b"".join(body)


class Upstream:
    """Every provider, behind one pool of connections."""

    def __init__(self, transport: httpx.BaseTransport, now: Callable[[], int], timeout: int) -> None:
        # A transport and not a client: no cookie jar shared by callers, no redirects, and no logged URL.
        self._transport, self._now, self._timeout = transport, now, timeout

    def send(self, base: str, request: ProviderRequest) -> ProviderReply:
        """Make the call. The two errors tell one that never left from one whose reply was lost."""
        method, path, query, headers, body = request
        sent = [
            (name.encode(), value.encode(errors="replace"))
            for name, value in headers.items()
            if name not in _NOT_SENT and not name.startswith(_NOT_SENT_PREFIXES)
        ]
        # httpx's messages can quote the URL, whose query may hold a key. Only the error's kind is passed on.
        try:
            outgoing = httpx.Request(
                method,
                join_url(base, path) + (f"?{query}" if query else ""),
                headers=[*sent, (b"accept-encoding", b"gzip")],
                content=body,
                extensions={"timeout": httpx.Timeout(self._timeout / SECOND, connect=10).as_dict()},
            )
            deadline, reply = self._now() + self._timeout, self._transport.handle_request(outgoing)
        except (
            httpx.ConnectError,
            httpx.ConnectTimeout,
            httpx.PoolTimeout,
            httpx.LocalProtocolError,
            httpx.InvalidURL,
        ) as error:
            raise ProviderUnreachable(f"The provider cannot be reached ({type(error).__name__}).") from None
        except httpx.HTTPError as error:
            raise _lost(error) from None
        returned = {name: value for name, value in reply.headers.items() if name not in _NOT_RETURNED}
        chunks = self._chunks(deadline, reply)
        return ProviderReply(reply.status_code, returned, whole(chunks) if _is_at_hand(reply) else chunks)

    def _chunks(self, deadline: int, reply: httpx.Response) -> Iterator[bytes]:
        try:
            for chunk in reply.iter_bytes():
                if self._now() > deadline:
                    raise ProviderSilent("The provider's reply went on past the gate's time limit.")
                yield chunk
        except httpx.HTTPError as error:
            # An error costs nothing, however much of its text arrives.
            if reply.is_success:
                raise _lost(error) from None
        finally:
            reply.close()


def _is_at_hand(reply: httpx.Response) -> bool:
    length = reply.headers.get("content-length", "")
    is_short = length.isdecimal() and int(length) <= MAX_WHOLE_BYTES
    is_a_stream = reply.headers.get("content-type", "").startswith(("text/event-stream", "audio/"))
    return not reply.is_success or (is_short and not is_a_stream)


def _lost(error: httpx.HTTPError) -> ProviderSilent:
    return ProviderSilent(f"The provider's reply was lost ({type(error).__name__}).")
