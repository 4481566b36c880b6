"""The time of a gate call on `runcap local` with one budget, and with 200 budgets and 10,000 end users."""

import asyncio
from functools import partial
from statistics import median

from benchmarks.local_site import CLIENTS, open_site, side_by_side
from benchmarks.stack import CONFIG, WORKFLOW

USERS = 10_000
ROUNDS = 7
CALLS_PER_RUN = 50
PER_USER = {"workflow": WORKFLOW, "period": "month", "max_cost": 1000, "per": "sessionId"}
OTHERS = [{"workflow": f"other{number}", "period": "day", "max_cost": 5} for number in range(199)]


async def _a_call_for_each(site, post, users):
    return [seconds for _ in range(users) for seconds in await site.run(post)]


async def _round(site):
    """One client, so that the figure is a call's own time and not its wait behind others."""
    result = await side_by_side(site.gate, partial(site.run, calls=CALLS_PER_RUN), clients=1)
    await asyncio.sleep(0.5)
    return result["median_ms"]


async def _measure():
    async with (
        open_site(CONFIG | {"budgets": [PER_USER]}) as few,
        open_site(CONFIG | {"budgets": [PER_USER, *OTHERS]}) as many,
    ):
        await side_by_side(many.gate, partial(_a_call_for_each, many, users=USERS // CLIENTS))
        await many.check_every_call_is_stored(USERS)
        while await asyncio.to_thread(many.local.get, "/runs", state="live", limit=1):
            await asyncio.sleep(2)
        rounds = [(await _round(few), await _round(many)) for _ in range(1 + ROUNDS)][1:]
        budgets = await asyncio.to_thread(many.local.get, "/budgets")
    return {
        "one_ms": median(one for one, _ in rounds),
        "many_ms": median(more for _, more in rounds),
        "budgets": len(budgets),
        "end_users": budgets[0]["end_users_seen"],
    }


def measure():
    return asyncio.run(_measure())
