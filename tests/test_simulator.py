"""A few hundred seeds, and proof that the simulator can fail. `make simulate` runs many more."""

from itertools import chain

import pytest

from runcap.domain import holds, lifecycle
from runcap.domain.budgets import left_to_count
from runcap.domain.executions import ExecutionSnapshot
from runcap.domain.run import Run
from runcap.domain.steps import Tally
from runcap.domain.terms import Terms
from runcap.n8n import client
from runcap.store import ledger, rollups, trail
from runcap.store.writes import ABSENT, PRESENT, any_of
from runcap.usecases import (
    enforcement,
    forced_stop,
    gate,
    gate_allowance,
    gate_pricing,
    reconciler,
    run_assignment,
    run_lookup,
)
from tests.simulator import simulation
from tests.simulator.simulation import simulate
from tests.simulator.truth import Violation


def violations(seeds):
    for seed in seeds:
        try:
            simulate(seed)
        except Violation as violation:
            yield f"{violation}. See it with: python -m tests.simulator --replay {seed}"


@pytest.mark.parametrize("first", range(0, 200, 25))
def test_no_seed_has_a_violation(first):
    assert list(violations(range(first, first + 25))) == []


def test_a_seed_replays_exactly():
    first, second = [], []
    simulate(9, first.append)
    simulate(9, second.append)
    assert first == second and len(first) > 10


def end_on_terminate(patch):
    patch.setattr(
        lifecycle, "workflow_terminates", lambda run, now, text: lifecycle.end(run, now, "terminated", text)
    )


def read_any_404_as_gone(patch):
    patch.setattr(client, "is_not_found", lambda reply: reply.status_code == 404)
    patch.setattr(
        client.N8n,
        "read",
        lambda n8n, name, workflow: n8n.find(name) or ExecutionSnapshot(name, "gone", workflow),
    )


def drop_the_duplicate_check(patch):
    patch.setattr(ledger, "_lacks_receipt", lambda step: any_of(PRESENT, ABSENT))


def ignore_children(patch):
    for search in ("family", "unrecorded_doubts"):
        patch.setattr(reconciler.LiveExecutions, search, lambda listing, run: [])


def roll_up_without_receipts(patch):
    patch.setattr(rollups, "ABSENT", None)


def ignore_calls_in_flight(patch):
    patch.setattr(Run, "is_quiet", lambda run, at: run.all_over and run.quiet_at <= at)


def admit_without_counting_holds(patch):
    patch.setattr(holds.Load, "without", lambda *_: holds.Load())


def forget_the_holds_that_spill(patch):
    patch.setattr(
        Tally, "load", property(lambda tally: holds.Load(1, sum(h.amount for h in tally.holds.values())))
    )


def take_a_call_that_names_a_file_at_its_word(patch):
    patch.setattr(holds, "UNKNOWN_COST", 0)


def give_each_undescribed_execution_its_own_limit(patch):
    patch.setattr(gate_allowance, "allowance", lambda *_: None)


def give_n8n_two_seconds_at_the_gate(patch):
    patch.setattr(run_lookup, "GATE_PATIENCE", 2000)


def forward_under_a_spent_budget(patch):
    patch.setattr(enforcement, "block_on", lambda *_: None)
    hold_against_no_budget(patch)


def hold_against_no_budget(patch):
    patch.setattr(gate, "enforced_counters", lambda *_: [])


def roll_up_what_the_gate_has_counted(patch):
    patch.setattr(
        rollups,
        "left_to_count",
        lambda config, step: left_to_count(config, step.model_copy(update={"counters": None})),
    )


def charge_a_call_that_never_left(patch):
    patch.setattr(gate_pricing, "failed", lambda estimated, error: estimated)


def charge_the_hold(patch):
    patch.setattr(gate_pricing, "priced", lambda config, estimated, *_: estimated)


def take_each_sub_workflow_for_a_root(patch):
    patch.setattr(run_assignment, "_known_ancestors", lambda *_: [])


def file_events_without_their_alerts(patch):
    patch.setattr(trail, "PENDING_ALERT", None)


def never_close_an_unconfirmed_end(patch):
    patch.setattr(lifecycle, "count_doubt", lambda run, now: None)
    patch.setattr(simulation, "PATIENCE_MINUTES", 130)


def send_every_stop(patch):
    patch.setattr(forced_stop, "_prospect_of_stop", lambda app, run, *_: (run, "sure"))


def believe_crashed(patch):
    patch.setattr(lifecycle, "judge_endings", lambda run, now, traits: None)


def wait_out_no_node(patch):
    patch.setattr(client, "lingering_nodes", lambda workflow, gate_url: [])


def enforce_on_a_run_that_may_be_observed(patch):
    patch.setattr(
        run_assignment, "provisional_terms", lambda config: Terms.of(config.defaults, config.retention)
    )


# Where to begin looking, for faults that few seeds meet. It only saves time.
LIKELY_SEEDS = {
    read_any_404_as_gone: 47,
    give_each_undescribed_execution_its_own_limit: 39,
    forward_under_a_spent_budget: 133,
    send_every_stop: 23,
    believe_crashed: 30,
    enforce_on_a_run_that_may_be_observed: 26,
}


@pytest.mark.parametrize(
    ("plant", "caught_as"),
    [
        (end_on_terminate, "goes on"),
        (read_any_404_as_gone, "goes on"),
        (drop_the_duplicate_check, "tally is not its steps"),
        (ignore_children, "goes on"),
        (roll_up_without_receipts, "roll-ups say"),
        (ignore_calls_in_flight, "call in flight"),
        (admit_without_counting_holds, "past its limit"),
        (forget_the_holds_that_spill, "past its limit"),
        (take_a_call_that_names_a_file_at_its_word, "past its limit"),
        (give_each_undescribed_execution_its_own_limit, "past the shared allowance"),
        (give_n8n_two_seconds_at_the_gate, "did not wait"),
        (forward_under_a_spent_budget, "under a budget"),
        (hold_against_no_budget, "past the budget"),
        (roll_up_what_the_gate_has_counted, "the counter of"),
        (charge_a_call_that_never_left, "never sent is charged"),
        (charge_the_hold, "overcharged"),
        (take_each_sub_workflow_for_a_root, "ended up"),
        (file_events_without_their_alerts, "alert was lost"),
        (never_close_an_unconfirmed_end, "never ended"),
        (send_every_stop, "sure to be lost"),
        (believe_crashed, "goes on"),
        (wait_out_no_node, "goes on"),
        (enforce_on_a_run_that_may_be_observed, "inside its limits"),
    ],
)
def test_a_planted_fault_is_caught(monkeypatch, plant, caught_as):
    plant(monkeypatch)
    seeds = chain(range(LIKELY_SEEDS.get(plant, 0), 300), range(300))
    assert any(caught_as in violation for violation in violations(seeds))
