"""`make soak`: mixed traffic on one of runcap's two homes, checked against the sender's own books.

It passes when nothing is lost or counted twice, and no function's memory grows once it is warm.
"""

import argparse
import json
import os
import platform
import sys
import tempfile
import time
from collections import Counter, defaultdict
from contextlib import suppress
from decimal import Decimal
from itertools import count, cycle
from pathlib import Path
from threading import Lock

import httpx

from benchmarks.homes import HOMES
from runcap_cli.local.server import Server
from runcap_cli.standin import nodes
from runcap_cli.standin.api import API_KEY, Api
from runcap_cli.standin.engine import LIVE, Engine, NodeFailed
from tests.support.local import eventually
from tests.support.providers import Providers, price

SECONDS = 600
START_EVERY = 2  # seconds
MAX_LIVE = 20  # executions; on a slow machine the load waits instead of piling up
SAMPLES = 10
WARM_SAMPLE = 3  # by this one, each function has loaded what it loads on first use
MAX_GROWTH_MB = 5
DRAIN_SECONDS = 450  # a stopped run waits five minutes for its HTTP Request nodes
MODEL = "gpt-4o"
UNIT = Decimal("0.001")
CONFIG = f"""
defaults: {{max_cost: 1000}}
workflows:
  obedient: {{max_cost: 0.05}}
  deaf: {{max_cost: 0.05}}
  gate-loop: {{max_cost: 0.1}}
  hung: {{max_time: 5s}}
prices: {{services: {{metered: {{price: {UNIT}}}}}}}
budgets: [{{period: month, max_cost: 100000}}]
"""
# How each workflow's runs must end: the state, and the reason for the stop.
ENDINGS = {
    "steady": ("completed", None),
    "obedient": ("terminated", "cost"),
    "gated": ("completed", None),
    "deaf": ("terminated", "cost"),
    "gate-loop": ("terminated", "cost"),
    "unwanted": ("terminated", "operator"),
    "hung": ("terminated", "time"),
    "marathon": ("completed", None),
}


class Traffic:
    """The workflows' nodes, and a record of what each execution has spent."""

    def __init__(self, stack, web):
        self._stack, self._web, self._lock, self._numbers = stack, web, Lock(), count()
        self.spent = defaultdict(list)  # each step's cost, by execution
        self.calls, self.faults = Counter(), []

    def _post(self, kind, client, url, body, *expected):
        try:
            reply = client.post(url, json=body)
        except httpx.HTTPError as error:
            self.faults.append(f"A {kind} call failed: {error!r}")
            raise NodeFailed from error
        with self._lock:
            self.calls[kind] += 1
        if reply.status_code not in expected:
            self.faults.append(f"A {kind} call got {reply.status_code}: {reply.text[:200]}")
            raise NodeFailed
        return reply

    def _machine(self, kind, execution, action, **body):
        url = f"/api/machine/workflow-executions/none/{action}"
        body["external_execution_id"] = execution.id
        return self._post(kind, self._stack.machine, url, body, 200, 201).json()["data"]

    def log(self, execution):
        """True if the reply says to abort. Every third step is sent twice."""
        number = next(self._numbers)
        size, step = 1 + number % 9, {"worker_type": "service", "worker_slug": "metered"}
        self.spent[execution.id].append(size * UNIT)
        for kind in ("log", "repeated log") if number % 3 == 0 else ("log",):
            tally = self._machine(kind, execution, "logs", idempotency_key=number, input_size=size, **step)
            if _exact(tally["cost_consumed"]) != sum(self.spent[execution.id]):
                self.faults.append(f"Execution {execution.id} was told {tally['cost_consumed']}.")
        return tally["abort"]

    def log_and_obey(self, execution):
        if self.log(execution):
            for kind in ("terminate", "repeated terminate"):
                self._machine(kind, execution, "terminate", reason="runcap said to abort")
            raise NodeFailed

    def complete(self, execution):
        for kind in ("complete", "repeated complete"):
            self._machine(kind, execution, "complete", result_payload={"done": True})

    def ask_model(self, execution):
        url = f"{self._stack.gate_url}/{execution.id}/openai/v1/chat/completions"
        reply = self._post("gate", self._web, url, {"model": MODEL, "messages": []}, 200, 402)
        if reply.status_code == 402:
            raise NodeFailed
        self.spent[execution.id].append(price(MODEL))

    def have_terminated(self, execution):
        [run] = self._stack.get("/runs", execution=execution.id)
        for kind in ("operator's terminate", "repeated terminate"):
            self._post(kind, self._stack.operator, f"/runs/{run['id']}/terminate", {}, 200)


def _exact(number):
    return Decimal(str(number))


def add_workflows(engine, traffic, seconds):
    pause, forever = nodes.request(300), nodes.wait(3_600_000)
    engine.add("steady", *[traffic.log, pause] * 20, traffic.complete)
    engine.add("obedient", *[traffic.log_and_obey, pause] * 100)
    engine.add("gated", *[traffic.ask_model, traffic.log, pause] * 8, traffic.complete)
    engine.add("deaf", *[traffic.log, pause] * 100, forever)
    engine.add("gate-loop", *[traffic.ask_model, pause] * 100)
    engine.add("unwanted", *[traffic.log, pause] * 5, traffic.have_terminated, traffic.log, forever)
    engine.add("hung", traffic.log, forever)
    until = time.monotonic() + seconds

    def all_along(execution):
        """One run that lasts the whole soak, far past the spill into buckets."""
        while time.monotonic() < until:
            traffic.log(execution)
            pause(execution)

    engine.add("marathon", all_along, traffic.complete)


def drive(engine, stack, seconds):
    """Start runs for so long. Returns the memory samples."""
    began, samples = time.monotonic(), []
    turns = cycle(name for name in ENDINGS if name != "marathon")
    engine.start("marathon")
    while len(samples) < SAMPLES:
        if sum(execution.status in LIVE for execution in engine.history) < MAX_LIVE:
            engine.start(next(turns))
        time.sleep(START_EVERY)
        if time.monotonic() - began >= seconds * (len(samples) + 1) / SAMPLES:
            samples.append(stack.resident_mb())
            print(f"{time.monotonic() - began:.0f} s: {len(engine.history)} runs", flush=True)
    return samples


def judge_memory(samples):
    """Each function's series, from the process that grew most among those that lasted, and any faults."""
    warm, last, series = samples[WARM_SAMPLE - 1], samples[-1], {}
    for process in sorted(warm.keys() & last.keys(), key=lambda process: last[process] - warm[process]):
        growth = round(last[process] - warm[process], 1)
        series[process[0]] = {"growth": growth, "samples": [sample.get(process) for sample in samples]}
    faults = [
        f"{name} grew by {each['growth']} MB."
        for name, each in series.items()
        if each["growth"] > MAX_GROWTH_MB
    ]
    replaced = {name for sample in samples for name, _ in sample} - series.keys()
    faults += [f"No process of {name} lasted." for name in replaced]
    return dict(sorted(series.items())), faults if series else ["No function's process was found."]


def every(stack, path):
    cursor = ""
    while cursor is not None:
        page = stack.operator.get(path, params={"cursor": cursor}).raise_for_status().json()
        yield from page["data"]
        cursor = page["next_cursor"]


def audit_runs(stack, engine, traffic):
    runs = list(every(stack, "/runs"))
    if sorted(run["executions"][0]["id"] for run in runs) != sorted(each.id for each in engine.history):
        yield f"There are {len(runs)} runs for {len(engine.history)} executions."
    for run in runs:
        spent = traffic.spent[run["executions"][0]["id"]]
        if (run["state"], run["stop_reason"]) != ENDINGS.get(run["workflow_id"]):
            yield f"Run {run['id']} of {run['workflow_id']} is {run['state']} ({run['stop_reason']})."
        if (run["steps"], _exact(run["cost_consumed"])) != (len(spent), sum(spent)):
            yield f"Run {run['id']} has a tally of {run['cost_consumed']}, and spent {sum(spent)}."
        if sorted(_exact(step["cost"]) for step in every(stack, f"/runs/{run['id']}/steps")) != sorted(spent):
            yield f"Run {run['id']} lists other steps than it took."


def audit_reports(stack, engine, traffic, first_day):
    spent = defaultdict(list)
    for execution in engine.history:
        spent[execution.workflow.id] += traffic.spent[execution.id]
    expected = {workflow: (len(costs), sum(costs)) for workflow, costs in spent.items()}
    rows = stack.get("/reports", **{"from": first_day})
    reported = {row["workflow"]: (row["steps"], _exact(row["cost"])) for row in rows}
    if reported != expected:
        yield f"The report has {reported}, and {expected} was spent."


def audit_the_rest(stack, traffic, provider):
    charged = sum(cost for costs in traffic.spent.values() for cost in costs if cost == price(MODEL))
    if provider.bill != charged:
        yield f"The provider billed {provider.bill}, and the gate answered for {charged}."
    if stack.has_dead_letters():
        yield "The dead-letter queue is not empty."
    yield from (f"A function logged {line[:300]}" for line in stack.log_lines() if '"level":"ERROR"' in line)


def soak(stack, engine, traffic, provider, seconds):
    first_day = time.strftime("%Y-%m-%d", time.gmtime())
    add_workflows(engine, traffic, seconds)
    memory, faults = judge_memory(drive(engine, stack, seconds))
    eventually(lambda: all(each.status not in LIVE for each in engine.history), DRAIN_SECONDS, pause=1)
    eventually(lambda: not stack.get("/runs", state="live"), DRAIN_SECONDS, pause=1)
    with suppress(AssertionError):  # the roll-up trails the ledger; if it never agrees, the audit says how
        eventually(lambda: not any(audit_reports(stack, engine, traffic, first_day)), DRAIN_SECONDS, pause=1)
    faults += [
        *traffic.faults,
        *audit_runs(stack, engine, traffic),
        *audit_reports(stack, engine, traffic, first_day),
        *audit_the_rest(stack, traffic, provider),
    ]
    return {
        "seconds": seconds,
        "on": f"{stack.name}, {platform.system()} {platform.machine()}, {os.cpu_count()} cores",
        "runs": dict(Counter(execution.workflow.id for execution in engine.history)),
        "calls": dict(sorted(traffic.calls.items())),
        "steps": sum(map(len, traffic.spent.values())),
        "steps_in_longest_run": max(map(len, traffic.spent.values())),
        "cost": float(sum(map(sum, traffic.spent.values()))),
        "resident_mb": memory,
        "faults": faults,
    }


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("home", choices=HOMES)
    parser.add_argument("--seconds", type=int, default=SECONDS, help=f"only {SECONDS} keeps its result")
    options, engine, provider = parser.parse_args(), Engine(), Providers(latency=100)
    with (
        tempfile.TemporaryDirectory() as folder,
        Server(Api(engine)) as n8n,
        Server(provider) as upstream,
        HOMES[options.home](folder, n8n.url, N8N_API_KEY=API_KEY) as stack,
        httpx.Client(trust_env=False, timeout=60) as web,
    ):
        stack.configure(f"{CONFIG}providers: {{openai: {{url: '{upstream.url}'}}}}")
        result = soak(stack, engine, Traffic(stack, web), provider, options.seconds)
    text = json.dumps(result, indent=1)
    print(text)
    if options.seconds == SECONDS:
        Path(__file__).with_name(f"soak_{options.home}.json").write_text(f"{text}\n")
    sys.exit(bool(result["faults"]))


if __name__ == "__main__":
    main()
