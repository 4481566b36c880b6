"""A stack on a stopped clock, whose stream and queue deliver, and whose every invocation is billed."""

from collections import Counter, defaultdict
from functools import cache

from benchmarks import bodies, prices
from benchmarks.stack import CONFIG, NOON, Stack
from runcap.domain.units import SECOND
from runcap_cli.local import gateway
from tests.support import streams, template
from tests.support.memory_dynamodb import item_bytes

TICK = SECOND


class Billed(Stack):
    """`bill` has dollars by service, and `cpu_ms` the time, each for every part of the work."""

    def __init__(self, config=CONFIG):
        super().__init__(config, clock=NOON)
        self.bill, self.cpu_ms = defaultdict(Counter), Counter()
        self.roll_up = next(each for each in template.triggers("DynamoDB") if each.name == "Changes")
        self._warm = cache(lambda name: self.enter_context(self.function(name)))

    def invoke(self, part, name, event, model_ms=0):
        self.n8n_calls.clear()
        invocation = self._warm(name)(event, self.clock)
        used = self.cloud.take_counts()
        # The gate sends the request on to the provider. Every reply goes back to n8n.
        bytes_out = len(event["body"].encode()) * (name == "Gate") if "body" in event else 0
        bytes_out += len(gateway.to_response(invocation.reply).body) if invocation.reply else 0
        self.bill[part].update(
            prices.invocation(name, invocation.total_ms, used, len(self.n8n_calls), model_ms, bytes_out)
        )
        self.cpu_ms[part] += invocation.total_ms
        return invocation

    def tick(self):
        """Time passes, and the stream and the delay queue deliver."""
        self.clock += TICK
        records, self.cloud.meter.stream = streams.wanted(self.roll_up, self.cloud.meter.stream), []
        if records:
            self.invoke("roll_up", "Rollup", {"Records": records})
        for timer in [timer for timer in self.cloud.timers if timer["due"] <= self.clock]:
            self.cloud.timers.remove(timer)
            self.invoke("timers", "Reconciler", {"Records": [{"body": bodies.encoded(timer).decode()}]})

    def stored_bytes(self):
        """DynamoDB adds 100 bytes to each item."""
        partitions = self.dynamodb.tables[self.env["LEDGER_TABLE"]].values()
        return sum(item_bytes(item) + 100 for partition in partitions for item in partition.values())

    def settle(self):
        """Time passes until the stream and the queue are empty."""
        while self.cloud.timers or self.cloud.meter.stream:
            self.tick()


def scaled(bill, factor):
    return Counter({service: dollars * factor for service, dollars in bill.items()})
