"""Budgets at the gate: they hold to one call, by the hour and for each end user, and without the roll-up."""

import json
from collections import Counter
from decimal import Decimal
from functools import partial
from pathlib import Path

import httpx
import pytest

from runcap.domain.units import HOUR, SECOND
from runcap_cli.standin import nodes
from tests.support.definitions import model
from tests.support.provider_routes import json_response
from tests.support.rig import Crash, instant
from tests.test_gate_holds import answer_with

DIME = Decimal("0.10")


def a_dime_each(rig, seconds=0):
    answer_with(rig, lambda number: (0, 10_000), seconds)


def statuses(rig, calls):
    return Counter(reply.status_code for reply in rig.world.gather(calls))


def fail_the_roll_up(rig):
    deliver = rig.deliver_batch
    rig.deliver_batch = lambda function, batch: function != "functions/rollup" and deliver(function, batch)
    return lambda: setattr(rig, "deliver_batch", deliver)


def assert_agrees_with_the_reports(rig):
    rig.advance(3)
    reported = sum(Decimal(str(row["cost"])) for row in rig.get("/reports"))
    assert Decimal(str(rig.get("/budgets")[0]["cost_consumed"])) == reported > 0


def test_slow_calls_of_many_runs_overshoot_a_budget_by_one_call(make_rig):
    rig = make_rig("budgets: [{period: day, max_cost: 0.50}]")
    a_dime_each(rig, 15)
    for number in range(30):
        rig.world.spawn(lambda: rig.chat(rig.start()), after=number * 500)
    rig.advance(100)
    assert Decimal("0.50") <= rig.providers.bill <= Decimal("0.60")
    assert_agrees_with_the_reports(rig)


def test_twenty_runs_of_twenty_five_parallel_calls_do_too(make_rig):
    rig = make_rig("defaults: {}\nbudgets: [{period: day, max_cost: 5}]")
    a_dime_each(rig, 2)
    runs = [rig.start() for _ in range(20)]
    assert statuses(rig, [partial(rig.chat, each) for each in runs for _ in range(25)]).keys() == {200, 402}
    assert 5 <= rig.providers.bill <= 5 + DIME
    assert {rig.run(each)["stop_reason"] for each in runs} <= {"budget", None}


@pytest.mark.parametrize(("model", "seconds"), [("gpt-4o", 10), ("gpt-5", 6)])
def test_two_hundred_cheap_runs_with_no_output_cap_all_pass(make_rig, model, seconds):
    rig = make_rig("budgets: [{period: day, max_cost: 5}]")
    answer_with(rig, lambda number: (0, 500), seconds, model)
    assert statuses(rig, [partial(rig.chat, rig.start(), model=model) for _ in range(200)]) == {200: 200}


def test_holds_alone_mark_nothing_spent_and_stop_no_run(make_rig):
    rig = make_rig("budgets: [{period: day, max_cost: 0.10}]")
    rig.providers.latency, first, second = 100 * SECOND, rig.start(), rig.start()
    rig.world.spawn(partial(rig.chat, first))
    rig.advance(1)
    assert (rig.chat(second).status_code, rig.run(second)["state"]) == (429, "running")
    rig.sweep()
    assert (rig.get("/budgets")[0]["spent"], rig.alerts) == (False, [])


def test_while_n8n_is_down_the_workflow_that_the_url_names_keeps_to_its_budget(make_rig):
    rig = make_rig("defaults: {max_cost: 100}\nbudgets: [{workflow: flow, period: day, max_cost: 1}]")
    a_dime_each(rig)

    def down(request):
        raise httpx.ConnectError("refused")

    rig.n8n.fault = down
    for _ in range(60):
        rig.chat(f"{rig.start().id}~node~flow")
    assert 1 <= rig.providers.bill <= 1 + DIME
    rig.n8n.fault = lambda request: None
    rig.advance(70)
    assert_agrees_with_the_reports(rig)


def test_the_gate_holds_a_budget_while_the_roll_up_fails_and_nothing_counts_twice_after(make_rig):
    rig = make_rig("defaults: {}\nbudgets: [{period: day, max_cost: 1}]")
    a_dime_each(rig)
    mend = fail_the_roll_up(rig)
    rig.log_step(rig.start())
    for _ in range(100):
        rig.chat(rig.start())
    assert (rig.providers.bill, rig.get("/budgets")[0]["cost_consumed"], rig.get("/reports")) == (1, 1, [])
    mend()
    assert_agrees_with_the_reports(rig)


@pytest.mark.parametrize("writes", range(1, 8))
def test_a_crash_after_any_write_leaks_no_hold_and_loses_no_count(make_rig, writes):
    rig, made = make_rig("defaults: {}\nbudgets: [{period: day, max_cost: 0.15}]"), []
    execution = rig.start()
    rig.log_step(execution, "tts", input_size=1)

    def io(service, operation, request, do):
        result = do()
        made.extend([operation] * operation.startswith(("put", "update")))
        if len(made) == writes:
            raise Crash
        return result

    rig.advance(1)
    rig.chat(rig.start(), max_tokens=10)
    rig.advance(1)
    rig.io = io
    rig.chat(execution, max_tokens=11_000)
    rig.io = lambda service, operation, request, do: do()
    rig.advance(80 * 60)
    assert "held:" not in rig.stored_text()
    assert_agrees_with_the_reports(rig)


def test_a_budget_costs_a_call_two_writes_and_no_budget_none(make_rig):
    for budgets, writes in (
        ("[]", 3),
        ("[{period: day, max_cost: 9}, {period: day, max_cost: 5, mode: observe}]", 5),
    ):
        rig = make_rig(f"budgets: {budgets}")
        execution = rig.start()
        rig.chat(execution)
        rig.calls.clear()
        rig.chat(execution)
        assert sum(service == "dynamodb" for service, _, _ in rig.calls) == writes
        assert ("BUDGET#" in rig.stored_text()) == (writes == 5)


def test_a_stream_batch_reads_only_the_budgets_that_it_touches(make_rig):
    budgets = [{"workflow": f"w{number}", "period": "day", "max_cost": 9} for number in range(200)]
    rig = make_rig(json.dumps({"budgets": budgets}))
    rig.log_step(rig.start("w7"))
    rig.calls.clear()
    rig.advance(2)
    asked = [(operation, request) for service, operation, request in rig.calls if service == "dynamodb"]
    assert ("query" in dict(asked), str(asked).count("BUDGET#")) == (False, 2)


def test_a_step_under_many_budgets_is_rolled_up(make_rig):
    periods = ("hour", "day", "week", "month")
    budgets = [
        {"workflow": f"w{n}", "period": period, "max_cost": 9} for n in range(40) for period in periods
    ]
    rig = make_rig(json.dumps({"budgets": budgets}))
    rig.world.gather([partial(rig.log_step, rig.start(f"w{number}")) for number in range(40)])
    rig.advance(2)
    assert {budget["cost_consumed"] for budget in rig.get("/budgets")} == {0.1}


@pytest.mark.parametrize(
    ("zone", "period", "now", "began", "ends"),
    [
        ("Asia/Kolkata", "hour", "2027-01-12T10:10", "2027-01-12T09:30", "2027-01-12T10:30"),
        ("Asia/Kathmandu", "hour", "2027-01-12T10:20", "2027-01-12T10:15", "2027-01-12T11:15"),
        ("America/New_York", "hour", "2027-11-07T05:30", "2027-11-07T05:00", "2027-11-07T06:00"),
        ("America/New_York", "hour", "2027-11-07T06:30", "2027-11-07T06:00", "2027-11-07T07:00"),
        ("America/New_York", "hour", "2027-03-14T06:59", "2027-03-14T06:00", "2027-03-14T07:00"),
        ("Europe/Berlin", "week", "2027-03-28T21:59", "2027-03-21T23:00", "2027-03-28T22:00"),
        ("Asia/Kolkata", "week", "2027-01-31T18:30", "2027-01-31T18:30", "2027-02-07T18:30"),
        ("America/Santiago", "day", "2027-09-05T12:00", "2027-09-05T04:00", "2027-09-06T03:00"),
    ],
)
def test_a_period_follows_the_zones_clocks(make_rig, zone, period, now, began, ends):
    rig = make_rig(
        f"time_zone: {zone}\nbudgets: [{{period: {period}, max_cost: 0.01}}]", start=f"{now}Z", sweeps=False
    )
    (budget,) = rig.get("/budgets")
    assert (budget["began_at"], budget["ends_at"]) == (f"{began}:00.000Z", f"{ends}:00.000Z")
    assert [rig.chat(rig.start()).status_code for _ in range(2)] == [200, 402]
    rig.world.sleep(instant(f"{ends}Z") - rig.world.now() - SECOND)
    assert rig.chat(rig.start()).status_code == 402
    rig.advance(1)
    assert rig.chat(rig.start()).status_code == 200


def test_calls_that_wait_across_the_turn_of_a_period_are_held_by_the_new_one(make_rig):
    rig = make_rig("budgets: [{period: hour, max_cost: 0.15}]", start="2027-01-12T10:59:55Z")
    a_dime_each(rig, 10)
    assert statuses(rig, [partial(rig.chat, rig.start()) for _ in range(10)])[200] == 3
    assert rig.get("/budgets")[0]["cost_consumed"] == 0.2


def test_a_new_weekly_budget_counts_the_days_of_two_months(make_rig):
    rig = make_rig(start="2027-03-28T12:00:00Z", sweeps=False)
    for days in (2, 2, 0):  # a Sunday, then the Tuesday and Thursday after
        rig.log_step(rig.start())
        rig.advance(days * 24 * 3600 + 2)
    rig.configure("budgets: [{period: weekly, max_cost: 1}]")
    assert rig.get("/budgets")[0]["cost_consumed"] == 0.2


@pytest.mark.parametrize("first", ["gate", "logs", "page"])
def test_after_an_upgrade_from_format_1_a_budget_counts_what_was_already_spent(make_rig, first):
    stored, rig = (
        json.loads((Path(__file__).parent / "recordings/format_1.json").read_text()),
        make_rig(sweeps=False),
    )
    for table, item in stored["items"]:
        rig.dynamodb.put_item(TableName=table, Item=item)
    rig.deliver_batch = lambda function, batch: True  # those records were rolled up long ago
    rig.advance(2)
    del rig.deliver_batch
    rig.go_cold()
    rig.operator.post("/resume", json={"client": "acme"})
    before, execution = (
        stored["replies"]["/budgets"][0]["cost_consumed"],
        [rig.start("new") for _ in range(9)][-1],
    )
    if first == "gate":  # $100 a month
        fail_the_roll_up(rig)
        rig.providers.override = lambda request: json_response({"usage": {"cost": 100 - before}})
        assert [rig.chat(each).status_code for each in (execution, rig.start("new"))] == [200, 402]
    elif first == "logs":
        rig.log_step(execution)
        rig.advance(2)
    assert rig.get("/budgets")[0]["cost_consumed"] == pytest.approx(
        {"gate": 100, "logs": before + 0.1}.get(first, before)
    )
    assert before > 10


PER_USER = (
    "budgets: [{workflow: chat, period: day, max_cost: 0.02, per: body.user}, {period: day, max_cost: 50}]"
)


def visit(rig, user):
    rig.engine.add("chat", nodes.request(10 * SECOND))
    execution = rig.engine.start("chat", {"user": user})
    rig.advance(0.02)
    return execution


def test_one_visitor_is_refused_at_their_allowance_while_another_is_served(make_rig):
    rig = make_rig(PER_USER)
    assert [rig.chat(visit(rig, "ann@example.test")).status_code for _ in range(20)] == [200] * 2 + [402] * 18
    assert [rig.chat(visit(rig, user)).status_code for user in (7, None, "", {"a": 1})] == [
        200,
        200,
        200,
        402,
    ]
    rig.advance(130)
    budget = rig.get("/budgets")[0]
    assert (budget["spent"], budget["end_users_seen"], budget["end_users_spent"]) == (False, 3, 2)
    assert sorted((each["value"], each["cost_consumed"], each["spent"]) for each in budget["end_users"]) == [
        ("", 0.03, True),
        ("7", 0.015, False),
        ("ann@example.test", 0.03, True),
    ]
    assert rig.alerts == ["An end user's allowance is spent"]


def test_an_end_users_logged_steps_count_and_stop_them_alone(make_rig):
    rig = make_rig(PER_USER)
    assert not rig.log_step(visit(rig, "ann"))["abort"]
    rig.advance(3)
    assert [rig.log_step(visit(rig, user))["abort"] for user in ("ann", "bob")] == [True, False]
    assert rig.chat(visit(rig, "ann")).status_code == 402


def test_who_an_end_user_is_stays_on_their_runs_and_goes_with_them(make_rig):
    rig = make_rig(PER_USER)
    for _ in range(3):
        rig.chat(visit(rig, "ann@example.test"))
    rig.advance(130)
    ledger = rig.dynamodb.tables["LedgerTable"]
    for partition in [name for name in ledger if name.startswith("RUN#")]:
        del ledger[partition]
    written = (
        rig.stored_text() + str(rig.published) + json.dumps([vars(each) for each in rig.log], default=repr)
    )
    assert ("ann@" in written, rig.get("/budgets")[0]["end_users"][0]["value"]) == (False, None)
    (counter,) = (item for name, items in ledger.items() if name.count("#") == 2 for item in items.values())
    assert int(counter["expires"]["N"]) * 1000 == instant("2027-01-13T00:00Z") + HOUR


def test_a_run_whose_trigger_n8n_has_not_shown_is_bound_by_the_other_budgets_alone(make_rig):
    rig = make_rig(PER_USER)
    rig.n8n.fault = lambda request: json_response({}, 500) if "includeData" in request.query else None
    assert {rig.chat(visit(rig, "ann")).status_code for _ in range(4)} == {200}
    assert [budget["cost_consumed"] for budget in rig.get("/budgets")] == [0, 0.06]


@pytest.mark.parametrize(
    ("ceiling", "is_warned"), [("", True), (", {workflow: chat, period: month, max_cost: 9}", False)]
)
def test_apply_and_doctor_warn_of_per_with_no_ceiling(make_rig, ceiling, is_warned):
    rig = make_rig(
        f"budgets: [{{workflow: chat, period: day, max_cost: 1, per: '{{{{ $json.id }}}}'}}{ceiling}]"
    )
    applied = rig.operator.put("/config", json={"config": rig.get("/config")["config"]}).json()["data"]
    said = [str(applied["warnings"]), str(rig.doctor("budget"))]
    assert ["a visitor can take a new id" in text for text in said] == [is_warned] * 2


@pytest.mark.parametrize("spends", ["gate", "logs"])
@pytest.mark.parametrize("covered", ["middle", "leaf"])
@pytest.mark.parametrize("cap", ["budget", "pause"])
def test_a_workflows_budget_or_pause_covers_it_as_a_sub_workflow(make_rig, cap, covered, spends):
    budgets = f"budgets: [{{workflow: {covered}, period: day, max_cost: 0.20}}]" if cap == "budget" else ""
    rig = make_rig("workflows: {root: {max_cost: 100}}\n" + budgets)
    a_dime_each(rig)
    rig.engine.add("leaf", rig.chat if spends == "gate" else nodes.charge("dime"), nodes.request(4 * SECOND))
    rig.engine.add("middle", nodes.sub_workflow("leaf"))
    if cap == "pause":
        rig.operator.post("/pause", json={"workflow": covered}).raise_for_status()
    root = rig.start("root", *[nodes.sub_workflow("middle")] * 20)
    rig.advance(120)
    expected = (0.2 if cap == "budget" else 0) + (0.1 if spends == "logs" else 0)
    assert (rig.run(root)["stop_reason"], rig.run(root)["cost_consumed"]) == (cap, pytest.approx(expected))
    assert [each["cost_consumed"] for each in rig.get("/budgets")] == [pytest.approx(expected)] * bool(
        budgets
    )
    assert not rig.log_step(rig.start("other"))["abort"]


@pytest.mark.parametrize(
    ("entry", "tags", "client"),
    [
        ("", ["prod", "client:acme"], "acme"),
        ("", ["Client: ACME "], "acme"),
        ("", ["client:Müller"], "Müller"),
        ("", ["client:", "clients:acme"], "house"),
        ("client: globex", ["client:acme"], "globex"),
    ],
)
def test_a_tag_names_the_client_unless_the_entry_does(make_rig, entry, tags, client):
    budgets = "budgets: [{client: acme, period: day, max_cost: 0.01}]"
    rig = make_rig(f"defaults: {{client: house}}\nworkflows: {{flow: {{webhook: flow, {entry}}}}}\n{budgets}")
    execution = rig.start("flow", nodes.request(HOUR), tags=tags)
    clients = [rig.run(rig.launch("flow"))["client"], rig.get("/workflows")[0]["client"]]
    assert [rig.chat(execution).status_code for _ in range(2)] == [200, 402 if client == "acme" else 200]
    assert [*clients, rig.run(execution)["client"]] == [client] * 3
    assert rig.operator.post("/pause", json={"client": client}).status_code == 200
    assert ("No workflow has the client" in str(rig.doctor("budget"))) == (client != "acme")


def test_a_budget_says_when_it_runs_out_at_the_present_rate_and_not_the_average(make_rig):
    rig = make_rig("defaults: {}\nbudgets: [{period: day, max_cost: 20}]", start="2027-01-12T00:00:00Z")
    rig.log_step(rig.start(), "tts", input_size=10_000)
    rig.advance(10 * 3600)
    assert rig.get("/budgets")[0]["runs_out_at"] is None
    for _ in range(12):  # $3 an hour
        rig.log_step(rig.start(), "tts", input_size=2500)
        rig.advance(15 * 60)
    assert "2027-01-12T15:00" < rig.get("/budgets")[0]["runs_out_at"] < "2027-01-12T16:15"


def test_a_spent_budget_says_which_observed_workflows_it_does_not_stop(make_rig):
    workflows = "workflows: {watched: {mode: observe}, elsewhere: {mode: observe}, ours: {client: acme}}"
    rig = make_rig(f"{workflows}\nbudgets: [{{client: acme, period: day, max_cost: 0.01}}]")
    execution = rig.start("watched", nodes.request(HOUR), tags=["client:acme"])
    assert {rig.chat(execution).status_code for _ in range(3)} == {200}
    rig.advance(2)
    (budget,) = rig.get("/budgets")
    assert (budget["spent"], budget["cost_consumed"], budget["exempt"]) == (True, 0.045, ["watched"])


@pytest.mark.parametrize("target", [{}, {"workflow": "direct"}])
def test_a_pause_says_which_workflows_it_cannot_reach(rig, target):
    rig.n8n.credentials = {"direct": 1, "gated": 1}
    rig.engine.add("direct", definition=[model("Chat", "direct")])
    rig.chat(rig.start("gated", nodes.request(HOUR), definition=[model("Chat", "gated")]))
    rig.advance(6)
    rig.operator.post("/pause", json={"workflow": "gated"})
    rig.operator.post("/pause", json=target)
    assert [pause["out_of_reach"] for pause in rig.get("/pauses")] == [[], ["direct"]]


def test_a_call_that_dies_as_it_gives_up_its_holds_is_charged_to_all_of_them_or_none(make_rig):
    rig, removals = make_rig("budgets: [{period: day, max_cost: 50}]"), []
    execution = rig.start()
    rig.chat(execution)
    rig.terminate(execution)  # which the gate learns from its hold

    def io(service, operation, request, do):
        result = do()
        if "REMOVE" in request.get("UpdateExpression", "") and not removals:
            removals.append(request)
            raise Crash
        return result

    rig.io = io
    assert rig.chat(execution).status_code == 500
    rig.io = lambda service, operation, request, do: do()
    rig.advance(12 * 60)
    assert rig.run(execution)["cost_consumed"] == rig.get("/budgets")[0]["cost_consumed"] == 0.015
