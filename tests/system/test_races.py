"""Each step counts once, under parallel calls and crashes. moto has one lock, so these run on ministack."""

import json
import os
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from itertools import count
from threading import Barrier, Event
from unittest.mock import patch

import pytest

from runcap import triggers
from runcap.aws import clients
from runcap.aws_services import AwsServices
from runcap.domain.money import DOLLAR
from runcap.domain.secrets import Secrets
from runcap.environment import AwsEnvironment
from runcap.store import ledger
from runcap.store.ledger import INLINE_STEPS
from runcap.usecases import access, budgets, configuration
from runcap.web import gate, machine
from runcap_cli.config_file import parse_config
from runcap_cli.local import gateway
from runcap_cli.local.server import Request, Server
from runcap_cli.standin.api import API_KEY, Api
from runcap_cli.standin.engine import Engine
from tests.support import aws, template
from tests.support.local import eventually
from tests.support.provider_routes import json_response
from tests.system.ministack import Ministack

CONFIG = b"prices: {services: {metered: {price: 1}}}"  # a dollar for each unit of size
PARALLEL = 50
WRITES = ("put_item", "update_item", "send_message")


class Crash(BaseException):
    """No handler catches it, as none outlives its process."""


class Function(AwsServices):
    """One Lambda environment, with caches of its own. It dies after `lives_for` writes."""

    def __init__(self, site, lives_for=None):
        super().__init__(AwsEnvironment.read(site.env))
        self._site, self._lives_for, self.written = site, lives_for, []
        self.transport = site.transport

    def aws(self, service):
        return _Watched(self._site.clients[service], self.after_write)

    def after_write(self, request):
        self.written.append(request.get("Item", {}).get("sk", {}).get("S", ""))
        if len(self.written) == self._lives_for:
            raise Crash

    @property
    def stored_a_step(self):
        return any(key.startswith("STEP#") for key in self.written)


class _Watched:
    def __init__(self, client, after_write):
        self._client, self._after_write = client, after_write

    def __getattr__(self, operation):
        def call(**request):
            try:
                return getattr(self._client, operation)(**request)
            finally:
                if operation in WRITES:
                    self._after_write(request)

        return call


class Site:
    """The stack's tables, queue and secret on ministack, and the stand-in engine."""

    def __init__(self, engine, n8n_url):
        values = aws.create_resources(Secrets(n8n_api_key=API_KEY).model_dump_json()) | {"N8nUrl": n8n_url}
        self.env = {name: values[ref] for name, ref in template.environment().items() if ref in values}
        self.env["STACK_NAME"] = "races"
        self.clients = {name: clients.client(name) for name in ("dynamodb", "sqs", "secretsmanager")}
        self.engine, self.app = engine, AwsServices(AwsEnvironment.read(self.env))
        self.transport = self.app.transport
        configuration.apply(self.app, parse_config(CONFIG), revision=None, on_edit="overwrite", dry_run=False)
        self.key = access.create_key(self.app, "machine", "machine")[1]


class Subject:
    """A live execution. Step number n costs n dollars, so no two steps can stand in for each other."""

    def __init__(self, site, earlier_steps):
        self._site, self._finished = site, Event()
        self._execution = site.engine.start("held", self._finished)
        eventually(lambda: self._execution.started_at)
        warm = Function(site)
        for number in range(1, earlier_steps + 1):
            self.log(warm, number)

    def log(self, function, number):
        """The reply's total."""
        body = {"external_execution_id": self._execution.id, "idempotency_key": f"step-{number}"}
        body |= {"worker_type": "service", "worker_slug": "metered", "input_size": number}
        headers = {"authorization": f"Bearer {self._site.key}", "content-type": "application/json"}
        path = "/api/machine/workflow-executions/none/logs"
        event = gateway.to_event(Request("POST", path, "", headers, json.dumps(body).encode()))
        reply = machine.handle(function, event)
        assert reply["statusCode"] == 201, reply
        return json.loads(reply["body"])["data"]["cost_consumed"]

    @property
    def run(self):
        return self._site.app.runs.get(self._site.app.links.get(self._execution.id).run)

    def end(self):
        """Let the execution succeed, and have the reconciler close its run."""
        self._finished.set()
        timer = {"Records": [{"body": json.dumps({"run": self.run.id, "due": 0, "hops": 0})}]}

        def reconciled():
            triggers.reconcile(Function(self._site), timer)
            return self.run.state == "completed"

        eventually(reconciled)

    def assert_has(self, numbers):
        run = self.run
        stored = sorted(step.cost for step in self._site.app.ledger.steps(run.id))
        assert stored == [number * DOLLAR for number in numbers]
        assert (run.tally.steps, run.tally.cost) == (len(numbers), sum(numbers) * DOLLAR)


@pytest.fixture(scope="module")
def site():
    engine = Engine()
    engine.add("held", lambda execution: execution.body.wait())
    with Ministack() as ministack, patch.dict(os.environ, ministack.env), Server(Api(engine)) as n8n:
        yield Site(engine, n8n.url)


@pytest.mark.parametrize(
    "earlier",
    [0, INLINE_STEPS - 10, INLINE_STEPS + 5],
    ids=["at first sight", "across the spill", "in the buckets"],
)
def test_parallel_logs_with_duplicates_give_the_exact_total(site, earlier):
    subject, together = Subject(site, earlier), Barrier(PARALLEL)
    fresh = list(range(earlier + 1, earlier + 31))
    sent = (fresh + fresh[:10] + list(range(1, 6)) + [fresh[-1]] * 5)[:PARALLEL]
    everything = range(1, fresh[-1] + 1)

    def send(number):
        function = Function(site)
        together.wait()
        return subject.log(function, number)

    with ThreadPoolExecutor(PARALLEL) as pool:
        totals = list(pool.map(send, sent))

    subject.assert_has(everything)
    assert max(totals) == sum(everything)
    for number, total in zip(sent, totals, strict=True):
        assert total >= sum({*range(1, earlier + 1), number})  # a reply includes its own step
    assert bool(subject.run.tally.bucket_steps) == (fresh[-1] > INLINE_STEPS)
    subject.end()
    subject.assert_has(everything)


def test_a_slow_writer_cannot_put_back_an_older_subtotal(site, monkeypatch):
    monkeypatch.setattr(ledger, "BUCKETS", 1)
    subject, last = Subject(site, INLINE_STEPS), INLINE_STEPS + 2

    def let_another_step_overtake(request):
        if request.get("Key", {}).get("sk") == {"S": "BUCKET"}:
            subject.log(Function(site), last)

    slow = Function(site)
    slow.after_write = let_another_step_overtake

    assert subject.log(slow, last - 1) == sum(range(1, last + 1))
    subject.assert_has(range(1, last + 1))
    subject.end()


def crashes(site, earlier):
    """For each write of a log: an execution whose next log died just after it, and the dead function."""
    for lives_for in count(1):
        subject, function = Subject(site, earlier), Function(site, lives_for)
        try:
            subject.log(function, earlier + 1)
        except Crash:
            yield subject, function
        else:
            subject.end()
            return


AT_EACH_STAGE = pytest.mark.parametrize(
    "earlier",
    [0, 1, INLINE_STEPS - 1, INLINE_STEPS],
    ids=["at first sight", "on a known run", "on the last inline step", "on the first spilled step"],
)


@AT_EACH_STAGE
def test_a_retry_after_a_crash_at_any_write_gives_the_exact_total(site, earlier):
    everything, stored = range(1, earlier + 2), set()
    for subject, dead in crashes(site, earlier):
        stored.add(dead.stored_a_step)
        assert subject.log(Function(site), earlier + 1) == sum(everything)
        subject.assert_has(everything)
        subject.end()
        subject.assert_has(everything)
    assert stored == {False, True}


@AT_EACH_STAGE
def test_without_a_retry_the_reconciler_counts_a_step_that_was_stored(site, earlier):
    lost, following, repairs = earlier + 1, earlier + 2, 0
    for subject, dead in crashes(site, earlier):
        expected = [number for number in range(1, following + 1) if number != lost or dead.stored_a_step]
        repairs += subject.log(Function(site), following) < sum(expected)
        subject.end()
        subject.assert_has(expected)
    assert repairs


def test_two_hundred_runs_in_parallel_functions_spend_a_budget_and_one_call_at_most(site):
    sent, finished = [], Event()

    def provider(request):
        sent.append(request)
        time.sleep(1)
        return json_response({"model": "gpt-4o", "usage": {"prompt_tokens": 0, "completion_tokens": 11_000}})

    def call(execution):
        path = f"/{key}/{execution.id}/openai/v1/chat/completions"
        event = gateway.to_event(Request("POST", path, "", {}, b'{"model": "gpt-4o"}'))
        return gate.handle(Function(site), event)["statusCode"]

    key, executions = (
        access.create_key(site.app, "gate", "gate")[1],
        [site.engine.start("held", finished) for _ in range(200)],
    )
    with Server(provider) as upstream, ThreadPoolExecutor(len(executions)) as pool:
        more = (
            f"\nproviders: {{openai: {{url: '{upstream.url}'}}}}\nbudgets: [{{period: month, max_cost: 5}}]"
        )
        config = parse_config(CONFIG + more.encode())
        configuration.apply(site.app, config, revision=None, on_edit="overwrite", dry_run=False)
        statuses = list(pool.map(call, executions))
    finished.set()
    (budget,) = budgets.statuses(site.app, config)
    print(f"{len(sent)} calls of $0.11 went out, and the answers were {Counter(statuses)}")
    assert (len(sent), statuses.count(200), budget.spent, budget.use.load.calls) == (
        46,
        46,
        506 * DOLLAR // 100,
        0,
    )
