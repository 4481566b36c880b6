"""An n8n that is slow or away must not multiply a limit, nor take production down."""

from decimal import Decimal
from functools import partial

import httpx
import pytest

from runcap.domain.units import MINUTE, SECOND
from runcap.usecases import reconciler, run_assignment
from runcap_cli.standin import nodes
from runcap_cli.standin.api import reply
from tests.support.memory_dynamodb import error
from tests.support.providers import price
from tests.support.rig import Crash

CALL = price("gpt-4o")
LIMIT = Decimal("0.05")
CONFIG = f"defaults: {{max_cost: {LIMIT}}}"
PROMPT = [{"role": "user", "content": "word " * 3000}]  # so that the hold covers the mock's bill


def down(request):
    raise httpx.ConnectError("refused")


def gated_call(rig, *, names_workflow=False, answers=None):
    def node(execution):
        subject = f"{execution.id}~node~{execution.workflow.id}" if names_workflow else execution.id
        status = rig.chat(subject, messages=PROMPT, max_tokens=1000).status_code
        (answers if answers is not None else []).append(status)

    return node


def loop_of_children(rig, *child_nodes, count=60, waits=True, **options):
    rig.engine.add("child", *child_nodes, **options)
    return rig.start("root", *[nodes.sub_workflow("child", waits=waits)] * count)


@pytest.mark.parametrize("latency", [700, 2100, 6000])
def test_parallel_sub_workflows_share_one_limit_however_slowly_n8n_answers(make_rig, latency):
    rig = make_rig(CONFIG)
    rig.slow_n8n(latency)
    loop_of_children(rig, *[gated_call(rig)] * 3, count=50, waits=False)
    rig.advance(59)
    assert LIMIT <= rig.providers.bill < LIMIT + CALL
    assert len(rig.get("/runs")) == 1


@pytest.mark.parametrize("names_workflow", [False, True])
def test_while_n8n_is_down_a_loop_shares_one_allowance_which_refills(make_rig, names_workflow):
    rig, answers = make_rig(CONFIG), []
    rig.n8n.fault = down
    loop_of_children(rig, gated_call(rig, names_workflow=names_workflow, answers=answers))
    rig.advance(240)
    assert (answers, LIMIT <= rig.providers.bill < LIMIT + CALL) == ([200] * 4 + [402] * 56, True)
    assert "Shared allowance used up" in rig.alerts
    assert not any(run["abort"] for run in rig.get("/runs", limit=100))
    rig.advance(61)
    subject = f"{rig.start('child').id}~node~{'child' * names_workflow}"
    assert rig.chat(subject).status_code == 200


def test_each_named_workflow_has_its_own_allowance_and_a_described_execution_leaves_it(make_rig):
    rig = make_rig("workflows: {flow: {max_cost: 0.01}, other: {max_cost: 0.01}}\ndefaults: {}")
    first, second, other = rig.start(), rig.start(), rig.start("other")
    rig.n8n.fault = down
    subjects = f"{first.id}~n~flow", f"{second.id}~n~flow", f"{other.id}~n~other"
    assert [rig.chat(subject).status_code for subject in subjects] == [200, 402, 200]
    rig.n8n.fault = lambda request: None
    rig.advance(60)
    assert rig.chat(subjects[1]).status_code == 200


def test_parallel_undescribed_calls_go_past_the_allowance_by_one_call_at_most(make_rig):
    rig = make_rig(CONFIG)
    rig.n8n.fault, rig.providers.latency = down, 2 * SECOND
    loop_of_children(rig, gated_call(rig), count=50, waits=False)
    rig.advance(120)
    assert LIMIT <= rig.providers.bill < LIMIT + CALL


def test_the_gate_does_not_keep_calls_waiting_for_an_n8n_that_is_known_to_be_down(make_rig):
    rig = make_rig(CONFIG)
    rig.slow_n8n(MINUTE)
    waits = []
    for _ in range(2):
        execution, began_at = rig.start(), rig.world.now()
        assert rig.chat(execution).status_code == 200
        waits.append((rig.world.now() - began_at) // SECOND)
        rig.advance(70)
        rig.go_cold()
    assert waits == [25, 2]


@pytest.mark.parametrize("target", [{}, {"workflow": "child"}, {"workflow": "root"}, {"client": "acme"}])
def test_a_pause_refuses_undescribed_calls_at_once(make_rig, target):
    rig, answers = make_rig("workflows: {root: {client: acme}}"), []
    loop_of_children(rig, gated_call(rig, names_workflow=True, answers=answers), count=1)
    rig.advance(5)  # from which runcap knows whose sub-workflow it is
    rig.operator.post("/pause", json=target).raise_for_status()
    rig.n8n.fault = down
    rig.advance(3)
    rig.start("root")
    rig.advance(60)
    assert answers == [200, 402]


@pytest.mark.parametrize("way", ["gate", "logs"])
def test_an_outage_stops_no_observed_workflow(make_rig, way):
    rig, answers = make_rig(f"{CONFIG}\nworkflows: {{flow: {{mode: observe}}}}"), []
    rig.n8n.fault = lambda request: None if request.path.endswith("/stop") else down(request)
    spend = gated_call(rig, names_workflow=True, answers=answers) if way == "gate" else nodes.charge("dime")
    execution = rig.start("flow", *[spend, nodes.wait(SECOND)] * 20)
    rig.advance(120)
    rig.n8n.fault = lambda request: None
    rig.advance(70)
    run = rig.run(execution)
    assert (execution.status, 402 in answers, run["state"], run["would_stop"]) == (
        "success",
        False,
        "completed",
        "cost",
    )


def test_calls_with_no_execution_share_an_allowance_and_are_charged_to_their_workflow(make_rig):
    rig = make_rig(f"{CONFIG}\nworkflows: {{mcp: {{client: acme}}}}")
    assert [rig.chat("__UNKNOWN__~node~mcp").status_code for _ in range(5)] == [200] * 4 + [402]
    rig.advance(7 * 60)
    (run,) = rig.get("/runs")
    assert (run["workflow_id"], run["client"], run["state"], run["cost_consumed"]) == (
        "mcp",
        "acme",
        "completed",
        float(4 * CALL),
    )
    assert rig.chat("__UNKNOWN__").status_code == 200


@pytest.mark.parametrize("subject", ["{{ $execution.id }}~{{ $nodeId }}~", "undefined", "~node~flow"])
def test_a_subject_that_n8n_did_not_expand_is_refused(rig, subject):
    assert (rig.chat(subject).status_code, rig.providers.requests) == (400, [])


def test_unsaved_children_that_n8n_was_too_slow_to_describe_end_by_themselves(make_rig):
    rig = make_rig("defaults: {max_cost: 100}")
    rig.slow_n8n(2100)
    loop_of_children(rig, nodes.charge("dime"), saves=False)
    rig.advance(70 * 60)
    assert rig.get("/runs", state="live") == []
    assert round(sum(run["cost_consumed"] for run in rig.get("/runs", limit=100)), 2) == 6


def unsaved_middles(rig, depth):
    rig.engine.add("level0", nodes.wait(SECOND), gated_call(rig))
    for level in range(1, depth + 1):
        rig.engine.add(f"level{level}", nodes.sub_workflow(f"level{level - 1}", waits=False), saves=False)
    rig.start("root", *[nodes.sub_workflow(f"level{depth}"), nodes.wait(SECOND)] * 40)
    rig.advance(59)


def test_a_leaf_finds_its_run_past_an_unsaved_middle_workflow(make_rig):
    rig = make_rig(CONFIG)
    unsaved_middles(rig, 1)
    (run,) = rig.get("/runs")
    assert (run["workflow_id"], run["stop_reason"], rig.providers.bill < LIMIT + CALL) == (
        "root",
        "cost",
        True,
    )


def test_past_two_the_spend_is_still_bounded_and_doctor_says_why(make_rig):
    rig = make_rig(CONFIG)
    unsaved_middles(rig, 2)
    assert LIMIT <= rig.providers.bill < LIMIT + CALL
    for name, called in (("root", "level2"), ("level2", "level1"), ("level1", "level0")):
        call = {
            "name": "Call",
            "type": "n8n-nodes-base.executeWorkflow",
            "parameters": {"workflowId": called},
        }
        rig.engine.workflows[name].definition = [call]
    (finding,) = rig.doctor("children")
    assert (finding["status"], "neither saves" in finding["text"]) == ("warning", True)


def test_a_child_whose_input_is_past_n8ns_display_limit_joins_its_parent(rig):
    loop_of_children(rig, nodes.charge("dime"), count=3, is_large=True)
    rig.advance(10)
    assert [(run["workflow_id"], run["cost_consumed"]) for run in rig.get("/runs")] == [("root", 0.3)]


def fail_dynamodb(rig, code):
    def io(service, operation, request, do):
        if service == "dynamodb":
            raise error(code)
        return do()

    rig.io = io


@pytest.mark.parametrize("cause", ["limit", "terminate", "pause"])
def test_what_was_refused_stays_refused_when_the_ledger_fails(make_rig, cause):
    rig = make_rig("defaults: {max_cost: 0.02}\ngate: {on_outage: forward}", sweeps=False)
    execution, innocent = rig.start(), rig.start("other")
    assert [rig.chat(each).status_code for each in (execution, innocent)] == [200, 200]
    act = {
        "limit": partial(rig.log_step, execution),
        "terminate": partial(rig.terminate, execution),
        "pause": partial(rig.operator.post, "/pause", json={"workflow": "flow"}),
    }
    act[cause]()
    rig.deliver_timer = lambda body: None
    rig.advance(3)
    assert rig.chat(execution).status_code == 402
    fail_dynamodb(rig, "InternalServerError")
    rig.advance(40)
    assert [rig.chat(each).status_code for each in (execution, innocent)] == [402, 200]


def test_throttling_is_no_outage(make_rig):
    rig = make_rig("gate: {on_outage: forward}")
    execution = rig.start()
    assert rig.chat(execution).status_code == 200
    fail_dynamodb(rig, "ProvisionedThroughputExceededException")
    assert (rig.chat(execution).status_code, len(rig.providers.requests)) == (503, 1)


def test_a_hold_whose_write_seemed_to_fail_is_not_charged(rig):
    execution = rig.start()

    def io(service, operation, request, do):
        result = do()
        if "hold:" in str(request) and "SET" in request["UpdateExpression"]:
            raise error("InternalServerError")
        return result

    rig.io = io
    assert rig.chat(execution).status_code == 503
    rig.advance(15 * 60)
    assert (rig.run(execution)["steps"], rig.run(execution)["calls_in_flight"]) == (0, 0)


def test_one_failed_listing_does_not_make_the_gate_give_up_on_a_slow_n8n(make_rig):
    rig, answers = make_rig(sweeps=False), iter([reply(500, {})])
    rig.n8n.fault = lambda request: next(answers, None)
    rig.sweep()
    rig.slow_n8n(3 * SECOND)
    execution = rig.start()
    assert (rig.chat(execution).status_code, rig.run(execution)["provisional"]) == (200, False)


def test_a_link_that_a_crash_left_without_its_run_gives_no_allowance_of_its_own(make_rig):
    rig = make_rig("defaults: {max_cost: 0.01}")
    linked, other = rig.start(), rig.start()

    def io(service, operation, request, do):
        if operation == "put_item" and request["Item"]["sk"] == {"S": "RUN"}:
            rig.io = lambda service, operation, request, do: do()
            raise Crash
        return do()

    rig.io = io
    assert rig.chat(linked).status_code == 500
    rig.n8n.fault = down
    assert [rig.chat(each).status_code for each in (other, linked)] == [200, 402]


def test_a_leaf_finds_its_run_past_a_middle_workflow_that_was_lost_undescribed(make_rig):
    rig = make_rig("defaults: {max_cost: 100}")
    rig.engine.add("leaf", nodes.wait(100 * SECOND), gated_call(rig))
    middle = gated_call(rig, names_workflow=True), nodes.sub_workflow("leaf", waits=False)
    rig.engine.add("middle", *middle, saves=False)
    rig.n8n.fault = down
    root = rig.start("root", nodes.sub_workflow("middle", waits=False), nodes.request(10 * MINUTE))
    rig.advance(40)
    # Only the middle one can be asked about, so its run is settled before the leaf is traced.
    rig.n8n.fault = lambda request: down(request) if request.path.endswith("/3") else None
    rig.advance(55)
    rig.n8n.fault = lambda request: None
    rig.advance(60)
    assert (rig.run(root)["cost_consumed"], len(rig.get("/runs"))) == (float(2 * CALL), 1)


def test_a_child_does_not_join_the_run_whose_id_its_deleted_parent_had_reused(make_rig):
    rig = make_rig("defaults: {max_cost: 100}", sweeps=False)
    old = rig.start("flow", nodes.charge("dime"), nodes.request(10**9), saves=False)
    rig.advance(20 * 60)
    old_run = rig.run(old)["id"]
    rig.engine.reset_database()
    rig.engine.add("child", nodes.request(20 * SECOND), gated_call(rig))
    rig.start("flow", nodes.request(10 * SECOND), nodes.sub_workflow("child", waits=False), saves=False)
    rig.terminate(old_run)
    rig.advance(40)
    assert (rig.run(old_run)["cost_consumed"], len(rig.providers.requests)) == (0.1, 1)


def test_a_grandparent_that_is_hidden_for_a_moment_is_not_taken_for_unsaved(make_rig):
    rig = make_rig("defaults: {max_cost: 100}")
    rig.engine.add("leaf", nodes.wait(SECOND), gated_call(rig), nodes.wait(MINUTE))
    rig.engine.add("middle", nodes.sub_workflow("leaf", waits=False), saves=False)

    def lose_access_at_the_root(request):
        for workflow in rig.engine.workflows.values():
            workflow.hidden |= request.path.endswith("/executions/1")

    rig.n8n.fault = lose_access_at_the_root
    rig.start("root", nodes.sub_workflow("middle"), nodes.wait(MINUTE))
    rig.advance(1.5)
    rig.n8n.fault = lambda request: None
    for workflow in rig.engine.workflows.values():
        workflow.hidden = False
    rig.advance(50)
    assert [(run["workflow_id"], run["cost_consumed"]) for run in rig.get("/runs")] == [("root", float(CALL))]


def test_the_late_charge_of_a_lost_call_does_not_keep_the_gate_from_asking_about_a_reused_id(make_rig):
    rig = make_rig("defaults: {max_cost: 100}")

    def crash(request):
        raise Crash

    rig.n8n.fault, rig.providers.override = down, crash
    rig.chat(rig.start("old"))
    rig.engine.reset_database()
    rig.advance(11 * 60 - 15)
    rig.n8n.fault = rig.providers.override = lambda request: None
    new = rig.start("new")
    rig.chat(new)
    assert (rig.run(new)["workflow_id"], rig.run(new)["cost_consumed"]) == ("new", float(CALL))


def test_a_waiting_call_that_proves_to_be_an_observed_workflows_is_bound_by_no_budget(make_rig):
    rig = make_rig("workflows: {root: {mode: observe}}\nbudgets: [{period: day, max_cost: 0.01}]")
    rig.providers.latency, answers = 40 * SECOND, []
    rig.n8n.fault = lambda request: reply(403, {"message": "Forbidden"})
    call = gated_call(rig, names_workflow=True, answers=answers)
    rig.world.spawn(lambda: setattr(rig.n8n, "fault", lambda request: None), after=SECOND)
    root = loop_of_children(rig, lambda child: rig.world.gather([partial(call, child)] * 2), count=1)
    rig.advance(200)
    assert (answers, rig.run(root)["stop_reason"]) == ([200, 200], None)


def test_a_late_word_that_a_provisional_run_is_gone_does_not_split_it_from_its_children(make_rig):
    rig = make_rig(sweeps=False)
    rig.deliver_timer, parent = lambda body: None, rig.start(saves=False)
    rig.engine.add("child", nodes.request(10**9))
    child = rig.engine.start("child", mode="integrated", parent=parent)
    rig.engine.up = False
    rig.log_step(parent)
    rig.engine.up, run_id = True, rig.run(parent)["id"]

    def another_function_identifies_it_and_then_it_ends(request):
        rig.n8n.fault = lambda request: None
        run_assignment.assign(rig.app, rig.app.n8n, rig.app.n8n.find(parent.id))
        del rig.engine.executions[parent.id]

    rig.n8n.fault = another_function_identifies_it_and_then_it_ends
    reconciler.reconcile(rig.app, run_id)
    rig.log_step(child)
    assert [run["steps"] for run in rig.get("/runs")] == [2]
