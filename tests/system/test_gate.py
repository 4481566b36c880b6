"""n8n's built-in AI nodes through the gate, against mock providers that keep their own bill."""

import time
import uuid
from decimal import Decimal

import pytest

from tests.support.local import eventually
from tests.support.providers import price
from tests.system import workflows as w

AI = "@n8n/n8n-nodes-langchain"
CALL = price("gpt-4o-mini")  # $0.0009
LIMIT = Decimal("0.01")


def model(site, provider="openai"):
    """The base URL is the one edit, exactly as docs/gate.md gives it."""
    base = f"={site.stack.gate_url}/{w.SUBJECT}/{provider}"
    if provider == "google":
        credential = site.n8n.credential("googlePalmApi", apiKey="provider-key", host=base)
        return w.node("Model", f"{AI}.lmChatGoogleGemini", 1, credential, modelName="models/gemini-2.5-flash")
    if provider == "azure":
        fields = {"apiKey": "provider-key", "resourceName": "mine", "apiVersion": "2025-03-01-preview"}
        credential = site.n8n.credential("azureOpenAiApi", **fields, endpoint=base)
        return w.node("Model", f"{AI}.lmChatAzureOpenAi", 1, credential, model="my-deployment")
    kind, name, url = {
        "openai": ("lmChatOpenAi", "gpt-4o-mini", f"{base}/v1"),
        "anthropic": ("lmChatAnthropic", "claude-sonnet-4-5", base),
    }[provider]
    credential = site.n8n.credential(
        "openAiApi" if provider == "openai" else "anthropicApi", apiKey="provider-key", url=url
    )
    return w.node("Model", f"{AI}.{kind}", 1.3, credential, model={"__rl": True, "mode": "id", "value": name})


def agent(name="Agent", **options):
    made = w.node(name, f"{AI}.agent", 3.1, options=options, promptType="define", text="Say hello")
    made["parameters"]["options"] = {"maxIterations": 1000}
    return made


def llm_chain(**options):
    return w.node(
        "Agent", f"{AI}.chainLlm", 1.9, options=options, promptType="define", text="hi", batching={}
    )


def publish(site, *nodes, provider="openai", tool=False, entry=None, loop_to=None, trigger=None):
    workflow = w.chain(trigger or w.webhook(uuid.uuid4().hex), *nodes, loop_to=loop_to)
    workflow["nodes"].append(model(site, provider))
    for root in (node["name"] for node in nodes if node["type"].startswith(AI)):
        w.connect(workflow, "Model", root, "ai_languageModel")
    if tool:
        workflow["nodes"].append(w.node("Calculator", f"{AI}.toolCalculator", 1))
        w.connect(workflow, "Calculator", "Agent", "ai_tool")
    return site.publish_whole(workflow, entry)


@pytest.mark.parametrize("provider", ["openai", "anthropic", "google", "azure"])
def test_an_agents_cost_equals_the_providers_bill(site, provider):
    workflow = publish(site, agent(), provider=provider)
    run = site.ended(site.trigger(workflow))
    assert (run["state"], run["cost_basis"], run["estimated"]) == ("completed", "exact", False)
    assert run["cost_consumed"] == float(site.providers.bill) > 0
    assert eventually(
        lambda: (
            next(each for each in site.get("/workflows") if each["id"] == workflow)["protection"]
            == "cost_only"
        )
    )


@pytest.mark.parametrize("runaway", ["tool loop", "200 items", "retry on fail", "continue", "sub-workflows"])
def test_a_runaway_overshoots_by_one_call_at_most(site, runaway):
    site.providers.calls_tools, site.providers.latency = True, 50
    entry = {"max_cost": str(LIMIT)}
    if runaway == "tool loop":
        workflow = publish(site, agent(), tool=True, entry=entry)
    elif runaway == "200 items":
        workflow = publish(site, *w.items(200), llm_chain(), entry=entry)
    elif runaway == "retry on fail":
        workflow = publish(
            site, agent(retryOnFail=True, maxTries=5, waitBetweenTries=100), tool=True, entry=entry
        )
    elif runaway == "continue":
        steps = llm_chain(onError="continueRegularOutput"), w.wait(0.05)
        workflow = publish(site, *steps, loop_to="Agent", entry=entry)
    else:
        call = w.call_workflow(publish(site, agent(), trigger=w.sub_trigger())) | {
            "onError": "continueRegularOutput"
        }
        workflow = site.publish(call, w.wait(0.05), loop_to="Call", entry=entry)
    run = site.ended(site.trigger(workflow))
    assert (run["state"], run["stop_reason"]) == ("terminated", "cost")
    assert LIMIT <= site.providers.bill < LIMIT + CALL
    assert run["cost_consumed"] == float(site.providers.bill)


def test_sixty_parallel_sub_workflows_keep_to_the_limit_while_n8ns_api_is_slow(site, monkeypatch):
    site.providers.latency, slowed = 300, []
    call = w.call_workflow(publish(site, agent(), trigger=w.sub_trigger()), waits=False)
    call["parameters"]["mode"] = "each"
    workflow = site.publish(*w.items(60), call, entry={"max_cost": str(LIMIT), "long_settle": 6})
    slowly = [lambda request: slowed.append(time.sleep(0.7))]
    monkeypatch.setitem(site.stack.app.http.event_hooks, "request", slowly)
    run = site.ended(site.trigger(workflow), seconds=240)
    print(f"slow n8n: ${site.providers.bill} under ${LIMIT}, with {len(slowed)} calls to its API")
    assert (LIMIT <= site.providers.bill < LIMIT + CALL, len(slowed) > 60) == (True, True)
    assert (run["stop_reason"], run["cost_consumed"]) == ("cost", float(site.providers.bill))


def test_after_an_operators_terminate_no_new_call_reaches_the_provider(site):
    """HTTP Request sends all its items even after n8n has canceled it."""
    call = w.post("Paid", f"={site.stack.gate_url}/{{{{ $execution.id }}}}/openai/v1/responses")
    call["parameters"]["options"] = {"batching": {"batch": {"batchSize": 1, "batchInterval": 500}}}
    execution = site.trigger(site.publish(*w.items(20), call, entry={"long_settle": 12}))
    site.until(execution, lambda run: run["steps"] >= 3)
    run = site.terminate(execution)
    admitted = run["steps"] + run["calls_in_flight"]
    run = site.ended(execution)
    assert (run["state"], run["cost_consumed"]) == ("terminated", float(site.providers.bill))
    assert len(site.providers.requests) == admitted < 20
    time.sleep(2)
    assert site.run(execution)["state"] == "terminated"


def test_fifty_parallel_calls_that_fit_the_limit_all_succeed(site):
    site.providers.latency = 100
    url = f"={site.stack.gate_url}/{{{{ $execution.id }}}}/openai/v1/responses"
    call = w.post("Paid", url, {"model": "gpt-4o-mini"})
    run = site.ended(site.trigger(site.publish(*w.items(50), call, entry={"max_cost": str(51 * CALL)})))
    assert (run["state"], run["abort"], run["cost_consumed"]) == ("completed", False, float(50 * CALL))


def test_an_unconfigured_workflow_may_wait_long_between_two_calls(site):
    run = site.ended(site.trigger(publish(site, agent(), w.wait(66), agent("Later"))), seconds=240)
    assert (run["state"], run["cost_consumed"], run["time_consumed"] > 66) == (
        "completed",
        float(2 * CALL),
        True,
    )


@pytest.mark.parametrize(
    ("kind", "field", "ending"),
    [
        ("openAiApi", "url", "openai/v1"),
        ("anthropicApi", "url", "anthropic"),
        ("googlePalmApi", "host", "google"),
    ],
)
def test_n8ns_credential_test_passes_with_no_run(site, kind, field, ending):
    data = {"apiKey": "provider-key", field: f"={site.stack.gate_url}/{w.SUBJECT}/{ending}"}
    credential = site.n8n.credential(kind, **data)[kind] | {"type": kind, "data": data}
    assert (
        site.n8n.web.post("/rest/credentials/test", json={"credentials": credential}).json()["data"]["status"]
        == "OK"
    )
    assert (len(site.providers.requests), site.providers.bill) == (1, 0)
