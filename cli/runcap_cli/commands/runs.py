"""`runcap runs`: see, start and stop runs."""

from __future__ import annotations

import json
import sys
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal

import typer

from runcap.errors import Invalid, Unavailable
from runcap_cli.commands import run_views, watching
from runcap_cli.commands.connection import api
from runcap_cli.commands.terminal import (
    AsJson,
    Client,
    FirstDay,
    LastDay,
    Source,
    Workflow,
    console,
    interactive,
    say,
    say_json,
    styled,
    warn,
)

if TYPE_CHECKING:
    from runcap.web.views.runs import RunView

app = typer.Typer(help="See, start and stop runs.", no_args_is_help=True)
Order = Literal["time", "cost"]
RunId = Annotated[str, typer.Argument(metavar="RUN", help="The run's id.")]
AnyRunId = Annotated[str | None, typer.Argument(metavar="RUN", help="The run's id.")]


@app.command("list")
def list_runs(
    state: Annotated[str | None, typer.Option(help="Such as running or terminated, or `live`.")] = None,
    workflow: Workflow = None,
    execution: Annotated[str | None, typer.Option(metavar="ID", help="Only this n8n execution's.")] = None,
    client: Client = None,
    source: Source = None,
    first: FirstDay = None,
    last: LastDay = None,
    order: Annotated[Order, typer.Option(help="By cost, the dearest come first.")] = "time",
    limit: Annotated[int, typer.Option(min=1, help="The most to list.")] = 50,
    as_json: AsJson = False,
) -> None:
    """List runs, the newest or the dearest first."""
    filters = {"workflow": workflow, "client": client, "source": source, "from": first, "to": last}
    runs = api().runs(limit, state=state, execution=execution, order=order, **filters)
    if as_json:
        say_json(runs)
    else:
        console().print(run_views.listing(runs) if runs else "No runs.")


@app.command()
def show(
    run_id: RunId,
    steps: Annotated[int, typer.Option(min=0, help="The most steps to list.")] = 50,
    order: Annotated[Order, typer.Option(help="Of the steps. By cost, the dearest come first.")] = "time",
    as_json: AsJson = False,
) -> None:
    """Show a run's tally, where its money went, its steps and its audit trail."""
    run, breakdown = api().run(run_id), api().breakdown(run_id)
    charges = api().steps(run_id, steps, order)
    events = api().events(run_id)
    if as_json:
        say_json({"run": run, "breakdown": breakdown, "steps": charges, "events": events})
        return
    console().print(run_views.details(run))
    if run.steps:
        console().print(run_views.breakdown(breakdown))
    if charges:
        say("", styled(f"Steps ({len(charges)} of {run.steps})", "bold"))
        console().print(run_views.steps(charges))
    say("", styled("Audit trail", "bold"))
    console().print(run_views.events(events))


@app.command()
def watch(run_id: AnyRunId = None, as_json: AsJson = False) -> None:
    """Follow a run to its end, and exit 1 unless it completed. With no run, follow the live ones."""
    if run_id is None:
        watching.follow_live(as_json)
    else:
        _expect_completion(watching.follow(run_id, as_json))


@app.command()
def start(
    workflow: Annotated[str, typer.Argument(help="n8n's id of a workflow whose entry has a `webhook`.")],
    given: Annotated[str, typer.Option("--input", metavar="JSON", help="Or @FILE, or - for stdin.")] = "{}",
    idempotency_key: Annotated[str | None, typer.Option(help="A repeat gives the same run.")] = None,
    wait: Annotated[bool, typer.Option("--wait", help="Follow it, as `watch` does.")] = False,
    as_json: AsJson = False,
) -> None:
    """Launch a run."""
    run = api().launch(workflow, input=_read_input(given), idempotency_key=idempotency_key)
    if wait:
        _expect_completion(watching.follow(run.id, as_json))
    else:
        _say_run(run, as_json)


@app.command()
def terminate(
    run_id: AnyRunId = None,
    workflow: Annotated[str | None, typer.Option(metavar="ID", help="All its live runs instead.")] = None,
    reason: Annotated[str | None, typer.Option(help="For the audit trail.")] = None,
    force: Annotated[bool, typer.Option("--force", help="Give it no grace to stop by itself.")] = False,
    include_waiting: Annotated[
        bool, typer.Option("--include-waiting", help="With --workflow: also runs in a Wait node.")
    ] = False,
    include_parents: Annotated[
        bool,
        typer.Option(
            "--include-parents", help="With --workflow: also the runs that it is a sub-workflow in."
        ),
    ] = False,
    wait: Annotated[bool, typer.Option("--wait", help="Follow RUN until n8n confirms its end.")] = False,
    as_json: AsJson = False,
) -> None:
    """Ask for a run to stop. It is `stopping` until n8n confirms."""
    if workflow is not None and run_id is None and not wait:
        _terminate_all(
            workflow,
            as_json,
            reason=reason,
            force=force,
            include_waiting=include_waiting,
            include_parents=include_parents,
        )
    elif run_id is not None and workflow is None and not (include_waiting or include_parents):
        run = api().act_on_run(run_id, "terminate", reason=reason, force=force)
        if wait:
            watching.follow(run.id, as_json)
        else:
            _say_run(run, as_json)
    else:
        raise Invalid("Give either RUN [--wait], or --workflow ID [--include-waiting] [--include-parents].")


@app.command()
def stop_anyway(
    run_id: RunId,
    yes: Annotated[bool, typer.Option("--yes", help="Do not ask.")] = False,
    as_json: AsJson = False,
) -> None:
    """Send a stop that n8n is expected to lose. The run can then end only as `ended_unknown`."""
    consequence = "n8n will say `canceled`, most likely run on, and never show the real end."
    if not yes and not interactive():
        raise Invalid(f"{consequence} Give --yes to send the stop anyway.")
    if not yes:
        typer.confirm(f"{consequence} Send the stop anyway?", abort=True, err=True)
    _say_run(api().act_on_run(run_id, "stop-anyway", confirm=True), as_json)


@app.command()
def attest(
    run_id: RunId,
    note: Annotated[str | None, typer.Option(help="How you know, for the audit trail.")] = None,
    as_json: AsJson = False,
) -> None:
    """Close a run that n8n gives no answer about, on your word that it is not running."""
    _say_run(api().act_on_run(run_id, "attest", note=note), as_json)


def _say_run(run: RunView, as_json: bool) -> None:
    if as_json:
        say_json(run)
    else:
        say(run_views.line(run))


def _expect_completion(run: RunView) -> None:
    if run.state != "completed":
        raise typer.Exit(1)


def _read_input(given: str) -> Any:
    try:
        value = json.loads(_input_text(given))
        json.dumps(value, allow_nan=False)  # Python reads NaN, which is not JSON
    except OSError as error:
        raise Invalid(f"{given[1:]}: {error.strerror}.") from None
    except (ValueError, RecursionError) as error:
        raise Invalid(f"--input is not JSON: {error}.") from None
    return value


def _input_text(given: str) -> str | bytes:
    if given.startswith("@"):
        return Path(given[1:]).read_bytes()
    return sys.stdin.read() if given == "-" else given


def _terminate_all(workflow: str, as_json: bool, **options: Any) -> None:
    asked: list[str] = []
    while True:  # one request takes only so many
        done = api().terminate_all(workflow, **options)
        fresh = [run_id for run_id in done.runs if run_id not in asked]
        asked += fresh
        if not done.remaining or not fresh:
            break
    if as_json:
        say_json({**dict(done), "runs": asked})
    else:
        say(f"Runs asked to stop: {len(asked)}.", *asked)
    if done.left_waiting:
        warn(f"Left out as waiting: {done.left_waiting}. --include-waiting stops them too.")
    if done.left_in_parents:
        within = f" ({', '.join(done.parent_runs)})" if done.parent_runs else ""
        warn(
            f"Left out as sub-workflows: {done.left_in_parents}."
            f" --include-parents stops the runs that contain them{within}."
        )
    if done.n8n_trouble:
        warn(f"n8n may have executions that were missed. {done.n8n_trouble}")
    if done.remaining:
        raise Unavailable(f"Runs not asked yet: {done.remaining}. Run this again.")
