"""Runs, steps and events, as the terminal shows them."""

from __future__ import annotations

import time
from collections.abc import Iterable
from datetime import datetime
from typing import TYPE_CHECKING

from rich.console import Group, RenderableType
from rich.table import Table
from rich.text import Text

from runcap_cli.commands.terminal import dollars, duration, local_time, styled, table

if TYPE_CHECKING:
    from runcap.web.views.breakdown import BreakdownView, PartView
    from runcap.web.views.runs import EventView, RunView, StepView

_COLORS = {
    "running": "green",
    "stopping": "yellow",
    "terminated": "red",
    "failed": "red",
    "ended_unknown": "magenta",
}


def state(run: RunView) -> Text:
    """Its state in colour, with the reason for any stop."""
    reason = f" ({run.stop_reason})" if run.stop_reason else ""
    return styled(run.state + reason, _COLORS.get(run.state, ""))


def cost(run: RunView) -> str:
    """Its cost against its limit, with any doubt about it."""
    if run.cost_consumed is None:
        return "not metered"
    at_least, about = "at least " * (run.cost_basis == "at_least"), "~" * run.estimated
    limit = "" if run.max_cost is None else f" / {dollars(run.max_cost)}"
    return f"{at_least}{about}{dollars(run.cost_consumed)}{limit}"


def elapsed(run: RunView) -> str:
    """Its time against its limit."""
    limit = "" if run.max_time is None else f" / {duration(run.max_time)}"
    return duration(run.time_consumed) + limit


def line(run: RunView) -> Text:
    """The run on one line."""
    waiting = f"  Waiting for: {run.waiting_for}" if run.waiting_for else ""
    return Text.assemble(f"{run.id}  ", state(run), styled(f"  {cost(run)}  {elapsed(run)}{waiting}"))


def listing(runs: list[RunView]) -> Group:
    """What a run waits for is a sentence, so it goes below the table, unless it is only its turn."""
    rows = ([run.id, run.workflow_id, state(run), cost(run), elapsed(run), _age(run)] for run in runs)
    waits = [
        styled(f"{run.id} is waiting for: {run.waiting_for}", "dim")
        for run in runs
        if run.waiting_for and (run.state != "queued" or len(runs) == 1)
    ]
    return Group(table(["=Run", "Workflow", "State", "Cost", "Time", ">Age"], rows), *waits)


def _age(run: RunView) -> str:
    seconds = max(0, int(time.time() - datetime.fromisoformat(run.created_at).timestamp()))
    units = {"d": 86_400, "h": 3600, "m": 60}
    return next(
        (f"{seconds // size}{unit}" for unit, size in units.items() if seconds >= size), f"{seconds}s"
    )


def details(run: RunView) -> Table:
    """Everything about one run, a field to a row."""
    fields = {
        "Run": run.id,
        "Workflow": run.workflow_id or "not identified yet",
        "Client": run.client,
        "State": state(run),
        "Waiting for": run.waiting_for,
        "Cost": cost(run),
        "Not metered": ", ".join(run.unmetered_nodes),
        "Overshoot": run.overshoot and dollars(run.overshoot),
        "Time": elapsed(run),
        "Breach": run.breach,
        "Mode": run.mode == "observe" and "observe",
        "Would stop for": run.would_stop,
        "Stop": run.stop_note and f"{run.stop_requested_by}: {run.stop_note}",
        "Cause": run.cause,
        "Caveat": run.caveat,
        "Executions": ", ".join(f"{each.id} ({each.status})" for each in run.executions),
        "Began": local_time(run.created_at),
        "Ended": run.ended_at and local_time(run.ended_at),
    }
    return table(["=", ""], ([styled(name, "dim"), value] for name, value in fields.items() if value))


def breakdown(found: BreakdownView) -> Group:
    """A table for each way of grouping its cost, and one of its dearest steps."""

    def parts(heading: str, rows: list[tuple[str, PartView]]) -> Table:
        rest = [("(not broken down)", found.rest)] if found.rest.steps else []
        cells = (
            [name, f"{each.steps:,}", f"{each.input_tokens:,}", f"{each.output_tokens:,}", dollars(each.cost)]
            for name, each in [*rows, *rest]
        )
        return table([heading, ">Steps", ">Tokens in", ">Tokens out", ">Cost"], cells)

    def node_name(each: PartView) -> str:
        return (each.node or "(unnamed)") + (f", in {each.sub_workflow}" if each.sub_workflow else "")

    shown: list[RenderableType] = [
        parts("By node", [(node_name(each), each) for each in found.by_node]),
        parts("By model or service", [(each.model or "(unnamed)", each) for each in found.by_model]),
    ]
    if any(each.sub_workflow for each in found.by_workflow):
        shown.append(
            parts("By sub-workflow", [(each.sub_workflow or "(its own)", each) for each in found.by_workflow])
        )
    if found.dearest_steps:
        shown.append(Group(styled("Dearest steps", "bold"), steps(found.dearest_steps)))
    return Group(*(line for each in shown for line in ("", each)))


def steps(found: Iterable[StepView]) -> Table:
    """A table of steps."""

    def row(step: StepView) -> list[object]:
        item = step.priced_as or step.model or step.worker_slug
        return [local_time(step.at), step.node_name, item, dollars(step.cost), step.basis]

    return table(["=At", "Node", "Model or service", ">Cost", "Basis"], map(row, found))


def events(found: Iterable[EventView]) -> Table:
    """A table of the audit trail."""
    return table(["=At", "Who", "What"], ([local_time(e.at), e.actor, e.text] for e in found))
