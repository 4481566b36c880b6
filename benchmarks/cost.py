"""The AWS bill, from the calls and item sizes of whole runs played through the built functions."""

from collections import Counter, defaultdict
from functools import cache

from benchmarks import bodies, prices
from benchmarks.baseline.stack import BaselineStack
from benchmarks.stack import NOON, Stack
from benchmarks.sweep import SCHEDULE
from runcap.domain.money import DOLLAR
from runcap.domain.units import MINUTE, SECOND
from runcap.usecases import budgets
from tests.support import streams, template

# Steps in a run, and runs at once. Each run logs once a tick, so the second is also the stream's batch size.
LOADS = ((5, 20), (20, 1), (20, 20), (100, 20), (1000, 1))
TICK = SECOND
IDLE_MINUTES = 60
BASELINE_LOGS = 50
MILLION = 10**6


class _Billed(Stack):
    """Runs on a stopped clock, and bills each invocation to a part of the work."""

    def __init__(self):
        super().__init__(clock=NOON)
        self.bill = defaultdict(Counter)
        self._warm = cache(lambda name: self.enter_context(self.function(name)))

    def invoke(self, part, name, event):
        self.n8n_calls.clear()
        invocation = self._warm(name)(event, self.clock)
        used = self.cloud.take_counts()
        self.bill[part].update(prices.invocation(name, invocation.total_ms, used, len(self.n8n_calls)))
        return invocation

    def tick(self):
        """Time passes, and the stream and the delay queue deliver."""
        self.clock += TICK
        trigger = next(each for each in template.triggers("DynamoDB") if each.function == "functions/rollup")
        records, self.cloud.meter.stream = streams.wanted(trigger, self.cloud.meter.stream), []
        if records:
            self.invoke("roll_up", "Rollup", {"Records": records})
        for timer in [timer for timer in self.cloud.timers if timer["due"] <= self.clock]:
            self.cloud.timers.remove(timer)
            self.invoke(
                "start_and_end", "Reconciler", {"Records": [{"body": bodies.encoded(timer).decode()}]}
            )

    def play(self, steps, runs):
        executions = [self.start() for _ in range(runs)]
        for step in range(steps):
            for execution in executions:
                self.invoke("logs" if step else "first_log", "Logs", self.log_event(execution)).data(201)
            self.tick()
            if step == steps // 2:
                self.invoke("busy_sweep", "Reconciler", SCHEDULE)
        for execution in executions:
            body = {"external_execution_id": execution.id, "result_payload": {"done": True}}
            event = bodies.machine_event(self.keys["machine"], execution.id, "complete", body)
            self.invoke("start_and_end", "Terminate", event).data(200)
            execution.status, execution.stopped_at = "success", self.clock
        while self.cloud.timers or self.cloud.meter.stream:
            self.tick()
        self.invoke("idle_sweep", "Reconciler", SCHEDULE)
        for execution in executions:
            assert self.run_of(execution).state == "completed"
            self.check_ledger(execution, steps)


def _scaled(bill, factor):
    return Counter({service: dollars * factor for service, dollars in bill.items()})


def _per_million_steps(stack, steps, runs):
    stack.bill.clear()
    stack.play(steps, runs)
    bill, logs = stack.bill, _scaled(stack.bill["logs"], steps / (steps - 1))
    parts = {
        "logs": logs,
        # What a first log costs beyond any other is the start of its run.
        "start_and_end": bill["start_and_end"] + bill["first_log"] + bill["logs"] - logs,
        "roll_up": bill["roll_up"],
        "sweep": _scaled(bill["busy_sweep"] - bill["idle_sweep"], steps * TICK / MINUTE),
    }
    parts = {part: _scaled(each, MILLION / (steps * runs)) for part, each in parts.items()}
    dynamodb = {part: each["DynamoDB"] for part, each in parts.items()}
    return {"steps": steps, "runs": runs, "dynamodb": dynamodb, "services": sum(parts.values(), Counter())}


def _under_load():
    with _Billed() as stack:
        stack.play(2, 1)  # so that no cold start is billed
        loads = [_per_million_steps(stack, *load) for load in LOADS]
        (standing,) = budgets.statuses(stack.app, stack.app.cache.config())
    steps = 2 + sum(steps * runs for steps, runs in LOADS)
    assert standing.spent == steps * bodies.STEP_COST * DOLLAR, "the roll-up differs from the ledger"
    return loads


def _at_rest():
    with _Billed() as stack:
        for minute in range(1 + IDLE_MINUTES):
            # The schedule is not punctual. Just over a minute lets every cache of a minute run out.
            stack.clock += MINUTE + 1
            for name in ("Reconciler", "Alerts"):
                stack.invoke("warm" if minute else "cold", name, SCHEDULE)
    return _scaled(stack.bill["warm"], prices.MINUTES_A_MONTH / IDLE_MINUTES) + Counter(
        prices.standing_charges()
    )


def _baseline(size):
    bill = Counter()
    with BaselineStack() as stack, stack.function() as logs:
        logs(stack.log_event(size))
        stack.cloud.take_counts()
        for _ in range(BASELINE_LOGS):
            cpu_ms = logs(stack.log_event(size)).total_ms
            bill.update(prices.invocation("Logs", cpu_ms, stack.cloud.take_counts()))
        stack.check_ledger(1 + BASELINE_LOGS)
    return +_scaled(bill, MILLION / BASELINE_LOGS)


def measure():
    baseline = {name: _baseline(bodies.SIZES[name]) for name in ("1 KB", "50 KB")}
    return {"per_million": _under_load(), "baseline_per_million": baseline, "month_at_rest": _at_rest()}
