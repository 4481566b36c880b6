"""The contract, against the real n8n."""

import uuid

import pytest

from tests.contract import CONCURRENCY, Contract
from tests.system import workflows as w
from tests.system.n8n import RealN8n


class Real:
    def __init__(self, n8n):
        self.n8n, self._paths = n8n, {}

    def __getattr__(self, name):
        return getattr(self.n8n, name)

    def path(self, workflow):
        return self._paths[workflow]

    def publish(self, sink, steps, trigger, saves=True, error_workflow=None):
        def request(name, seconds, items):
            call = w.post(name, f"{sink}/{name}?seconds={seconds}")
            call["parameters"]["options"] = {"batching": {"batch": {"batchSize": 1, "batchInterval": 200}}}
            return [*w.items(items, f"{name} items"), call]

        kinds = {
            "request": request,
            "wait": lambda seconds: [w.wait(seconds)],
            "call": lambda workflow, waits: [w.call_workflow(workflow, waits=waits)],
        }
        path = uuid.uuid4().hex
        first = {
            "webhook": w.webhook(path),
            "sub": w.sub_trigger(),
            "error": w.node("Error", "errorTrigger", 1),
        }
        settings = {} if saves else {"saveDataSuccessExecution": "none", "saveDataErrorExecution": "none"}
        settings |= {"errorWorkflow": error_workflow} if error_workflow else {}
        made = [each for kind, *details in steps for each in kinds[kind](*details)]
        workflow = self.n8n.publish(w.chain(first[trigger], *made, **settings))
        self._paths[workflow] = path
        return workflow


@pytest.fixture(scope="module")
def engine(tmp_path_factory):
    with RealN8n(tmp_path_factory.mktemp("n8n"), N8N_CONCURRENCY_PRODUCTION_LIMIT=str(CONCURRENCY)) as n8n:
        yield Real(n8n)


class TestRealN8n(Contract):
    pass
