"""What a workflow's page shows of its spending: by node over time, and how its runs' costs are spread."""

from datetime import timedelta
from functools import partial
from typing import NamedTuple

from runcap.domain.periods import local_day
from runcap.domain.run import ENDED_STATES
from runcap.domain.spend import Spend
from runcap.usecases import reports, run_queries, workflows
from runcap.usecases.run_queries import RunFilter
from runcap.web.console import charts, regrouping
from runcap.web.console.request import request

DAYS = 30
RUNS_IN_SPREAD = 100


class WorkflowSpend(NamedTuple):
    """Of its own runs. As a sub-workflow, its spending is its callers'."""

    total: Spend
    by_node: charts.Bars
    costs: list[int]  # of its latest metered runs
    spread: charts.Spread | None
    stopped: int  # of those, by the limit


def of(workflow: str, limit: int | None) -> WorkflowSpend:
    """For the present request."""
    app, today = request().app, local_day(request().app.now(), request().config.time_zone)
    report = reports.report(
        app,
        ("day", "node"),
        today - timedelta(DAYS - 1),
        today,
        workflow=workflow,
        names=workflows.Names(app),
    )
    runs, _ = run_queries.list_runs(app, RunFilter(ENDED_STATES, workflow), limit=RUNS_IN_SPREAD)
    costs = [run.tally.cost for run in runs if run.has_called]
    return WorkflowSpend(
        total=report.total,
        by_node=regrouping.over_time(report, "node", partial(reports.label, "node")),
        costs=costs,
        spread=charts.spread(costs, limit) if any(costs) else None,
        stopped=0 if limit is None else sum(cost >= limit for cost in costs),
    )
