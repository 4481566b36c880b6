"""The gate, in virtual time. tests/test_gate_clients.py has the providers' own clients."""

import json
from decimal import Decimal
from functools import partial

import httpx
import pytest

from runcap_cli.local.server import Response
from tests.support.memory_dynamodb import error
from tests.support.provider_routes import json_response
from tests.support.providers import price
from tests.support.rig import Crash

CALL = price("gpt-4o")  # $0.015
GEMINI = "google/v1beta/models/gemini-2.5-flash"


def ledger_down(rig):
    def io(service, operation, request, do):
        if service == "dynamodb":
            raise error("InternalServerError")
        return do()

    rig.io = io


@pytest.mark.parametrize(
    ("path", "body"),
    [
        ("openai/v1/responses", {"model": "gpt-4o-mini"}),
        ("openai/v1/responses", {"model": "gpt-4o-mini", "stream": True}),
        ("openai/v1/chat/completions", {"model": "gpt-4o"}),
        ("openai/v1/chat/completions", {"model": "gpt-4o", "stream": True}),
        (
            "openai/v1/chat/completions",
            {"model": "gpt-4o", "stream": True, "stream_options": {"include_usage": False}},
        ),
        ("openai/v1/embeddings", {"model": "text-embedding-3-small"}),
        ("anthropic/v1/messages?beta=true", {"model": "claude-sonnet-4-5"}),
        ("anthropic/v1/messages", {"model": "claude-sonnet-4-5", "stream": True}),
        (f"{GEMINI}:generateContent", {}),
        (f"{GEMINI}%3AgenerateContent", {}),
        (f"{GEMINI}:streamGenerateContent?alt=sse", {}),
        (f"{GEMINI}:streamGenerateContent", {}),
        ("azure/openai/deployments/prod/chat/completions?api-version=2025-03-01", {}),
        ("local/v1/chat/completions", {"model": "gpt-4o"}),
    ],
)
def test_the_cost_equals_the_providers_bill(make_rig, path, body):
    rig = make_rig(
        "providers: {azure: {url: 'https://a.test'}, local: {url: 'http://l.test/v1', api: openai}}"
    )
    execution = rig.start()
    assert rig.gate.post(f"/{execution.id}/{path}", json=body).status_code == 200
    (step,) = rig.steps(execution)
    assert (step["cost"], step["basis"], step["kind"]) == (float(rig.providers.bill), "priced", "gate")
    assert "/v1/v1" not in rig.providers.requests[0].path


def test_requests_and_replies_pass_through_unchanged(rig):
    execution, body = rig.start(), '{ "model":"gpt-4o",\n"x": 1.10, "é": "\\ud83d" }'.encode()
    headers = {"OpenAI-Project": "p", "X-Forwarded-Host": "elsewhere.test", "X-HTTP-Method-Override": "PUT"}
    reply = rig.gate.post(
        f"/{execution.id}/openai/v1/chat/completions?a=b%20c", content=body, headers=headers
    )
    (sent,) = rig.providers.requests
    assert (sent.body, sent.path, sent.query) == (body, "/v1/chat/completions", "a=b%20c")
    assert (sent.headers["host"], sent.headers["authorization"]) == ("api.openai.com", "Bearer provider-key")
    assert {"openai-project"} == {name.lower() for name in headers} & sent.headers.keys()
    assert reply.headers["x-ratelimit-remaining-requests"] == "99"


@pytest.mark.parametrize("status", [400, 429, 500, 307])
def test_a_providers_error_comes_back_as_it_is_and_costs_nothing(rig, status):
    answer = json_response(
        {"error": "theirs"}, status, **{"retry-after": "7", "location": "http://elsewhere.test"}
    )
    rig.providers.override = lambda request: answer
    execution = rig.start()
    reply = rig.chat(execution)
    assert (reply.status_code, reply.content, reply.headers["retry-after"]) == (status, answer.body, "7")
    assert (rig.run(execution)["cost_consumed"], len(rig.providers.requests)) == (0, 1)


@pytest.mark.parametrize(
    ("path", "shape"),
    [
        ("openai/v1/responses", {"message", "type", "param", "code"}),
        ("anthropic/v1/messages", {"message", "type"}),
        (f"{GEMINI}:generateContent", {"message", "code", "status"}),
    ],
)
def test_a_402_names_the_limit_and_the_run_and_brings_the_reconciler_in(make_rig, path, shape):
    rig = make_rig("defaults: {max_cost: 0}")
    execution = rig.start()
    reply = rig.gate.post(f"/{execution.id}/{path}", json={})
    refusal = reply.json()["error"]
    assert (reply.status_code, refusal.keys(), rig.providers.requests) == (402, shape, [])
    assert rig.run(execution)["id"] in refusal["message"] and "its cost limit" in refusal["message"]
    assert ("$" in refusal["message"], rig.run(execution)["calls_refused"]) == (False, 1)
    assert "call_refused" in [event["kind"] for event in rig.events(execution)]
    rig.advance(2)
    assert execution.status == "canceled"


@pytest.mark.parametrize("parallel", [1, 5, 50])
def test_however_many_calls_run_in_parallel_the_overshoot_is_one_call(make_rig, parallel):
    rig = make_rig("defaults: {max_cost: 0.50}")
    execution, rig.providers.latency = rig.start(), 300
    while 402 not in [r.status_code for r in rig.world.gather([partial(rig.chat, execution)] * parallel)]:
        pass
    assert Decimal("0.50") <= rig.providers.bill < Decimal("0.50") + CALL
    assert rig.run(execution)["cost_consumed"] == float(rig.providers.bill)


def test_fifty_parallel_calls_that_fit_the_limit_all_succeed(make_rig):
    rig = make_rig(f"defaults: {{max_cost: '{50 * CALL}'}}")
    execution, rig.providers.latency = rig.start(), 200
    assert {reply.status_code for reply in rig.world.gather([partial(rig.chat, execution)] * 50)} == {200}


def test_a_call_in_flight_is_charged_and_keeps_a_stopped_run_live(rig):
    execution, rig.providers.latency = rig.start(), 100_000
    rig.world.spawn(partial(rig.chat, execution))
    rig.advance(1)
    rig.terminate(execution)
    assert rig.chat(execution).status_code == 402
    rig.advance(90)
    assert (execution.status, rig.run(execution)["state"]) == ("canceled", "stopping")
    rig.advance(80)
    run = rig.run(execution)
    assert (run["state"], run["cost_consumed"], run["cost_basis"]) == ("terminated", float(CALL), "exact")


def test_a_stopped_runs_last_reply_does_not_wait_on_n8n(rig):
    execution, rig.providers.latency = rig.start(), 3000
    rig.world.spawn(partial(rig.terminate, execution), after=100)
    rig.world.spawn(rig.calls.clear, after=2900)
    assert (rig.chat(execution).status_code, execution.status, rig.n8n_calls()) == (200, "canceled", [])


def test_a_refused_call_shows_that_a_node_runs_on(rig):
    execution = rig.start()
    rig.chat(execution)
    rig.terminate(execution)
    for _ in range(5):
        rig.advance(4)
        assert (rig.chat(execution).status_code, rig.run(execution)["state"]) == (402, "stopping")


def test_a_call_for_a_run_that_has_ended_is_refused(rig):
    execution = rig.start()
    rig.chat(execution)
    rig.finish(execution)
    rig.advance(6)
    assert (rig.chat(execution).status_code, rig.run(execution)["state"]) == (402, "stopping")


def raising(failure):
    def override(request):
        raise failure

    return override


BROKEN_STREAM = (
    b'event: message_start\ndata: {"message": {"usage": {"input_tokens": 9, "output_tokens": 1}}}\n\n'
)


@pytest.mark.parametrize(
    ("override", "status", "basis"),
    [
        (raising(httpx.ReadTimeout("")), 504, "estimated"),
        (raising(Crash()), 500, "estimated"),
        (lambda request: json_response({"choices": []}), 200, "estimated"),
        (lambda request: Response(200, [], BROKEN_STREAM), 200, "estimated"),
        (raising(httpx.ConnectError("")), 502, "free"),
    ],
)
def test_a_lost_outcome_is_charged_at_its_hold(rig, override, status, basis):
    execution, rig.providers.override = rig.start(), override
    assert rig.chat(execution, max_tokens=1000).status_code == status
    rig.finish(execution)
    rig.advance(700)
    (step,) = rig.steps(execution)
    assert (step["basis"], rig.run(execution)["state"]) == (basis, "completed")
    assert 0.01 < step["cost"] < 0.0101 if basis == "estimated" else step["cost"] == 0


@pytest.mark.parametrize(
    "path",
    [
        "openai/v1/models",
        "anthropic/v1/models",
        "google/v1beta/models?key=k",
        "openai/v1/models/ft:gpt-4o:a::b",
    ],
)
def test_a_call_that_costs_nothing_needs_no_run(rig, path):
    assert rig.gate.get(f"/__UNKNOWN__/{path}").status_code == 200
    assert (rig.get("/runs"), rig.n8n_calls()) == ([], [])


@pytest.mark.parametrize(
    ("method", "path", "status", "cause"),
    [
        ("POST", "{{ $execution.id }}/openai/v1/responses", 400, "names no execution"),
        ("POST", "openai/v1/responses", 404, "no configured provider"),
        ("POST", "999/openai/v1/responses", 400, "no execution 999"),
        ("POST", "1/elsewhere.test/v1/responses", 404, "no configured provider"),
        ("POST", "1/openai/@elsewhere.test/v1/responses", 402, "cannot price"),
        ("POST", "1/openai/v1/models/%2e%2e/responses", 400, "path"),
        ("GET", "1/openai/v1/models/x%3F/y", 400, "path"),
        ("POST", "1/openai/v1//responses", 400, "path"),
        ("POST", "1/openai/v1/batches", 402, '"openai/batches".per_call'),
        ("POST", "1/openai/v1/fine_tuning/jobs", 402, "cannot price"),
        ("POST", "1/openai/v1/models", 402, "cannot price"),
        ("POST", "1/anthropic/v1/messages/batches", 402, "cannot price"),
        ("GET", f"1/{GEMINI}:generateContent", 402, "cannot price"),
        ("GET", "1/google/v1beta/batches?$httpMethod=POST", 400, "$"),
    ],
)
def test_no_other_route_is_a_way_round_the_limit(rig, method, path, status, cause):
    rig.start()
    reply = rig.gate.request(method, f"/{path}", json={})
    assert (reply.status_code, rig.providers.requests) == (status, [])
    assert cause in reply.json()["error"]["message"]


@pytest.mark.parametrize("key", ["", "wrong", "rcr_wrong", "machine"])
def test_nothing_passes_without_a_gate_key(rig, key):
    reply = rig.gate.get(f"http://gate.test/{rig.keys.get(key, key)}/1/openai/v1/models")
    assert (reply.status_code in (401, 403), rig.providers.requests) == (True, [])


def test_a_route_that_cannot_be_priced_passes_with_a_price_or_with_no_limit(make_rig):
    rig = make_rig(
        "workflows: {free: {max_cost: null}}\nprices: {services: {'openai/realtime/*': {per_call: 0.04}}}"
    )
    limited, free = rig.start(), rig.start("free")
    rig.providers.override = lambda request: json_response({})
    assert rig.gate.post(f"/{limited.id}/openai/v1/batches", json={}).status_code == 402
    assert rig.gate.post(f"/{limited.id}/openai/v1/realtime/calls", json={}).status_code == 200
    assert rig.gate.post(f"/{free.id}/openai/v1/batches", json={}).status_code == 200
    assert (rig.run(limited)["cost_consumed"], rig.steps(free)[0]["basis"]) == (0.04, "unpriced")
    assert rig.run(free)["cost_basis"] == "at_least"


def test_a_call_that_is_refused_for_want_of_a_price_is_recorded_and_alerted(rig):
    execution = rig.start()
    for _ in range(3):
        rig.gate.post(f"/{execution.id}/openai/v1/batches", json={})
    rig.advance(5)
    (event,) = [each for each in rig.events(execution) if each["kind"] == "unpriceable"]
    assert ("openai/batches" in event["text"], rig.run(execution)["calls_refused"]) == (True, 3)
    assert (rig.alerts, rig.run(execution)["state"]) == (["Call refused for want of a price"], "running")


def test_a_step_has_its_nodes_name_and_n8n_is_asked_once(rig):
    nodes = [{"id": "n-1", "name": "Writer", "type": "x"}, {"id": "n-2", "name": "Critic", "type": "x"}]
    execution = rig.start("flow", lambda e: e.work(10**9), definition=nodes)
    for node in ("n-1", "n-2", "n-1", "gone", "gone"):
        rig.chat(f"{execution.id}~{node}~flow")
        rig.advance(0.1)
    assert [step["node_name"] for step in rig.steps(execution)] == ["Writer", "Critic", "Writer", "", ""]
    assert len(rig.n8n_calls("/workflows/flow")) == 1


@pytest.mark.parametrize("action", ["generateContent", "streamGenerateContent", "batchEmbedContents"])
@pytest.mark.parametrize("cause", ["limit", "key", "provider"])
def test_geminis_client_gets_no_error_status_which_it_would_quote_the_url_for(make_rig, action, cause):
    rig = make_rig("defaults: {max_cost: 0}" if cause == "limit" else "")
    rig.providers.override = lambda request: json_response({"error": {"message": "Overloaded"}}, 503)
    key = "rcg_wrong" if cause == "key" else rig.keys["gate"]
    url = f"http://gate.test/{key}/{rig.start().id}/{GEMINI}:{action}"
    reply = rig.gate.post(url, json={}, headers={"x-goog-api-client": "genai-js/0.24.0"})
    body = json.loads(reply.text.removeprefix("data: "))
    status = {"limit": 402, "key": 401, "provider": 503}[cause]
    assert (reply.status_code, body["error"]["code"], "embeddings" in body) == (200, status, False)
    assert rig.gate.post(url, json={}).status_code == status


def test_an_uploaded_files_url_from_another_node_reaches_anthropic_as_its_id(rig):
    execution = rig.start()
    urls = [f"{rig.gate.base_url}1~upload~flow/anthropic/v1/files/file_1", "https://a.test/v1/files/b"]
    content = [{"type": "image", "source": {"type": "url", "url": url}} for url in urls]
    body = {"model": "claude-sonnet-4-5", "messages": [{"role": "user", "content": content}]}
    rig.gate.post(f"/{execution.id}~analyze~flow/anthropic/v1/messages", json=body).raise_for_status()
    sent = json.loads(rig.providers.requests[0].body)["messages"][0]["content"]
    assert [part["source"] for part in sent] == [{"type": "file", "file_id": "file_1"}, content[1]["source"]]


@pytest.mark.parametrize(("choice", "status"), [("refuse", 503), ("forward", 200)])
def test_without_its_ledger_the_gate_forwards_only_if_the_operator_chose_so(make_rig, choice, status):
    rig = make_rig(f"gate: {{on_outage: {choice}}}")
    execution = rig.start()
    rig.chat(execution)
    ledger_down(rig)
    rig.advance(40)
    assert rig.chat(execution).status_code == status
    assert rig.gate.post("http://gate.test/rcg_wrong/1/openai/v1/responses", json={}).status_code == 503
    assert len(rig.providers.requests) == (2 if choice == "forward" else 1)


def test_a_reply_that_was_paid_for_is_delivered_though_the_ledger_has_just_failed(rig):
    execution = rig.start()
    rig.providers.override = lambda request: ledger_down(rig)
    assert rig.chat(execution).status_code == 200
    rig.io = lambda service, operation, request, do: do()
    rig.advance(700)
    assert [step["basis"] for step in rig.steps(execution)] == ["estimated"]


def test_an_observed_run_is_not_held_back(make_rig):
    rig = make_rig("defaults: {max_cost: 0.01, mode: observe}")
    execution, rig.providers.latency = rig.start(), 30_000
    assert {
        r.status_code for _ in range(2) for r in rig.world.gather([partial(rig.chat, execution)] * 5)
    } == {200}
    assert (rig.run(execution)["would_stop"], execution.status) == ("cost", "running")


def test_a_warm_call_makes_three_writes(rig):
    execution = rig.start()
    rig.chat(execution)
    rig.calls.clear()
    rig.chat(execution)
    assert [service for service, _, _ in rig.calls] == ["dynamodb", "provider", "dynamodb", "dynamodb"]


def test_keys_queries_and_prompts_are_in_no_log_or_record(rig):
    execution = rig.start()
    echo = json_response({"error": "a private prompt"}, 400)
    for override in (
        lambda r: None,
        lambda r: echo,
        raising(httpx.ReadError("?key=in-the-query")),
        lambda r: ledger_down(rig),
    ):
        rig.providers.override = override
        rig.gate.post(
            f"/{execution.id}/{GEMINI}:generateContent?key=in-the-query", json={"text": "a private prompt"}
        )
    assert len(rig.providers.requests) == 4 and rig.log
    written = rig.stored_text() + json.dumps([vars(record) for record in rig.log], default=repr)
    for secret in ("provider-key", "in-the-query", "private prompt", rig.keys["gate"]):
        assert secret not in written
