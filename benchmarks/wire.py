"""Clients and mock servers on bare sockets, which leave nearly all the processor to what is measured."""

import asyncio
import json
import re
from contextlib import asynccontextmanager, suppress
from urllib.parse import urlsplit


async def _read_message(reader):
    head = await reader.readuntil(b"\r\n\r\n")
    length = re.search(rb"(?i)\r\ncontent-length: (\d+)", head)
    return head, await reader.readexactly(int(length[1]) if length else 0)


@asynccontextmanager
async def serving(answer):
    """Its URL. `answer` takes a request's target, and gives the JSON to reply with."""
    writers = set()

    async def converse(reader, writer):
        writers.add(writer)
        with suppress(asyncio.IncompleteReadError, asyncio.CancelledError, ConnectionError):
            while True:
                head, _ = await _read_message(reader)
                body = json.dumps(await answer(head.split()[1].decode())).encode()
                writer.write(
                    b"HTTP/1.1 200 OK\r\ncontent-type: application/json\r\ncontent-length: %d\r\n\r\n%s"
                    % (len(body), body)
                )
        writers.discard(writer)
        writer.close()

    server = await asyncio.start_server(converse, "127.0.0.1", backlog=2000)
    try:
        yield f"http://127.0.0.1:{server.sockets[0].getsockname()[1]}"
    finally:
        server.close()
        for writer in list(writers):
            writer.close()


@asynccontextmanager
async def connected(url, key):
    """A function that posts a body to a path under `url`, and requires success."""
    base = urlsplit(url)
    reader, writer = await asyncio.open_connection(base.hostname, base.port)

    async def post(path, body):
        head = f"POST {base.path}{path} HTTP/1.1\r\nhost: {base.netloc}\r\nauthorization: Bearer {key}\r\n"
        writer.write(
            f"{head}content-type: application/json\r\ncontent-length: {len(body)}\r\n\r\n".encode() + body
        )
        reply = await _read_message(reader)
        assert reply[0].split()[1] in (b"200", b"201"), reply

    try:
        yield post
    finally:
        writer.close()
