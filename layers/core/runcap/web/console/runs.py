"""Pages for runs."""

from runcap.domain import lifecycle
from runcap.domain.config import WORKFLOW_ID
from runcap.domain.executions import parse_execution_id
from runcap.domain.run import Run
from runcap.domain.steps import Step
from runcap.errors import Invalid, NotFound
from runcap.services import Services
from runcap.store.layout import born
from runcap.usecases import operator_actions, run_queries
from runcap.web.console import charts
from runcap.web.console.replies import HtmlReply, page, redirect
from runcap.web.console.request import HOME, request, router

RUNS_SHOWN = 25
STEPS_SHOWN = 50
EVENTS_SHOWN = 25


@router.get("/runs")
def list_runs() -> HtmlReply:
    """A page of runs, filtered."""
    asked = request().asked
    state = asked("state", "|".join(run_queries.STATE_FILTERS), "a state of a run")
    workflow = asked("workflow", WORKFLOW_ID, "a workflow's id")
    execution = asked("execution", "#?0*[1-9][0-9]{0,19}", "an execution's number in n8n")
    runs, following = run_queries.list_runs(
        request().app,
        states=run_queries.STATE_FILTERS[state],
        workflow=workflow or None,
        execution=parse_execution_id(execution.removeprefix("#")),
        cursor=request().cursor("cursor"),
        limit=RUNS_SHOWN,
    )
    return page(
        "runs.html",
        runs=runs,
        following=following,
        filters=run_queries.STATE_FILTERS,
        state=state,
        workflow=workflow,
        execution=execution,
    )


@router.get("/runs/<run_id>")
def show_run(run_id: str) -> HtmlReply:
    """One run, with its trail and its steps."""
    app = request().app
    run = run_queries.get_run(app, run_id)
    first, _ = run_queries.steps_of(app, run)
    steps, more_steps = _page_of_steps(app, run, first)
    events, more_events = run_queries.trail_of(app, run, request().cursor("events"), EVENTS_SHOWN)
    return page(
        "run.html",
        run=run,
        chart=charts.curve(run, first, app.now()),
        steps=steps,
        more_steps=more_steps,
        last_steps=_near_the_end(run, first),
        events=events,
        more_events=more_events,
        unconfirmed=lifecycle.is_stop_unconfirmed(run, app.now()),
        result=run_queries.kept(app, run, "result") if run.completed else None,
    )


def _page_of_steps(app: Services, run: Run, first: list[Step]) -> tuple[list[Step], str | None]:
    cursor = request().cursor("steps")
    if cursor:
        return run_queries.steps_of(app, run, cursor, STEPS_SHOWN)
    shown = first[:STEPS_SHOWN]  # the chart has read them already
    return shown, born(shown[-1].at, shown[-1].id) if len(first) > STEPS_SHOWN else None


def _near_the_end(run: Run, first: list[Step]) -> str | None:
    """Steps can only be read forwards. In a long run, the last page's start is guessed from its pace."""
    if len(first) <= STEPS_SHOWN:
        return None
    if len(first) >= run.tally.steps:
        before = first[-STEPS_SHOWN - 1]
        return born(before.at, before.id)
    page_lasts = (run.tally.active_at - first[0].at) * STEPS_SHOWN // run.tally.steps
    return born(run.tally.active_at - page_lasts, "")


@router.get("/runs/<run_id>/steps/<step_id>")
def show_payloads(run_id: str, step_id: str) -> HtmlReply:
    """A step's request and reply."""
    run = run_queries.get_run(request().app, run_id)
    payloads = run_queries.kept(request().app, run, f"payloads.{step_id[:20]}")
    if payloads is None:
        raise NotFound("No payloads were kept for this step.")
    return page("payloads.html", run=run, payloads=payloads)


@router.post("/runs/<run_id>/terminate")
def terminate(run_id: str) -> HtmlReply:
    """Ask for the run to stop."""
    current = request()
    run = run_queries.get_run(current.app, run_id)
    notice = ""
    if run.outcome:
        notice = "This run had already ended."
    elif run.stop and run.stop.reason == "operator" and run.stop.actor != current.actor:
        notice = f"{run.stop.actor} had already terminated this run. The trail has both requests."
    operator_actions.terminate(
        current.app, run, current.actor, current.note("reason"), force="force" in current.form
    )
    return redirect(f"{HOME}/runs/{run.id}", notice)


@router.post("/runs/<run_id>/stop-anyway")
def stop_anyway(run_id: str) -> HtmlReply:
    """Send the stop that runcap is withholding."""
    current = request()
    if "understood" not in current.form:
        raise Invalid(
            "Confirm that you understand that the run can go on, and that its end will not be known."
        )
    run = operator_actions.stop_anyway(current.app, run_queries.get_run(current.app, run_id), current.actor)
    return redirect(f"{HOME}/runs/{run.id}")


@router.post("/runs/<run_id>/attest")
def attest(run_id: str) -> HtmlReply:
    """Close the run on the operator's word."""
    current = request()
    if "checked" not in current.form:
        raise Invalid("Confirm that you have checked in n8n that nothing of this run is executing.")
    run = run_queries.get_run(current.app, run_id)
    notice = "This run had already ended." if run.outcome else ""
    if run.attested_by not in (None, current.actor):
        notice = f"{run.attested_by} had already attested this run. The trail has both."
    operator_actions.attest(current.app, run, current.actor, current.note("note"))
    return redirect(f"{HOME}/runs/{run.id}", notice)
