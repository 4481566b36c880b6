"""`kill -9` of `runcap local`, at random moments under mixed load."""

import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from itertools import count
from random import Random
from threading import Event

import httpx
import pytest

from runcap_cli.local.server import Server
from runcap_cli.standin import nodes
from runcap_cli.standin.api import Api
from runcap_cli.standin.engine import Engine
from tests.support.local import eventually
from tests.support.process import LocalProcess
from tests.support.providers import Providers

KILLS = 50
CLIENTS = 6
CONFIG = """
defaults: {max_cost: 100000}
budgets: [{period: month, max_cost: 1000000}]
prices: {services: {dime: {per_call: 0.1}}}
providers: {openai: {url: 'UPSTREAM'}}
"""


def every(local, path, limit):
    cursor = ""
    while cursor is not None:
        page = local.operator.get(path, params={"cursor": cursor, "limit": limit}).raise_for_status().json()
        yield from page["data"]
        cursor = page["next_cursor"]


def test_no_answered_step_is_lost_or_doubled_in_fifty_kills(tmp_path):
    engine, providers, serving, done = Engine(), Providers(latency=5), Event(), Event()
    engine.add("flow", nodes.wait(3_600_000))
    logged, called, numbers = [], [], count()

    def work(seed):
        random, execution = Random(seed), engine.start("flow")
        while serving.wait() and not done.is_set():
            if random.random() < 0.02:
                execution.status, execution.stopped_at = "success", engine.world.now()
                execution = engine.start("flow")
            with suppress(httpx.TransportError):
                kind = random.choice(["log", "log", "repeat", "gate", "gate", "read"])
                if kind == "gate":
                    assert local.chat(execution).status_code == 200
                    called.append(execution.id)
                elif kind == "read":
                    local.get("/runs", limit=5)
                else:
                    key = f"again-{execution.id}" if kind == "repeat" else f"step-{next(numbers)}"
                    assert local.log(execution, key).status_code == 201
                    logged.append(key)

    with Server(Api(engine)) as n8n, Server(providers) as upstream, LocalProcess(tmp_path, n8n.url) as local:
        (tmp_path / "runcap.yaml").write_text(CONFIG.replace("UPSTREAM", upstream.url))
        first, random = dict(local.start().variables), Random(0)
        with ThreadPoolExecutor(CLIENTS) as pool:
            workers = [pool.submit(work, seed) for seed in range(CLIENTS)]
            try:
                for _ in range(KILLS):
                    serving.set()
                    time.sleep(random.uniform(0.2, 1.2))
                    local.kill()
                    serving.clear()
                    assert local.start().variables == first
            finally:
                done.set()
                serving.set()
            for worker in workers:
                worker.result()

        def totals():
            runs, (report,) = (
                list(every(local, "/runs", 200)),
                local.get("/reports", by="workflow", **{"from": "2020-01-01"}),
            )
            tallies = sum(run["cost_consumed"] or 0 for run in runs), sum(run["steps"] for run in runs)
            return runs if tallies == (pytest.approx(report["cost"]), report["steps"]) else None

        runs = eventually(totals, seconds=60, pause=1)
        steps = [step for run in runs for step in every(local, f"/runs/{run['id']}/steps", 1000)]
        engine.kill()
    print(
        f"{KILLS} kills: {len(set(logged))} logs and {len(called)} gate calls answered, in {len(runs)} runs"
    )
    stored = Counter(step["node_name"] for step in steps if step["kind"] == "service")
    assert (set(logged) - stored.keys(), set(stored.values())) == (set(), {1})
    at_gate = [step for step in steps if step["kind"] == "gate"]
    assert Counter(called) <= Counter(step["execution_id"] for step in at_gate if step["basis"] == "priced")
    assert len(called) <= len(providers.paid_at) <= len(at_gate) <= len(providers.paid_at) + KILLS * CLIENTS
    assert (len(steps), len(called) > KILLS) == (sum(run["steps"] for run in runs), True)
