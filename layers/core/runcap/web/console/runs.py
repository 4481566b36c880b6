"""Pages for runs."""

from typing import cast, get_args

from runcap.domain import lifecycle
from runcap.domain.executions import parse_execution_id
from runcap.domain.steps import Step
from runcap.errors import Invalid, NotFound
from runcap.usecases import operator_actions, run_queries
from runcap.usecases.run_queries import STATE_FILTERS, RunFilter, RunOrder
from runcap.usecases.run_steps import Order, RunSteps
from runcap.web.console import charts, filters
from runcap.web.console.replies import HtmlReply, page, redirect
from runcap.web.console.request import HOME, request, router

RUNS_SHOWN = 25
STEPS_SHOWN = 50
EVENTS_SHOWN = 25
END = "end"  # as the cursor of a run's last steps


@router.get("/runs")
def list_runs() -> HtmlReply:
    """A page of runs, filtered."""
    current, asked = request(), filters.asked()
    state = current.asked("state", "|".join(STATE_FILTERS), "a state of a run")
    order = cast(RunOrder, current.asked("order", "|".join(get_args(RunOrder)), "an order") or "time")
    typed = current.asked("execution", "#?0*[1-9][0-9]{0,19}", "an execution's number in n8n")
    execution, following = parse_execution_id(typed.removeprefix("#")), None
    if execution:  # whatever else is filtered by, it is this one that is wanted
        runs = list(filter(None, [run_queries.run_of_execution(current.app, execution)]))
    elif asked.mistake:
        runs = []
    else:
        wanted = RunFilter(
            STATE_FILTERS[state], asked.workflow, asked.client, asked.source, asked.first, asked.last
        )
        cursor = current.cursor("cursor")
        runs, following = run_queries.list_runs(
            current.app, wanted, order=order, cursor=cursor, limit=RUNS_SHOWN
        )
    return page(
        "runs.html",
        400 if asked.mistake else 200,
        runs=runs,
        following=following,
        states=STATE_FILTERS,
        state=state,
        order=order,
        asked=asked,
        clients=filters.clients(),
        execution=execution,
    )


@router.get("/runs/<run_id>")
def show_run(run_id: str) -> HtmlReply:
    """One run: where its money went, what was decided about it, and its steps."""
    current, app = request(), request().app
    run = run_queries.get_run(app, run_id)
    all_steps = RunSteps(app, run)
    breakdown = all_steps.breakdown()
    order = cast(Order, current.asked("order", "|".join(get_args(Order)), "an order") or "time")
    steps, more_steps = _page_of_steps(all_steps, order)
    events, more_events = run_queries.trail_of(app, run, current.cursor("events"), EVENTS_SHOWN)
    return page(
        "run.html",
        run=run,
        breakdown=breakdown,
        chart=charts.curve(run, breakdown.costs, app.now()),
        order=order,
        steps=steps,
        more_steps=more_steps,
        last_steps=END if order == "time" else None,
        decisions=run_queries.decisions_of(app, run),
        events=events,
        more_events=more_events,
        unconfirmed=lifecycle.is_stop_unconfirmed(run, app.now()),
        result=run_queries.kept(app, run, "result") if run.completed else None,
    )


def _page_of_steps(steps: RunSteps, order: Order) -> tuple[list[Step], str | None]:
    cursor = request().cursor("steps")
    return (steps.last(STEPS_SHOWN), None) if cursor == END else steps.page(order, cursor, STEPS_SHOWN)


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
