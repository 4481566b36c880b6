"""`runcap recalculate`: shows what pricing or filing steps again would change, and then does it."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator
from typing import TYPE_CHECKING, Annotated, Any, NamedTuple

import typer

from runcap_cli.commands.connection import api
from runcap_cli.commands.terminal import (
    AsJson,
    DryRun,
    Workflow,
    confirm,
    counting,
    dollars,
    interactive,
    say,
    say_json,
    say_table,
    styled,
    to_stderr_if,
)

if TYPE_CHECKING:
    from runcap.web.views.recalculation import ChangedSteps, Recalculated, StepsOfDay


class Outcome(NamedTuple):
    """All the parts of one pass, together."""

    changes: list[ChangedSteps]
    expired: list[StepsOfDay]
    without_counts: int


def recalculate(
    first: Annotated[str, typer.Option("--from", metavar="YYYY-MM-DD", help="The first day.")],
    last: Annotated[str, typer.Option("--to", metavar="YYYY-MM-DD", help="The last day.")],
    prices: Annotated[
        bool, typer.Option("--prices", help="Price the steps again, from their counts.")
    ] = False,
    clients: Annotated[
        bool, typer.Option("--clients", help="File them under their present clients.")
    ] = False,
    workflow: Workflow = None,
    model: Annotated[str | None, typer.Option(metavar="NAME", help="Only this model or service.")] = None,
    dry_run: DryRun = False,
    yes: Annotated[bool, typer.Option("--yes", "-y", help="Do not ask.")] = False,
    as_json: AsJson = False,
) -> None:
    """Mend past steps after a price or a client was corrected. With neither option, it does both."""
    request = {"from": first, "to": last, "workflow": workflow, "model": model}
    asked = request | {"prices": prices or not clients, "clients": clients or not prices}
    outcome = _one_pass(asked | {"dry_run": True}, "Reading steps")
    applies = bool(outcome.changes) and not dry_run
    if not as_json or (applies and interactive() and not yes):
        with to_stderr_if(as_json):
            _say_outcome(outcome)
    if applies:
        confirm("Change these steps, and their tallies, reports and budgets?", yes=yes)
        outcome = outcome._replace(changes=_one_pass(asked, "Changing steps").changes)
    if as_json:
        say_json({"applied": applies, **outcome._asdict()})
    elif outcome.changes:
        changed = sum(each.steps for each in outcome.changes)
        say(
            f"Steps changed: {changed:,}. No stopped run starts again." if applies else "Nothing was changed."
        )


def _parts(request: dict[str, Any]) -> Iterator[Recalculated]:
    cursor: str | None = ""
    while cursor is not None:
        part = api().recalculate(**request, cursor=cursor)
        cursor = part.cursor
        yield part


def _one_pass(request: dict[str, Any], what: str) -> Outcome:
    from runcap.web.views.recalculation import StepsOfDay

    parts = list(counting(_parts(request), f"{what}, part"))
    rows: dict[object, ChangedSteps] = {}
    for each in (change for part in parts for change in part.changes):
        row = rows.setdefault((each.workflow, each.model, each.client_before, each.client_after), each)
        if row is not each:
            row.steps += each.steps
            row.cost_before = round(row.cost_before + each.cost_before, 12)
            row.cost_after = round(row.cost_after + each.cost_after, 12)
    steps, cost = Counter[object](), dict[object, float]()
    for seen in (day for part in parts for day in part.seen):
        steps[seen.day] += seen.steps
        cost[seen.day] = cost.get(seen.day, 0) + seen.cost
    expired = [
        StepsOfDay(
            day=each.day, steps=each.steps - steps[each.day], cost=round(each.cost - cost.get(each.day, 0), 9)
        )
        for each in parts[0].reported
        if each.steps > steps[each.day]
    ]
    by_size = sorted(rows.values(), key=lambda row: -abs(row.cost_after - row.cost_before))
    return Outcome(by_size, expired, sum(part.without_counts for part in parts))


def _say_outcome(outcome: Outcome) -> None:
    def client(row: ChangedSteps) -> str | None:
        is_same = row.client_before == row.client_after
        return row.client_after if is_same else f"{row.client_before or '(none)'} -> {row.client_after}"

    changes = outcome.changes
    rows: list[list[object]] = [
        [row.workflow, row.model, client(row), row.steps, dollars(row.cost_before), dollars(row.cost_after)]
        for row in changes
    ]
    if rows:
        totals = (
            dollars(sum(getattr(row, name) for row in changes)) for name in ("cost_before", "cost_after")
        )
        rows.append(
            [styled(cell, "bold") for cell in ("Total", "", "", sum(r.steps for r in changes), *totals)]
        )
    say_table(
        ["Workflow", "Model or service", "Client", ">Steps", ">Was", ">Becomes"],
        rows,
        "No step would change.",
    )
    if outcome.expired:
        say("", "These steps have expired, so the reports keep them as they were:")
        say_table(
            ["=Day", ">Steps", ">Cost"],
            [[each.day, each.steps, dollars(each.cost)] for each in outcome.expired],
        )
    if outcome.without_counts:
        say(
            "",
            f"Steps left as they were, since no reply showed what they used: {outcome.without_counts:,}.",
        )
