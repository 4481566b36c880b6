"""A real n8n in queue mode, with a worker and a webhook processor. Paid calls go straight to the provider."""

import time
from datetime import datetime

import pytest

from tests.contract import QueueContract
from tests.support.local import eventually
from tests.support.providers import json_response
from tests.system import workflows as w
from tests.system.n8n_queue import QueueN8n
from tests.system.test_contract import Real

N8N = QueueN8n
# Each node here makes one short request, so this is enough to wait one out.
ENTRY = {"long_settle": 6}


def paid_nodes(site, count):
    return [w.post(f"Paid {n}", f"{site.upstream.url}/v1/responses") for n in range(count)]


def gated_node(site, name="Gated"):
    return w.post(name, f"={site.stack.gate_url}/{w.SUBJECT}/openai/v1/responses", {"model": "gpt-4o-mini"})


def ended_with_no_call_after(site, execution, seconds=130):
    run = site.ended(execution, seconds)
    time.sleep(2)
    assert max(site.providers.paid_at) <= datetime.fromisoformat(run["ended_at"]).timestamp()
    return run


@pytest.mark.parametrize("path", ["main", "webhook processor"])
def test_a_stop_is_sent_only_where_it_works(site, path):
    site.providers.latency = 200
    workflow = site.publish(site.charge(), *paid_nodes(site, 50), entry=ENTRY)
    execution = site.trigger(workflow, at="" if path == "main" else site.n8n.processor_url)
    eventually(lambda: len(site.providers.paid_at) >= 3)
    site.terminate(execution)
    if path != "main":
        run = site.until(execution, lambda run: run["cannot_stop"])
        assert (run["state"], site.n8n.execution(execution)["status"]) == ("stopping", "running")
    run = ended_with_no_call_after(site, execution)
    ran_to_its_end = len(site.providers.paid_at) == 50
    assert (run["state"], ran_to_its_end) == (
        ("terminated", False) if path == "main" else ("completed", True)
    )


def test_the_gate_ends_a_run_that_n8n_cannot_stop(site):
    workflow = site.publish(gated_node(site), w.wait(0.1), loop_to="Gated", entry={"max_cost": "0.005"})
    run = ended_with_no_call_after(site, site.trigger(workflow, at=site.n8n.processor_url))
    assert (run["state"], run["stop_reason"], len(site.providers.paid_at)) == ("terminated", "cost", 6)


def test_an_unstoppable_jobs_sub_workflow_is_stopped_and_so_is_it_at_a_long_wait(site):
    site.providers.latency = 200
    child = site.publish(*paid_nodes(site, 100), trigger=w.sub_trigger())
    nodes = site.charge(), w.call_workflow(child, waits=False), w.wait(8), w.wait(3600, "Long")
    execution = site.trigger(site.publish(*nodes, entry=ENTRY), at=site.n8n.processor_url)
    eventually(lambda: len(site.providers.paid_at) >= 3)
    site.terminate(execution)
    run = ended_with_no_call_after(site, execution)
    assert (run["state"], [each["status"] for each in run["executions"]]) == ("terminated", ["canceled"] * 2)
    assert len(site.providers.paid_at) < 50


def test_main_restarts_under_a_job_and_its_recovery_meets_a_sub_workflow(site):
    """Each loop goes on until the provider says that it is done."""
    site.providers.latency = 300
    child = site.publish_whole(w.until_done(w.sub_trigger(), gated_node(site)))
    innocent = site.trigger(site.publish(site.charge(), w.call_workflow(child, waits=False), entry={}))
    job = w.until_done(w.webhook("job"), site.charge(), *paid_nodes(site, 1))
    doomed = site.trigger(site.publish_whole(job, ENTRY | {"max_cost": 1000}))
    site.until(innocent, lambda run: len(run["executions"]) == 2)
    site.n8n.restart_main(meanwhile=site.sweep)
    eventually(lambda: site.n8n.executions(child)[0]["status"] == "crashed")
    site.terminate(doomed)
    site.until(doomed, lambda run: run["cannot_stop"])
    site.until(innocent, lambda run: site.sweep() or run["executions"][1]["status"] == "crashed")
    calls = site.run(innocent)["steps"]
    assert site.until(innocent, lambda run: site.sweep() or run["steps"] > calls + 10)["state"] == "running"
    site.providers.override = lambda request: json_response({"done": True, "usage": {}})
    eventually(lambda: site.sweep() or not site.get("/runs", state="live"), pause=1)
    runs = [ended_with_no_call_after(site, name) for name in (innocent, doomed)]
    assert [(run["state"], run["stop_reason"]) for run in runs] == [
        ("completed", None),
        ("completed", "operator"),
    ]


def test_a_killed_workers_run_ends_on_n8ns_word(site):
    site.providers.latency = 200
    execution = site.trigger(site.publish(site.charge(), *paid_nodes(site, 100)))
    eventually(lambda: len(site.providers.paid_at) >= 3)
    site.n8n.kill("worker")
    site.sweep()
    assert site.run(execution)["state"] == "running"
    site.n8n.start_worker()
    eventually(lambda: site.sweep() or site.run(execution)["ended_at"], seconds=150, pause=2)
    run = ended_with_no_call_after(site, execution)
    assert (run["state"], run["stop_reason"]) == ("failed", None)


class TestRealQueueMode(QueueContract):
    @pytest.fixture
    def engine(self, opened_site):
        return Real(opened_site.n8n)
