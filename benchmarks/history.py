"""Fills a stack with a month of runs, for the operator's pages to read."""

from functools import partial

from benchmarks.stack import CONFIG, LIMITS, WORKFLOW
from runcap.domain.executions import Execution
from runcap.domain.periods import local_day
from runcap.domain.run import Run
from runcap.domain.terms import Terms
from runcap.domain.text import digest
from runcap.domain.units import DAY
from runcap.store.layout import expiry
from runcap.store.rollups import Posting
from runcap.usecases import metering

DAYS = 30
WORKFLOWS = [WORKFLOW, *(f"Workflow{number}" for number in range(1, 9))]
OUTCOMES = (*["completed"] * 7, "terminated", "failed", None)
RUNS_PER_LONG_RUN_STEP = 10
LAUNCHABLE = WORKFLOWS[-1]
BUSY_CONFIG = CONFIG | {"workflows": dict.fromkeys(WORKFLOWS, LIMITS) | {LAUNCHABLE: {"webhook": LAUNCHABLE}}}


def _charge(app, run, step):
    run = metering.charge(app, run, step)
    step = step.model_copy(update={"owner": run.owner})
    app.rollups.post(
        [Posting(run.id, step, local_day(step.at, "UTC"), expiry(run, step.at))], app.cache.config()
    )
    return run


def _end(run, outcome):
    run.outcome, run.stopped_at = outcome, run.created_at + 30_000
    run.ended_at = run.stopped_at


def _add_run(app, number, at, step):
    workflow, config = WORKFLOWS[number % len(WORKFLOWS)], app.cache.config()
    run = Run(
        id=f"r{number:016x}",
        created_at=at,
        started_at=at,
        workflow=workflow,
        terms=Terms.of(config.entry(workflow), config.retention),
        executions=[Execution(id=str(10**6 + number), seen_at=at, workflow=workflow)],
    )
    run = _charge(app, app.runs.create(run), step.model_copy(update={"at": at}))
    if outcome := OUTCOMES[number % len(OUTCOMES)]:
        app.runs.change(run, partial(_end, outcome=outcome))


def fill(stack, runs):
    """Runs of one step each, and one long run that is still going. Returns its execution and its length."""
    app, now, execution = stack.app, stack.now(), stack.start(age=60_000)
    long, step = stack.begin_run(execution), stack.priced_step(execution)
    for number in range(runs):
        _add_run(app, number, now - DAYS * DAY * number // runs - 60_000, step)
    steps = runs // RUNS_PER_LONG_RUN_STEP
    for number in range(steps):
        long = _charge(app, long, step.model_copy(update={"id": digest(str(number)), "at": now - number}))
    return execution, steps
