"""What runcap relies on n8n to do. It runs against the stand-in and the real n8n, so that they cannot drift.

A subclass gives the `engine` fixture: an n8n that runs two webhook executions at once. Its `publish`
takes steps, which are ("request", name, seconds, items), ("wait", seconds) or ("call", workflow, waits).
"""

import json
import time
from contextlib import suppress
from threading import Event
from urllib.parse import parse_qsl

import httpx
import pytest

from runcap.errors import N8nUnknown
from runcap.n8n import client
from runcap.n8n.connection import Access, Connection
from runcap_cli.local.server import Server
from runcap_cli.standin.engine import World
from tests.support.local import eventually
from tests.support.providers import json_response

CONCURRENCY = 2


def request(name, seconds=0, items=1):
    return "request", name, seconds, items


class Sink:
    """What the workflows' HTTP requests reach. It fails the first `flaky`, and keeps `held` waiting."""

    def __init__(self):
        self.hits, self.released = [], Event()

    def __call__(self, sent):
        self.hits.append(name := sent.path[1:])
        if name == "held":
            self.released.wait(200)
        time.sleep(float(dict(parse_qsl(sent.query))["seconds"]))
        return json_response({}, 500 if name == "flaky" and self.hits.count(name) == 1 else 200)


def connect(url, key):
    clock = World()
    return client.N8n(
        Connection(httpx.Client(trust_env=False), url, lambda: Access(key), clock.now, clock.sleep)
    )


class _Probe:
    @pytest.fixture(autouse=True)
    def _set_up(self, engine):
        self.engine, self.sink, self.n8n = engine, Sink(), connect(engine.url, engine.api_key)
        with Server(self.sink) as self.server:
            yield
            while live := self.n8n.live():
                for name in live:
                    with suppress(N8nUnknown):
                        self.n8n.stop(name)

    def publish(self, *steps, trigger="webhook", **settings):
        return self.engine.publish(self.server.url, steps, trigger, **settings)

    def start(self, workflow, label="none", *, by_processor=False):
        body = json.dumps({"workflow_execution_id": label}).encode()
        known = self.newest(workflow)
        n8n = connect(self.engine.processor_url, "") if by_processor else self.n8n
        assert n8n.call_webhook(self.engine.path(workflow), body, None) is None
        return eventually(lambda: self.newest(workflow) != known and self.newest(workflow))

    def newest(self, workflow):
        listings = (
            self.n8n.executions(workflowId=workflow, **more) for more in ({}, {"status": "running"}, {})
        )
        return max((each.id for listing in listings for each in listing), key=int, default=None)

    def until(self, name, status):
        return eventually(lambda: (found := self.n8n.find(name)).status == status and found)


class Contract(_Probe):
    def test_an_execution_that_has_ended_has_its_times_and_cannot_be_stopped(self):
        for step, status in ((request("fine"), "success"), (request("flaky"), "error")):
            workflow = self.publish(step)
            found = self.until(self.start(workflow), status)
            assert (found.workflow, found.mode, found.live) == (workflow, "webhook", False)
            assert found.created_at <= found.started_at <= found.stopped_at
            assert not self.n8n.stop(found.id)

    def test_the_node_in_progress_runs_on_after_canceled_and_the_next_does_not_run(self):
        name = self.start(self.publish(request("item", 0.2, items=5), request("next")))
        eventually(lambda: self.sink.hits)
        assert self.n8n.stop(name)
        assert (self.n8n.find(name).status, len(self.sink.hits) < 5) == ("canceled", True)
        eventually(lambda: len(self.sink.hits) == 5)
        time.sleep(0.6)
        assert (self.sink.hits, self.n8n.find(name).status) == (["item"] * 5, "canceled")
        assert not self.n8n.stop(name)

    def test_a_long_wait_is_live_though_it_has_a_stop_time(self):
        found = self.until(self.start(self.publish(("wait", 600))), "waiting")
        assert found.live and found.stopped_at and found.wakes_at
        assert self.n8n.live()[found.id].started_at == found.started_at
        assert self.n8n.stop(found.id)
        assert self.n8n.find(found.id).status == "canceled"

    @pytest.mark.parametrize("waits", [True, False])
    def test_a_child_names_its_parent_outlives_it_and_stops_by_its_own_id(self, waits):
        called = self.publish(("wait", 50), trigger="sub")
        parent = self.start(self.publish(("call", called, waits), ("wait", 50)))
        child = self.until(eventually(lambda: self.newest(called)), "running")
        assert (child.mode, self.n8n.origin(child.id).parent) == ("integrated", parent)
        assert self.n8n.stop(parent)
        assert self.n8n.live()[child.id].started_at == child.started_at
        assert self.n8n.stop(child.id)
        assert not self.n8n.live()

    def test_an_error_workflow_is_no_relative_and_runs_after_a_stop_that_fails_a_node(self):
        pager = self.publish(request("paged"), trigger="error")
        for hits, step in enumerate((request("slow", 1.5), ("wait", 50))):
            name = self.start(self.publish(request("first"), step, error_workflow=pager))
            eventually(lambda hits=hits: self.sink.hits.count("first") > hits)
            time.sleep(0.5)
            assert self.n8n.stop(name)
        found = self.until(eventually(lambda: self.newest(pager)), "success")
        assert (found.mode, found.has_relative, self.sink.hits.count("paged")) == ("error", False, 1)

    def test_a_retry_has_a_new_id_and_the_two_name_each_other(self):
        failed = self.until(self.start(self.publish(request("first"), request("flaky"))), "error")
        retry = f"{self.engine.url}/api/v1/executions/{failed.id}/retry"
        httpx.post(
            retry, headers={"X-N8N-API-KEY": self.engine.api_key}, json={}, trust_env=False, timeout=30
        )
        found = self.until(eventually(lambda: self.n8n.find(failed.id).retried_as), "success")
        assert (found.retry_of, found.mode, found.started_at >= failed.stopped_at) == (
            failed.id,
            "retry",
            True,
        )
        assert self.sink.hits == ["first", "flaky", "flaky"]

    def test_a_queued_execution_hangs_its_webhook_and_never_runs_once_stopped(self):
        busy = self.publish(("wait", 50))
        running = [self.until(self.start(busy), "running").id for _ in range(CONCURRENCY)]
        queued = self.n8n.find(self.start(self.publish(request("ran")), "run-1"))
        assert (queued.status, queued.started_at, self.n8n.origin(queued.id).launched_run) == (
            "new",
            None,
            "run-1",
        )
        assert self.n8n.live().keys() == {*running, queued.id}
        assert all(self.n8n.stop(name) for name in (queued.id, *running))
        time.sleep(0.5)
        assert (self.n8n.find(queued.id).status, self.sink.hits) == ("canceled", [])

    def test_listings_page_and_only_one_status_shows_what_is_running(self, monkeypatch):
        monkeypatch.setattr(client, "PAGE_SIZE", 2)
        quick, slow = self.publish(request("fine")), self.publish(("wait", 50))
        ended = [self.until(self.start(quick, "run-2"), "success").id for _ in range(3)]
        running = self.until(self.start(slow, "run-3"), "running")
        assert [each.id for each in self.n8n.executions(workflowId=quick)] == ended[::-1]
        assert list(self.n8n.executions(workflowId=slow)) == []
        assert list(self.n8n.executions(workflowId=slow, status="running")) == [
            running._replace(created_at=None, version=None)
        ]
        assert [self.n8n.origin(name).launched_run for name in (ended[0], running.id)] == ["run-2", "run-3"]

    def test_an_unsaved_execution_is_gone_once_it_ends(self):
        workflow = self.publish(request("slow", 1), saves=False)
        name = self.start(workflow)
        assert self.n8n.read(name, workflow).live
        eventually(lambda: self.n8n.read(name, workflow).status == "gone")
        assert not self.n8n.stop(name)
        assert self.n8n.read(name, "deletedWorkflow1").status == "gone"

    def test_an_unsaved_execution_that_is_canceled_is_kept(self):
        workflow = self.publish(request("slow", 1), saves=False)
        name = self.start(workflow)
        eventually(lambda: self.sink.hits)
        assert self.n8n.stop(name)
        time.sleep(1.5)
        assert self.n8n.read(name, workflow).status == "canceled"
        assert self.n8n.with_status("canceled", name)[0].stopped_at

    def test_an_execution_shows_its_nodes_and_each_reply_n8ns_clock(self):
        self.n8n.connection.clock_offset = None
        found = self.until(self.start(self.publish(request("fine"), ("wait", 50))), "running")
        assert [node.name for node in self.n8n.lingering_nodes(found.id, "http://gate.test")] == ["fine"]
        assert (found.clock_offset, self.n8n.age(), self.n8n.with_status("crashed")) == (0, "supported", [])

    def test_a_sub_workflow_names_its_grandparent_past_an_unsaved_parent(self):
        leaf = self.publish(("wait", 50), trigger="sub")
        middle = self.publish(("call", leaf, False), trigger="sub", saves=False)
        root = self.start(self.publish(("call", middle, True), ("wait", 50)))
        origin = self.n8n.origin(self.until(eventually(lambda: self.newest(leaf)), "running").id)
        assert (origin.parent_workflow, origin.grandparent) == (middle, root)
        eventually(lambda: self.n8n.find(origin.parent) is None)

    def test_a_wrong_key_or_address_is_unknown_and_an_unknown_webhook_is_refused(self):
        with pytest.raises(N8nUnknown, match="401"):
            connect(self.engine.url, "wrong").find("1")
        with pytest.raises(N8nUnknown, match="N8nUrl"):
            connect(f"{self.engine.url}/api/v1/elsewhere", self.engine.api_key).find("1")
        assert "is not registered" in self.n8n.call_webhook("nobody", b"{}", None)
        assert self.n8n.missing_scopes() == []


class QueueContract(_Probe):
    """Its engine also has a `processor_url`, and can `restart_main`."""

    def unheld(self):
        return {each.id for each in self.n8n.unheld()}

    @pytest.mark.parametrize("by_processor", [False, True])
    def test_a_stop_is_lost_just_when_the_plain_listing_has_the_job_as_running(self, by_processor):
        workflow = self.publish(request("first", 1.5), request("next"))
        name = self.start(workflow, by_processor=by_processor)
        eventually(lambda: self.sink.hits)
        assert (name in self.unheld()) == by_processor
        assert self.n8n.stop(name)
        time.sleep(3)
        assert (self.n8n.find(name).status, "next" in self.sink.hits) == ("canceled", by_processor)

    def test_a_workers_sub_workflow_shows_there_too_but_its_stop_works(self):
        called = self.publish(request("first", 1.5), request("next"), trigger="sub")
        self.start(self.publish(("call", called, False)))
        eventually(lambda: self.sink.hits)
        (name,) = eventually(lambda: self.unheld() & {self.newest(called)})
        assert self.n8n.stop(name)
        time.sleep(3)
        assert self.sink.hits == ["first"]

    def test_only_a_processors_queued_job_is_listed_and_it_runs_after_its_cancel(self):
        busy = self.publish(("wait", 50))
        running = [self.until(self.start(busy), "running").id for _ in range(CONCURRENCY)]
        unseen = self.publish(request("by-main"))
        assert self.n8n.call_webhook(self.engine.path(unseen), b"{}", None) is None
        queued = self.start(self.publish(request("by-processor")), by_processor=True)
        assert self.n8n.live().keys() == {*running, queued}
        assert self.n8n.stop(queued)
        assert self.n8n.find(queued).status == "canceled"
        assert all(self.n8n.stop(name) for name in running)
        eventually(lambda: sorted(self.sink.hits) == ["by-main", "by-processor"])
        self.until(queued, "error")

    def test_once_main_restarts_its_jobs_are_unheld_and_live_sub_workflows_read_crashed(self):
        called = self.publish(request("held"), request("last"), trigger="sub")
        job = self.start(self.publish(("call", called, True)))
        child = self.until(eventually(lambda: self.newest(called)), "running").id
        self.engine.restart_main()
        self.until(child, "crashed")
        assert (job in self.unheld(), [each.id for each in self.n8n.with_status("crashed", child)]) == (
            True,
            [child],
        )
        assert (self.n8n.stop(child), self.n8n.origin(child).parent) == (False, job)
        self.sink.released.set()
        self.until(child, "success")
        assert self.sink.hits == ["held", "last"]
