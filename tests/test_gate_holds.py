"""What gate calls hold, and how they wait for each other."""

import json
from collections import Counter
from decimal import Decimal
from functools import partial
from itertools import count

import httpx
import pytest

from runcap.domain import holds
from runcap.domain.units import SECOND
from tests.support.memory_dynamodb import error, item_bytes
from tests.support.provider_routes import json_response
from tests.support.providers import price
from tests.support.rig import Crash

AZURE = "providers: {azure: {url: 'https://a.test'}}\n"
RATES = {"gpt-4o": ("2.5", "10"), "gpt-5": ("1.25", "10")}


def photo(megabytes):
    url = "data:image/jpeg;base64," + "A" * (megabytes * 10**6)
    return [{"role": "user", "content": [{"type": "image_url", "image_url": {"url": url}}]}]


def a_file():
    return [{"role": "user", "content": [{"type": "file", "file": {"file_id": "file-1"}}]}]


def answer_with(rig, tokens, seconds, model="gpt-4o"):
    """`tokens` gives each call's input and output, by its number."""
    numbers = count()

    def override(request):
        read, written = tokens(next(numbers))
        rig.providers.bill += (read * Decimal(RATES[model][0]) + written * Decimal(RATES[model][1])) / 10**6
        rig.world.sleep(seconds * SECOND)
        return json_response({"model": model, "usage": {"prompt_tokens": read, "completion_tokens": written}})

    rig.providers.override = override


def at_once(rig, number, execution, **fields):
    replies = rig.world.gather([partial(rig.chat, execution, **fields)] * number)
    return Counter(reply.status_code for reply in replies)


def record_of(rig, execution):
    return rig.dynamodb.tables["LedgerTable"][f"RUN#{rig.run(execution)['id']}"]["RUN"]


def test_five_large_photos_go_at_once(make_rig):
    rig = make_rig("defaults: {max_cost: 2}")
    execution, rig.providers.latency = rig.start(), 8 * SECOND
    began_at = rig.world.now()
    assert at_once(rig, 5, execution, messages=photo(2)) == {200: 5}
    assert rig.world.now() - began_at < 9 * SECOND


def test_an_azure_deployment_goes_alone_once_and_is_then_known_across_runs(make_rig):
    rig = make_rig(AZURE + "defaults: {max_cost: 2}")
    rig.providers.latency = 24 * SECOND
    for seconds in (48, 24):
        url, began_at = f"/{rig.start().id}/azure/openai/deployments/prod/chat/completions", rig.world.now()
        replies = rig.world.gather([partial(rig.gate.post, url, json={"messages": []})] * 5)
        assert [reply.status_code for reply in replies] == [200] * 5
        assert seconds <= (rig.world.now() - began_at) / SECOND < seconds + 2
        rig.go_cold()


@pytest.mark.parametrize(("model", "seconds"), [("gpt-4o", 3), ("gpt-4o", 10), ("gpt-5", 6)])
def test_a_hundred_cheap_calls_with_no_output_cap_all_pass_a_small_limit(make_rig, model, seconds):
    rig = make_rig("defaults: {max_cost: 0.50}")
    answer_with(rig, lambda number: (200, 100), seconds, model)
    assert at_once(rig, 100, rig.start(), model=model) == {200: 100}


def test_calls_that_name_a_file_overshoot_by_one_call(make_rig):
    rig = make_rig("defaults: {max_cost: 0.50}")
    answer_with(rig, lambda number: (100_000, 100), 2)
    execution = rig.start()
    assert at_once(rig, 100, execution, messages=a_file()).keys() == {200, 402}
    assert Decimal("0.50") <= rig.providers.bill < Decimal("0.751")


@pytest.mark.parametrize("cheap_calls_before", [0, 20])
def test_calls_that_write_all_that_the_model_can_overshoot_by_one_call(make_rig, cheap_calls_before):
    rig = make_rig("defaults: {max_cost: 2}")
    answer_with(rig, lambda number: (5, 1 if number < cheap_calls_before else 128_000), 2, "gpt-5")
    for _ in range(cheap_calls_before):
        rig.chat(rig.start(), model="gpt-5")
    at_once(rig, 100, rig.start(), model="gpt-5")
    assert 2 <= rig.providers.bill < Decimal("3.29")


def test_reduced_holds_let_in_no_more_calls_than_have_ended(make_rig):
    """The first call is cheap and the rest are not, which is the worst that can happen."""
    rig = make_rig("defaults: {max_cost: 1}")
    answer_with(rig, lambda number: (5, 128_000 if number else 1), 2, "gpt-5")
    assert at_once(rig, 100, rig.start(), model="gpt-5")[200] == 3


def test_what_only_a_large_cap_could_bear_does_not_go_alone_under_one(make_rig):
    rig = make_rig("defaults: {max_cost: 450}")
    answer_with(rig, lambda number: (100_000, 100), 2)
    rig.world.spawn(partial(at_once, rig, 20, execution := rig.start(), messages=a_file()))
    rig.advance(1)
    assert rig.run(execution)["calls_in_flight"] == 5


def held_for(rig, path, body):
    execution, rig.providers.override = (
        rig.start(),
        lambda request: rig.world.sleep(SECOND) or json_response({}),
    )
    rig.world.spawn(partial(rig.gate.post, f"/{execution.id}/{path}", json=body))
    rig.advance(0.5)
    (hold,) = (
        json.loads(v["S"]) for name, v in record_of(rig, execution).items() if name.startswith("hold:")
    )
    return hold["held"] / 10**12


CHAT, MESSAGES = "openai/v1/chat/completions", "anthropic/v1/messages"
GEMINI = "google/v1beta/models/gemini-2.5-flash:generateContent"
GEMINI_PHOTO = {"contents": [{"parts": [{"inlineData": {"mimeType": "image/png", "data": "A" * 10**6}}]}]}


@pytest.mark.parametrize(
    ("path", "body", "dollars"),
    [
        (CHAT, {"model": "gpt-4o", "max_tokens": 1000}, 0.01),
        (CHAT, {"model": "gpt-4o", "max_tokens": 1000, "n": 3}, 0.03),
        (CHAT, {"model": "gpt-4o", "max_tokens": 10**9}, 0.164),
        (CHAT, {"model": "gpt-4o", "max_tokens": 1000, "messages": photo(3)}, 0.014),
        (CHAT, {"model": "gpt-5"}, 1.28),
        (CHAT, {"model": "gpt-5", "max_completion_tokens": 1000, "service_tier": "priority"}, 0.02),
        (MESSAGES, {"model": "claude-opus-4-8", "max_tokens": 1000, "speed": "fast"}, 0.05),
        (GEMINI, GEMINI_PHOTO, 0.165),
        ("openai/v1/images/generations", {"model": "gpt-image-1", "n": 5, "size": "1024x1024"}, 0.835),
        ("openai/v1/videos", {"model": "sora-2", "seconds": "8"}, 0.8),
    ],
)
def test_a_hold_is_the_most_that_the_request_allows(rig, path, body, dollars):
    assert held_for(rig, path, body) == pytest.approx(dollars, abs=0.0005)


@pytest.mark.parametrize(
    ("path", "body"),
    [
        (CHAT, {"model": "nobody-lists-this", "max_tokens": 10}),
        (CHAT, {"model": "gpt-4o", "messages": a_file()}),
        (CHAT, {"model": "gpt-4o-search-preview"}),
        ("openai/v1/responses", {"model": "gpt-4o", "previous_response_id": "resp_1"}),
        ("openai/v1/responses", {"model": "gpt-4o", "tools": [{"type": "web_search"}]}),
        (
            MESSAGES,
            {"model": "claude-sonnet-4-5", "tools": [{"type": "web_fetch_20250910", "name": "web_fetch"}]},
        ),
        (GEMINI, {"tools": [{"googleSearch": {}}]}),
        (GEMINI, {"contents": [{"parts": [{"fileData": {"mimeType": "video/mp4", "fileUri": "x"}}]}]}),
    ],
)
def test_a_call_that_its_request_does_not_bound_goes_alone(rig, path, body):
    assert held_for(rig, path, body) >= 100


@pytest.mark.parametrize(
    "tool",
    [{"type": "function", "name": "a"}, {"name": "a", "input_schema": {}}, {"functionDeclarations": [{}]}],
)
def test_the_callers_own_tools_leave_it_bounded(rig, tool):
    assert held_for(rig, CHAT, {"model": "gpt-4o", "tools": [tool]}) < 0.17


@pytest.mark.parametrize(("headers", "seconds"), [({}, 45), ({"x-stainless-timeout": "20"}, 15)])
def test_on_lambda_a_call_stops_waiting_well_inside_its_clients_timeout(make_rig, headers, seconds):
    rig = make_rig("defaults: {max_cost: 0.10}")
    execution, rig.providers.latency = rig.start(), 100 * SECOND
    rig.world.spawn(partial(rig.chat, execution))
    rig.advance(1)
    began_at = rig.world.now()
    reply = rig.gate.post(f"/{execution.id}/{CHAT}", json={"model": "gpt-4o"}, headers=headers)
    assert (reply.status_code, round((rig.world.now() - began_at - 300) / SECOND)) == (429, seconds)
    run = rig.run(execution)
    assert (run["abort"], run["calls_in_flight"], run["calls_refused"]) == (False, 1, 1)
    assert "stopped waiting for room" in rig.events(execution)[-1]["text"]


def test_a_runs_record_does_not_grow_with_its_calls_in_flight(make_rig):
    rig, sizes = make_rig("defaults: {}"), []
    execution, rig.providers.latency = rig.start(), 30 * SECOND
    for more in (100, 300):
        rig.world.spawn(partial(at_once, rig, more, execution))
        rig.advance(1)
        sizes.append(item_bytes(record_of(rig, execution)))
    assert (rig.run(execution)["calls_in_flight"], sizes[1] - sizes[0] < 50, sizes[1] < 3000) == (
        400,
        True,
        True,
    )
    rig.advance(30)
    run = rig.run(execution)
    assert (run["calls_in_flight"], run["cost_consumed"]) == (0, float(400 * price("gpt-4o")))


def test_calls_in_flight_are_bounded(make_rig, monkeypatch):
    rig = make_rig("defaults: {}")
    monkeypatch.setattr(holds, "MAX_IN_FLIGHT", 8)
    rig.providers.latency = 60 * SECOND
    assert at_once(rig, 10, rig.start()) == {200: 8, 429: 2}


def test_holds_beyond_the_runs_record_keep_it_live_and_are_charged_if_lost(make_rig):
    rig = make_rig("defaults: {}")

    def crash(request):
        raise Crash

    execution, rig.providers.override = rig.start(), crash
    at_once(rig, 30, execution, max_tokens=1000)
    rig.finish(execution)
    rig.advance(500)
    assert (rig.run(execution)["state"], rig.run(execution)["calls_in_flight"]) == ("running", 30)
    rig.advance(200)
    run = rig.run(execution)
    assert (run["state"], run["steps"], round(run["cost_consumed"], 2)) == ("completed", 30, 0.3)


def throttle_each_item(rig):
    """As DynamoDB does: a write takes a unit for each KB of its item, which has 1,000 a second."""
    used = Counter()

    def io(service, operation, request, do):
        rig.world.sleep(4)
        if operation == "update_item":
            pk, sk = request["Key"]["pk"]["S"], request["Key"]["sk"]["S"]
            second = pk, sk, rig.world.now() // SECOND
            if used[second] >= 1000:
                raise error("ProvisionedThroughputExceededException")
            used[second] += item_bytes(rig.dynamodb.tables["LedgerTable"][pk].get(sk, {})) // 1024 + 1
        return do()

    rig.io = io


@pytest.mark.parametrize("calls", [200, 400])
def test_a_burst_that_dynamodb_throttles_is_served_and_charged(make_rig, calls):
    rig = make_rig("defaults: {max_cost: 100}")
    execution, rig.providers.latency = rig.start(), 300
    throttle_each_item(rig)
    assert at_once(rig, calls, execution) == {200: calls}
    run = rig.run(execution)
    assert (run["cost_consumed"], run["calls_in_flight"]) == (float(rig.providers.bill), 0)


def test_a_call_that_was_never_sent_is_free_even_if_its_hold_cannot_be_removed(rig):
    execution, has_landed = rig.start(), []

    def io(service, operation, request, do):
        if operation == "update_item" and "hold:" in str(request):
            has_landed.append(has_landed or do())
            raise error("ProvisionedThroughputExceededException")
        return do()

    rig.io = io
    assert rig.chat(execution).status_code == 503
    rig.io = lambda service, operation, request, do: do()
    rig.advance(700)
    run = rig.run(execution)
    assert (run["cost_consumed"], run["calls_in_flight"], rig.providers.requests) == (0, 0, [])


def test_a_mistyped_port_costs_nothing(make_rig):
    rig = make_rig("providers: {openai: {url: 'http://l.test:11434x'}}")
    execution = rig.start()
    assert (rig.chat(execution).status_code, rig.run(execution)["cost_consumed"]) == (502, 0)


@pytest.mark.parametrize("fields", [{"messages": photo(3)}, {"max_tokens": 10**9}])
def test_a_lost_reply_costs_no_more_than_the_call_could_have(rig, fields):
    def lose(request):
        raise httpx.ReadError("")

    execution, rig.providers.override = rig.start(), lose
    assert rig.chat(execution, **fields).status_code == 504
    assert 0.16 < rig.run(execution)["cost_consumed"] < 0.17
