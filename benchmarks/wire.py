"""Clients and mock servers on bare sockets, which leave nearly all the processor to what is measured."""

import asyncio
import json
import re
from contextlib import asynccontextmanager, suppress
from urllib.parse import urlsplit


async def _read_message(reader):
    head = await reader.readuntil(b"\r\n\r\n")
    length = re.search(rb"(?i)\r\ncontent-length: (\d+)", head)
    if re.search(rb"(?i)\r\ntransfer-encoding: chunked", head):
        return head, await reader.readuntil(b"\r\n0\r\n\r\n")
    return head, await reader.readexactly(int(length[1]) if length else 0)


async def _write_reply(writer, reply):
    if isinstance(reply, dict):
        body = json.dumps(reply).encode()
        head = b"HTTP/1.1 200 OK\r\ncontent-type: application/json\r\ncontent-length: %d\r\n\r\n" % len(body)
        writer.write(head + body)
        return
    writer.write(b"HTTP/1.1 200 OK\r\ncontent-type: text/event-stream\r\ntransfer-encoding: chunked\r\n\r\n")
    for event in reply:
        writer.write(b"%x\r\n%s\r\n" % (len(event), event))
        await asyncio.sleep(0)
    writer.write(b"0\r\n\r\n")


@asynccontextmanager
async def serving(answer):
    """Its URL. `answer` takes a request's target, and gives the JSON to reply with, or a list of events."""
    writers = set()

    async def converse(reader, writer):
        writers.add(writer)
        with suppress(asyncio.IncompleteReadError, asyncio.CancelledError, ConnectionError):
            while True:
                head, _ = await _read_message(reader)
                await _write_reply(writer, await answer(head.split()[1].decode()))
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
