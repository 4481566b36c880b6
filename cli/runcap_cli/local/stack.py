"""Runs the template's functions behind its routes, schedules, queue and stream."""

import os
import re
import runpy
from collections.abc import Callable
from contextlib import ExitStack, nullcontext
from functools import partial
from queue import SimpleQueue
from threading import Event, Lock, Thread
from typing import Any, Self
from unittest.mock import patch

from runcap.aws import clients
from runcap.aws.secrets import Secrets
from runcap.domain.config import Config
from runcap.services import services
from runcap.telemetry import logger
from runcap.usecases import access, configuration
from runcap_cli.local import aws, gateway, streams, template
from runcap_cli.local.server import Request, Response, Server
from runcap_cli.local.template import Trigger

GATE_PREFIX = "/gate"  # in place of the Function URL's own host
POLL_SECONDS = 0.05


class LocalStack:
    """A context manager. Its data lasts until it exits."""

    def __init__(self, config: Config, n8n_url: str, secrets: Secrets, port: int = 0) -> None:
        self._config, self._n8n_url, self._secrets, self._port = config, n8n_url, secrets, port
        self._handlers: dict[str, Callable[[Any, None], Any]] = {}
        self._stopping, self._loading = Event(), Lock()
        self._threads: list[Thread] = []
        # Powertools' resolver keeps the request on its class, as one Lambda environment has one at a time.
        self._one_at_a_time = {"functions/operator": Lock()}

    def __enter__(self) -> Self:
        with ExitStack() as stack:
            stack.enter_context(aws.emulated())
            self.url = stack.enter_context(Server(self._respond, self._port)).url
            self._resources = aws.create_resources(self._secrets.model_dump_json())
            stack.enter_context(patch.dict(os.environ, self._environment()))
            services.cache_clear()
            self.app = services()
            applied = configuration.apply(
                self.app, self._config, revision=None, on_edit="overwrite", dry_run=False
            )
            self.warnings = applied.warnings
            self.machine_key = access.create_key(self.app, "machine", "machine")[1]
            self.operator_key = access.create_key(self.app, "operator", "operator")[1]
            self.gate_url = f"{self.url}{GATE_PREFIX}/{access.create_key(self.app, 'gate', 'gate')[1]}"
            stack.callback(self._stop_triggers)
            self._start_triggers()
            self._exit = stack.pop_all()
        return self

    def __exit__(self, *_: object) -> None:
        self._exit.close()

    def _environment(self) -> dict[str, str]:
        values = self._resources | {"N8nUrl": self._n8n_url, "AWS::StackName": "local"}
        addresses = {"API_URL": self.url, "GATE_URL": self.url + GATE_PREFIX}
        resolved = {name: addresses.get(name) or values[ref] for name, ref in template.environment().items()}
        return resolved | {"POWERTOOLS_METRICS_DISABLED": "true"}

    def invoke(self, function: str, event: Any) -> Any:
        """Call a function's handler, by its folder."""
        with self._loading:
            if function not in self._handlers:
                path = template.APP_ROOT / function / "handler.py"
                self._handlers[function] = runpy.run_path(str(path))["handler"]
        with self._one_at_a_time.get(function, nullcontext()):
            return self._handlers[function](event, None)

    def _respond(self, request: Request) -> Response:
        if request.path.startswith(f"{GATE_PREFIX}/"):
            trigger = next(template.triggers("Url"))
            request = request._replace(path=request.path.removeprefix(GATE_PREFIX))
        else:
            trigger = template.route(request.method, request.path)
        event = gateway.to_event(request, template.route_key(trigger))
        return gateway.to_response(self.invoke(trigger.function, event))

    def _start_triggers(self) -> None:
        for trigger in template.triggers("Schedule"):
            self._spawn(partial(self._schedule, trigger))
        for trigger in template.triggers("SQS"):
            self._spawn(partial(self._poll_queue, trigger))
        readers = {trigger.name: (trigger, SimpleQueue[Any]()) for trigger in template.triggers("DynamoDB")}
        for trigger, inbox in readers.values():
            self._spawn(partial(self._read_stream, trigger, inbox))
        self._spawn(partial(self._fan_out_stream, list(readers.values())))

    def _spawn(self, work: Callable[[], object]) -> None:
        thread = Thread(target=work, daemon=True)
        self._threads = [*(other for other in self._threads if other.is_alive()), thread]
        thread.start()

    def _stop_triggers(self) -> None:
        self._stopping.set()
        while alive := [thread for thread in self._threads if thread.is_alive()]:
            alive[0].join()

    def _attempt(self, trigger: Trigger, event: Any) -> bool:
        try:
            self.invoke(trigger.function, event)
        except Exception:
            logger().exception("A function failed", function=trigger.function)
            return False
        return True

    def _schedule(self, trigger: Trigger) -> None:
        minutes = re.fullmatch(r"rate\((\d+) minutes?\)", trigger.properties["Schedule"])
        assert minutes
        due = self.app.now()
        while not self._stopping.wait(max(0, due - self.app.now()) / 1000):
            due += int(minutes[1]) * 60_000
            self._attempt(trigger, {"source": "aws.events", "detail-type": "Scheduled Event"})

    def _poll_queue(self, trigger: Trigger) -> None:
        sqs, url = clients.client("sqs"), self._resources[trigger.properties["Queue"].removesuffix(".Arn")]

        def deliver(message: dict[str, str]) -> None:
            if self._attempt(trigger, {"Records": [{"body": message["Body"]}]}):
                sqs.delete_message(QueueUrl=url, ReceiptHandle=message["ReceiptHandle"])

        while not self._stopping.wait(POLL_SECONDS):
            for message in sqs.receive_message(QueueUrl=url, MaxNumberOfMessages=10).get("Messages", ()):
                self._spawn(partial(deliver, message))

    def _fan_out_stream(self, readers: list[tuple[Trigger, "SimpleQueue[Any]"]]) -> None:
        table = self._resources[readers[0][0].properties["Stream"].removesuffix(".StreamArn")]
        while not self._stopping.wait(POLL_SECONDS):
            records = aws.drain_stream(table)
            for trigger, inbox in readers:
                for record in streams.wanted(trigger, records):
                    inbox.put(record)

    def _read_stream(self, trigger: Trigger, inbox: "SimpleQueue[Any]") -> None:
        properties, batch = trigger.properties, list[Any]()
        while not self._stopping.wait(properties["MaximumBatchingWindowInSeconds"]):
            while not inbox.empty():
                batch.append(inbox.get())
            while batch and not self._stopping.is_set():
                size = properties.get("BatchSize", 100)
                if (
                    not self._attempt(trigger, {"Records": batch[:size]})
                    and "MaximumRetryAttempts" not in properties
                ):
                    break
                del batch[:size]
