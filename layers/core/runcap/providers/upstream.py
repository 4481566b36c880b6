"""Passes a request to a provider, and its reply back."""

from collections.abc import Callable, Mapping
from typing import NamedTuple

import httpx

from runcap.domain.provider_apis import join_url
from runcap.domain.units import SECOND
from runcap.errors import ProviderSilent, ProviderUnreachable

MAX_REPLY_BYTES = 64_000_000

_HOP_BY_HOP = {"connection", "keep-alive", "te", "trailer", "transfer-encoding", "upgrade", "content-length"}
_NOT_SENT = _HOP_BY_HOP | {"host", "accept-encoding", "expect", "forwarded", "proxy-authorization", "cookie"}
_NOT_SENT_PREFIXES = ("x-forwarded-", "x-amzn-", "x-http-method", "x-method-override")
_NOT_RETURNED = _HOP_BY_HOP | {"content-encoding", "set-cookie"}


class ProviderReply(NamedTuple):
    """A provider's reply, read whole."""

    status: int
    headers: dict[str, str]
    body: bytes


class Upstream:
    """Every provider, behind one pool of connections."""

    def __init__(self, transport: httpx.BaseTransport, now: Callable[[], int], timeout: int) -> None:
        # A transport and not a client: no cookie jar shared by callers, no redirects, and no logged URL.
        self._transport, self._now, self._timeout = transport, now, timeout

    def send(
        self, method: str, base: str, path: str, query: str, headers: Mapping[str, str], body: bytes
    ) -> ProviderReply:
        """Make the call. The two errors tell one that never left from one whose reply was lost."""
        sent = [
            (name.encode(), value.encode(errors="replace"))
            for name, value in headers.items()
            if name not in _NOT_SENT and not name.startswith(_NOT_SENT_PREFIXES)
        ]
        request = httpx.Request(
            method,
            join_url(base, path) + (f"?{query}" if query else ""),
            headers=[*sent, (b"accept-encoding", b"gzip")],
            content=body,
            extensions={"timeout": httpx.Timeout(self._timeout / SECOND, connect=10).as_dict()},
        )
        # httpx's messages can quote the URL, whose query may hold a key. Only the error's kind is passed on.
        try:
            return self._read(self._now() + self._timeout, self._transport.handle_request(request))
        except (
            httpx.ConnectError,
            httpx.ConnectTimeout,
            httpx.PoolTimeout,
            httpx.LocalProtocolError,
        ) as error:
            raise ProviderUnreachable(f"The provider cannot be reached ({type(error).__name__}).") from None
        except httpx.HTTPError as error:
            raise ProviderSilent(f"The provider's reply was lost ({type(error).__name__}).") from None

    def _read(self, deadline: int, reply: httpx.Response) -> ProviderReply:
        body = bytearray()
        try:
            for chunk in reply.iter_bytes():
                body += chunk
                if self._now() > deadline or len(body) > MAX_REPLY_BYTES:
                    raise ProviderSilent("The provider's reply went on past the gate's limits.")
        finally:
            reply.close()
        headers = {name: value for name, value in reply.headers.items() if name not in _NOT_RETURNED}
        return ProviderReply(reply.status_code, headers, bytes(body))
