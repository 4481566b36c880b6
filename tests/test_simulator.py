"""A few hundred seeds, and proof that the simulator can fail. `make simulate` runs many more."""

import pytest

from runcap.domain import lifecycle
from runcap.domain.executions import ExecutionSnapshot
from runcap.domain.run import Run
from runcap.n8n import client
from runcap.store import ledger, rollups
from runcap.usecases import reconciler
from tests.simulator.simulation import simulate
from tests.simulator.truth import Violation


def violations(seeds):
    for seed in seeds:
        try:
            simulate(seed)
        except Violation as violation:
            yield f"{violation}. See it with: python -m tests.simulator --replay {seed}"


@pytest.mark.parametrize("first", range(0, 300, 50))
def test_no_seed_has_a_violation(first):
    assert list(violations(range(first, first + 50))) == []


def test_a_seed_replays_exactly():
    first, second = [], []
    simulate(7, first.append)
    simulate(7, second.append)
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
        lambda n8n, name, workflow: n8n.find(name) or ExecutionSnapshot(name, "gone", workflow or "a"),
    )


def drop_the_duplicate_check(patch):
    patch.setattr(ledger, "_NOT_SEEN", "(attribute_exists(pk) OR contains(seen, :id))")


def ignore_children(patch):
    patch.setattr(reconciler.LiveExecutions, "family", lambda census, run: [])


def roll_up_without_receipts(patch):
    patch.setattr(rollups, "ABSENT", "")


def ignore_calls_in_flight(patch):
    patch.setattr(Run, "is_quiet", lambda run, at: run.all_over and run.quiet_at <= at)


@pytest.mark.parametrize(
    ("plant", "caught_as"),
    [
        (end_on_terminate, "goes on"),
        (read_any_404_as_gone, "goes on"),
        (drop_the_duplicate_check, "tally is not its steps"),
        (ignore_children, "goes on"),
        (roll_up_without_receipts, "roll-ups say"),
        (ignore_calls_in_flight, "call in flight"),
    ],
)
def test_a_planted_fault_is_caught(monkeypatch, plant, caught_as):
    plant(monkeypatch)
    assert any(caught_as in violation for violation in violations(range(300)))
