"""An installed `runcap local`, between a mock provider and an n8n that only answers."""

import asyncio
import json
import re
import tempfile
import time
from contextlib import asynccontextmanager
from datetime import UTC, datetime
from itertools import count
from pathlib import Path
from statistics import median

from benchmarks import builds, wire
from benchmarks.bodies import MODEL, chat_request, encoded
from benchmarks.stack import CONFIG, WORKFLOW
from runcap_cli.local.server import Request
from tests.support.process import LocalProcess
from tests.support.providers import Providers

CLIENTS = 8
STREAMED_WORDS = 50
BODY = encoded(chat_request(1000))
_REPLY = json.loads(
    Providers()(Request("POST", "/v1/chat/completions", "", {}, json.dumps({"model": MODEL}))).body
)


def _event(**fields):
    chunk = {"id": "chatcmpl-1", "object": "chat.completion.chunk", "created": 1, "model": MODEL}
    return b"data: %s\n\n" % encoded(chunk | fields)


_EVENTS = [
    *[_event(choices=[{"index": 0, "delta": {"content": "word "}}])] * STREAMED_WORDS,
    _event(choices=[{"index": 0, "delta": {}, "finish_reason": "stop"}]),
    _event(choices=[], usage=_REPLY["usage"]),
    b"data: [DONE]\n\n",
]


class Site:
    def __init__(self):
        self.provider_seconds, self.paid, self.in_flight = 0, 0, 0
        self.streams = False
        self._ids, self._live = count(1), set()
        self._began = datetime.now(UTC).isoformat()

    async def as_provider(self, target):
        self.paid, self.in_flight = self.paid + 1, self.in_flight + 1
        if self.provider_seconds:
            await asyncio.sleep(self.provider_seconds)
        self.in_flight -= 1
        return _EVENTS if self.streams else _REPLY

    async def as_n8n(self, target):
        one = re.fullmatch(r"/api/v1/executions/(\d+)(\?includeData=true)?", target)
        if one:  # each is for an end user of its own
            trigger = {"data": {"main": [[{"json": {"sessionId": f"visitor-{one[1]}"}}]]}}
            data = {"data": {"executionData": {"nodeExecutionStack": [trigger]}}} if one[2] else {}
            return self._row(int(one[1])) | data
        if target.startswith(f"/api/v1/workflows/{WORKFLOW}"):
            return {"id": WORKFLOW, "nodes": [{"id": "node", "name": "Model"}]}
        return {"data": [self._row(each) for each in self._live] if "status=running" in target else []}

    def _row(self, number):
        times = dict.fromkeys(("createdAt", "startedAt", "stoppedAt"), self._began)
        status = "running" if number in self._live else "success"
        return {"id": str(number), "workflowId": WORKFLOW, "mode": "trigger", "status": status, **times}

    def new_subject(self):
        """Of an execution that is live from now on."""
        self._live.add(number := next(self._ids))
        return f"{number}~node~{WORKFLOW}"

    async def run(self, post, body=BODY, *, calls=1, until=0):
        """One execution, which calls the gate so many times, or until then. Returns how long each took."""
        subject = self.new_subject()
        try:
            return await timed(post, f"/{subject}/openai/v1/chat/completions", body, calls=calls, until=until)
        finally:
            self._live.discard(int(subject.partition("~")[0]))

    def gate(self):
        return wire.connected(self.local.variables["RUNCAP_GATE_URL"], "provider-key")

    def memory_mb(self, figure="VmRSS"):
        return (
            int(
                re.search(rf"{figure}:\s+(\d+)", Path(f"/proc/{self.local.process.pid}/status").read_text())[
                    1
                ]
            )
            / 1024
        )

    async def check_every_call_is_stored(self, calls):
        for _ in range(120):
            rows = await asyncio.to_thread(self.local.get, "/reports", **{"from": "2020-01-01"})
            if sum(row["steps"] for row in rows) == calls:
                return
            await asyncio.sleep(0.5)
        raise AssertionError(f"{calls} calls were answered, and the reports have {rows}")


async def timed(post, path, body, *, calls=1, until=0):
    seconds = []
    while len(seconds) < calls or time.monotonic() < until:
        began = time.perf_counter()
        await post(path, body)
        seconds.append(time.perf_counter() - began)
    return seconds


async def side_by_side(connect, work, clients=CLIENTS):
    """Each client does the work on a connection of its own."""

    async def client():
        async with connect() as post:
            return await work(post)

    began = time.monotonic()
    seconds = sorted(
        each for found in await asyncio.gather(*(client() for _ in range(clients))) for each in found
    )
    return {
        "calls": len(seconds),
        "per_second": len(seconds) / (time.monotonic() - began),
        "median_ms": 1000 * median(seconds),
        "p99_ms": 1000 * seconds[len(seconds) * 99 // 100],
    }


@asynccontextmanager
async def open_site(config=CONFIG, provider_url=None):
    site = Site()
    async with wire.serving(site.as_provider) as site.provider_url, wire.serving(site.as_n8n) as n8n_url:
        with (
            tempfile.TemporaryDirectory() as folder,
            LocalProcess(folder, n8n_url, builds.installed()) as site.local,
        ):
            providers = {"providers": {"openai": {"url": provider_url or site.provider_url}}}
            Path(folder, "runcap.yaml").write_text(json.dumps(config | providers))
            await asyncio.to_thread(site.local.start)
            yield site
