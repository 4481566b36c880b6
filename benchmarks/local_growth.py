"""Whether `runcap local` slows or grows as it takes run after run, each of one gate call."""

import asyncio
import os
import time
from functools import partial
from statistics import median

from benchmarks.gate import cpu_ms
from benchmarks.local_site import CLIENTS, open_site, side_by_side

MEASURED_AT = (1000, 10_000, 100_000)
CALLS_MEASURED = 100  # in each of a round's runs
ROUNDS = 5
BATCH = 1000


async def _short_runs(site, post, runs):
    return [seconds for _ in range(runs) for seconds in await site.run(post)]


async def _until_all_have_ended(site):
    while await asyncio.to_thread(site.local.get, "/runs", state="live", limit=1):
        await asyncio.sleep(0.2)


async def _measure():
    results, runs, calls = [], 0, 0
    async with open_site() as site:
        pid = site.local.process.pid
        for wanted in MEASURED_AT:
            runs_before, cpu_before = runs, cpu_ms(pid)
            while runs < wanted:
                await side_by_side(site.gate, partial(_short_runs, site, runs=BATCH // CLIENTS))
                runs, calls = runs + BATCH, calls + BATCH
            await _until_all_have_ended(site)
            cpu_a_run = (cpu_ms(pid) - cpu_before) / (runs - runs_before)
            rounds = [
                await side_by_side(site.gate, partial(site.run, calls=CALLS_MEASURED)) for _ in range(ROUNDS)
            ]
            calls += sum(each["calls"] for each in rounds)
            results.append(
                {
                    "runs": runs,
                    "memory_mb": site.memory_mb(),
                    "median_ms": median(each["median_ms"] for each in rounds),
                    "cpu_ms_a_run": cpu_a_run,
                    "disk_mb": sum(each.stat().st_size for each in site.local.folder.glob(".runcap/*")) / 1e6,
                }
            )
            print(results[-1], flush=True)
        await site.check_every_call_is_stored(calls)
        await asyncio.to_thread(site.local.stop)
        began = time.monotonic()
        await asyncio.to_thread(site.local.start)
        return {"sizes": results, "restart_seconds": time.monotonic() - began}


def measure():
    """On one core, with its clients, so that the rest of the machine need not be idle for twenty minutes."""
    cores = os.sched_getaffinity(0)
    os.sched_setaffinity(0, {min(cores)})
    try:
        return asyncio.run(_measure())
    finally:
        os.sched_setaffinity(0, cores)
