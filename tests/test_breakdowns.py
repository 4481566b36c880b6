"""Where the money went: within a run, among runs, and in reports."""

import csv
import gzip
import json
from base64 import b64decode
from datetime import date, timedelta
from random import Random

import pytest

from runcap.domain.money import DOLLAR
from runcap.domain.steps import Owner, Step
from runcap.domain.units import HOUR
from runcap.store.rollups import Posting
from runcap.usecases import run_listing
from runcap_cli.local import gateway
from runcap_cli.local.server import Request
from runcap_cli.standin import nodes
from tests.support.console import signed_in

CONFIG = """
defaults: {max_cost: 5000}
workflows: {ours: {client: acme}, theirs: {client: Müller}}
prices: {services: {cent: {price: 0.01, per: 1}}}
"""
GPT = {"worker_type": "agent", "model": "gpt-4o", "model_provider": "openai"}


@pytest.fixture
def rig(make_rig):
    return make_rig(CONFIG)


def spend(rig, execution, cents, **fields):
    rig.log_step(execution, "cent", input_size=cents, **fields)


def ended_run(rig, workflow, cents, mode="webhook"):
    if workflow not in rig.engine.workflows:
        rig.engine.add(workflow, nodes.request(HOUR), name=f"The {workflow}")
    execution = rig.engine.start(workflow, mode=mode)
    rig.advance(1)
    spend(rig, execution, cents)
    rig.finish(execution)
    return rig.run(execution)["id"]


def every(rig, path, **params):
    found, cursor = [], ""
    while cursor is not None:
        page = rig.operator.get(path, params=params | {"cursor": cursor}).json()
        found, cursor = found + page["data"], page["next_cursor"]
    return found


def cents(amount):
    return round(amount * 100)


def long_run(rig, steps, seed=0):
    """Of three nodes, one of them in a sub-workflow. Returns the run, and the cents of each node."""
    random, root = Random(seed), rig.start("ours")
    rig.engine.add("child", nodes.request(HOUR))
    child = rig.engine.start("child", mode="integrated", parent=root)
    rig.advance(1)
    spent = {"Plan": [], "Write": [], "Check": []}
    for number in range(steps):
        node = list(spent)[number % 3]
        spent[node].append(random.randint(1, 99))
        spend(rig, child if node == "Check" else root, spent[node][-1], node_name=node)
        rig.advance(600 if number == 130 else 0.01)
    rig.advance(10)
    return rig.run(root), spent


@pytest.mark.parametrize("steps", [9, 600])
def test_a_runs_cost_by_node_model_and_sub_workflow_is_what_its_steps_cost(rig, steps):
    run, spent = long_run(rig, steps)
    found, all_cents = rig.get(f"/runs/{run['id']}/breakdown"), [n for each in spent.values() for n in each]
    assert {row["node"]: (cents(row["cost"]), row["steps"]) for row in found["by_node"]} == {
        node: (sum(each), len(each)) for node, each in spent.items()
    }
    assert {row["sub_workflow"]: cents(row["cost"]) for row in found["by_workflow"]} == {
        None: sum(spent["Plan"] + spent["Write"]),
        "child": sum(spent["Check"]),
    }
    assert [(row["model"], row["cost"]) for row in found["by_model"]] == [("cent", run["cost_consumed"])]
    assert found["rest"]["steps"] == found["rest"]["cost"] == 0
    dearest_first = sorted(all_cents, reverse=True)
    assert [cents(step["cost"]) for step in found["dearest_steps"]] == dearest_first[:5]
    by_cost = every(rig, f"/runs/{run['id']}/steps", order="cost", limit=70)
    assert [cents(step["cost"]) for step in by_cost] == dearest_first


def test_steps_that_the_roll_up_has_yet_to_sum_are_the_rest(rig):
    run, _ = long_run(rig, 510)
    spend(rig, rig.engine.history[0], 700)
    found = rig.get(f"/runs/{run['id']}/breakdown")
    assert (found["rest"]["steps"], found["rest"]["cost"]) == (1, 7)


def test_a_gate_call_is_under_its_nodes_name_with_its_tokens(rig):
    node = {"id": "n1", "name": "Writer", "type": "@n8n/n8n-nodes-langchain.lmChatOpenAi"}
    execution = rig.start("flow", definition=[node])
    rig.chat(f"{execution.id}~n1~flow")
    rig.log_step(execution, node_name="Logged", input_size=2000, output_size=100, **GPT)
    rows = {row["node"]: row for row in rig.get(f"/runs/{rig.run(execution)['id']}/breakdown")["by_node"]}
    assert (rows["Logged"]["input_tokens"], rows["Logged"]["output_tokens"]) == (2000, 100)
    assert rows["Writer"]["input_tokens"] > 0


def test_a_long_runs_page_skips_to_its_end_and_reads_no_more_than_a_shorter_ones(make_rig):
    def reads(steps):
        rig = make_rig(CONFIG)
        run, _ = long_run(rig, steps)
        browser, last = signed_in(rig), every(rig, f"/runs/{run['id']}/steps")[-50:]
        assert browser.get(f"/runs/{run['id']}?steps=end").rows("step") == [step["id"] for step in last]
        read = []

        def count(service, operation, request, do):
            reply = do()
            if service == "dynamodb":
                batches = reply.get("Responses", {}).values()
                read.append(len(reply.get("Items", ())) + sum(map(len, batches)) or 1)
            return reply

        rig.io = count
        assert "Not broken down" not in browser.get(f"/runs/{run['id']}").text
        return sum(read)

    assert reads(1200) <= reads(600) < 300


def test_the_costliest_runs_of_a_period_for_all_a_client_or_a_workflow(rig):
    first = [ended_run(rig, *each) for each in (("ours", 30), ("theirs", 90), ("other", 50), ("ours", 70))]
    rig.advance(24 * 3600)
    second = [ended_run(rig, "ours", 60), ended_run(rig, "ours", 80, "manual")]
    rig.advance(120)

    def costliest(**filters):
        return [cents(run["cost_consumed"]) for run in every(rig, "/runs", order="cost", limit=2, **filters)]

    assert costliest() == [90, 80, 70, 60, 50, 30]
    assert costliest(to="2027-01-12") == [90, 70, 50, 30]
    assert costliest(client="acme") == costliest(workflow="ours") == [80, 70, 60, 30]
    assert costliest(client="Müller") == [90]
    assert costliest(client="(no client)") == [50]
    assert costliest(source="test") == [80]

    def newest(**filters):
        return [run["id"] for run in every(rig, "/runs", limit=1, **filters)]

    assert newest(client="acme") == [*reversed(second), first[3], first[0]]
    assert newest(**{"from": "2027-01-13"}) == second[::-1]
    assert newest(client="acme", to="2027-01-12") == [first[3], first[0]]
    assert rig.operator.get("/runs", params={"from": "2027-01-13", "to": "2027-01-12"}).status_code == 400


def test_one_days_runs_can_fill_the_list_of_the_costliest(rig):
    for amount in range(1, 15):
        ended_run(rig, "ours", amount)
    rig.advance(120)
    found = rig.get("/runs", order="cost", limit=12)
    assert [cents(run["cost_consumed"]) for run in found] == list(range(14, 2, -1))


def test_a_runaway_is_among_the_costliest_while_it_runs(rig):
    ended_run(rig, "ours", 50)
    runaway = rig.start("ours")
    for _ in range(4):
        spend(rig, runaway, 40)
        rig.advance(60)
    assert [run["cost_consumed"] for run in rig.get("/runs", order="cost")] == [1.6, 0.5]


def test_runs_from_before_the_lists_join_them(rig, monkeypatch):
    with monkeypatch.context() as earlier_release:
        earlier_release.setattr(run_listing, "keep_listed", lambda *_: None)
        earlier_release.setattr(run_listing, "list_backlog", lambda _: None)
        made = [ended_run(rig, "ours", amount) for amount in (3, 2, 1)]
        rig.advance(300)
    assert rig.get("/runs", order="cost") == []
    monkeypatch.setattr(run_listing, "BACKLOG_AT_ONCE", 2)
    rig.advance(125)
    assert [run["id"] for run in rig.get("/runs", order="cost", client="acme")] == made


def test_reports_have_names_and_tokens_and_tell_tests_from_production(rig):
    ended_run(rig, "theirs", 100)
    ended_run(rig, "theirs", 25, "manual")
    rig.log_step(rig.start("theirs"), input_size=2000, output_size=100, **GPT)
    rig.advance(120)
    assert {row["source"]: row["cost"] for row in rig.get("/reports", by="source")} == {
        "production": 1.006,
        "test": 0.25,
    }
    rig.engine.workflows["theirs"].hidden = True
    rig.go_cold()
    asked = {"by": "workflow,client", "source": "production", "format": "csv"}
    heading, row = csv.reader(rig.operator.get("/reports", params=asked).text.splitlines())
    assert heading[:6] == ["workflow", "client", "cost", "estimated_cost", "steps", "unpriced_steps"]
    assert dict(zip(heading[6:], row[6:], strict=True)) == {
        "workflow_name": "The theirs",
        "input_tokens": "2000",
        "output_tokens": "100",
    }
    download = signed_in(rig).http.get("/console/reports/csv?by=client").content
    assert download.startswith(b"\xef\xbb\xbfclient,")
    assert "Müller".encode() in download


def test_a_report_too_large_for_lambda_is_delivered_gzipped(rig, monkeypatch):
    monkeypatch.setattr("runcap.web.http.MAX_REPLY_BYTES", 60_000)
    for day in range(30):
        steps = (
            Step(id=f"{day}.{n}", at=0, cost=DOLLAR, basis="priced", owner=Owner(workflow=f"w{n}"))
            for n in range(30)
        )
        postings = (Posting("run", step, date(2026, 6, 1) + timedelta(day), 2**31) for step in steps)
        rig.app.rollups.post(postings, rig.app.cache.config())
    headers = {"authorization": f"Bearer {rig.keys['viewer']}"}
    request = Request("GET", "/api/v1/reports", "by=workflow,day&from=2026-01-01", headers, b"")
    reply = rig.invoke("functions/operator", gateway.to_event(request))
    assert (reply["headers"]["content-encoding"], len(json.dumps(reply)) < 60_000) == ("gzip", True)
    assert len(json.loads(gzip.decompress(b64decode(reply["body"])))["data"]) == 900
