"""The contract, against the stand-in."""

from itertools import count
from threading import local

import httpx
import pytest

from runcap_cli.local.server import Server
from runcap_cli.standin import nodes
from runcap_cli.standin.api import API_KEY, Api
from runcap_cli.standin.engine import Engine, NodeFailed
from runcap_cli.standin.queue_mode import QueueEngine
from tests.contract import CONCURRENCY, Contract, QueueContract


class StandIn:
    api_key = API_KEY

    def __init__(self, engine, url):
        self.engine, self.url, self._numbers = engine, url, count()
        self._http = httpx.Client(trust_env=False, timeout=60)

    def restart_main(self):
        self.engine.kill_main()
        self.engine.restart()

    def path(self, workflow):
        return workflow

    def publish(self, sink, steps, trigger, **settings):
        def request(name, seconds, items):
            def node(execution):
                if any(self._http.post(f"{sink}/{name}?seconds={seconds}").is_error for _ in range(items)):
                    raise NodeFailed

            return nodes.described(node, name, "n8n-nodes-base.httpRequest")

        kinds = {
            "request": request,
            "wait": lambda seconds: nodes.wait(seconds * 1000),
            "call": lambda workflow, waits: nodes.sub_workflow(workflow, waits=waits),
        }
        made = (kinds[kind](*details) for kind, *details in steps)
        return self.engine.add(f"w{next(self._numbers)}", *made, **settings).id


@pytest.fixture
def engine():
    engine = Engine(concurrency=CONCURRENCY)
    with Server(Api(engine)) as server:
        yield StandIn(engine, server.url)
        engine.kill()


class TestStandIn(Contract):
    pass


class TestStandInQueueMode(QueueContract):
    @pytest.fixture
    def engine(self):
        engine, this_request = QueueEngine(concurrency=CONCURRENCY), local()
        engine.has_webhook_processor = lambda: this_request.by_processor

        def serving(by_processor):
            return lambda request: setattr(this_request, "by_processor", by_processor) or Api(engine)(request)

        with Server(serving(False)) as main, Server(serving(True)) as processor:
            stand_in = StandIn(engine, main.url)
            stand_in.processor_url = processor.url
            yield stand_in
            engine.kill()
