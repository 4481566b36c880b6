"""The overview: what is running, what it costs, and what needs attention."""

from datetime import timedelta
from typing import NamedTuple

from runcap.domain.findings import Finding
from runcap.domain.periods import local_day
from runcap.domain.run import Run
from runcap.services import Services
from runcap.usecases import budgets, health, reports, run_queries
from runcap.usecases.run_queries import RunFilter
from runcap.web.console import attention, regrouping
from runcap.web.console.directory import Names, directory
from runcap.web.console.replies import HtmlReply, page
from runcap.web.console.request import request, router

ACTIVE_SHOWN = 15
OTHERS_SHOWN = 3
CHART_DAYS = 30


class Latest(NamedTuple):
    """The runs that the overview shows."""

    live: list[Run]
    more: bool  # live runs
    ended: list[Run]


def _latest(app: Services) -> Latest:
    # Asked for apart, so that a long queue cannot crowd out the runs that are spending.
    active, more_active = run_queries.list_runs(app, RunFilter(("running", "stopping")), limit=ACTIVE_SHOWN)
    queued, more_queued = run_queries.list_runs(app, RunFilter(("queued",)), limit=OTHERS_SHOWN)
    ended = run_queries.just_ended(app, OTHERS_SHOWN)
    live = {run.id: run for run in (*active, *queued)}  # a run can move on between the readings
    ended = [run for run in ended if run.id not in live]
    return Latest(list(live.values()), bool(more_active or more_queued), ended)


@router.get("/latest")
def latest_runs() -> HtmlReply:
    """The part of the overview that is refreshed most often."""
    return page("latest.html", latest=_latest(request().app))


@router.get("/")
def overview() -> HtmlReply:
    """The console's first page."""
    app, config = request().app, request().config
    now, latest, sweep, listed = app.now(), _latest(app), app.status.last_sweep(), directory(app)
    today = local_day(now, config.time_zone)
    # A day more than the chart shows, so that the whole of any month is in it.
    report = reports.report(app, ("day", "workflow", "model"), today - timedelta(CHART_DAYS), today)
    charted = regrouping.since(report, today - timedelta(CHART_DAYS - 1))
    facts = health.Facts(
        now=now,
        config=config,
        sweep=sweep,
        n8n=app.cache.controls().n8n,
        newest_live_runs=latest.live,
        budgets=budgets.statuses(app, config),
        recent_spend=regrouping.totals(report, "model"),
        workflows=None if listed.trouble else listed.statuses,
    )
    findings = health.findings(facts)
    if listed.trouble and not sweep.n8n_trouble:
        title = "n8n does not list its workflows"
        findings.append(Finding("workflows", "warning", listed.trouble, None, title, "workflows"))
    return page(
        "overview.html",
        latest=latest,
        concerns=attention.concerns(findings),
        sweep=sweep,
        n8n=app.cache.controls().n8n,
        silent=sweep.is_overdue(now),
        today=regrouping.since(report, today).total,
        month=regrouping.since(report, today.replace(day=1)).total,
        overall={
            budget.period: budget for budget in config.budgets if budget.is_everything and not budget.per
        },
        spenders=[each for each in listed.statuses.values() if each.is_of_interest],
        total=charted.total,
        chart=regrouping.over_time(charted, "workflow", Names(app)),
        costliest=regrouping.totals(charted, "workflow")[: regrouping.MAX_SERIES],
    )
