"""`runcap local` against LiteLLM's proxy, in turns on one mock provider, and with many slow calls at once."""

import asyncio
import time
from functools import partial
from statistics import median

from benchmarks import wire
from benchmarks.bodies import SIZES, chat_request, encoded
from benchmarks.gate import LITELLM_KEY, cpu_ms, litellm
from benchmarks.local_site import open_site, side_by_side, timed

ROUNDS = 5
ROUND_SECONDS = 2
SLOW_CALLS = 500
SLOW_SECONDS = 10
REQUESTS = {name: chat_request(size) for name, size in SIZES.items()}
REQUESTS["1 KB, streamed"] = REQUESTS["1 KB"] | {"stream": True, "stream_options": {"include_usage": True}}


async def _round(connect, work, pid=None):
    cpu_before = cpu_ms(pid) if pid else 0
    result = await side_by_side(connect, partial(work, until=time.monotonic() + ROUND_SECONDS))
    await asyncio.sleep(0.7 if pid else 0)  # so that what it does after its replies counts against it alone
    return result | {"cpu_ms": (cpu_ms(pid) - cpu_before) / result["calls"] if pid else 0}


async def _against_litellm():
    results, answered = {}, 0
    async with open_site() as site:
        with litellm(site.provider_url) as (proxy, pid):
            for name, request in REQUESTS.items():
                body, site.streams = encoded(request), "stream" in request
                plain = partial(timed, path="/v1/chat/completions", body=body)
                sides = {
                    "direct": (partial(wire.connected, site.provider_url, "key"), plain),
                    "litellm": (
                        partial(wire.connected, str(proxy.base_url).rstrip("/"), LITELLM_KEY),
                        plain,
                        pid,
                    ),
                    "runcap": (site.gate, partial(site.run, body=body), site.local.process.pid),
                }
                rounds = [
                    {side: await _round(*how) for side, how in sides.items()} for _ in range(1 + ROUNDS)
                ]
                answered += sum(each["runcap"]["calls"] for each in rounds)
                results[name] = {
                    side: {
                        figure: median(each[side][figure] for each in rounds[1:])
                        for figure in rounds[0][side]
                    }
                    for side in sides
                }
        await site.check_every_call_is_stored(answered)
    return results


async def _slow_calls():
    async with open_site() as site:
        site.provider_seconds, most = SLOW_SECONDS, 0
        calls = asyncio.create_task(side_by_side(site.gate, site.run, SLOW_CALLS))
        while site.in_flight < SLOW_CALLS and not calls.done():
            await asyncio.sleep(0.05)
        most = site.in_flight
        async with wire.connected(site.local.url, site.local.variables["RUNCAP_MACHINE_KEY"]) as post:
            log = b'{"external_execution_id": "1", "worker_type": "internal"}'
            logs = await timed(post, "/api/machine/workflow-executions/none/logs", log, calls=50)
        await calls
        await site.check_every_call_is_stored(SLOW_CALLS)
        return {"at_once": most, "peak_mb": site.memory_mb("VmHWM"), "log_median_ms": 1000 * median(logs)}


def measure():
    return {"sizes": asyncio.run(_against_litellm()), "slow": asyncio.run(_slow_calls())}
