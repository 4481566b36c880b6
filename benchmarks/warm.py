"""A warm `/logs`: CPU, DynamoDB calls and peak memory, against the baseline."""

from collections import defaultdict
from statistics import mean, median

from benchmarks import builds
from benchmarks.baseline.stack import BaselineStack
from benchmarks.bodies import SIZES
from benchmarks.function import Function
from benchmarks.stack import TUNING, Stack

ROUNDS = 7
LOGS_PER_ROUND = 30


class Samples:
    """One side's logs. A round's mean takes in garbage collection, and the median of rounds drops noise."""

    def __init__(self, function, cloud):
        self._function, self._cloud = function, cloud
        self._rounds, self._counts = defaultdict(list), []

    def send(self, round_, event):
        """Round 0 only warms the function up."""
        self._cloud.take_counts()
        invocation = self._function(event)
        assert invocation.data(201)["abort"] is False
        if round_:
            self._rounds[round_].append(invocation)
            self._counts.append(self._cloud.take_counts())

    def _per_round(self, figure):
        return [mean(getattr(each, figure) for each in round_) for round_ in self._rounds.values()]

    def summary(self):
        cpu = self._per_round("handler_ms")
        return {
            "cpu_ms": median(cpu),
            "cpu_ms_range": [min(cpu), max(cpu)],
            "cpu_ms_with_runtime": median(self._per_round("total_ms")),
            "peak_mb": max(each.peak_mb for round_ in self._rounds.values() for each in round_),
            "most_calls": max(each["calls"] for each in self._counts),
            **{
                name: mean(each[name] for each in self._counts)
                for name in ("calls", "read_units", "write_units")
            },
        }


def _at_size(size):
    with Stack() as ours, BaselineStack() as base:
        logs = ours.enter_context(ours.function("Logs"))
        known, first_sight = Samples(logs, ours.cloud), Samples(logs, ours.cloud)
        baseline = Samples(base.enter_context(base.function()), base.cloud)
        floor = Samples(ours.enter_context(Function(builds.floor(), ours.env | TUNING)), ours.cloud)
        for round_ in range(1 + ROUNDS):
            execution = ours.start()
            first_sight.send(round_, ours.log_event(execution, size))
            for _ in range(LOGS_PER_ROUND):
                known.send(round_, event := ours.log_event(execution, size))
                baseline.send(round_, base.log_event(size))
                floor.send(round_, event)
            ours.check_ledger(execution, 1 + LOGS_PER_ROUND)
        base.check_ledger((1 + ROUNDS) * LOGS_PER_ROUND)
    sides = {"runcap": known, "first_sight": first_sight, "baseline": baseline, "floor": floor}
    return {name: samples.summary() for name, samples in sides.items()}


def measure():
    return {name: _at_size(size) for name, size in SIZES.items()}
