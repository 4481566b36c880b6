"""runcap as built, on the stub of AWS and the stand-in for n8n."""

import time
from contextlib import ExitStack
from datetime import UTC, datetime
from types import SimpleNamespace

from benchmarks import bodies, builds
from benchmarks.cloud import Cloud
from benchmarks.function import Function, http_event
from runcap.aws_services import AwsServices
from runcap.domain.config import Config
from runcap.domain.log import read_log
from runcap.domain.money import DOLLAR
from runcap.domain.secrets import Secrets
from runcap.environment import AwsEnvironment
from runcap.pricing.logs import price_log
from runcap.usecases import access, configuration, run_assignment
from runcap_cli.local.server import Server
from runcap_cli.standin.api import API_KEY, Api
from runcap_cli.standin.engine import Engine, Execution
from tests.support import template
from tests.support.memory_dynamodb import MemoryDynamoDB

WORKFLOW = "LeadResearch0001"
MODEL_NODE = {
    "id": "5f0c1c7e-9a54-4d0b-8c57-2f6a3b1d9e44",
    "name": "OpenAI Chat Model",
    "type": "@n8n/n8n-nodes-langchain.lmChatOpenAi",
    "credentials": {"openAiApi": {"id": "Vb7kQ2mXw9LpR4tZ"}},
}
FIRST_EXECUTION = 10_000
LIMITS = {"max_cost": 10_000, "max_time": "12h", "client": "acme"}
CONFIG = {"workflows": {WORKFLOW: LIMITS}, "budgets": [{"period": "month", "max_cost": 100_000}]}
TUNING = {
    name: value for name, value in template.environment().items() if name.startswith(("MALLOC_", "PYDANTIC_"))
}
# A fixed moment to stop the clock at, so that no day or month ends during a benchmark.
NOON = int(datetime(2027, 1, 15, 12, tzinfo=UTC).timestamp() * 1000)


class _Direct(AwsServices):
    """Seeds and checks the tables from this process, unseen by the meter. It sets no timers."""

    timers = SimpleNamespace(set=lambda *_: None)

    def __init__(self, env, dynamodb, now):
        self.aws, self.now = lambda _: dynamodb, now
        super().__init__(AwsEnvironment.read(env))

    def read_secrets(self):
        return Secrets(n8n_api_key=API_KEY)


class Stack(ExitStack):
    """A context manager. `clock` stops time at that moment, for n8n and every function."""

    def __init__(self, config=CONFIG, clock=None):
        super().__init__()
        self.clock, self.n8n_latency, self.n8n_calls = clock, 0, []
        # No workflow runs: the benchmarks make its calls themselves.
        world = SimpleNamespace(now=self.now, spawn=lambda _: None)
        self.dynamodb, self.engine = MemoryDynamoDB(), Engine(world)
        self.cloud, self._api = self.enter_context(Cloud(self.dynamodb)), Api(self.engine)
        self.n8n_url = self.enter_context(Server(self._answer_as_n8n)).url
        self.env = self.cloud.env | {
            "STACK_NAME": "benchmark",
            "LEDGER_TABLE": "ledger",
            "SETTINGS_TABLE": "settings",
            "TIMER_QUEUE_URL": f"{self.cloud.url}/000000000000/timers",
            "ALERT_TOPIC_ARN": "arn:aws:sns:us-east-1:000000000000:alerts",
            "SECRET_ID": "secret",
            "N8N_URL": self.n8n_url,
            "API_URL": self.cloud.url,
            "GATE_URL": self.cloud.url,
        }
        self.app = _Direct(self.env, self.dynamodb, self.now)
        configuration.apply(
            self.app, Config.model_validate(config), revision=None, on_edit="keep", dry_run=False
        )
        for workflow in config["workflows"]:
            self.engine.add(workflow)
        scopes = ("machine", "gate", "operator")
        self.keys = {scope: access.create_key(self.app, scope, scope)[1] for scope in scopes}

    def now(self):
        return self.clock or time.time_ns() // 1_000_000

    def _answer_as_n8n(self, request):
        self.n8n_calls.append(request.path)
        time.sleep(self.n8n_latency / 1000)
        return self._api(request)

    def function(self, name, **options):
        return Function(builds.ours(name), self.env | TUNING, **options)

    def log_event(self, execution, size=1_000):
        return bodies.log_event(self.keys["machine"], execution.id, size)

    def add_model_node(self):
        self.engine.workflows[WORKFLOW].definition = [MODEL_NODE]
        self._api.credentials = {MODEL_NODE["credentials"]["openAiApi"]["id"]: 0}

    def subject(self, execution):
        """As `runcap connect` has n8n write it."""
        return f"{execution.id}~{MODEL_NODE['id']}~{WORKFLOW}"

    def gate_event(self, execution, body, route="chat/completions"):
        path = f"/{self.keys['gate']}/{self.subject(execution)}/openai/v1/{route}"
        return http_event("POST", path, body, authorization="Bearer test")

    def start(self, age=0):
        """An execution that is running in n8n, and that runcap has not met."""
        engine, at = self.engine, self.now() - age
        number = str(FIRST_EXECUTION + len(engine.executions))
        execution = Execution(engine, number, engine.workflows[WORKFLOW], "webhook", {}, at, started_at=at)
        execution.status, engine.executions[number] = "running", execution
        return execution

    def begin_run(self, execution):
        return run_assignment.assign(self.app, self.app.n8n, self.app.n8n.find(execution.id))

    def priced_step(self, execution):
        """What an Agent's log would charge."""
        log = read_log(bodies.agent_log(execution.id, 1_000), execution.id, self.now(), "")
        log.step.take(price_log(self.app.cache.config(), log))
        return log.step

    def run_of(self, execution):
        return self.app.runs.get(self.app.links.get(execution.id).run)

    def check_ledger(self, execution, steps, each=bodies.STEP_COST):
        check_ledger(self.app, self.run_of(execution), steps, steps * each)


def check_ledger(app, run, steps, dollars):
    """The tally, the stored steps and the figures known from outside must all agree."""
    costs = [step.cost for step in app.ledger.steps(run.id)]
    found = {(run.tally.steps, run.tally.cost), (len(costs), sum(costs))}
    assert found == {(steps, dollars * DOLLAR)}, f"{steps} steps cost ${dollars}, not {found}"
    assert run.workflow and not run.tally.in_flight, run
