"""The whole product in virtual time: the real handlers, use cases and store, and the stand-in engine.

Every call that leaves a function passes through `Rig.io`, where tests and the simulator put their faults.
"""

import json
import logging
from contextvars import ContextVar, copy_context
from dataclasses import dataclass
from datetime import UTC, datetime
from functools import partial
from itertools import count
from random import Random
from types import SimpleNamespace

import httpx
from botocore.exceptions import ClientError

from runcap import triggers
from runcap.aws import timers
from runcap.aws.expressions import encode
from runcap.aws_services import AwsServices
from runcap.domain.secrets import Secrets
from runcap.domain.units import MINUTE, SECOND
from runcap.environment import AwsEnvironment
from runcap.errors import RuncapError, Throttled, Unavailable
from runcap.telemetry import logger
from runcap.usecases import access, configuration, ledger_changes
from runcap.web import gate, machine, operator
from runcap_cli.config_file import parse_config
from runcap_cli.local import gateway
from runcap_cli.local.server import Request, Response
from runcap_cli.local.sqlite_table import SqliteTable
from runcap_cli.standin.api import API_KEY, Api
from runcap_cli.standin.engine import Engine
from runcap_cli.standin.queue_mode import QueueEngine
from tests.support import streams, template
from tests.support.memory_dynamodb import MemoryDynamoDB
from tests.support.providers import Providers
from tests.support.virtual import VirtualWorld

WEBHOOK_SECRET = "a secret for launch tokens, long enough for HS256"
ENV = {
    "STACK_NAME": "test",
    "LEDGER_TABLE": "LedgerTable",
    "SETTINGS_TABLE": "SettingsTable",
    "TIMER_QUEUE_URL": "timers",
    "ALERT_TOPIC_ARN": "alerts",
    "SECRET_ID": "secret",
    "N8N_URL": "http://n8n.test",
    "API_URL": "http://api.test",
    "GATE_URL": "http://gate.test/",
}
HANDLERS = {
    "functions/logs": machine.handle,
    "functions/terminate": machine.handle,
    "functions/gate": gate.handle,
    "functions/operator": operator.handle,
    "functions/reconciler": triggers.reconcile,
    "functions/rollup": triggers.roll_up,
    "functions/alerts": triggers.alert,
}
METERING = ("functions/logs", "functions/terminate", "functions/gate")
STREAM_READERS = list(template.triggers("DynamoDB"))


def instant(text):
    return round(datetime.fromisoformat(text).astimezone(UTC).timestamp() * 1000)


class Crash(BaseException):
    """The function's process dies. Nothing that it tries afterwards happens."""


@dataclass(eq=False)
class Invocation:
    function: str
    began_at: int
    dead: bool = False
    n8n_failed_it: bool = False


invocation = ContextVar("invocation", default=None)
read_timeout = ContextVar("read_timeout")  # of the HTTP request in progress


class _Client:
    """An AWS client whose calls pass through the rig."""

    def __init__(self, rig, service, target):
        self._rig, self._service, self._target = rig, service, target

    def __getattr__(self, name):
        method = getattr(self._target, name)
        return lambda **request: self._rig.call(self._service, name, request, partial(method, **request))


class RigServices(AwsServices):
    def __init__(self, rig):
        self._rig, self.random = rig, rig.random
        self.now, self.sleep = rig.world.now, rig.world.sleep
        self.transport = httpx.MockTransport(rig.outbound)
        super().__init__(AwsEnvironment.read(ENV))

    def in_parallel(self, jobs, workers=None):
        return self._rig.world.gather(jobs)

    def aws(self, service):
        return _Client(self._rig, service, self._rig.aws[service])

    def table(self, name):
        return _SqliteTable(self._rig, name) if self._rig.sqlite else super().table(name)


def _through_the_rig(operation, method):
    """Faults are raised as botocore's errors, whichever database they are put on."""

    def call(table, *arguments, **options):
        try:
            do = partial(method, table, *arguments, **options)
            return table.rig.call("dynamodb", operation, arguments, do)
        except ClientError as error:
            is_outage = error.response["Error"]["Code"] == "InternalServerError"
            raise (Unavailable if is_outage else Throttled)(str(error)) from error

    return call


class _SqliteTable(SqliteTable):
    get = _through_the_rig("get_item", SqliteTable.get)
    page = _through_the_rig("query", SqliteTable.page)
    last_items = _through_the_rig("query", SqliteTable.last_items)
    index_page = _through_the_rig("query", SqliteTable.index_page)
    delete = _through_the_rig("delete_item", SqliteTable.delete)

    def __init__(self, rig, name):
        super().__init__(rig.sqlite, name, rig.world.sleep)
        self.rig, self._saved = rig, []

    def _save(self, connection, old, new):
        self._saved += [(old, new)] if old != new else []
        return super()._save(connection, old, new)

    def _announcing(self, write, what):
        self._saved = []
        result = write(self, what)
        for old, new in self._saved:
            self.rig.written(f"{self._name.title()}Table", encode(old) or None, encode(new))
        return result

    def write(self, write):
        return _through_the_rig("update_item", _SqliteTable._announcing)(self, SqliteTable.write, write)

    def transact(self, writes):
        return _through_the_rig("transact_write_items", _SqliteTable._announcing)(
            self, SqliteTable.transact, writes
        )


class _Log(logging.Handler):
    def __init__(self):
        super().__init__()
        self.records = []

    def emit(self, record):
        self.records.append(record)


class Rig:
    def __init__(
        self,
        config,
        *,
        dynamodb=None,
        start="2027-01-12T10:00:00Z",
        seed=0,
        sweeps=True,
        queue=False,
        sqlite=None,
    ):
        self.world, self.random = VirtualWorld(instant(start)), Random(seed)
        self.engine = (QueueEngine if queue else Engine)(self.world)
        self.n8n, self.providers = Api(self.engine), Providers(sleep=self.world.sleep)
        self.secrets = Secrets(n8n_api_key=API_KEY, webhook_secret=WEBHOOK_SECRET)
        self.published, self.slack, self.slack_status, self.subscribed = [], [], 200, []
        self.calls = []  # each is (service, operation, request)
        self.io = lambda service, operation, request, do: do()
        self.on_write = lambda old, new: None
        self.sqlite = sqlite  # a database, to use in place of DynamoDB
        self.dynamodb = dynamodb or MemoryDynamoDB()
        if dynamodb is None:
            self.dynamodb.on_write = self.written
        self.aws = {
            "dynamodb": self.dynamodb,
            **dict.fromkeys(("sqs", "sns", "secretsmanager"), self._other_aws()),
        }
        self._warm, self._batches, self._step_numbers = {}, {}, count()
        self._log = _Log()
        logger()
        self._handlers = logging.getLogger("runcap").handlers
        logging.getLogger("runcap").handlers = [self._log]

        self.app = RigServices(self)
        self.configure(config)
        self.keys = {
            s: access.create_key(self.app, s, s)[1] for s in ("machine", "gate", "operator", "viewer")
        }
        self.machine = self.engine.runcap = self.client("http://api.test", self.keys["machine"])
        self.operator = self.client("http://api.test/api/v1", self.keys["operator"])
        self.gate = self.client(f"http://gate.test/{self.keys['gate']}", "provider-key")
        if sweeps:
            self.world.spawn(self._each_minute, after=MINUTE)

    def __enter__(self):
        return self

    def __exit__(self, failure, *_):
        bugs = self.bugs()
        self.io = self._gone
        self.world.close()
        logging.getLogger("runcap").handlers = self._handlers
        if bugs and not failure:
            raise bugs[0]

    @staticmethod
    def _gone(*_):
        raise Crash

    @property
    def log(self):
        return self._log.records

    def bugs(self):
        """Logged errors that are neither runcap's own nor AWS's."""
        errors = (record.exc_info[1] for record in self.log if record.exc_info)
        return [e for e in errors if not isinstance(e, RuncapError) and "botocore" not in type(e).__module__]

    # What a test does.

    def configure(self, text):
        config = parse_config(text.encode()) if isinstance(text, str) else text
        configuration.apply(self.app, config, revision=None, on_edit="overwrite", dry_run=False)

    def client(self, url, key):
        transport = httpx.MockTransport(lambda request: self.inbound(request))
        return httpx.Client(base_url=url, headers={"Authorization": f"Bearer {key}"}, transport=transport)

    def advance(self, seconds):
        self.world.sleep(round(seconds * SECOND))

    def start(self, workflow="flow", *nodes, **options):
        """An execution that is running. With no nodes it stays so for a year."""
        if nodes or workflow not in self.engine.workflows:
            self.engine.add(workflow, *(nodes or [lambda e: e.work(365 * 24 * 60 * MINUTE)]), **options)
        execution = self.engine.start(workflow)
        self.advance(0.02)
        return execution

    def finish(self, execution, status="success"):
        execution.status, execution.stopped_at = status, self.world.now()

    def post(self, execution, action, label="none", **body):
        body = {"external_execution_id": getattr(execution, "id", execution), **body}
        return self.machine.post(
            f"/api/machine/workflow-executions/{label}/{action}", content=json.dumps(body)
        )

    def log_step(self, execution, slug="dime", **fields):
        """The tally."""
        step = {
            "idempotency_key": f"key-{next(self._step_numbers)}",
            "node_name": "Node",
            "status": "success",
        }
        reply = self.post(
            execution, "logs", **step | {"worker_type": "service", "worker_slug": slug} | fields
        )
        assert reply.status_code == 201, reply.text
        return reply.json()["data"]

    def chat(self, execution, provider="openai", **fields):
        body = {"model": "gpt-4o", "messages": [{"role": "user", "content": "Hi"}], **fields}
        return self.gate.post(
            f"/{getattr(execution, 'id', execution)}/{provider}/v1/chat/completions", json=body
        )

    def get(self, path, **params):
        reply = self.operator.get(path, params=params)
        assert reply.status_code == 200, reply.text
        return reply.json()["data"]

    def run(self, of):
        """By its id, or by one of its executions."""
        return self.get(f"/runs/{of}") if isinstance(of, str) else self.get("/runs", execution=of.id)[0]

    def steps(self, of):
        return self.get(f"/runs/{self.run(of)['id']}/steps")

    def events(self, of):
        return self.get(f"/runs/{self.run(of)['id']}/events")

    def terminate(self, of, **options):
        return self.operator.post(f"/runs/{self.run(of)['id']}/terminate", json=options).json()["data"]

    def launch(self, workflow, **body):
        reply = self.operator.post(f"/workflows/{workflow}/runs", json=body)
        assert reply.status_code in (200, 201), reply.text
        return reply.json()["data"]["id"]

    def sweep(self):
        self.invoke("functions/reconciler", {"source": "aws.events"})

    def doctor(self, check):
        return [each for each in self.get("/doctor")["findings"] if each["check"] == check]

    @property
    def alerts(self):
        return [message["Subject"].removeprefix("runcap: ") for message in self.published]

    def slow_n8n(self, span):
        self.n8n.fault = lambda request: self.world.sleep(min(span, read_timeout.get() + 1))

    def n8n_calls(self, ending=""):
        return [
            request
            for service, _, request in self.calls
            if service == "n8n" and request.path.endswith(ending)
        ]

    def stored_text(self):
        return repr({name: dict(table) for name, table in self.dynamodb.tables.items()})

    def go_cold(self):
        self._warm.clear()

    # What AWS and the network do.

    def services_for(self, function):
        if function not in self._warm:
            self._warm[function] = RigServices(self)
        return self._warm[function]

    def invoke(self, function, event):
        return self.as_function(function, lambda app: HANDLERS[function](app, event))

    def as_function(self, function, work):
        current, context = Invocation(function, self.world.now()), copy_context()
        context.run(invocation.set, current)
        context.run(timers.chain.set, timers.Chain())
        try:
            return context.run(work, self.services_for(function))
        finally:
            self.last_invocation = current

    def attempt(self, function, event):
        try:
            self.invoke(function, event)
        except (Crash, RuncapError):
            return False
        return True

    def call(self, service, operation, request, do):
        current = invocation.get()
        if current is None:
            return do()
        if current.dead:
            raise Crash
        if current.function in METERING and operation in ("query", "delete_item"):
            assert operation == "query" and "SPEND#" in str(request), (
                f"{current.function}'s role forbids this"
            )
        self.calls.append((service, operation, request))
        try:
            return self.io(service, operation, request, do)
        except Crash:
            current.dead = True
            raise

    def inbound(self, sent):
        request = _as_request(sent)
        at_gate = sent.url.host == "gate.test"
        trigger = next(template.triggers("Url")) if at_gate else template.route(request.method, request.path)
        try:
            reply = gateway.to_response(self.invoke(trigger.function, gateway.to_event(request)))
        except Crash:
            reply = Response(500, [], b'{"message":"Internal Server Error"}')
        return httpx.Response(reply.status, headers=reply.headers, content=reply.body)

    def outbound(self, sent):
        reply = self.send(sent.url.host, _as_request(sent), sent.extensions["timeout"]["read"])
        return httpx.Response(reply.status, headers=reply.headers, content=reply.body)

    def send(self, host, request, timeout):
        servers = {"n8n.test": ("n8n", self.n8n), "slack.test": ("slack", self._slack)}
        (service, server), began_at = servers.get(host, ("provider", self.providers)), self.world.now()
        read_timeout.set(round(timeout * SECOND))
        reply = self.call(service, host, request, partial(server, request))
        if self.world.now() - began_at > read_timeout.get():
            raise httpx.ReadTimeout("timed out")
        return reply

    def _slack(self, request):
        if self.slack_status == 200:
            self.slack.append(json.loads(request.body))
        return Response(self.slack_status, [], b"")

    def _other_aws(self):
        def send_message(QueueUrl, MessageBody, DelaySeconds):
            assert 0 <= DelaySeconds <= 900
            self.world.spawn(partial(self.deliver_timer, MessageBody), after=DelaySeconds * SECOND)

        return SimpleNamespace(
            send_message=send_message,
            get_secret_value=lambda SecretId: {"SecretString": self.secrets.model_dump_json()},
            publish=lambda **message: self.published.append(message),
            subscribe=lambda Endpoint, **_: self.subscribed.append(Endpoint),
            list_subscriptions_by_topic=lambda TopicArn: {
                "Subscriptions": [{"Endpoint": each, "SubscriptionArn": "arn:"} for each in self.subscribed]
            },
        )

    def deliver_timer(self, body):
        for _ in range(3):
            if self.attempt("functions/reconciler", {"Records": [{"body": body}]}):
                return
            self.world.sleep(3 * MINUTE)

    def _each_minute(self):
        self.world.spawn(self._each_minute, after=MINUTE)
        for trigger in template.triggers("Schedule"):
            self.world.spawn(partial(self.attempt, trigger.function, {"source": "aws.events"}))

    def written(self, table, old, new):
        if table != ENV["LEDGER_TABLE"] or new is None:
            return
        self.on_write(old, new)
        change = {"Keys": {"pk": new["pk"], "sk": new["sk"]}, "NewImage": new}
        for reader in STREAM_READERS:
            records = streams.wanted(
                reader, [{"eventName": "MODIFY" if old else "INSERT", "dynamodb": change}]
            )
            if reader.function == "functions/rollup":
                is_of_interest = ledger_changes.is_of_interest(new | {"sk": new["sk"]["S"]})
                assert bool(records) == is_of_interest, "the template's filter and `runcap local` differ"
            for record in records:
                if reader.name not in self._batches:
                    self._batches[reader.name] = []
                    self.world.spawn(partial(self._read_stream, reader))
                self._batches[reader.name].append(record)

    def _read_stream(self, reader):
        waiting = self._batches[reader.name]
        while waiting:
            self.world.sleep(reader.properties["MaximumBatchingWindowInSeconds"] * SECOND)
            batch = waiting[: reader.properties.get("BatchSize", 100)]
            if self.deliver_batch(reader.function, batch) or "MaximumRetryAttempts" in reader.properties:
                del waiting[: len(batch)]
        del self._batches[reader.name]

    def deliver_batch(self, function, batch):
        return self.attempt(function, {"Records": batch})

    @property
    def stream_is_drained(self):
        return not self._batches


def _as_request(sent):
    path, _, query = sent.url.raw_path.decode().partition("?")
    return Request(sent.method, path, query, dict(sent.headers), sent.read())
