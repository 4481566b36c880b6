"""`/logs`: every step counts once, and `abort` rises at the limit."""

import json
from functools import partial

import pytest

from runcap.domain import limits
from tests.support.memory_dynamodb import error
from tests.support.rig import Crash

LOGS = "/api/machine/workflow-executions/none/logs"
WRITES = ("put_item", "update_item")


@pytest.fixture(params=["memory", "moto"])
def rig_on_each(request, make_rig):
    return make_rig(dynamodb=request.getfixturevalue("moto_dynamodb") if request.param == "moto" else None)


def interleave(rig):
    def io(service, operation, request, do):
        rig.world.sleep(rig.random.randint(0, 3))
        return do()

    rig.io = io


def test_the_tenth_dime_reaches_a_dollar(rig):
    execution = rig.start()
    tallies = [rig.log_step(execution) for _ in range(10)]
    assert [tally["abort"] for tally in tallies] == [False] * 9 + [True]
    assert tallies[-1]["cost_consumed"] == 1
    assert (rig.run(execution)["state"], rig.run(execution)["stop_reason"]) == ("stopping", "cost")


def test_zero_is_a_limit_and_null_is_none(make_rig):
    rig = make_rig("workflows: {zero: {max_cost: 0}, free: {max_cost: null}}")
    assert rig.log_step(rig.start("zero"), worker_type="internal")["abort"]
    tally = rig.log_step(rig.start("free"), "tts", input_size=10**6)
    assert (tally["max_cost"], tally["cost_consumed"], tally["abort"]) == (None, 300, False)


def test_twenty_parallel_dimes_cost_two_dollars_and_eleven_hear_abort(rig_on_each):
    rig, execution = rig_on_each, rig_on_each.start()
    interleave(rig)
    tallies = rig.world.gather([partial(rig.log_step, execution)] * 20)
    assert sum(tally["abort"] for tally in tallies) == 11
    assert rig.run(execution)["cost_consumed"] == 2
    assert len(rig.get("/runs")) == 1


@pytest.mark.parametrize("already", [0, 110])
def test_fifty_parallel_logs_with_duplicates_count_once_each(rig_on_each, already):
    rig, execution = rig_on_each, rig_on_each.start()
    for _ in range(already):
        rig.log_step(execution, worker_type="internal")
    interleave(rig)
    rig.world.gather([partial(rig.log_step, execution, idempotency_key=f"k{n % 35}") for n in range(50)])
    assert (rig.run(execution)["cost_consumed"], rig.run(execution)["steps"]) == (3.5, already + 35)


def test_a_repeat_gets_the_current_tally_and_the_first_body_stands(rig):
    execution = rig.start()
    rig.log_step(execution, idempotency_key="first")
    rig.log_step(execution, "tts", input_size=3000)
    again = rig.log_step(execution, "tts", input_size=10**6, idempotency_key="first")
    assert (again["cost_consumed"], again["abort"]) == (1, True)


@pytest.mark.parametrize("already", [0, 1, 130])
@pytest.mark.parametrize("retried", [True, False])
@pytest.mark.parametrize("stream", [True, False], ids=["stream", "stream down"])
def test_a_crash_after_any_write_leaves_one_charge_or_none(make_rig, already, retried, stream):
    for survived in range(1, 10):
        rig, done = make_rig(), []
        execution = rig.start()
        if not stream:
            rig.deliver_batch = lambda function, batch: True
        for _ in range(already):
            rig.log_step(execution, worker_type="internal")

        def io(service, operation, request, do, done=done, survived=survived):
            result = do()
            if operation in WRITES:
                done.append(request)
                if len(done) == survived:
                    raise Crash
            return result

        rig.io = io
        body = {"idempotency_key": "k", "worker_type": "service", "worker_slug": "dime"}
        crashed = rig.post(execution, "logs", **body).status_code == 500
        rig.io = lambda service, operation, request, do: do()
        if retried:
            assert rig.log_step(execution, idempotency_key="k")["cost_consumed"] == 0.1
        rig.post(execution, "complete")
        rig.finish(execution)
        rig.advance(2)
        stored = retried or any("dime" in json.dumps(request) for request in done)
        assert (rig.run(execution)["state"], rig.run(execution)["cost_consumed"] or 0) == (
            "completed",
            0.1 * stored,
        )
        if not crashed:
            assert survived > 2
            return
    pytest.fail("a log took more writes than this test crashes")


def test_a_step_that_a_crash_left_uncounted_still_stops_the_run(rig):
    execution = rig.start()
    rig.log_step(execution)

    def io(service, operation, request, do):
        if operation == "update_item":
            raise Crash
        return do()

    rig.io = io
    rig.post(
        execution, "logs", idempotency_key="big", worker_type="service", worker_slug="tts", input_size=9000
    )
    rig.io = lambda service, operation, request, do: do()
    rig.advance(2)
    assert execution.status == "canceled"


def test_a_write_that_the_sdk_sends_twice_counts_once(rig):
    def twice(service, operation, request, do):
        if operation in WRITES:
            do()
        return do()

    execution = rig.start()
    rig.io = twice
    assert [rig.log_step(execution)["cost_consumed"] for _ in range(140)] == [n / 10 for n in range(1, 141)]
    assert [event["kind"] for event in rig.events(execution)].count("breach") == 1


def test_a_warm_log_makes_two_calls_and_three_on_a_long_run(make_rig):
    rig = make_rig("defaults: {max_cost: 100}")
    execution, counts = rig.start(), []
    for _ in range(200):
        rig.calls.clear()
        rig.log_step(execution)
        counts.append([service for service, _, _ in rig.calls])
    assert counts[1:128] == [["dynamodb"] * 2] * 127
    assert counts[128:] == [["dynamodb"] * 3] * 72


def test_five_thousand_logs_and_a_huge_one_are_charged_and_the_run_can_be_stopped(make_rig):
    rig = make_rig("defaults: {max_cost: 1000, keep_payloads: true}")
    execution = rig.start()
    rig.log_step(execution)
    rig.advance(2)
    for _ in range(4998):
        rig.log_step(execution)
    assert rig.log_step(execution, request_payload="語" * 350_000)["cost_consumed"] == 500
    rig.terminate(execution)
    rig.advance(15)
    run = rig.run(execution)
    assert (run["state"], run["steps"], run["cost_consumed"]) == ("terminated", 5000, 500)
    pages, cursor = [], ""
    while cursor is not None:
        page = rig.operator.get(f"/runs/{run['id']}/steps", params={"cursor": cursor, "limit": 1000}).json()
        pages, cursor = pages + page["data"], page["next_cursor"]
    assert len({step["id"] for step in pages}) == len(pages) == 5000


def test_a_run_is_stopped_at_the_most_steps_and_later_refused(make_rig, monkeypatch):
    monkeypatch.setattr(limits, "MAX_STEPS", 3)
    monkeypatch.setattr(limits, "MAX_LATE_STEPS", 1)
    rig = make_rig("defaults: {}")
    execution = rig.start()
    assert [rig.log_step(execution)["abort"] for _ in range(4)] == [False, False, True, True]
    assert rig.post(execution, "logs", idempotency_key="more").status_code == 413


@pytest.mark.parametrize("mode", ["enforce", "observe"])
def test_the_cap_on_steps_is_a_breach_like_any_other(make_rig, monkeypatch, mode):
    monkeypatch.setattr(limits, "MAX_STEPS", 3)
    rig = make_rig(f"defaults: {{mode: {mode}}}")
    execution = rig.start()
    rig.log_step(execution)
    rig.calls.clear()
    assert [rig.log_step(execution)["abort"] for _ in range(4)] == [False, True, True, True]
    assert rig.n8n_calls() == []
    rig.advance(15)
    run = rig.run(execution)
    assert (run["state"], run["stop_reason"], run["breach"]) == ("terminated", "steps", "steps")
    assert [message["Subject"] for message in rig.published] == ["runcap: Run stopped at its limit"]


def test_parallel_gate_calls_stop_at_the_cap_on_steps(make_rig, monkeypatch):
    monkeypatch.setattr(limits, "MAX_STEPS", 3)
    rig = make_rig("defaults: {}")
    execution, rig.providers.latency = rig.start(), 500
    replies = rig.world.gather([lambda: rig.chat(execution)] * 20)
    assert sorted(reply.status_code for reply in replies) == [200] * 3 + [402] * 17


@pytest.mark.parametrize(
    ("kind", "slug", "cost"),
    [
        ("service", "tts", 0.30),
        ("internal", "tts", 0),
        ("internal", "", 0),
        ("agent", "tts", 0.0025),
        ("service", "", 0.0025),
    ],
)
def test_a_step_that_names_a_model_is_priced_as_its_kind(rig, kind, slug, cost):
    tally = rig.log_step(rig.start(), slug, worker_type=kind, model="gpt-4o", input_size=1000)
    assert tally["cost_consumed"] == cost


@pytest.mark.parametrize("character", ["\x01", "\U0001f4b8", '"'])
def test_a_name_of_any_characters_is_counted_in_budgets(make_rig, character):
    client = "\U0001f4b8" * 100
    rig = make_rig("budgets: [{period: day, max_cost: 50}]")
    rig.configure(f"defaults: {{client: {client}}}\nbudgets: [{{period: day, max_cost: 50}}]")
    reply = {"model": character * 200, "usage": {"prompt_tokens": 100_000, "completion_tokens": 0}}
    rig.log_step(rig.start(), worker_type="agent", worker_slug="writer", response_payload=reply)
    rig.advance(3)
    assert rig.get("/budgets")[0]["cost_consumed"] == 1


def test_a_step_that_cannot_be_rolled_up_is_reported_and_blocks_no_other(rig):
    def io(service, operation, request, do):
        if operation == "transact_write_items" and "poison" in str(request):
            raise error("ValidationException")
        return do()

    execution, rig.io = rig.start(), io
    for node in ("First", "poison", "Third", "Fourth"):
        rig.log_step(execution, node_name=node)
    rig.advance(5)
    assert rig.get("/reports")[0]["cost"] == 0.3
    assert [message["Subject"] for message in rig.published] == ["runcap: Step missing from reports"]


@pytest.mark.parametrize(
    ("fields", "cost", "note"),
    [
        (
            {"input_size": 1000, "duration_seconds": 30.40, "response_payload": {"a": [0.1, 1e-300]}},
            0.3,
            None,
        ),
        ({"input_size": "1000", "duration_seconds": "2.5"}, 0.3, None),
        ({"input_size": -5000, "output_size": 1000}, 0.3, "input_size was -5000"),
        ({"input_size": "many", "output_size": 1000}, 0.3, "input_size was many"),
        ({"input_size": float("nan"), "output_size": 1000}, 0.3, "input_size was nan"),
        ({"input_size": [1], "output_size": 1000, "node_name": {"a": 1}}, 0.3, "input_size was [1]"),
        ({"input_size": 1e308}, 1e9, "input_size was 1e+308"),
        ({"input_size": 1e-40}, 1e-12, None),
        ({"input_size": "1e-99999999"}, 0, None),
        ({"input_size": 1000, "worker_type": "robot"}, 0.3, "worker_type was robot"),
        ({"input_size": 1000, "idempotency_key": None}, 0.3, "no idempotency_key"),
        ({"input_size": 1000, "idempotency_key": "\ud83d" * 5000, "node_name": "cut \ud83d"}, 0.3, None),
        ({"input_size": 1000, "status": "error", "error_message": "x" * 10**6}, 0.3, None),
    ],
)
def test_an_odd_field_is_noted_and_never_refused(rig, fields, cost, note):
    execution = rig.start()
    assert rig.log_step(execution, "tts", **fields)["cost_consumed"] == cost
    notes = rig.steps(execution)[0]["notes"]
    assert note in notes[0] if note else notes == []


@pytest.mark.parametrize("label", ["a/b", "", "é", "x" * 5000, "%00"])
def test_any_label_in_the_path_will_do(rig, label):
    reply = rig.post(
        rig.start(), "logs", label, idempotency_key="k", worker_type="service", worker_slug="dime"
    )
    assert reply.json()["data"]["cost_consumed"] == 0.1


@pytest.mark.parametrize("action", ["logs", "terminate", "complete"])
@pytest.mark.parametrize(
    ("key", "body", "status", "cause"),
    [
        ("machine", "{not json", 400, "not JSON"),
        ("machine", "", 400, "not JSON"),
        ("machine", "[1]", 400, "JSON object"),
        pytest.param("machine", "[" * 200_000, 400, "nested too deeply", id="deep"),
        ("machine", "{}", 400, "external_execution_id"),
        ("machine", '{"external_execution_id": "__UNKNOWN__"}', 400, "external_execution_id"),
        ("machine", '{"external_execution_id": "1/stop"}', 400, "external_execution_id"),
        ("machine", '{"external_execution_id": 0}', 400, "external_execution_id"),
        ("machine", '{"external_execution_id": true}', 400, "external_execution_id"),
        ("wrong", '{"external_execution_id": "1"}', 401, "wrong"),
        (None, '{"external_execution_id": "1"}', 401, "needs a key"),
        ("operator", '{"external_execution_id": "1"}', 403, "scope machine"),
        ("gate", '{"external_execution_id": "1"}', 403, "scope machine"),
    ],
)
def test_a_bad_call_is_refused_and_changes_nothing(rig, action, key, body, status, cause):
    rig.start()
    assert rig.machine.post("/api/machine/health").json() == {"data": {"status": "ok"}}
    rig.post("x", "complete")
    before = rig.stored_text()
    headers = {"Authorization": f"Bearer {rig.keys.get(key, key)}" if key else ""}
    reply = rig.machine.post(LOGS.replace("logs", action), content=body, headers=headers)
    assert reply.status_code == status
    assert cause in reply.json()["error"]["message"]
    assert rig.stored_text() == before


def test_a_failing_ledger_is_a_503_and_not_a_wrong_tally(rig):
    execution = rig.start()
    rig.log_step(execution)

    def throttled(service, operation, request, do):
        raise error("ProvisionedThroughputExceededException")

    rig.io = throttled
    assert rig.post(execution, "logs", idempotency_key="k").status_code == 503


def test_a_revoked_key_stops_working_within_thirty_seconds(rig):
    execution = rig.start()
    rig.log_step(execution)
    assert rig.operator.delete("/keys/machine").status_code == 200
    rig.advance(30)
    assert rig.post(execution, "logs").status_code == 401


def test_keys_prompts_and_quoted_secrets_are_not_stored(rig):
    execution = rig.start()
    execution.body = {"prompt": "in n8n's data"}
    quoted = f"POST http://gate/{rig.keys['gate']}/1/google?key=AIzaSecret failed for sk-{'a' * 30}"
    rig.log_step(execution, request_payload="a prompt", response_payload="a reply", error_message=quoted)
    rig.post(execution, "terminate", reason=quoted)
    rig.advance(15)
    for secret in ("a prompt", "a reply", "n8n's data", "AIzaSecret", "sk-aaa", *rig.keys.values()):
        assert secret not in rig.stored_text()


def test_payloads_are_kept_on_request_and_the_result_always(make_rig):
    rig = make_rig("defaults: {keep_payloads: true}")
    execution = rig.start()
    rig.log_step(execution, request_payload={"q": 0.1}, response_payload="a reply")
    rig.post(execution, "complete", result_payload={"answer": 42})
    run_id, step_id = rig.run(execution)["id"], rig.steps(execution)[0]["id"]
    assert rig.get(f"/runs/{run_id}/steps/{step_id}/payloads") == {
        "request": {"q": 0.1},
        "response": "a reply",
    }
    assert rig.run(run_id)["result"] == {"answer": 42}
    rig.post(execution, "complete", result_payload='"\\' * 500_000)
    assert rig.run(run_id)["result"]["truncated"]


@pytest.mark.parametrize("depth", [90, 190, 210, 800])
def test_a_deep_payload_is_charged_and_leaves_the_run_readable(make_rig, depth):
    rig = make_rig("defaults: {keep_payloads: true}")
    execution, deep = rig.start(), json.loads('{"a":' * depth + "NaN" + "}" * depth)
    assert rig.log_step(execution, response_payload=deep)["cost_consumed"] == 0.1
    assert rig.post(execution, "complete", result_payload=deep).status_code == 200
    run_id = rig.run(execution)["id"]
    assert ("truncated" in rig.run(run_id)["result"]) == (depth > 200)
    assert rig.get(f"/runs/{run_id}/steps/{rig.steps(run_id)[0]['id']}/payloads")


def test_a_run_keeps_the_limits_that_it_began_with(rig):
    first = rig.start()
    rig.log_step(first)
    rig.configure("defaults: {max_cost: 7, max_time: 1m}\nworkflows: {flow: {max_time: 90}}")
    rig.advance(3)
    assert (rig.log_step(first)["max_cost"], rig.log_step(first)["max_time"]) == (1, None)
    later = rig.log_step(rig.start())
    assert (later["max_cost"], later["max_time"]) == (7, 90)


def test_a_step_keeps_its_error_and_duration_and_a_negative_size_costs_nothing(rig):
    execution = rig.start()
    rig.log_step(
        execution, "tts", input_size=-5, status="error", error_message="No voice", duration_seconds=1.5
    )
    (step,) = rig.steps(execution)
    assert (step["cost"], step["error_message"], step["duration_seconds"]) == (0, "No voice", 1.5)


def test_steps_with_no_key_each_count(rig):
    execution = rig.start()
    assert [rig.log_step(execution, idempotency_key=None)["cost_consumed"] for _ in range(2)] == [0.1, 0.2]
