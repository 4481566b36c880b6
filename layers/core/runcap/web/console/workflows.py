"""Pages for workflows."""

import json
import re
from typing import Any

from pydantic import ValidationError

from runcap.domain.config import WORKFLOW_ID, Entry
from runcap.domain.limits import LIMIT_SETTINGS
from runcap.domain.mistakes import explain
from runcap.domain.protection import family_of
from runcap.domain.spend import History
from runcap.domain.workflow_status import WorkflowStatus, limits_lost
from runcap.errors import Conflict, Invalid, N8nUnknown, NotFound, Refused, TooLarge
from runcap.usecases import configuration, launches, run_queries, terminate_all, workflows
from runcap.usecases.run_queries import RunFilter
from runcap.web.console import workflow_spend
from runcap.web.console.directory import directory
from runcap.web.console.formats import counted
from runcap.web.console.replies import HtmlReply, page, redirect
from runcap.web.console.request import HOME, request, router
from runcap.web.http import Problem

RUNS_SHOWN = 8
WORKFLOWS_SHOWN = 100
_FIELDS = ("max_cost", "max_time", "mode", "webhook")
_OF_A_RUN = (*LIMIT_SETTINGS, "mode", "client", "keep_payloads", "grace", "settle", "long_settle")


@router.get("/workflows")
def list_workflows() -> HtmlReply:
    """A page of workflows, those that spend first."""
    app, config = request().app, request().config
    search = request().query.get("search", "").strip().casefold()
    start = int(request().asked("start", "[0-9]{1,6}", "a place in this list") or 0)
    listed = directory(app, fresh=True)
    statuses = [
        s for s in listed.statuses.values() if search in f"{s.outline.name} {s.outline.id}".casefold()
    ]
    statuses.sort(key=lambda each: not each.is_of_interest)
    end = start + WORKFLOWS_SHOWN
    return page(
        "workflows.html",
        statuses=statuses[start:end],
        following=end if end < len(statuses) else None,
        unlisted=[w for w in config.workflows if w not in listed.statuses and search in w.casefold()],
        trouble=listed.trouble,
    )


# A form with a mistake leaves the browser at the form's own address.
@router.get("/workflows/<workflow>/limits")
@router.get("/workflows/<workflow>/runs")
@router.get("/workflows/<workflow>")
def show_workflow(workflow: str) -> HtmlReply:
    """One workflow, with its limits and its latest runs."""
    return _workflow_page(_checked(workflow), {})


@router.get("/workflows/<workflow>/latest")
def latest_runs(workflow: str) -> HtmlReply:
    """The part of a workflow's page that is refreshed."""
    runs, _ = run_queries.list_runs(request().app, RunFilter(workflow=_checked(workflow)), limit=RUNS_SHOWN)
    return page("workflow_runs.html", workflow=workflow, runs=runs)


def _checked(workflow: str) -> str:
    if not re.fullmatch(WORKFLOW_ID, workflow):
        raise NotFound("There is no such workflow.")
    return workflow


def _ask_n8n(workflow: str) -> tuple[WorkflowStatus | None, str | None]:
    """What n8n says of the workflow, or why it does not say."""
    try:
        return workflows.status_of(request().app, workflow), None
    except N8nUnknown as error:
        return None, str(error)


def _workflow_page(workflow: str, mistakes: dict[str, str], status: int = 200) -> HtmlReply:
    app, config = request().app, request().config
    listed_workflow, trouble = _ask_n8n(workflow)
    runs, _ = run_queries.list_runs(app, RunFilter(workflow=workflow), limit=RUNS_SHOWN)
    if not (listed_workflow or trouble or runs or workflow in config.workflows):
        raise NotFound("n8n has no such workflow.")
    entry = listed_workflow.entry if listed_workflow else config.entry(workflow)
    return page(
        "workflow.html",
        status,
        workflow=workflow,
        listed_workflow=listed_workflow,
        trouble=trouble,
        entry=entry,
        spend=workflow_spend.of(workflow, entry.max_cost),
        overridden_by=_parents_that_override(workflow),
        history=listed_workflow.history
        if listed_workflow
        else app.rollups.histories([workflow]).get(workflow, History()),
        runs=runs,
        mistakes=mistakes,
        launch_key=app.random.randbytes(16).hex(),  # so that a form sent twice launches once
    )


def _parents_that_override(workflow: str) -> list[str]:
    """The workflows in whose runs this one's own limits do not apply."""
    config = request().config
    if workflow not in config.workflows:
        return []
    outlines = {id_: each.outline for id_, each in directory(request().app).statuses.items()}
    stricter_or_looser = (
        each for each in config.workflows if each in outlines and limits_lost(config, workflow, each)
    )
    return [each for each in stricter_or_looser if outlines.get(workflow) in family_of(each, outlines)]


@router.post("/workflows/<workflow>/limits")
def set_limits(workflow: str) -> HtmlReply:
    """Store the fields that were edited. A time limit on a workflow that waits is confirmed first."""
    current, place = request(), f"{HOME}/workflows/{_checked(workflow)}"
    form = current.form
    if "canceled" in form:  # the question about the time limit
        return _workflow_page(
            workflow, {"max_time": "Nothing was saved. Change or clear this, and save again."}
        )
    # Only what was edited is stored, so the rest goes on following `defaults` and other people's edits.
    fields = {f: form[f] or None for f in _FIELDS if f in form and form[f] != form.get(f"was_{f}")}
    is_first_entry = workflow not in current.config.workflows
    if not fields and not is_first_entry:
        return redirect(place, "Nothing was changed.")
    try:
        edited = Entry.model_validate(fields)
    except ValidationError as error:
        mistakes = {str(each.path[0]): f"{each.cause}." for each in map(explain, error.errors())}
        return _workflow_page(workflow, mistakes, 400)
    needs_n8n = is_first_entry or fields.keys() & {"max_time", "mode", "webhook"}
    listed, trouble = _ask_n8n(workflow) if needs_n8n else (None, None)
    mistake = listed.outline.webhook_mistake(edited.webhook) if listed and edited.webhook else None
    if mistake:
        return _workflow_page(workflow, {"webhook": mistake}, 400)
    present = _entry_before_its_first(workflow, listed) if is_first_entry else current.config.entry(workflow)
    entry = present.model_copy(update={f: getattr(edited, f) for f in fields})
    may_begin_to_bind = is_first_entry or fields.keys() & {"max_time", "mode"}
    binds = entry.max_time is not None and entry.mode == "enforce"
    may_wait = trouble or (listed and listed.outline.waits)
    if may_begin_to_bind and binds and may_wait and "confirmed" not in form:
        return page("confirm_time.html", workflow=workflow, entry=entry, trouble=trouble)
    carried_over = _apart_from_defaults(present, listed) if is_first_entry else {}
    configuration.set_limits(current.app, workflow, carried_over | fields, current.actor)
    return redirect(place, "Saved. Runs that begin from now on take these settings.")


def _entry_before_its_first(workflow: str, listed: WorkflowStatus | None) -> Entry:
    """What its runs have been taking, which may be a sub-workflow's. Without n8n, its last run shows that."""
    if listed:
        return listed.entry
    runs, _ = run_queries.list_runs(request().app, RunFilter(workflow=workflow), limit=1)
    taken = {name: getattr(run.terms, name) for run in runs for name in ("client", *LIMIT_SETTINGS)}
    return request().config.defaults.model_copy(update={k: v for k, v in taken.items() if v is not None})


def _apart_from_defaults(entry: Entry, listed: WorkflowStatus | None) -> dict[str, Any]:
    """The settings that a first entry must have for its runs to go on as they were."""
    config = request().config
    without = config.entry_with_tag(listed.outline.id, listed.outline.client) if listed else config.defaults
    differing = {name for name in _OF_A_RUN if getattr(entry, name) != getattr(without, name)}
    return entry.model_dump(mode="json", include=differing)


@router.post("/workflows/<workflow>/runs")
def launch(workflow: str) -> HtmlReply:
    """Launch a run with the form's input."""
    current, workflow = request(), _checked(workflow)
    try:
        input_, key = _parse_input(current.form.get("input") or "{}"), current.form.get("launch_key")
        run, _ = launches.launch(current.app, workflow, input_, key, current.actor)
    except (Invalid, Refused, TooLarge, Conflict) as error:
        problem = Problem.of(error)
        place = "input" if isinstance(error, Invalid | TooLarge) else "launch"
        return _workflow_page(workflow, {place: problem.message}, problem.status)
    return redirect(f"{HOME}/runs/{run.id}")


def _parse_input(text: str) -> Any:
    try:
        value = json.loads(text)
        json.dumps(value, allow_nan=False)  # Python reads NaN, and n8n does not
    except (ValueError, RecursionError) as error:
        raise Invalid(f"The input is not JSON: {error}.") from None
    return value


@router.post("/workflows/<workflow>/terminate")
def terminate_all_runs(workflow: str) -> HtmlReply:
    """Ask for the workflow's live runs to stop."""
    current = request()
    asked = terminate_all.Request(
        actor=current.actor,
        reason=current.note("reason"),
        force="force" in current.form,
        include_waiting="include_waiting" in current.form,
        include_parents="include_parents" in current.form,
    )
    try:
        result = terminate_all.terminate_all(current.app, _checked(workflow), asked)
    except N8nUnknown as error:
        advice = (
            "Nothing was terminated, since only n8n knows which runs are waiting. Include those to go ahead."
        )
        raise N8nUnknown(f"{error} {advice}") from None
    if result.left_in_parents:
        return page(
            "confirm_parents.html", workflow=workflow, result=result, asked=asked, done=_what_was_done(result)
        )
    return redirect(
        f"{HOME}/runs" if asked.include_parents else f"{HOME}/runs?workflow={workflow}",
        _what_was_done(result),
    )


def _what_was_done(result: terminate_all.Result) -> str:
    notice = f"Asked {counted(len(result.runs), 'run')} to stop."
    if result.left_waiting:
        notice += f" Left {counted(result.left_waiting, 'waiting run')} alone."
    if result.remaining:
        notice += f" Terminate all again for the other {result.remaining:,}."
    if result.trouble:
        notice += f" n8n may have executions that were missed. {result.trouble}"
    return notice
