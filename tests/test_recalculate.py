"""Taking back a wrong price, and filing spend under a client that was assigned late."""

import json
from itertools import count
from pathlib import Path

import pytest

from runcap.usecases import recalculation
from runcap_cli.standin import nodes
from tests.support.cli import command_for
from tests.support.local import eventually, with_stand_in
from tests.support.rig import Crash

DAYS = {"from": "2027-01-01", "to": "2027-01-31"}


def config(price, more="", limit=10_000):
    return f"""
defaults: {{max_cost: {limit}}}
prices: {{services: {{search: {{per_call: {price}}}}}}}
{more}
"""


def recalculate(rig, **options):
    """The steps that changed, and their cost before and after."""
    changes, cursor = [], ""
    while cursor is not None:
        reply = rig.operator.post(
            "/recalculate", json=DAYS | (options or {"prices": True}) | {"cursor": cursor}
        )
        if reply.status_code == 500:
            raise Crash
        assert reply.status_code == 200, reply.text
        changes, cursor = changes + reply.json()["data"]["changes"], reply.json()["data"]["cursor"]
    return tuple(
        round(sum(row[name] for row in changes), 9) for name in ("steps", "cost_before", "cost_after")
    )


def totals(rig, *executions):
    """What the tallies, the breakdowns, the report and the budget each say."""
    rig.advance(10)
    runs = [rig.run(execution) for execution in executions]
    parts = (row for run in runs for row in rig.get(f"/runs/{run['id']}/breakdown")["by_node"])
    return {
        round(amount, 9)
        for amount in (
            sum(run["cost_consumed"] for run in runs),
            sum(row["cost"] for row in parts),
            sum(row["cost"] for row in rig.get("/reports", **DAYS)),
            rig.get("/budgets")[0]["cost_consumed"],
        )
    }


def test_a_mistyped_price_is_taken_back_everywhere_and_the_stopped_run_stays_stopped(make_rig):
    budget = "budgets: [{period: month, max_cost: 100}]"
    rig = make_rig(config(110, budget, limit=200))
    execution = rig.start()
    for _ in range(2):
        rig.log_step(execution, "search")
    rig.advance(120)
    assert (rig.run(execution)["state"], rig.chat(rig.start("next")).status_code) == ("terminated", 402)

    rig.configure(config(0.11, budget, limit=200))
    assert recalculate(rig, prices=True, dry_run=True) == (2, 220, 0.22)
    assert totals(rig, execution) == {220}
    assert recalculate(rig) == (2, 220, 0.22)
    assert totals(rig, execution) == {0.22}
    assert recalculate(rig) == (0, 0, 0)

    rig.advance(120)
    assert totals(rig, execution) == {0.22}
    assert (rig.run(execution)["state"], execution.status) == ("terminated", "canceled")
    assert [each["actor"] for each in rig.events(execution) if each["kind"] == "recalculated"] == ["operator"]
    assert rig.alerts.count("Spend recalculated") == 1
    assert rig.chat(rig.start("later")).status_code == 200


def test_a_price_that_rises_stops_a_live_run_that_is_now_over_its_limit(make_rig):
    rig = make_rig(config(0.01, limit=1))
    execution = rig.start()
    rig.log_step(execution, "search")
    rig.advance(5)
    rig.configure(config(2, limit=1))
    recalculate(rig)
    rig.advance(120)
    assert (rig.run(execution)["stop_reason"], execution.status) == ("cost", "canceled")


def test_a_model_that_had_no_price_is_priced_from_its_counts_and_is_exact_again(make_rig):
    rig = make_rig(config(1, "budgets: [{period: month, max_cost: 100}]"))
    execution, house = rig.start(), {"worker_type": "agent", "model": "house", "model_provider": "openai"}
    rig.log_step(execution, input_size=1_000_000, output_size=0, **house)
    rig.log_step(execution, "search")
    rig.finish(execution)
    rig.advance(120)
    assert rig.run(execution)["estimated"]
    rig.configure(
        "{budgets: [{period: month, max_cost: 100}],"
        " prices: {models: {house: {input: 0.5, output: 1}}, services: {search: {per_call: 7}}}}"
    )
    assert recalculate(rig, prices=True, model="house")[::2] == (1, 0.5)
    assert (totals(rig, execution), rig.run(execution)["estimated"]) == ({1.5}, False)


def test_gate_calls_keep_their_price_until_it_changes(make_rig):
    budget = "budgets: [{period: month, max_cost: 100}]"
    rig = make_rig(budget)
    execution = rig.start()
    rig.chat(execution)
    rig.chat(execution, stream=True)
    assert min(totals(rig, execution)) > 0
    assert recalculate(rig) == (0, 0, 0)
    rig.configure(budget + "\nprices: {models: {gpt-4o: {input: 0, output: 0}}}")
    assert recalculate(rig)[::2] == (2, 0)
    assert totals(rig, execution) == {0}


def test_earlier_spend_moves_to_a_client_that_was_assigned_in_mid_month(make_rig):
    rig = make_rig(config(2))
    execution = rig.start()
    rig.log_step(execution, "search")
    rig.finish(execution)
    rig.advance(120)
    rig.configure(
        config(9, "workflows: {flow: {client: acme}}\nbudgets: [{client: acme, period: month, max_cost: 1}]")
    )
    assert [row["cost"] for row in rig.get("/reports", client="(no client)")] == [2]
    assert recalculate(rig, clients=True) == (1, 2, 2)
    assert totals(rig, execution) == {2}
    assert [(row["client"], row["cost"]) for row in rig.get("/reports", by="client")] == [("acme", 2)]
    assert len(rig.get("/runs", client="acme", order="cost")) == 1
    assert rig.chat(rig.start()).status_code == 402


def test_it_can_be_cut_off_at_any_write_and_repeated(make_rig):
    budget = "budgets: [{period: month, max_cost: 100}]"
    for allowed in count():
        rig, writes = make_rig(config(3, budget), sweeps=False), count()
        executions = [rig.start(), rig.start()]
        for execution in executions * 2:
            rig.log_step(execution, "search")
        rig.advance(5)
        rig.configure(config(1, budget))

        def die(service, operation, request, do, writes=writes, allowed=allowed):
            is_write = service == "dynamodb" and operation.startswith(("update", "put", "transact"))
            if is_write and next(writes) == allowed:
                raise Crash
            return do()

        rig.io, was_cut_off = die, True
        try:
            recalculate(rig)
            was_cut_off = False
        except Crash:
            pass
        rig.io = lambda service, operation, request, do: do()
        assert len(totals(rig, *executions)) == 1, allowed
        recalculate(rig)
        assert totals(rig, *executions) == {4}, allowed
        if not was_cut_off:
            break
    assert allowed > 4


def test_a_long_run_is_done_in_parts_while_it_goes_on_spending(make_rig, monkeypatch):
    monkeypatch.setattr(recalculation, "READS_ALLOWED", 150)
    budget = "budgets: [{period: month, max_cost: 10000}]"
    rig = make_rig(config(3, budget))
    execution = rig.start()
    for _ in range(520):
        rig.log_step(execution, "search")
    rig.advance(10)
    rig.configure(config(1, budget))
    rig.advance(60)
    cursor, parts = "", 0
    while cursor is not None:
        cursor = rig.operator.post("/recalculate", json=DAYS | {"prices": True, "cursor": cursor}).json()[
            "data"
        ]["cursor"]
        rig.log_step(execution, "search")
        parts += 1
    assert parts > 2
    assert totals(rig, execution) == {520 + parts}
    assert rig.get(f"/runs/{rig.run(execution)['id']}/steps", order="cost")[0]["cost"] == 1


@pytest.mark.parametrize("number", [1, 2, 3])
def test_steps_of_earlier_formats_move_with_their_reports(make_rig, number):
    rig = make_rig(sweeps=False)
    for table, item in json.loads((Path(__file__).parent / f"recordings/format_{number}.json").read_text())[
        "items"
    ]:
        rig.dynamodb.put_item(TableName=table, Item=item)
    rig.go_cold()
    rig.advance(24 * 3600)

    def sums():
        tallies = sum(run["cost_consumed"] for run in rig.get("/runs"))
        return tallies, sum(row["cost"] for row in rig.get("/reports", **DAYS))

    before, written = sums(), rig.get("/config")["config"]
    written["prices"]["services"]["dime"] = {"per_call": "0.01"}
    rig.configure(json.dumps(written))
    steps, was, becomes = recalculate(rig)
    rig.advance(5)
    assert steps > 0
    assert sums() == pytest.approx(tuple(each + becomes - was for each in before))


def test_a_viewer_cannot_recalculate_and_a_mistake_is_named(rig):
    viewer = rig.client("http://api.test/api/v1", rig.keys["viewer"])
    assert viewer.post("/recalculate", json=DAYS | {"prices": True}).status_code == 403
    for mistake in ({}, {"prices": True, "to": "2026-01-01"}, {"prices": True, "cursor": "x"}):
        assert rig.operator.post("/recalculate", json=DAYS | mistake).status_code in (400, 422)


def test_the_command_shows_the_difference_first_and_says_what_has_expired(monkeypatch, capsys, tmp_path):
    with with_stand_in(config(110)) as local:
        runcap, app = command_for(local.stack, monkeypatch, capsys, tmp_path), local.stack.app
        local.engine.add("flow", nodes.charge("search"), nodes.wait(60_000))
        executions = [local.engine.start("flow") for _ in range(2)]
        eventually(lambda: runcap("report", "--json").json["total"]["cost"] == 220)
        kept, expired = (app.links.get(each.id).run for each in executions)
        app.table("ledger").delete((f"RUN#{expired}", "RUN"))
        (tmp_path / "runcap.yaml").write_text(config(0.11))
        assert runcap("apply", "--yes").code == 0

        command = ("recalculate", "--from", "2026-01-01", "--to", "2099-01-01")
        declined = runcap(*command, typed="n\n")
        assert "flow search 1 $110.00 $0.11" in " ".join(declined.out.split())
        assert "These steps have expired" in declined.out
        assert runcap(*command).code != 0
        assert runcap("report", "--json").json["total"]["cost"] == 220

        done = runcap(*command, "--yes", "--json").json
        assert (done["applied"], [(day["steps"], day["cost"]) for day in done["expired"]]) == (
            True,
            [(1, 110)],
        )
        assert runcap("report", "--json").json["total"]["cost"] == 110.11
        assert runcap("runs", "show", kept, "--json").json["breakdown"]["by_node"][0]["cost"] == 0.11
        assert "Charge" in runcap("runs", "show", kept, "--steps", "0").out
        assert "No step would change." in runcap(*command, "--yes").out
