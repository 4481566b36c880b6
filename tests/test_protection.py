"""What counts as protected, and on what evidence. tests/system/test_connect.py has it on a real n8n."""

import json
from random import Random

import pytest

from runcap.domain.units import HOUR
from runcap_cli.standin import nodes
from runcap_cli.standin.api import reply
from tests.support.definitions import AI, calls, logs, model, node, request

OPENAI = {"openAiApi": "key"}
CHAT = "https://api.openai.com/v1/chat/completions"
CIRCUS = "@circus_sh/n8n-nodes-circus"


@pytest.fixture
def rig(make_rig):
    rig = make_rig("providers: {mine: {url: 'http://llm.test', api: openai, free: true}}")
    rig.n8n.credentials = {"key": 1, "other": 1, "circus": 1}
    return rig


def verdicts(rig, workflow="flow"):
    return {each["name"]: each["verdict"] for each in rig.get(f"/workflows/{workflow}")["paid_nodes"]}


def protection(rig, workflow="flow"):
    """The list and the single workflow must agree."""
    (listed,) = (each["protection"] for each in rig.get("/workflows") if each["id"] == workflow)
    assert listed == rig.get(f"/workflows/{workflow}")["protection"]
    return listed


def run_once(rig, *called, workflow="flow", plain=False):
    """A run in which these nodes come to the gate. It is returned once it has ended."""
    definition = rig.engine.workflows[workflow].definition
    execution = rig.start(workflow, nodes.request(1000), definition=definition)
    for name in called:
        assert rig.chat(execution.id if plain else f"{execution.id}~{name}~{workflow}").status_code == 200
    rig.advance(20)
    run = rig.run(execution)
    assert run["state"] == "completed"
    return run


def answer_with(rig, workflow):
    """Have n8n give this as its one workflow."""
    answers = {"/api/v1/workflows": {"data": [workflow]}, f"/api/v1/workflows/{workflow['id']}": workflow}
    rig.n8n.fault = lambda asked: reply(200, answers[asked.path]) if asked.path in answers else None


@pytest.mark.parametrize(
    ("paid", "verdict"),
    [
        (model("It", "key"), "not_connected"),
        (node("It", f"{AI}.anthropicTool", {"anthropicApi": "key"}), "not_connected"),
        (node("It", f"{AI}.googleGeminiTool"), "not_connected"),
        (node("It", f"{AI}.lmChatOpenRouter", {"openRouterApi": "key"}), "not_connected"),
        (node("It", "perplexity"), "cannot_route"),
        (node("It", "mistralAi"), "cannot_route"),
        (node("It", f"{AI}.lmChatGroq"), "cannot_route"),
        (node("It", f"{AI}.lmChatOfNextYear"), "cannot_route"),
        (node("It", f"{AI}.toolSerpApi"), "cannot_route"),
        (node("It", "@apify/n8n-nodes-apify.apify"), "cannot_route"),
        (node("It", "n8n-nodes-scraper.scrape", {"firecrawlApi": "key"}), "cannot_route"),
        (node("It", "n8n-nodes-writer.write", OPENAI), "cannot_tell"),
        (request("It", CHAT), "not_connected"),
        (request("It", "=https://queue.fal.run/{{ $json.model }}"), "not_connected"),
        (request("It", "=https://{{ $json.name }}.openai.azure.com/openai"), "not_connected"),
        (request("It", "https://proxy.test/v1/chat", OPENAI), "not_connected"),
        (request("It", "HTTPS://API.OPENAI.COM:443/v1/responses"), "not_connected"),
        (request("It", "=http://gate.test.example.com/rcg_key/{{ $execution.id }}/openai"), "unproven"),
        (request("It", "={{ $json.url }}"), "cannot_tell"),
        (request("It", "=https://{{ $json.host }}/v1"), "cannot_tell"),
        (node("It", "code", jsCode="const page =\nawait this.helpers.httpRequest({url})"), "cannot_tell"),
        (node("It", f"{AI}.toolCode", jsCode="return\nfetch(url)"), "cannot_tell"),
        (node("It", "code", pythonCode="import requests"), "cannot_tell"),
        (node("It", "executeCommand", command="curl $URL"), "cannot_tell"),
        (calls("={{ $json.id }}", "It"), "cannot_tell"),
        (calls("deleted", "It"), "cannot_tell"),
        (node("It", "executeWorkflow", source="parameter", workflowJson="{}"), "cannot_tell"),
        (request("It", "=http://gate.test/rcg_key/{{ $execution.id }}/openai/v1/responses"), "passes"),
        (request("It", "=https://hooks.slack.com/{{ $json.path }}"), None),
        (request("It", "=https://{{ $json.team }}.zendesk.com/api"), None),
        (request("It", "https://api.openai.com.example.org/"), None),
        (request("It", "http://llm.test/v1/chat/completions"), None),
        (request("It", "={{ $json.url }}") | {"notes": "An image. Runcap: free"}, None),
        (node("It", f"{AI}.lmChatOllama"), None),
        (node("It", "code", jsCode="return prefetch(items)"), None),
        (calls("={{ $workflow.id }}", "It"), None),
        (model("It", "key") | {"disabled": True}, None),
    ],
)
def test_each_paid_node_gets_a_verdict_with_a_reason_and_a_fix(rig, paid, verdict):
    rig.engine.add("flow", definition=[paid])
    found = rig.get("/workflows/flow")["paid_nodes"]
    assert [each["verdict"] for each in found] == ([verdict] if verdict else [])
    assert all(each["reason"] and bool(each["fix"]) == (verdict != "passes") for each in found)
    assert protection(rig) == ("cost_only" if verdict == "passes" else "none")


def test_of_two_nodes_with_one_model_only_that_with_the_gated_credential_passes(rig):
    rig.engine.add("flow", definition=[model("Gated", "key"), model("Direct", "other"), model("Twin", "key")])
    run = run_once(rig, "Gated")
    assert verdicts(rig) == {"Gated": "passes", "Twin": "passes", "Direct": "not_connected"}
    assert (protection(rig), run["cost_basis"], run["unmetered_nodes"]) == ("none", "at_least", ["Direct"])
    assert "Direct (not connected)" in rig.doctor("protection")[0]["text"]


@pytest.mark.parametrize("plain", [False, True])
def test_a_credential_edited_by_hand_protects_every_workflow_that_uses_it(rig, plain):
    rig.engine.add("flow", definition=[model("Chat", "key", model="={{ $json.model }}")])
    rig.engine.add("painter", definition=[node("Paint", f"{AI}.openAi", OPENAI, 2, resource="image")])
    assert protection(rig) == protection(rig, "painter") == "none"
    assert run_once(rig, "Chat", plain=plain)["cost_basis"] == "exact"
    assert protection(rig) == protection(rig, "painter") == "cost_only"


@pytest.mark.parametrize(
    "rival",
    [model("Rival", "other"), request("Rival", "={{ $json.url }}"), node("Rival", "code", jsCode="fetch(u)")],
)
def test_a_call_that_names_no_node_proves_nothing_where_two_could_have_made_it(rig, rival):
    rig.engine.add("flow", definition=[model("Chat", "key"), rival])
    assert run_once(rig, "Chat", plain=True)["cost_basis"] == "at_least"
    assert verdicts(rig)["Chat"] == "not_connected"


def test_a_call_in_openais_api_does_not_prove_a_gemini_credential(rig):
    rig.engine.add("flow", definition=[node("Gemini", f"{AI}.googleGemini", {"googlePalmApi": "key"})])
    execution = rig.start("flow", nodes.request(1000), definition=rig.engine.workflows["flow"].definition)
    body = {"model": "gemini-2.5-flash", "messages": []}
    assert rig.gate.post(f"/{execution.id}/google/v1beta/openai/chat/completions", json=body).is_success
    rig.advance(20)
    assert verdicts(rig) == {"Gemini": "not_connected"}


def test_two_nodes_with_one_id_prove_nothing_for_each_other(rig):
    rig.engine.add("flow", definition=[model("Chat", "key"), model("Copy", "other") | {"id": "Chat"}])
    run_once(rig, "Chat")
    assert set(verdicts(rig).values()) == {"not_connected"}


@pytest.mark.parametrize(
    "bypass",
    [
        request("Bypass", CHAT, OPENAI),
        model("Bypass", "key", options={"baseURL": "https://api.openai.com/v1"}) | {"typeVersion": 1},
        node("Bypass", f"{AI}.lmOpenAi", OPENAI),
    ],
)
def test_a_node_that_ignores_its_gated_credentials_url_is_not_connected(rig, bypass):
    rig.engine.add("flow", definition=[model("Chat", "key"), bypass])
    assert run_once(rig, "Chat")["cost_basis"] == "at_least"
    assert (verdicts(rig), protection(rig)) == ({"Chat": "passes", "Bypass": "not_connected"}, "none")


@pytest.mark.parametrize("caller", [calls("child"), node("Tool", f"{AI}.toolWorkflow", workflowId="child")])
def test_a_gated_parent_is_not_protected_while_a_sub_workflow_is_not(rig, caller):
    rig.engine.add("grandchild", definition=[model("Deep", "other"), calls("flow")])
    rig.engine.add("child", definition=[calls("grandchild")])
    rig.engine.add("flow", definition=[model("Chat", "key"), caller])
    assert run_once(rig, "Chat")["unmetered_nodes"] == ["Deep"]
    assert (verdicts(rig), protection(rig)) == ({"Chat": "passes", "Deep": "not_connected"}, "none")
    run_once(rig, "Deep", workflow="grandchild")
    assert (protection(rig), run_once(rig, "Chat")["cost_basis"]) == ("cost_only", "exact")


def test_evidence_lapses_when_the_credential_changes_and_returns_with_its_next_call(rig):
    rig.engine.add("flow", definition=[model("One", "key"), model("Two", "other")])
    run_once(rig, "One", "Two")
    assert (protection(rig), run_once(rig, "One")["cost_basis"]) == ("cost_only", "exact")
    rig.n8n.credentials["other"] = rig.world.now()
    assert "has changed since" in rig.get("/workflows/flow")["paid_nodes"][1]["reason"]
    assert (protection(rig), run_once(rig, "One")["cost_basis"]) == ("none", "at_least")
    assert (run_once(rig, "Two")["cost_basis"], protection(rig)) == ("exact", "cost_only")


def test_a_call_of_a_run_that_began_before_the_credential_changed_proves_nothing(rig):
    execution = rig.start("flow", nodes.request(10_000), definition=[model("Chat", "key")])
    rig.advance(1)
    rig.n8n.credentials["key"] = rig.world.now()
    rig.advance(1)
    rig.chat(f"{execution.id}~Chat~flow")
    rig.advance(30)
    assert (rig.run(execution)["state"], protection(rig)) == ("completed", "none")


def test_a_call_proves_the_credential_that_its_node_had_in_the_version_that_ran(rig):
    execution = rig.start("flow", nodes.request(1000), definition=[model("Chat", "key")])
    rig.chat(f"{execution.id}~Chat~flow")
    rig.engine.add("flow", definition=[model("Chat", "other")])
    rig.advance(20)
    assert (rig.run(execution)["cost_basis"], verdicts(rig)) == ("exact", {"Chat": "not_connected"})


def test_evidence_of_a_node_lapses_when_its_url_changes(rig):
    url = "={{ $env.GATE }}/{{ $execution.id }}~{{ $nodeId }}/openai/v1/responses"
    rig.engine.add("flow", definition=[request("Ask", url)])
    assert verdicts(rig) == {"Ask": "unproven"}
    assert (run_once(rig, "Ask")["cost_basis"], verdicts(rig)) == ("exact", {"Ask": "passes"})
    rig.engine.add("flow", definition=[request("Ask", url.replace("GATE", "ELSEWHERE"))])
    assert verdicts(rig) == {"Ask": "unproven"}


def test_a_computed_url_is_not_proven_by_one_call(rig):
    rig.engine.add("flow", definition=[request("Ask", "={{ $json.url }}")])
    assert (run_once(rig, "Ask")["cost_basis"], verdicts(rig)) == ("at_least", {"Ask": "cannot_tell"})


def test_without_the_scope_for_credentials_a_run_can_be_exact_and_its_workflow_is_not_protected(rig):
    rig.n8n.credentials = None
    rig.engine.add("flow", definition=[model("Chat", "key")])
    assert (run_once(rig, "Chat")["cost_basis"], verdicts(rig)) == ("exact", {"Chat": "cannot_tell"})
    assert [(each["status"], "credential:list" in each["mend"]) for each in rig.doctor("scopes")] == [
        ("warning", True)
    ]


def test_a_live_run_is_exact_only_once_each_paid_node_is_accounted_for(rig):
    execution = rig.start(
        "flow", nodes.request(HOUR), definition=[model("One", "key"), model("Two", "other")]
    )
    seen = []
    for name in ("One", "Two"):
        rig.chat(f"{execution.id}~{name}~flow")
        seen.append(rig.run(execution)["cost_basis"])
    assert seen == ["at_least", "exact"]


def test_a_long_runs_late_call_is_recognised_while_it_is_live(rig):
    execution = rig.start(
        "flow", nodes.request(HOUR), definition=[model("One", "key"), model("Two", "other")]
    )
    rig.chat(f"{execution.id}~One~flow")
    rig.advance(100)
    assert rig.run(execution)["unmetered_nodes"] == ["Two"]
    rig.chat(f"{execution.id}~Two~flow")
    rig.advance(61)
    assert (rig.run(execution)["cost_basis"], protection(rig)) == ("exact", "cost_only")


def test_calls_with_no_execution_are_evidence_too(rig):
    rig.engine.add("flow", definition=[model("Chat", "key")])
    rig.chat("__UNKNOWN__~Chat~flow")
    rig.advance(61)
    assert protection(rig) == "cost_only"


def test_the_published_version_counts_and_not_the_draft(rig):
    gated, direct = (
        request("Gated", "=http://gate.test/rcg_k/{{ $execution.id }}/openai"),
        model("Direct", "key"),
    )
    for draft, published, expected in (
        ([gated], [gated, direct], "none"),
        ([gated, direct], [gated], "cost_only"),
    ):
        answer_with(
            rig, {"id": "flow", "active": True, "nodes": draft, "activeVersion": {"nodes": published}}
        )
        assert protection(rig) == expected


@pytest.mark.parametrize(
    ("after", "verdict"),
    [
        ([logs(body="model")], "logs"),
        ([node("Tidy", "set"), logs(body="model")], "logs"),
        ([logs(action="complete", body="model")], "not_connected"),
        ([logs(body="search")], "not_connected"),
        ([node("Sometimes", "if"), logs(body="model")], "not_connected"),
        ([request("Search", "https://search.test"), logs(body="model")], "not_connected"),
        ([node("Log", f"{CIRCUS}.circusLog", {"circusApi": "circus"}, workerType="agent")], "unproven"),
    ],
)
def test_a_node_logs_only_if_a_log_of_it_follows_each_item(rig, after, verdict):
    rig.engine.add("flow", definition=[request("Ask", CHAT), *after])
    assert (verdicts(rig), protection(rig)) == (
        {"Ask": verdict},
        "cost_only" if verdict == "logs" else "none",
    )


def test_one_log_does_not_stand_for_two_paid_nodes_of_an_agent(rig):
    def to(target, kind):
        return {kind: [[{"node": target}]]}

    workflow = {
        "id": "flow",
        "nodes": [node("Agent", f"{AI}.agent"), model("Chat", "key"), logs(body="model")],
    }
    workflow["nodes"].append(node("Search", f"{AI}.toolSerpApi"))
    workflow["connections"] = {"Agent": to("Log", "main"), "Chat": to("Agent", "ai_languageModel")}
    answer_with(rig, workflow)
    assert verdicts(rig) == {"Chat": "logs"}  # nothing leads to or from Search
    workflow["connections"]["Search"] = to("Agent", "ai_tool")
    assert verdicts(rig) == {"Chat": "not_connected", "Search": "cannot_route"}


def test_a_workflow_that_only_completes_is_not_protected(rig):
    rig.start("flow", nodes.complete, definition=[logs(action="complete")])
    rig.advance(20)
    assert protection(rig) == "none"


def test_a_circus_agent_logs_once_its_credential_has_led_to_runcap(rig):
    agent = node("Agent", f"{CIRCUS}.circusAgent", {"circusApi": "circus"})
    rig.engine.add("flow", nodes.init, definition=[agent])
    assert verdicts(rig) == {"Agent": "unproven"}
    execution = rig.start("flow")
    rig.advance(20)
    assert (rig.run(execution)["cost_basis"], verdicts(rig)) == ("exact", {"Agent": "logs"})


def test_a_definition_of_any_shape_is_analysed(rig):
    random = Random(1)
    sound = [model("Chat", "key"), request("Ask", CHAT, OPENAI), calls("flow"), logs(), node("W", "webhook")]
    sound = {"id": "flow", "nodes": sound, "connections": {"Ask": {"main": [[{"node": "Log"}]]}}, "tags": []}

    def damaged(value):
        if random.random() < 0.08:
            return random.choice([None, 7, "", "={{", [], [None], {}, {"value": []}, True, "\ud83d"])
        if isinstance(value, dict):
            return {key: damaged(inner) for key, inner in value.items()}
        return [damaged(inner) for inner in value] if isinstance(value, list) else value

    for _ in range(300):
        answer_with(rig, {key: damaged(value) for key, value in sound.items()} | {"id": "flow"})
        assert rig.get("/workflows/flow")["protection"] in ("none", "cost_only")


def test_a_workflow_that_loses_its_protection_raises_one_alert_with_its_fellows(rig):
    for workflow in ("flow", "twin"):
        rig.engine.add(workflow, definition=[model("Chat", "key")])
    rig.engine.add("old", definition=[model("Chat", "other")])
    run_once(rig, "Chat")
    rig.advance(700)
    assert rig.alerts == []
    rig.n8n.credentials["key"] = rig.world.now()
    rig.advance(1300)
    assert rig.alerts == ["Workflow no longer protected"]
    assert [f"({name})" in rig.published[0]["Message"] for name in ("flow", "twin", "old")] == [
        True,
        True,
        False,
    ]


def test_a_new_workflow_raises_an_alert_only_if_it_spends_without_protection(rig):
    rig.engine.add("flow", definition=[model("Chat", "key")])
    run_once(rig, "Chat")
    rig.advance(100)
    rig.engine.add("covered", definition=[model("Chat", "key")])
    rig.engine.add("download", definition=[request("Fetch", "={{ $json.url }}")])
    rig.advance(700)
    assert rig.alerts == []
    rig.engine.add("exposed", definition=[node("Ask", "perplexity")])
    rig.advance(1300)
    assert rig.alerts == ["New workflow is not protected"]
    assert "Ask (cannot be routed)" in rig.published[0]["Message"]


def test_a_gate_key_for_one_provider_is_good_for_no_other(rig):
    made = rig.operator.post("/keys", json={"name": "one", "scope": "gate", "provider": "openai"}).json()[
        "data"
    ]
    rig.gate, execution = rig.client(f"http://gate.test/{made['key']}", "provider-key"), rig.start()
    assert [rig.chat(execution, provider).status_code for provider in ("openai", "groq")] == [200, 403]
    assert rig.gate.get("/__UNKNOWN__/groq/v1/models").status_code == 403
    assert len(rig.providers.requests) == 1
    assert (
        rig.operator.post("/keys", json={"name": "two", "scope": "viewer", "provider": "xai"}).status_code
        == 400
    )


def test_the_stack_takes_a_connection_as_proven_only_once_its_key_has_come(rig):
    rig.engine.add("flow", definition=[model("Chat", "key")])
    made = rig.operator.post("/keys", json={"name": "one", "scope": "gate", "provider": "openai"}).json()[
        "data"
    ]
    connection = {"credential_id": "key", "changed_at": 1, "key": "one"}
    assert (rig.operator.post("/connections", json=connection).json()["data"], verdicts(rig)) == (
        False,
        {"Chat": "unproven"},
    )
    rig.client(f"http://gate.test/{made['key']}", "provider-key").get("/__UNKNOWN__~~/openai/v1/models")
    assert (rig.operator.post("/connections", json=connection).json()["data"], verdicts(rig)) == (
        True,
        {"Chat": "passes"},
    )


def test_a_sub_workflow_called_under_an_mcp_trigger_has_its_callers_client_limit_and_pause(make_rig):
    rig = make_rig("workflows: {mcp: {client: acme, max_cost: 3}}")
    rig.engine.add("mcp")
    rig.engine.add("tool", nodes.request(HOUR))
    first, second = (rig.engine.start("tool", mode="integrated", called_by="mcp") for _ in range(2))
    rig.advance(0.1)
    assert rig.chat(first).status_code == 200
    assert (rig.run(first)["client"], rig.run(first)["max_cost"]) == ("acme", 3)
    rig.operator.post("/pause", json={"workflow": "mcp"})
    rig.advance(3)
    assert rig.chat(second).status_code == 402


def test_a_parent_with_no_entry_shows_what_it_takes_and_is_protected_only_by_all_of_it(make_rig):
    rig = make_rig("defaults: {max_cost: null}\nworkflows: {child: {max_cost: 2, client: acme}}")
    rig.engine.add("child", definition=[logs(), request("Gated", "http://gate.test/key")])
    rig.engine.add("flow", definition=[calls("child")])
    shown = rig.get("/workflows/flow")
    assert [shown[name] for name in ("limits_from", "max_cost", "client", "protection")] == [
        "child",
        2,
        "acme",
        "cost_only",
    ]
    rig.engine.add("flow", definition=[request("Own", "http://gate.test/key"), calls("child")])
    assert protection(rig) == "none"


def test_another_workflows_webhook_is_warned_of_and_never_called(make_rig):
    rig = make_rig()
    for workflow in ("flow", "payroll"):
        rig.engine.add(workflow)
    config = {"workflows": {"flow": {"webhook": "payroll"}, "payroll": {"webhook": "/webhook/payroll"}}}
    (warning,) = rig.operator.put("/config", content=json.dumps({"config": config})).json()["data"][
        "warnings"
    ]
    assert warning == "The path payroll is not a webhook of workflow flow. Its own is flow."
    assert [each["text"] for each in rig.doctor("workflows")] == [warning]
    rig.advance(3)
    run = rig.run(rig.launch("flow"))
    assert (run["state"], run["cause"], rig.engine.history) == ("failed", warning, [])


def test_sweeps_do_not_read_a_live_run_that_has_nothing_to_prove(rig):
    execution = rig.start("flow", definition=[logs()])
    rig.deliver_timer = lambda body: None
    rig.log_step(execution)
    rig.calls.clear()
    rig.advance(180)
    assert rig.n8n_calls(f"/executions/{execution.id}") == []


def test_sweeps_do_not_keep_reading_a_live_run_whose_nodes_n8n_does_not_show(rig):
    execution = rig.start("flow", definition=[model("One", "key"), model("Two", "other")])
    rig.chat(execution)
    rig.n8n.fault = lambda asked: (
        reply(500, {}) if "/workflows/" in asked.path or "includeData" in asked.query else None
    )
    rig.advance(120)
    rig.calls.clear()
    rig.advance(180)
    assert (rig.n8n_calls(f"/executions/{execution.id}"), rig.run(execution)["cost_basis"]) == (
        [],
        "at_least",
    )
