"""Budgets, pauses, observing, and reports."""

import csv
import io
from decimal import Decimal
from functools import partial

import pytest

from runcap_cli.standin import nodes

HOUR = 3_600_000
WORKFLOWS = "workflows: {ours: {client: acme, webhook: ours}, sister: {client: acme}}\n"


def spend(rig, execution, dimes):
    return [rig.log_step(execution) for _ in range(dimes)][-1]


@pytest.mark.parametrize(
    ("target", "stopped"),
    [("workflow: ours,", [True, False, False]), ("client: acme,", [True, True, False]), ("", [True] * 3)],
)
def test_a_spent_budget_stops_the_next_spend_under_it_within_five_seconds(make_rig, target, stopped):
    rig = make_rig(WORKFLOWS + f"budgets: [{{{target} period: day, max_cost: 0.5}}]")
    executions = [rig.start(workflow) for workflow in ("ours", "sister", "other")]
    assert not spend(rig, rig.start("ours"), 5)["abort"]
    rig.advance(3)
    assert [rig.log_step(execution)["abort"] for execution in executions] == stopped
    rig.advance(2)
    assert [execution.status == "canceled" for execution in executions] == stopped
    assert rig.run(executions[0])["stop_reason"] == "budget"


def test_a_spent_budget_refuses_the_gate_and_launches_and_leaves_idle_runs_alone(make_rig):
    rig = make_rig(WORKFLOWS + "budgets: [{period: day, max_cost: 0.2}]")
    waiting, idle, calling = (
        rig.start("other", nodes.charge("dime"), nodes.wait(HOUR)),
        rig.start("ours"),
        rig.start(),
    )
    spend(rig, idle, 1)
    rig.advance(3)
    refusal = rig.chat(calling)
    assert (refusal.status_code, "A budget that covers it is spent" in refusal.text) == (402, True)
    refusal = rig.operator.post("/workflows/ours/runs")
    assert (refusal.status_code, "daily budget of $0.20" in refusal.text) == (402, True)
    assert not rig.log_step(idle, worker_type="internal")["abort"]
    rig.advance(300)
    assert (waiting.status, idle.status, calling.status) == ("waiting", "running", "canceled")


def test_raising_the_budget_or_the_turn_of_the_period_frees_it(make_rig):
    text = WORKFLOWS + "prices: {services: {dime: {per_call: 0.1}}}\nbudgets: [{period: day, max_cost: %s}]"
    rig = make_rig(text % 0.1, start="2027-01-12T23:59:00Z", sweeps=False)
    spend(rig, rig.start("ours"), 2)
    rig.advance(3)
    assert rig.get("/budgets")[0]["spent"]
    rig.configure(text % 0.3)
    rig.advance(2)
    assert not spend(rig, rig.start("ours"), 1)["abort"]
    rig.advance(3)
    assert rig.operator.post("/workflows/ours/runs").status_code == 402
    rig.advance(53)
    assert rig.operator.post("/workflows/ours/runs").status_code == 201


def test_a_new_budget_counts_what_its_period_has_already_seen(rig):
    spend(rig, rig.start(), 3)
    rig.advance(3)
    rig.configure("budgets: [{period: month, max_cost: 0.3}]")
    rig.advance(2)
    assert rig.log_step(rig.start())["abort"]


def test_a_month_turns_at_midnight_in_the_configured_zone(make_rig):
    rig = make_rig(
        "time_zone: Asia/Tokyo\nbudgets: [{period: month, max_cost: 9}]", start="2027-07-31T14:59:58.98Z"
    )
    execution = rig.start()
    spend(rig, execution, 1)
    rig.advance(1)
    spend(rig, execution, 2)
    rig.advance(3)
    days = rig.get("/reports", by="day", **{"from": "2027-07-01", "to": "2027-08-31"})
    assert [(row["day"], row["cost"]) for row in days] == [("2027-07-31", 0.1), ("2027-08-01", 0.2)]
    (budget,) = rig.get("/budgets")
    assert (budget["cost_consumed"], budget["ends_at"]) == (0.2, "2027-08-31T15:00:00.000Z")


def test_a_day_that_the_clocks_shorten_ends_at_local_midnight(make_rig):
    rig = make_rig(
        "time_zone: America/New_York\nbudgets: [{period: day, max_cost: 9}]", start="2027-03-14T05:00:00Z"
    )
    assert rig.get("/budgets")[0]["ends_at"] == "2027-03-15T04:00:00.000Z"


def test_ten_parallel_first_charges_of_a_period_all_count_however_the_stream_repeats(make_rig, moto_dynamodb):
    source, rig = make_rig(), make_rig(dynamodb=moto_dynamodb)
    batches = []
    source.deliver_batch = lambda function, batch: function != "functions/rollup" or not batches.extend(batch)
    source.world.gather([partial(source.log_step, source.start()) for _ in range(10)])
    source.advance(1)
    batches = [record for record in batches if "STEP#" in str(record["dynamodb"]["Keys"])]
    rig.io = lambda service, operation, request, do: rig.world.sleep(1) or do()
    rig.world.gather(
        [partial(rig.invoke, "functions/rollup", {"Records": batches[n : n + 3]}) for n in range(10)]
    )
    assert [(row["cost"], row["steps"]) for row in rig.get("/reports")] == [(1, 10)]


@pytest.mark.parametrize("target", [{}, {"workflow": "ours"}, {"client": "acme"}])
def test_a_pause_acts_like_a_spent_budget_until_it_is_lifted(make_rig, target):
    rig = make_rig(WORKFLOWS)
    execution = rig.start("ours")
    rig.operator.post("/pause", json=target | {"reason": "Bad deploy"})
    rig.advance(2)
    assert (rig.log_step(execution)["abort"], rig.run(execution)["stop_reason"]) == (True, "pause")
    assert rig.log_step(rig.start("other"))["abort"] == (not target)
    assert "Bad deploy" in rig.operator.post("/workflows/ours/runs").text
    rig.operator.post("/resume", json=target)
    rig.advance(2)
    assert not rig.log_step(rig.start("ours"))["abort"]


def test_a_pause_on_a_misspelt_client_is_refused(make_rig):
    reply = make_rig(WORKFLOWS).operator.post("/pause", json={"client": "Acme"})
    assert (reply.status_code, "acme" in reply.text) == (404, True)


def test_a_queued_run_waits_out_a_pause(make_rig):
    rig = make_rig("workflows: {flow: {webhook: flow, concurrency: 1}}")
    rig.engine.add("flow", nodes.request(3000))
    queued = [rig.advance(0.01) or rig.launch("flow") for _ in range(2)][1]
    rig.operator.post("/pause")
    rig.advance(200)
    assert (rig.run(queued)["state"], "paused" in rig.run(queued)["waiting_for"]) == ("queued", True)
    rig.operator.post("/resume")
    rig.advance(60)
    assert rig.run(queued)["state"] == "completed"


@pytest.mark.parametrize(
    ("config", "reason"),
    [
        ("defaults: {max_cost: 0.2, mode: observe}", "cost"),
        ("workflows: {flow: {max_time: 2, mode: observe}}", "time"),
        ("budgets: [{period: day, max_cost: 0.2, mode: observe}]", "budget"),
        ("defaults: {mode: observe}\nbudgets: [{period: day, max_cost: 0.2}]", "budget"),
    ],
)
def test_observing_records_and_alerts_and_stops_only_when_asked(make_rig, config, reason):
    rig = make_rig(config)
    execution = rig.start()
    for _ in range(4):
        assert not spend(rig, execution, 2)["abort"]
        rig.advance(40)
    assert (rig.run(execution)["would_stop"], rig.run(execution)["state"]) == (reason, "running")
    assert [message["Subject"] for message in rig.published].count("runcap: Run would have been stopped") == 1
    rig.terminate(execution)
    rig.advance(1)
    assert execution.status == "canceled"


def test_an_observed_budget_leaves_a_runs_own_time_limit_in_force(make_rig):
    rig = make_rig("defaults: {max_time: 200}\nbudgets: [{period: day, max_cost: 0, mode: observe}]")
    execution = rig.start()
    rig.log_step(execution)
    assert rig.run(execution)["would_stop"] == "budget"
    rig.advance(200)
    assert (execution.status, rig.run(execution)["stop_reason"]) == ("canceled", "time")


@pytest.fixture
def spent(make_rig):
    rig = make_rig(
        "defaults: {}\nworkflows: {ours: {client: '=1+1'}, sister: {client: 'Müller, \"Söhne\"'}}",
        sweeps=False,
    )
    for day in range(3):
        for workflow in ("ours", "sister", "other"):
            execution = rig.start(workflow)
            rig.log_step(execution, "tts", input_size=1 + day / 3)
            rig.log_step(execution, worker_type="agent", model="@unlisted", input_size=1000)
            rig.log_step(execution, "-unpriced")
            rig.finish(execution)
        rig.advance(10 * 24 * 3600)
    return rig


@pytest.mark.parametrize("by", ["workflow", "client", "model", "day", "client,day,model"])
def test_csv_totals_equal_the_ledgers_and_formulas_stay_text(spent, by):
    ledger = sum(Decimal(str(run["cost_consumed"])) for run in spent.get("/runs"))
    reply = spent.operator.get(
        "/reports", params={"by": by, "from": "2001-01-01", "to": "2999-01-01", "format": "csv"}
    )
    rows = list(csv.DictReader(io.StringIO(reply.text)))
    assert sum(Decimal(row["cost"]) for row in rows) == ledger
    assert sum(Decimal(row["estimated_cost"]) for row in rows) == Decimal("0.09")
    assert sum(int(row["unpriced_steps"]) for row in rows) == 9
    assert not any(cell.startswith(("=", "+", "-", "@")) for row in rows for cell in row.values())
    if by == "client":
        assert {row["client"] for row in rows} == {"'=1+1", 'Müller, "Söhne"', "(no client)"}


def test_a_report_takes_a_range_and_outlives_the_steps(spent):
    ledger = spent.dynamodb.tables["LedgerTable"]
    for partition in [name for name in ledger if name.startswith(("PARTS#", "RUN#"))]:
        del ledger[partition]
    rows = spent.get("/reports", by="day", workflow="other", **{"from": "2027-01-22", "to": "2027-02-01"})
    assert [(row["day"], row["steps"]) for row in rows] == [("2027-01-22", 3), ("2027-02-01", 3)]
    assert (
        spent.operator.get("/reports", params={"from": "2027-02-02", "to": "2027-02-01"}).status_code == 400
    )


def test_each_workflow_has_its_usual_and_worst_figures(rig):
    for size in (1, 2, 7):
        rig.start("flow", *[nodes.charge("dime"), nodes.request(1000)] * size)
    rig.advance(20)
    (flow,) = rig.get("/workflows")
    assert [flow[name] for name in ("usual_cost", "worst_cost", "usual_time", "worst_time")] == [
        0.2,
        0.7,
        2,
        7,
    ]


@pytest.mark.parametrize("delay", [0, 1, 60])
def test_a_key_that_a_provisional_run_and_its_parent_both_had_counts_once_in_a_budget(make_rig, delay):
    budgets = "{period: day, max_cost: 9}, {workflow: flow, period: day, max_cost: 9}"
    rig = make_rig(f"budgets: [{budgets}]")
    parent = rig.start()
    rig.engine.add("child", lambda execution: execution.work(10**9))
    child = rig.engine.start("child", mode="integrated", parent=parent)
    rig.log_step(parent, idempotency_key="same")
    rig.engine.up = False
    rig.log_step(child, idempotency_key="same")
    rig.advance(delay)
    rig.configure(f"budgets: [{budgets}, {{period: month, max_cost: 9}}]")  # which catches up with both
    rig.engine.up = True
    rig.advance(130)
    assert [each["cost_consumed"] for each in rig.get("/budgets")] == [0.1] * 3
    assert [each["cost"] for each in rig.get("/reports")] == [0.1]
