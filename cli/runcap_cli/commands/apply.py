"""`runcap apply`: stores the configuration file, after showing what it changes."""

from __future__ import annotations

import json
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal

import typer

from runcap.errors import Conflict
from runcap_cli.commands.connection import api
from runcap_cli.commands.terminal import AsJson, interactive, say, say_json, say_table, styled, warn

if TYPE_CHECKING:
    from runcap.web.views.settings import ChangeView

DEFAULT_FILE = Path("runcap.yaml")
MAX_VALUE_LENGTH = 200  # a prompt can fill pages

OnEdit = Literal["keep", "overwrite"]


def apply(
    file: Annotated[Path, typer.Argument(help="The configuration.")] = DEFAULT_FILE,
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Only show the difference.")] = False,
    console_edits: Annotated[
        OnEdit | None,
        typer.Option(help="What to do where the file differs from a limit or budget set in the console."),
    ] = None,
    yes: Annotated[bool, typer.Option("--yes", "-y", help="Do not ask in a terminal.")] = False,
    as_json: AsJson = False,
) -> None:
    """Show how runcap.yaml differs from what is stored, and store it."""
    from runcap_cli.config_file import load_config

    config, on_edit = load_config(file).written(), console_edits or "refuse"
    plan = api().put_config(config=config, on_console_edit=on_edit, dry_run=True)
    if not as_json:
        _say_changes(plan.changes)
    if not dry_run:
        asking = interactive() and not yes and not as_json
        if on_edit == "refuse" and any(change.edited_by for change in plan.changes):
            on_edit = _decide_on_edits(plan.changes, asking)
        if asking and plan.changes:
            typer.confirm("Apply?", abort=True)
        # With the revision, nothing is stored over a change that was made while the user was reading.
        plan = api().put_config(config=config, on_console_edit=on_edit, revision=plan.revision)
    if as_json:
        say_json({**dict(plan), "applied": not dry_run})
    elif plan.changes:
        say("Nothing was stored." if dry_run else "Stored. Runs take their limits when they begin.")
    for warning in plan.warnings:
        warn(f"Warning: {warning}")


def _say_changes(changes: list[ChangeView]) -> None:
    rows = [
        [
            change.place,
            styled(_value(change.before), "red"),
            styled(_value(change.after), "green"),
            styled(change.edited_by and f"{change.edited_by} set this in the console", "yellow"),
        ]
        for change in changes
    ]
    say_table(["Setting", "Stored", "File", ""], rows, "No changes.")


def _value(value: Any) -> str:
    text = value if isinstance(value, str) else json.dumps(value)
    return text if len(text) <= MAX_VALUE_LENGTH else f"{text[:MAX_VALUE_LENGTH]}..."


def _decide_on_edits(changes: list[ChangeView], asking: bool) -> OnEdit:
    if asking:
        return "keep" if typer.confirm("Keep what was set in the console?", default=True) else "overwrite"
    places = ", ".join(change.place for change in changes if change.edited_by)
    raise Conflict(
        f"Nothing was stored, since this would undo what was set in the console: {places}.\n"
        "Copy those values to the file, or pass `--console-edits keep` or `--console-edits overwrite`."
    )
