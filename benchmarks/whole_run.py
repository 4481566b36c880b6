"""A run as most are, of three gate calls, through every function: this code against the last release."""

import json
from base64 import b64decode
from collections import Counter
from contextlib import ExitStack
from statistics import median

from benchmarks import builds
from benchmarks.billed import Billed
from benchmarks.bodies import MODEL, chat_request, encoded
from benchmarks.function import Function
from benchmarks.stack import WORKFLOW
from runcap_cli.local.server import Server
from tests.support import template
from tests.support.providers import Providers, price

ROUNDS = 7
RUNS_PER_ROUND = 8
CALLS = 3
SECONDS_A_CALL = 3
LIMITS = {"workflows": {WORKFLOW: {"max_cost": 5, "max_time": "1h"}}}
BUDGETS = {"no budget": [], "one budget": [{"period": "month", "max_cost": 100}]}
BODY = encoded(chat_request(1000))


class _Released(Billed):
    """The last release's functions, on tables that are marked as being of its format."""

    def __init__(self, config):
        super().__init__(config)
        released = template.load(builds.released_source() / "template.yaml")
        events = released["Resources"]["RollupFunction"]["Properties"]["Events"]
        self.roll_up = self.roll_up._replace(properties=events["Changes"]["Properties"])
        for table in self.dynamodb.tables.values():
            for item in (item for partition in table.values() for item in partition.values()):
                item["fmt"] = {"N": "1"}

    def subject(self, execution):
        return execution.id

    def function(self, name):
        return Function(builds.released(name), self.env)


def play(stack):
    """It ends without a word. The sweep is left out, since it comes anyway."""
    execution = stack.start()
    for _ in range(CALLS):
        reply = stack.invoke("gate", "Gate", stack.gate_event(execution, BODY)).reply
        assert json.loads(b64decode(reply["body"]))["choices"]
        for _ in range(SECONDS_A_CALL):
            stack.tick()
    execution.status, execution.stopped_at = "success", stack.clock
    stack.settle()
    assert stack.run_of(execution).state == "completed"
    stack.check_ledger(execution, CALLS, price(MODEL))


def _round(stack):
    stack.bill.clear()
    stack.cpu_ms.clear()
    for _ in range(RUNS_PER_ROUND):
        play(stack)
    cpu_ms = {f"{part}_ms": each / RUNS_PER_ROUND for part, each in stack.cpu_ms.items()}
    dynamodb = sum(stack.bill.values(), Counter())["DynamoDB"] / RUNS_PER_ROUND
    return cpu_ms | {"cpu_ms": sum(cpu_ms.values()), "dynamodb_a_million": dynamodb * 10**6}


def _with(budgets, provider_url):
    config = LIMITS | {"budgets": budgets, "providers": {"openai": {"url": provider_url}}}
    with ExitStack() as both:
        sides = {"runcap": Billed(config), "released": _Released(config)}
        for stack in sides.values():
            both.enter_context(stack).add_model_node()
        rounds = [{side: _round(stack) for side, stack in sides.items()} for _ in range(1 + ROUNDS)][1:]
    return {
        side: {figure: median(each[side][figure] for each in rounds) for figure in rounds[0][side]}
        for side in sides
    }


def measure():
    with Server(Providers()) as provider:
        return {name: _with(budgets, provider.url) for name, budgets in BUDGETS.items()}
