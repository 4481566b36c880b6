"""A small HTTP server on loopback."""

from collections.abc import Callable
from contextlib import suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from threading import Thread
from typing import Any, NamedTuple

MAX_BODY_BYTES = 6 * 1024 * 1024  # Lambda's limit


class Request(NamedTuple):
    """An HTTP request, read whole."""

    method: str
    path: str
    query: str
    headers: dict[str, str]  # with names in lower case
    body: bytes


class Response(NamedTuple):
    """An HTTP reply, sent whole."""

    status: int
    headers: list[tuple[str, str]]
    body: bytes


class Server(ThreadingHTTPServer):
    """Serves `respond` from the moment it is made. A context manager."""

    request_queue_size = 512
    block_on_close = False

    def __init__(self, respond: Callable[[Request], Response], port: int = 0) -> None:
        super().__init__(("127.0.0.1", port), _Handler)
        self.respond = respond
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.closed = False
        Thread(target=self.serve_forever, args=(0.05,), daemon=True).start()

    def close(self) -> None:
        """Stop serving, on open connections too."""
        self.closed = True
        self.shutdown()
        self.server_close()

    def __exit__(self, *_: object) -> None:
        self.close()


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True
    server: Server

    def handle(self) -> None:
        with suppress(ConnectionError):  # n8n hangs up on its own call when it is stopped
            super().handle()

    def _serve(self) -> None:
        if self.server.closed:
            raise ConnectionResetError
        body = self._body()
        if len(body) > MAX_BODY_BYTES:
            self.close_connection = True
            response = Response(
                413, [("content-type", "application/json")], b'{"message":"Request Too Long"}'
            )
        else:
            path, _, query = self.requestline.split()[1].partition("?")
            headers = {name.lower(): ",".join(self.headers.get_all(name, ())) for name in self.headers}
            response = self.server.respond(Request(self.command, path, query, headers, body))
        self.send_response_only(response.status)
        for name, value in (*response.headers, ("content-length", str(len(response.body)))):
            self.send_header(name, value)
        self.end_headers()
        if self.command != "HEAD":
            self.wfile.write(response.body)

    def _body(self) -> bytes:
        if self.headers.get("transfer-encoding", "").lower() != "chunked":
            return self.rfile.read(min(int(self.headers.get("content-length") or 0), 4 * MAX_BODY_BYTES))
        body = b""
        while len(body) <= MAX_BODY_BYTES and (size := int(self.rfile.readline().split(b";")[0], 16)):
            body += self.rfile.read(size + 2)[:-2]
        self.rfile.readline()
        return body

    def __getattr__(self, name: str) -> Any:
        if name.startswith("do_"):
            return self._serve
        raise AttributeError(name)

    def log_message(self, *_: Any) -> None:
        """A gate call's path holds a key, so nothing is logged."""
