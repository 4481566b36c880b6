"""Runs made by hand, for tests of the domain alone."""

from runcap.domain import lifecycle
from runcap.domain.config import Entry
from runcap.domain.executions import ExecutionSnapshot
from runcap.domain.money import DOLLAR
from runcap.domain.run import Run
from runcap.domain.steps import Hold, Step
from runcap.domain.terms import Terms
from runcap.domain.units import DAY

START = 1_800_000_000_000


def at(seconds):
    return START + round(seconds * 1000)


def terms(**entry):
    return Terms.of(Entry.model_validate(entry), 30 * DAY)


def answer(status, execution="1", *, started=0, stopped=None, **fields):
    """What n8n says of an execution. Times are in seconds from START."""
    started_at = None if started is None else at(started)
    stopped_at = None if stopped is None else at(stopped)
    fields = {"mode": "webhook", "created_at": START, **fields}
    return ExecutionSnapshot(
        execution, status, "flow", started_at=started_at, stopped_at=stopped_at, **fields
    )


def running(**entry):
    """A run of execution 1, begun at START."""
    run = Run(id="run", created_at=START, workflow="flow", terms=terms(**entry))
    lifecycle.join(run, START, answer("running"), "root")
    run.events.clear()
    return run


def spend(run, dollars, *, when=0, marks=("logged",)):
    tally = run.tally
    run.tally = tally._replace(
        cost=tally.cost + round(dollars * DOLLAR),
        steps=tally.steps + 1,
        active_at=at(when),
        marks=tally.marks | set(marks),
    )
    return run


def hold(run, until):
    run.tally = run.tally._replace(holds={"call": Hold(expires_at=at(until), step=Step(id="call", at=START))})
    return run


def trail(run):
    """The kind of each event noted since the last call, with `!` on an alert."""
    kinds = [event.kind + "!" * event.alert for event in run.events]
    run.events.clear()
    return kinds
