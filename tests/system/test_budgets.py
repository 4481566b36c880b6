"""Budgets on a real n8n: many gated runs at once, end users, and clients by tag."""

import uuid
from concurrent.futures import ThreadPoolExecutor
from decimal import Decimal

import pytest

from tests.support.local import eventually
from tests.support.provider_routes import json_response
from tests.system import workflows as w
from tests.system.test_gate import llm_chain, publish
from tests.system.test_operations import CASES, MESSAGE, public_chat

RUNS = 200


@pytest.fixture(autouse=True)
def _no_budget_is_left(site):
    yield
    site.configure(budgets=[])


def flood(site, output_tokens, seconds):
    """Start the runs at once, under $5. Each makes one slow call to gpt-4o, with no output cap."""

    def answer(request):
        site.providers.charge(Decimal(output_tokens * 10) / 10**6)
        site.providers.sleep(seconds * 1000)
        usage = {"prompt_tokens": 0, "completion_tokens": output_tokens}
        return json_response({"model": "gpt-4o", "usage": usage})

    site.providers.override = answer
    url = f"={site.stack.gate_url}/{w.SUBJECT}/openai/v1/chat/completions"
    workflow = site.publish(w.post("Paid", url, {"model": "gpt-4o"}))
    site.configure(budgets=[{"workflow": workflow, "period": "month", "max_cost": 5}])
    with ThreadPoolExecutor(20) as pool:
        list(pool.map(lambda _: site.trigger(workflow), range(RUNS)))

    def outcomes():
        found = [each["status"] for each in site.n8n.executions(workflow)]
        return len(found) == RUNS and not {"new", "running"} & set(found) and found

    statuses = eventually(outcomes, 300, pause=2)
    print(f"{statuses.count('success')} of {RUNS} succeeded, and spent ${site.providers.bill}")
    assert site.get("/budgets")[0]["cost_consumed"] == float(site.providers.bill)
    return statuses


def test_two_hundred_gated_runs_at_once_spend_the_budget_and_one_call_at_most(site):
    flood(site, output_tokens=11_000, seconds=8)
    assert 5 <= site.providers.bill < Decimal("5.11")


def test_two_hundred_runs_that_are_worth_a_fifth_of_it_all_succeed(site):
    assert (set(flood(site, output_tokens=500, seconds=8)), site.providers.bill) == ({"success"}, 1)


@pytest.mark.parametrize("mode", ["streaming", "lastNode"])
def test_one_visitor_of_a_chat_is_refused_at_their_allowance_while_another_is_served(site, mode):
    url = public_chat(site, CASES["openai chat model"], mode, {})
    workflow = list(site.config["workflows"])[-1]
    site.configure(
        budgets=[{"workflow": workflow, "period": "month", "max_cost": "0.0015", "per": "sessionId"}]
    )
    replies = [site.n8n.web.post(url, json=MESSAGE | {"sessionId": who}) for who in "aaaba"]
    assert ["Hello" in reply.text for reply in replies] == [True, True, False, True, False]
    shown = [(each["value"], each["spent"]) for each in site.get("/budgets")[0]["end_users"]]
    assert shown == [("a", True), ("b", False)]


@pytest.mark.parametrize("before", ["a saved node", "a long wait"])
def test_the_triggers_item_is_found_after_n8n_has_saved_the_runs_progress(site, before):
    url = f"={site.stack.gate_url}/{w.SUBJECT}/openai/v1/chat/completions"
    first = w.items(1) if before == "a saved node" else (*w.items(1), w.wait(66))
    workflow = site.publish(*first, w.post("Paid", url), saveExecutionProgress=before == "a saved node")
    site.configure(budgets=[{"workflow": workflow, "period": "month", "max_cost": 1, "per": "body.user"}])
    site.n8n.trigger(site.paths[workflow], {"user": "ann"})
    assert eventually(lambda: site.get("/budgets")[0]["end_users"], 150, pause=0.5)[0]["value"] == "ann"


def test_a_tag_in_n8n_puts_a_workflow_under_its_clients_budget(site):
    workflow, client = publish(site, llm_chain()), uuid.uuid4().hex[:8]
    tag = site.n8n.api.post("/tags", json={"name": f"client:{client}"}).json()
    site.n8n.api.put(f"/workflows/{workflow}/tags", json=[{"id": tag["id"]}]).raise_for_status()
    site.configure(budgets=[{"client": client, "period": "month", "max_cost": "0.0001"}])
    runs = [site.ended(site.trigger(workflow)) for _ in range(2)]
    assert [(run["client"], run["stop_reason"]) for run in runs] == [(client, None), (client, "budget")]
    assert next(each for each in site.get("/workflows") if each["id"] == workflow)["client"] == client
