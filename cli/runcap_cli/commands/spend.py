"""`runcap report`, `budgets`, `pause` and `resume`."""

from __future__ import annotations

import csv
import io
import sys
from typing import TYPE_CHECKING, Annotated

import typer

from runcap.errors import Invalid
from runcap_cli.commands.connection import api
from runcap_cli.commands.terminal import (
    AsJson,
    Client,
    FirstDay,
    LastDay,
    Source,
    Workflow,
    clean,
    dollars,
    local_time,
    say,
    say_json,
    say_table,
    styled,
    warn,
)

if TYPE_CHECKING:
    from runcap.web.views.spend import BudgetView, PauseView, ReportView, SpendView


def report(
    by: Annotated[
        str, typer.Option(help="Any of workflow, client, model, node, source and day, with commas.")
    ] = "workflow",
    first: FirstDay = None,
    last: LastDay = None,
    workflow: Workflow = None,
    client: Client = None,
    source: Source = None,
    as_csv: Annotated[bool, typer.Option("--csv", help="Print CSV.")] = False,
    as_json: AsJson = False,
) -> None:
    """Show what was spent, by default this month."""
    if as_csv and as_json:
        raise Invalid("Choose one of --csv and --json.")
    query = {"by": by, "from": first, "to": last, "workflow": workflow, "client": client, "source": source}
    if as_csv:
        rows = csv.reader(io.StringIO(api().report_as_csv(**query), newline=""))
        csv.writer(sys.stdout, lineterminator="\n").writerows(map(clean, row) for row in rows)
    elif as_json:
        say_json(api().report(**query))
    else:
        _say_report(api().report(**query))


def _say_report(found: ReportView) -> None:
    def figures(spend: SpendView) -> list[object]:
        estimated = dollars(spend.estimated_cost) if spend.estimated_cost else None
        tokens = (f"{count:,}" if count else None for count in (spend.input_tokens, spend.output_tokens))
        return [dollars(spend.cost), estimated, spend.steps, spend.unpriced_steps or None, *tokens]

    def cell(row: SpendView, name: str) -> str:
        is_named = name == "workflow" and row.workflow_name not in (None, row.workflow)
        return f"{row.workflow_name} ({row.workflow})" if is_named else getattr(row, name) or "(none)"

    by = found.by
    rows = [[*(cell(row, name) for name in by), *figures(row)] for row in found.data]
    if rows:
        total = ["Total", *[None] * (len(by) - 1), *figures(found.total)]
        rows.append([styled(each, "bold") for each in total])
    say(styled(f"{found.first_day} to {found.last_day}, {found.time_zone}", "dim"))
    headers = [
        *map(str.capitalize, by),
        ">Cost",
        ">Of which estimated",
        ">Steps",
        ">Unpriced",
        ">Tokens in",
        ">Tokens out",
    ]
    say_table(headers, rows, "Nothing was spent.")


def budgets(as_json: AsJson = False) -> None:
    """Show where each budget stands in its period."""
    found = api().budgets()
    if as_json:
        say_json(found)
        return
    rows = [
        [
            _target(budget) + (f", each {budget.per}" if budget.per else ""),
            budget.period,
            dollars(budget.cost_consumed),
            dollars(budget.max_cost),
            _state(budget),
            budget.mode,
            budget.runs_out_at and local_time(budget.runs_out_at),
            local_time(budget.ends_at),
        ]
        for budget in found
    ]
    headers = ["For", "Period", ">Spent", ">Of", "State", "Mode", "Runs out", "Starts again"]
    say_table(headers, rows, "No budgets. Add them in the console, or under `budgets` in runcap.yaml.")
    for budget in found:
        if budget.exempt:
            observed = ", ".join(each or "all that follow `defaults`" for each in budget.exempt)
            say("", f"The budget for {_target(budget)} does not stop observed workflows: {observed}.")
        if budget.end_users:
            _say_end_users(budget)


def _state(budget: BudgetView) -> object:
    if budget.per:
        return f"spent by {budget.end_users_spent:,} of {budget.end_users_seen:,}"
    return styled("spent", "red") if budget.spent else "open"


def _say_end_users(budget: BudgetView) -> None:
    over = styled("refused" if budget.mode == "enforce" else "over", "red")
    rows = [
        [
            "(expired)" if each.value is None else each.value or "(none)",
            dollars(each.cost_consumed),
            over if each.spent else None,
        ]
        for each in budget.end_users
    ]
    say("", f"Who has spent most in the present {budget.period}, for {_target(budget)}:")
    say_table([budget.per or "", ">Spent", ""], rows, "")


def _target(item: BudgetView | PauseView) -> str:
    if item.workflow:
        return f"workflow {item.workflow}"
    return f"client {item.client}" if item.client else "everything"


def pause(
    workflow: Workflow = None,
    client: Client = None,
    reason: Annotated[
        str | None, typer.Option(help="Shown in the console, and in each stopped run's trail.")
    ] = None,
    as_json: AsJson = False,
) -> None:
    """Refuse all spending, or one workflow's or client's. A run stops when it next spends."""
    _say_pauses(api().pause(workflow=workflow, client=client, reason=reason), as_json)


def resume(workflow: Workflow = None, client: Client = None, as_json: AsJson = False) -> None:
    """Lift the pause that was set with the same options."""
    _say_pauses(api().resume(workflow=workflow, client=client), as_json)


def _say_pauses(pauses: list[PauseView], as_json: bool) -> None:
    if as_json:
        say_json(pauses)
    else:
        rows = [[_target(each), each.since and local_time(each.since), each.text] for each in pauses]
        say_table(["Paused", "=Since", "Why"], rows, "Nothing is paused.")
        for workflow in dict.fromkeys(workflow for each in pauses for workflow in each.out_of_reach):
            warn(
                f"A pause cannot reach all of workflow {workflow}, which has calls that do not pass runcap."
                f" To stop what is running: runcap runs terminate --workflow {workflow}"
            )
