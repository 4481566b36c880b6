"""Serves a plain function over HTTP, with uvicorn."""

import asyncio
import socket
from collections.abc import Awaitable, Callable, Iterator
from concurrent.futures import Executor, ThreadPoolExecutor
from threading import Thread
from typing import Any, NamedTuple, Self

import uvicorn

MAX_BODY_BYTES = 64_000_000
MAX_THREADS = 2000
# Longer than any client keeps an idle connection, so that it is never closed under a request on its way.
KEEP_ALIVE_SECONDS = 620

Message = dict[str, Any]


class Request(NamedTuple):
    """An HTTP request, read whole."""

    method: str
    path: str
    query: str
    headers: dict[str, str]  # with names in lower case
    body: bytes
    has_gone: Callable[[], bool] = lambda: False  # whether the client has hung up


class Response(NamedTuple):
    """An HTTP reply. A body that is an iterator is sent piece by piece, and is always run to its end."""

    status: int
    headers: list[tuple[str, str]]
    body: bytes | Iterator[bytes]


_TOO_LARGE = Response(
    413,
    [("content-type", "application/json"), ("connection", "close")],
    b'{"error": {"code": "too_large", "message": "The request is over %d MB."}}' % (MAX_BODY_BYTES // 10**6),
)


def listen(host: str, port: int) -> socket.socket:
    """A socket that is already taking connections, so that its port is known."""
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    return socket.create_server((host, port), family=family, backlog=MAX_THREADS)


class Server:
    """Serves `respond` from the moment it is made. A context manager.

    `respond` may block, so it runs in a thread: one of the executor that `executor_for` names, if any.
    """

    def __init__(
        self,
        respond: Callable[[Request], Response],
        listener: socket.socket | None = None,
        executor_for: Callable[[Request], Executor | None] = lambda request: None,
    ) -> None:
        self.respond, self._executor_for = respond, executor_for
        self._threads = ThreadPoolExecutor(MAX_THREADS)
        listener = listener or listen("127.0.0.1", 0)
        self.url = f"http://127.0.0.1:{listener.getsockname()[1]}"
        config = uvicorn.Config(
            self._serve,
            interface="asgi3",
            lifespan="off",
            ws="none",
            backlog=MAX_THREADS,
            timeout_keep_alive=KEEP_ALIVE_SECONDS,
            # A gate call's path holds a key, so no request is logged.
            access_log=False,
            log_config=None,
            server_header=False,
            date_header=False,
            proxy_headers=False,
        )
        self._uvicorn = uvicorn.Server(config)
        self._thread = Thread(target=self._uvicorn.run, args=([listener],), daemon=True)
        self._thread.start()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self, patience_seconds: float = 0) -> None:
        """Stop serving. Requests that are under way get this long to be answered."""
        self._uvicorn.should_exit = True
        self._thread.join(patience_seconds)
        self._uvicorn.force_exit = True
        self._thread.join()
        self._threads.shutdown(wait=False)

    async def _serve(
        self,
        scope: Message,
        receive: Callable[[], Awaitable[Message]],
        send: Callable[[Message], Awaitable[None]],
    ) -> None:
        headers = _joined(scope["headers"])
        try:
            body = await _read_body(receive, declared=int(headers.get("content-length", 0)))
        except ConnectionAbortedError:
            return
        path, query = scope["raw_path"].decode("latin-1"), scope["query_string"].decode("latin-1")
        # All that can still arrive is word that the client has gone, or that the reply has been sent.
        end = asyncio.ensure_future(receive())
        request = Request(scope["method"], path, query, headers, body or b"", end.done)
        loop, executor = asyncio.get_running_loop(), self._executor_for(request) or self._threads
        response = _TOO_LARGE if body is None else await loop.run_in_executor(executor, self.respond, request)

        sent = [(name.encode(), value.encode()) for name, value in response.headers]
        if isinstance(response.body, bytes):
            sent.append((b"content-length", b"%d" % len(response.body)))
        await send({"type": "http.response.start", "status": response.status, "headers": sent})
        if isinstance(response.body, bytes):
            await send({"type": "http.response.body", "body": response.body})
            return
        while (chunk := await loop.run_in_executor(executor, next, response.body, None)) is not None:
            await send({"type": "http.response.body", "body": chunk, "more_body": True})
        await send({"type": "http.response.body"})


def _joined(pairs: list[tuple[bytes, bytes]]) -> dict[str, str]:
    headers: dict[str, str] = {}
    for raw_name, raw_value in pairs:
        name, value = raw_name.decode("latin-1"), raw_value.decode("latin-1")
        separator = "; " if name == "cookie" else ","
        headers[name] = headers[name] + separator + value if name in headers else value
    return headers


async def _read_body(receive: Callable[[], Awaitable[Message]], declared: int) -> bytes | None:
    """None if it is too large."""
    chunks, size = [], 0
    while max(size, declared) <= MAX_BODY_BYTES:
        message = await receive()
        if message["type"] == "http.disconnect":
            raise ConnectionAbortedError
        chunks.append(message["body"])
        size += len(message["body"])
        if not message["more_body"] and size <= MAX_BODY_BYTES:
            return b"".join(chunks)
    return None
