"""What the gate of `runcap local` adds to a stream's first chunk, and its memory over a long stream."""

import asyncio
import json
import time
from statistics import median

import httpx

from benchmarks.bodies import MODEL
from benchmarks.local_site import open_site
from runcap_cli.local.server import Response, Server

CALLS = 300
LENGTHS = (1000, 100_000, 1_000_000)  # in events, each as large as one of OpenAI's
WORD = b'data: {"choices":[{"delta":{"content":"word"}}],"usage":null,"padding":"%s"}\n\n' % (b"x" * 250)
USAGE = b'data: {"choices":[],"usage":{"prompt_tokens":10,"completion_tokens":10}}\n\ndata: [DONE]\n\n'
EVENTS_IN_A_CHUNK = 50


def _provider(request):
    def chunks():
        yield WORD
        time.sleep(0.005)
        for _ in range(json.loads(request.body)["events"] // EVENTS_IN_A_CHUNK):
            yield WORD * EVENTS_IN_A_CHUNK
        yield USAGE

    return Response(200, [("content-type", "text/event-stream")], chunks())


def _stream(http, url, events=0):
    """The milliseconds to its first chunk, and its size."""
    body = {"model": MODEL, "stream": True, "max_tokens": 10, "events": events}
    began = time.perf_counter()
    with http.stream("POST", f"{url}/v1/chat/completions", json=body) as reply:
        chunks = reply.raise_for_status().iter_raw()
        size = len(next(chunks))
        first_ms = 1000 * (time.perf_counter() - began)
        return first_ms, size + sum(map(len, chunks))


def _measure(site, direct_url):
    gate_url = f"{site.local.variables['RUNCAP_GATE_URL']}/{site.new_subject()}/openai"
    with httpx.Client(trust_env=False, timeout=600) as http:
        pairs = [(_stream(http, direct_url)[0], _stream(http, gate_url)[0]) for _ in range(20 + CALLS)][20:]
        added = sorted(gated - direct for direct, gated in pairs)
        lengths = []
        for events in LENGTHS:
            size = _stream(http, gate_url, events)[1]
            lengths.append({"events": events, "stream_mb": size / 10**6, "peak_mb": site.memory_mb("VmHWM")})
    return {"added_ms": median(added), "added_p99_ms": added[CALLS * 99 // 100], "lengths": lengths}


async def _with_site():
    with Server(_provider) as provider:
        async with open_site(provider_url=provider.url) as site:
            figures = await asyncio.to_thread(_measure, site, provider.url)
            await site.check_every_call_is_stored(20 + CALLS + len(LENGTHS))
            return figures


def measure():
    return asyncio.run(_with_site())
