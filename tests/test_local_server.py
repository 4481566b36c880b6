"""The HTTP server, the syncing and the background work of `runcap local`, in this process."""

import os
from concurrent.futures import ThreadPoolExecutor
from threading import Event

import httpx
import pytest

from runcap.domain.timing import Timer
from runcap.domain.units import DAY, HOUR
from runcap.store.writes import Change, Update
from runcap_cli.local import folder, server, sqlite_table
from runcap_cli.local.server import Response, Server
from runcap_cli.local.sqlite_table import SqliteTable
from runcap_cli.local.timers import SqliteTimers
from runcap_cli.standin import nodes
from tests.support.console import Browser, Page
from tests.support.local import client, eventually, with_stand_in
from tests.support.providers import Providers


@pytest.fixture
def providers():
    return Providers()


@pytest.fixture
def local(providers):
    with (
        Server(providers) as upstream,
        with_stand_in(f"providers: {{openai: {{url: '{upstream.url}'}}}}") as local,
    ):
        local.engine.add("flow", nodes.wait(HOUR))
        execution = local.engine.start("flow")
        eventually(lambda: execution.started_at)
        yield local


@pytest.fixture
def gate(local):
    with client(f"{local.stack.gate_url}/1/openai/v1", "provider-key") as gate:
        yield gate


def chat(gate, content="Hi"):
    return gate.post("/chat/completions", json={"model": "gpt-4o", "messages": [{"content": content}]})


def log(local):
    body = {"external_execution_id": "1", "worker_type": "internal"}
    return local.machine.post("/api/machine/workflow-executions/none/logs", json=body)


def test_nothing_is_answered_or_forwarded_before_it_is_synced(local, gate, providers, monkeypatch):
    allowed, waiting = Event(), Event()
    monkeypatch.setattr(os, "fdatasync", lambda descriptor: waiting.set() or allowed.wait(30))
    providers.override = lambda request: allowed.clear() or waiting.clear()
    with ThreadPoolExecutor() as pool:
        logged, called = pool.submit(log, local), pool.submit(chat, gate)
        eventually(
            lambda: (
                waiting.is_set()
                and [r for r in local.stack.app.runs.page(["running"], None, "", 9)[0] if r.tally.in_flight]
            )
        )
        assert (logged.done(), providers.requests) == (False, [])
        allowed.set()
        eventually(lambda: providers.bill and waiting.is_set())
        assert not called.done()
        allowed.set()
        assert (logged.result().status_code, called.result().status_code) == (201, 200)


def test_once_a_sync_has_failed_nothing_more_is_answered_as_stored_or_forwarded(
    local, gate, providers, monkeypatch
):
    def fail(descriptor):
        raise OSError("I/O error")

    with monkeypatch.context() as patch:
        patch.setattr(os, "fdatasync", fail)
        assert log(local).status_code == 503
    assert (log(local).status_code, chat(gate).status_code, providers.requests) == (503, 502, [])


def test_slow_model_calls_delay_neither_logs_nor_the_console_nor_a_stop(local, gate, providers):
    release = Event()
    providers.override = lambda request: None if release.wait(60) else 1
    with ThreadPoolExecutor(90) as pool:
        calls = [pool.submit(chat, gate) for _ in range(90)]
        eventually(lambda: len(providers.requests) == 90, seconds=50)
        assert log(local).status_code == 201
        assert local.machine.get("/console/sign-in").status_code == 200
        local.operator.post("/workflows/flow/terminate", json={"include_waiting": True}).raise_for_status()
        eventually(lambda: local.engine.history[0].status == "canceled")
        release.set()
        assert {call.result().status_code for call in calls} == {200}


def test_a_request_and_a_reply_past_lambdas_limits_pass_and_one_past_its_own_does_not(
    gate, providers, monkeypatch
):
    providers.override = lambda request: Response(200, [], request.body)
    assert len(chat(gate, "x" * 26_000_000).content) > 26_000_000
    monkeypatch.setattr(server, "MAX_BODY_BYTES", 1000)
    for content in (b"x" * 1001, iter([b"x" * 600] * 2)):
        reply = gate.post("/chat/completions", content=content)
        assert (reply.status_code, reply.json()["error"]["code"], len(providers.requests)) == (
            413,
            "too_large",
            1,
        )


def test_a_reply_can_be_streamed_and_runs_to_its_end_if_the_client_leaves():
    was_read, ended = Event(), Event()

    def pieces():
        yield b"first"
        assert was_read.wait(20)
        yield from [b"more"] * 50
        ended.set()

    with Server(lambda request: Response(200, [], pieces())) as streaming:
        with httpx.stream("GET", streaming.url, trust_env=False) as reply:
            assert next(reply.iter_raw()) == b"first"
        was_read.set()
        assert ended.wait(20)


@pytest.mark.parametrize(
    "proxied",
    [
        {"host": "runcap.example.com", "x-forwarded-proto": "https"},
        {"x-forwarded-host": "runcap.example.com", "x-forwarded-proto": "https"},
    ],
)
def test_behind_a_tls_proxy_cookies_are_secure_and_only_its_own_origin_is_taken(local, proxied):
    with httpx.Client(base_url=local.stack.url, headers=proxied, trust_env=False) as http:
        form = http.get("/console/sign-in")
        fields = {"csrf": Page(form).value("csrf"), "key": local.stack.operator_key}
        cookie = form.headers["set-cookie"].partition(";")[0]
        own, other = (
            http.post("/console/sign-in", data=fields, headers={"cookie": cookie, "origin": origin})
            for origin in ("https://runcap.example.com", "https://elsewhere.example.com")
        )
    assert (own.status_code, other.status_code) == (303, 403)
    assert all(reply.headers["set-cookie"].endswith("; Secure") for reply in (form, own))
    direct = Browser(local.stack.url)
    assert "Sign out" in direct.sign_in(local.stack.operator_key).text
    direct.http.close()


def test_a_change_and_its_record_commit_together_and_wait_until_acted_on(tmp_path):
    with folder.opened(tmp_path) as database:
        table = SqliteTable(database, "ledger", print, is_of_interest=lambda item: "step" in item)
        table.put(("a", "1"), {"step": 1})
        table.put(("a", "2"), {"other": 1})
        with pytest.raises(Exception, match="over"):
            table.transact(
                [
                    Update(("a", "3"), Change(set={"step": 3})),
                    Update(("a", "4"), Change(set={"x": "x" * 10**6})),
                ]
            )
        with pytest.raises(ZeroDivisionError):
            sqlite_table.take_changes(database, 10, lambda items: 1 / 0)
    with folder.opened(tmp_path) as database:
        taken = []
        assert [sqlite_table.take_changes(database, 10, taken.extend) for _ in range(2)] == [1, 0]
    assert [item["sk"] for item in taken] == ["1"]


def test_timers_survive_a_restart_and_a_look_clears_only_those_that_it_answered(tmp_path):
    with folder.opened(tmp_path) as database:
        for at in (10, 50):
            SqliteTimers(database).set("run", Timer(at), 0)
    with folder.opened(tmp_path) as database:
        timers = SqliteTimers(database)
        assert (timers.due(9), timers.due(10), timers.next_after(10)) == ([], ["run"], 50)
        newest = timers.newest("run")
        timers.set("run", Timer(70), 10)
        timers.clear("run", up_to=newest)
        assert (timers.due(69), timers.due(70)) == ([], ["run"])


def test_expired_records_are_purged_and_no_others(local, monkeypatch):
    monkeypatch.setattr(sqlite_table, "PURGED_AT_ONCE", 1)
    app = local.stack.app
    log(local), log(local)
    run_id = app.links.get("1").run
    sqlite_table.purge(app.database, app.now() + 30 * DAY)
    assert len(list(app.ledger.steps(run_id))) == 2
    sqlite_table.purge(app.database, app.now() + 40 * DAY)
    assert (list(app.ledger.steps(run_id)), app.runs.get(run_id).id, len(app.settings.all_keys())) == (
        [],
        run_id,
        3,
    )
