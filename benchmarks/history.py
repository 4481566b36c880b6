"""Fills a stack with a month of runs, for the operator's pages to read."""

from functools import partial
from random import Random

from benchmarks.stack import CONFIG, LIMITS, WORKFLOW
from runcap.domain.executions import Execution
from runcap.domain.run import Run
from runcap.domain.terms import Terms
from runcap.domain.text import digest
from runcap.domain.units import DAY
from runcap.store.layout import expiry
from runcap.usecases import metering, rollup, run_listing

DAYS = 30
WORKFLOWS = [WORKFLOW, *(f"Workflow{number}" for number in range(1, 9))]
OUTCOMES = (*["completed"] * 7, "terminated", "failed", None)
NODES = 7
LAUNCHABLE = WORKFLOWS[-1]
BUSY_CONFIG = CONFIG | {"workflows": dict.fromkeys(WORKFLOWS, LIMITS) | {LAUNCHABLE: {"webhook": LAUNCHABLE}}}


def _charge(app, run, step):
    run = metering.charge(app, run, step)
    step = step.model_copy(update={"owner": run.owner})
    rollup.post(app, [rollup.StoredStep(run.id, step, expiry(run, step.at))], [run])
    return run


def _end(run, outcome):
    run.outcome, run.stopped_at = outcome, run.created_at + 30_000
    run.ended_at = run.stopped_at


def _add_run(app, number, at, step):
    workflow, config = WORKFLOWS[number % len(WORKFLOWS)], app.cache.config()
    run = Run(
        id=f"r{Random(number).getrandbits(64):016x}",
        created_at=at,
        started_at=at,
        workflow=workflow,
        terms=Terms.of(config.entry(workflow), config.retention),
        executions=[Execution(id=str(10**6 + number), seen_at=at, workflow=workflow)],
    )
    run = _charge(app, app.runs.create(run), step.model_copy(update={"at": at}))
    if outcome := OUTCOMES[number % len(OUTCOMES)]:
        run = app.runs.change(run, partial(_end, outcome=outcome))
    run_listing.keep_listed(app, [run])


def fill(stack, runs):
    """Runs of one step each, and one of as many steps that is still going. Returns its execution."""
    app, now, execution = stack.app, stack.now(), stack.start(age=60_000)
    long, step = stack.begin_run(execution), stack.priced_step(execution)
    for number in range(runs):
        _add_run(app, number, now - DAYS * DAY * number // runs - 60_000, step)
    for number in range(runs):
        at = now - 50_000 * number // runs
        own = {"id": digest(str(number)), "at": at, "node": f"Node {number % NODES}"}
        long = _charge(app, long, step.model_copy(update=own))
    return execution
