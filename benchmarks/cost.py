"""The AWS bill, from the calls and item sizes of whole runs played through the built functions."""

from collections import Counter
from typing import NamedTuple

from benchmarks import bodies, prices
from benchmarks.baseline.stack import BaselineStack
from benchmarks.billed import TICK, Billed, scaled
from benchmarks.stack import CONFIG
from benchmarks.sweep import SCHEDULE
from runcap.domain.money import DOLLAR
from runcap.domain.units import MINUTE, SECOND
from runcap.usecases import budgets
from runcap_cli.local.server import Server
from tests.support.providers import Providers, price


class Load(NamedTuple):
    steps: int  # in a run
    runs: int  # at once, which is also the size of the stream's batches
    at_gate: bool = False

    @property
    def step_ms(self):
        return MODEL_MS if self.at_gate else SECOND

    @property
    def step_cost(self):
        return price(bodies.MODEL) if self.at_gate else bodies.STEP_COST


LOADS = (
    *(Load(*each, at_gate=True) for each in ((3, 1), (3, 20), (20, 20))),
    *(Load(*each) for each in ((5, 20), (20, 1), (20, 20), (100, 20), (1000, 1))),
)
MODEL_MS = 10 * SECOND
REQUEST = bodies.encoded(bodies.chat_request(10_000))
KEPT_MONTHS = 39 / 30  # the default retention, and the days that a run's parts outlast it by
IDLE_MINUTES = 60
BASELINE_LOGS = 50
MILLION = 10**6


def _take_step(stack, load, execution):
    if load.at_gate:
        called = stack.invoke("steps", "Gate", stack.gate_event(execution, REQUEST), MODEL_MS)
        assert called.reply["statusCode"] == 200
    else:
        stack.invoke("steps", "Logs", stack.log_event(execution)).data(201)


def _play(stack, load):
    executions = [stack.start() for _ in range(load.runs)]
    for step in range(load.steps):
        for execution in executions:
            _take_step(stack, load, execution)
        for _ in range(load.step_ms // TICK):
            stack.tick()
        if step == load.steps // 2:
            stack.invoke("busy_sweep", "Reconciler", SCHEDULE)
    for execution in executions:
        if not load.at_gate:
            body = {"external_execution_id": execution.id, "result_payload": {"done": True}}
            event = bodies.machine_event(stack.keys["machine"], execution.id, "complete", body)
            stack.invoke("ends", "Terminate", event).data(200)
        execution.status, execution.stopped_at = "success", stack.clock
    stack.settle()
    if any(stack.run_of(execution).outcome is None for execution in executions):
        # Past its early looks, a run's end is found by the sweep. All of that sweep is billed to the runs.
        stack.invoke("ends", "Reconciler", SCHEDULE)
        stack.settle()
    stack.invoke("idle_sweep", "Reconciler", SCHEDULE)
    for execution in executions:
        assert stack.run_of(execution).state == "completed"
        stack.check_ledger(execution, load.steps, load.step_cost)


def _per_million_steps(stack, load):
    stack.bill.clear()
    stored_before = stack.stored_bytes()
    _play(stack, load)
    sweep = stack.bill.pop("busy_sweep") - stack.bill.pop("idle_sweep")
    total = sum(stack.bill.values(), scaled(sweep, load.steps * load.step_ms / MINUTE))
    total["Storage"] = (
        (stack.stored_bytes() - stored_before) / prices.GB * prices.STORED_GB_MONTH * KEPT_MONTHS
    )
    return load._asdict() | {"services": scaled(total, MILLION / (load.steps * load.runs))}


def _under_load():
    warming = Load(2, 1), Load(2, 1, at_gate=True)  # so that no cold start is billed
    with (
        Server(Providers()) as provider,
        Billed(CONFIG | {"providers": {"openai": {"url": provider.url}}}) as stack,
    ):
        stack.add_model_node()
        found = [_per_million_steps(stack, load) for load in (*warming, *LOADS)]
        (standing,) = budgets.statuses(stack.app, stack.app.cache.config())
    spent = sum(load.steps * load.runs * load.step_cost for load in (*warming, *LOADS))
    assert standing.spent == spent * DOLLAR, "the roll-up differs from the ledger"
    return found[len(warming) :]


def _at_rest():
    with Billed() as stack:
        for minute in range(1 + IDLE_MINUTES):
            # The schedule is not punctual. Just over a minute lets every cache of a minute run out.
            stack.clock += MINUTE + 1
            for name in ("Reconciler", "Alerts"):
                stack.invoke("warm" if minute else "cold", name, SCHEDULE)
    month = scaled(stack.bill["warm"], prices.MINUTES_A_MONTH / IDLE_MINUTES)
    return month + Counter(prices.standing_charges())


def _baseline(size):
    bill = Counter()
    with BaselineStack() as stack, stack.function() as logs:
        logs(stack.log_event(size))
        stack.cloud.take_counts()
        for _ in range(BASELINE_LOGS):
            cpu_ms = logs(stack.log_event(size)).total_ms
            bill.update(prices.invocation("Logs", cpu_ms, stack.cloud.take_counts()))
        stack.check_ledger(1 + BASELINE_LOGS)
    return +scaled(bill, MILLION / BASELINE_LOGS)


def measure():
    baseline = {name: _baseline(bodies.SIZES[name]) for name in ("1 KB", "50 KB")}
    return {"per_million": _under_load(), "baseline_per_million": baseline, "month_at_rest": _at_rest()}
