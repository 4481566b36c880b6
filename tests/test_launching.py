"""Launching runs, the queue, and webhook calls whose fate is not known."""

import json
from functools import partial

import httpx
import jwt
import pytest

from runcap.usecases.launches import launch
from runcap_cli.standin import nodes
from runcap_cli.standin.api import reply
from tests.support.providers import price
from tests.support.rig import WEBHOOK_SECRET, Crash

HOUR = 3_600_000
AGENTS = """{
  writer: {provider: openai, model: gpt-4o, prompt: Write it up, max_tokens: 64, temperature: 0.2},
  reader: {provider: google, model: models/gemini-2.5-flash}}"""


@pytest.fixture
def launching(make_rig):
    def make(*steps, entry="", **options):
        rig = make_rig(f"system_context: {{tone: dry}}\nworkflows: {{flow: {{webhook: flow, {entry}}}}}")
        rig.engine.add("flow", *(steps or [nodes.request(HOUR)]), **options)
        return rig

    return make


def webhook_calls(rig):
    return rig.n8n_calls("/webhook/flow")


def on_webhook(rig, act):
    rig.io = lambda service, _, request, do: (
        act(do) if service == "n8n" and "/webhook/" in request.path else do()
    )


def time_out(do):
    raise httpx.ReadTimeout("timed out")


def test_the_payload_and_token_are_what_circus_init_expects(launching):
    rig = launching(entry=f"client: acme, agents: {AGENTS}")
    run_id = rig.launch("flow", input={"lead": "Ünï"})
    (request,) = webhook_calls(rig)
    token, now = request.headers["authorization"].removeprefix("Bearer "), rig.world.now() // 1000
    claims = jwt.decode(token, WEBHOOK_SECRET, ["HS256"], options={"verify_exp": False, "verify_iat": False})
    assert claims == {"iss": "circus", "sub": run_id, "iat": now - 60, "exp": now + 86400}
    payload = json.loads(request.body)
    writer, reader = payload.pop("workflow_config_snapshot")["agent_assignments"]
    assert payload == {
        "workflow_execution_id": run_id,
        "workflow_id": "flow",
        "workspace_id": "acme",
        "run_reason": "api",
        "system_snapshot": {"system_context": {"tone": "dry"}},
        "workspace_snapshot": {"lead": "Ünï"},
    }
    assert writer.pop("model_base_url").endswith(f"/{run_id}/openai/v1/chat/completions")
    assert reader["model_base_url"].endswith(
        f"/{run_id}/google/v1beta/models/gemini-2.5-flash:generateContent"
    )
    assert writer == {
        "agent_slug": "writer",
        "model_provider": "openai",
        "model_name": "gpt-4o",
        "prompt_text": "Write it up",
        "temperature": 0.2,
        "max_tokens": 64,
    }


def circus_agent(rig, items):
    """As the real one: it calls its provider for every item, and once canceled it no longer logs."""

    def node(execution):
        agent = execution.body["workflow_config_snapshot"]["agent_assignments"][0]
        for _ in range(items):
            answer = rig.gate.post(agent["model_base_url"], json={"model": "gpt-4o", "max_tokens": 64})
            if not execution.halted:
                fields = {"worker_type": "agent", "worker_slug": "writer", "model": "gpt-4o"}
                nodes.report(execution, **fields, response_payload=answer.json())
            if answer.is_error:
                return

    return node


def test_a_launched_runs_agents_are_charged_once_at_the_gate_and_cut_off_by_a_stop(launching):
    rig = launching(entry=f"agents: {AGENTS}")
    rig.providers.latency = 1000
    rig.engine.add("flow", nodes.init, circus_agent(rig, 20))
    run_id = rig.launch("flow")
    rig.advance(2.5)
    rig.terminate(run_id)
    rig.advance(15)
    run = rig.run(run_id)
    assert (run["state"], run["cost_basis"], len(rig.providers.requests)) == ("terminated", "exact", 3)
    assert run["cost_consumed"] == float(3 * price("gpt-4o")) == float(rig.providers.bill)
    assert [step["cost"] for step in rig.steps(run_id) if step["basis"] == "charged_at_gate"] == [0, 0]


def test_a_token_is_good_for_its_own_run_alone(launching):
    rig = launching(entry=f"agents: {AGENTS}")
    first, second = rig.launch("flow"), rig.launch("flow")
    url = rig.engine.history[0].body["workflow_config_snapshot"]["agent_assignments"][0]["model_base_url"]
    statuses = [rig.gate.post(url.replace(first, name), json={}).status_code for name in (first, second, "2")]
    assert statuses == [200, 401, 401]
    assert url.split("/")[3] not in rig.stored_text()


def test_other_agents_and_ungated_ones_are_charged_by_their_logs(launching):
    rig = launching(entry=f"agents: {AGENTS}, gate_agents: false")
    run_id = rig.launch("flow")
    (execution,) = rig.engine.history
    agent = execution.body["workflow_config_snapshot"]["agent_assignments"][0]
    assert agent["model_base_url"] == "https://api.openai.com/v1/chat/completions"
    rig.log_step(execution, "writer", worker_type="agent", model="gpt-4o", input_size=1200, output_size=340)
    assert rig.run(run_id)["cost_consumed"] == 0.0064


def test_an_idempotency_key_launches_once(launching):
    rig = launching()
    post = partial(rig.operator.post, "/workflows/flow/runs", headers={"Idempotency-Key": "k"})
    first, again, other = post(json={"input": 1}), post(json={"input": 1}), post(json={"input": 2})
    assert [each.status_code for each in (first, again, other)] == [201, 200, 409]
    assert (
        first.json()["data"]["id"]
        == again.json()["data"]["id"]
        == rig.launch("flow", input=1, idempotency_key="k")
    )
    assert len(webhook_calls(rig)) == 1


def test_a_launch_that_cannot_work_is_refused_with_the_cause(launching):
    rig = launching()
    assert "webhook" in rig.operator.post("/workflows/other/runs").json()["error"]["message"]
    assert rig.operator.post("/workflows/flow/runs", json={"input": "x" * 300_000}).status_code == 413
    assert rig.get("/runs") == []


def test_runs_beyond_the_concurrency_wait_and_start_in_order(launching):
    rig = launching(nodes.request(20_000), entry="concurrency: 2, max_time: 30")
    ids = []
    for _ in range(7):
        ids.append(rig.launch("flow"))
        rig.advance(0.1)
    rig.advance(6)
    assert [rig.run(run_id)["state"] for run_id in ids] == ["running"] * 2 + ["queued"] * 5
    for _ in range(110):
        rig.advance(1)
        assert sum(execution.status == "running" for execution in rig.engine.history) <= 2
    assert [execution.body["workflow_execution_id"] for execution in rig.engine.history] == ids
    assert {(rig.run(run_id)["state"], rig.run(run_id)["time_consumed"]) for run_id in ids} == {
        ("completed", 20)
    }


def test_a_run_that_took_the_slot_and_could_not_be_sent_does_not_block_an_older_one(launching):
    rig = launching(nodes.request(1000), entry="concurrency: 1")
    rig.engine.kill()

    def io(service, operation, request, do):
        if operation == "put_item" and request["Item"]["sk"]["S"] == "RUN":
            rig.io = lambda service, operation, request, do: do()
            rig.advance(0.01)
            rig.as_function("functions/operator", lambda app: launch(app, "flow", {}, None, "operator"))
        return do()

    rig.io = io
    rig.launch("flow")
    rig.engine.restart()
    rig.advance(130)
    assert [run["state"] for run in rig.get("/runs")] == ["completed"] * 2


def test_a_crash_while_binding_does_not_part_a_launched_run_from_its_children(launching):
    for survived in range(1, 6):
        child = nodes.sub_workflow("child", waits=False)
        rig, writes = launching(nodes.charge("dime"), child, saves=False), []
        rig.engine.add("child", nodes.charge("dime"), nodes.request(HOUR))
        run_id = rig.launch("flow")
        rig.deliver_timer = lambda body: None

        def io(service, operation, request, do, writes=writes, survived=survived):
            result = do()
            if operation in ("put_item", "update_item") and "KEY_USE" not in str(request):
                writes.append(request)
                if len(writes) == survived:
                    raise Crash
            return result

        rig.io = io
        rig.advance(130)
        assert [(run["id"], run["state"]) for run in rig.get("/runs")] == [(run_id, "running")]


def test_a_run_terminated_in_our_queue_never_starts(launching):
    rig = launching(nodes.request(3000), entry="concurrency: 1")
    _, doomed, last = [rig.advance(0.01) or rig.launch("flow") for _ in range(3)]
    run = rig.terminate(doomed)
    assert (run["state"], run["cost_consumed"], run["executions"]) == ("terminated", 0, [])
    rig.advance(30)
    assert (len(webhook_calls(rig)), rig.run(last)["state"]) == (2, "completed")


def test_terminating_a_queued_run_at_any_moment_of_its_start_stops_it_or_prevents_it(launching):
    endings = set()
    for moment in range(1, 60):
        rig = launching(entry="concurrency: 1")
        first, second = rig.launch("flow"), rig.advance(1) or rig.launch("flow")
        rig.advance(1)
        rig.finish(rig.engine.history[0])
        calls = []

        def io(service, operation, request, do, rig=rig, calls=calls, moment=moment, second=second):
            calls.append(operation)
            if len(calls) == moment:
                rig.terminate(second)
            return do()

        rig.io = io
        rig.advance(320)
        assert (rig.run(first)["state"], rig.run(second)["state"]) == ("completed", "terminated")
        endings.add(tuple(execution.status for execution in rig.engine.history[1:]))
    assert endings == {(), ("canceled",)}


def test_a_run_terminated_in_n8ns_queue_is_stopped_and_has_no_node_to_wait_out(launching):
    rig = launching()
    rig.engine.concurrency = 1
    rig.launch("flow")
    queued = rig.launch("flow")
    rig.advance(1)
    assert (rig.run(queued)["state"], rig.run(queued)["waiting_for"]) == (
        "queued",
        "Its turn in n8n's queue.",
    )
    rig.terminate(queued)
    rig.advance(4)
    assert (rig.engine.history[1].status, rig.run(queued)["state"]) == ("canceled", "stopping")
    rig.advance(3)
    assert (rig.run(queued)["state"], rig.engine.history[1].started_at) == ("terminated", None)


def test_a_queued_execution_whose_stop_fails_is_not_ended(launching):
    rig = launching()
    rig.engine.concurrency = 1
    running, queued = rig.launch("flow"), rig.launch("flow")
    rig.n8n.fault = lambda request: reply(500, {}) if request.path.endswith("/2/stop") else None
    rig.terminate(queued)
    rig.advance(120)
    assert (rig.run(queued)["state"], "500" in rig.run(queued)["waiting_for"]) == ("stopping", True)
    rig.terminate(running)
    rig.advance(310)
    assert rig.run(running)["state"] == "terminated"


def test_a_stop_that_is_lost_as_the_execution_starts_is_sent_again(launching):
    rig = launching()
    rig.engine.lose_stop = lambda: "running"
    run_id = rig.launch("flow")
    rig.terminate(run_id)
    rig.advance(1.5)
    assert (rig.engine.history[0].halted, len(rig.n8n_calls("/stop")) > 1) == (True, True)


@pytest.mark.parametrize(("lasts", "state"), [(10, "completed"), (HOUR, "running")])
def test_a_call_that_timed_out_is_not_sent_again_and_is_found_by_its_payload(launching, lasts, state):
    rig = launching(nodes.request(lasts))
    on_webhook(rig, lambda do: time_out(rig.world.spawn(do, after=200_000)))
    run_id = rig.launch("flow")
    rig.engine.start("flow", {"workflow_execution_id": "another"})
    rig.advance(199)
    assert rig.run(run_id)["state"] == "queued"
    rig.advance(70)
    assert ([e["id"] for e in rig.run(run_id)["executions"]], rig.run(run_id)["state"]) == (["2"], state)
    assert len(webhook_calls(rig)) == 1


def test_a_launch_that_never_shows_is_unknown_after_ten_minutes_and_stopped_should_it_appear(launching):
    rig = launching()
    on_webhook(rig, lambda do: time_out(rig.world.spawn(do, after=900_000)))
    run_id = rig.launch("flow")
    rig.advance(599)
    assert rig.run(run_id)["state"] == "queued"
    rig.advance(62)
    assert rig.run(run_id)["state"] == "ended_unknown"
    rig.advance(320)
    assert (rig.engine.history[0].status, len(rig.get("/runs"))) == ("canceled", 1)


def test_a_launch_is_not_given_up_without_complete_listings(launching):
    rig = launching()
    on_webhook(rig, time_out)
    run_id = rig.launch("flow")
    rig.engine.workflows["flow"].hidden = True
    rig.advance(1800)
    assert (rig.run(run_id)["state"], "403" in rig.run(run_id)["waiting_for"]) == ("queued", True)


def test_a_crash_just_before_the_call_never_leads_to_a_second(launching):
    def crash(do):
        raise Crash

    rig = launching()
    on_webhook(rig, crash)
    assert rig.operator.post("/workflows/flow/runs", json={"idempotency_key": "k"}).status_code == 500
    rig.launch("flow", idempotency_key="k")
    rig.advance(700)
    assert (len(webhook_calls(rig)), rig.get("/runs")[0]["state"]) == (1, "ended_unknown")


def test_a_webhook_that_n8n_refuses_fails_the_run_with_the_cause(launching):
    rig = launching()
    on_webhook(rig, lambda do: reply(404, {"message": "The requested webhook is not registered."}))
    run_id = rig.launch("flow")
    rig.advance(1)
    assert (rig.run(run_id)["state"], "is not registered" in rig.run(run_id)["cause"]) == ("failed", True)


def test_a_workflow_that_answers_404_and_runs_on_is_not_failed(launching):
    rig = launching()
    on_webhook(rig, lambda do: do() and reply(404, {"message": "No such lead"}))
    run_id = rig.launch("flow")
    rig.advance(100)
    assert rig.run(run_id)["state"] == "running"


def test_a_launch_waits_while_n8n_is_starting(launching):
    rig = launching()
    rig.engine.kill()
    run_id = rig.launch("flow")
    assert ("starting" in rig.run(run_id)["waiting_for"], webhook_calls(rig)) == (True, [])
    rig.engine.restart()
    rig.advance(70)
    assert rig.run(run_id)["state"] == "running"


def test_a_label_binds_only_an_execution_of_that_workflow_and_only_the_first(launching):
    rig = launching()
    on_webhook(rig, time_out)
    run_id = rig.launch("flow")
    stranger, ours, copycat = rig.start("other"), rig.start(), rig.start()
    for execution in (stranger, ours, copycat):
        rig.post(execution, "logs", run_id, idempotency_key="k")
    assert [rig.run(execution)["id"] == run_id for execution in (stranger, ours, copycat)] == [
        False,
        True,
        False,
    ]
