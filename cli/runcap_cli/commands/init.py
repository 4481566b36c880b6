"""`runcap init`: writes a first runcap.yaml from four answers."""

from __future__ import annotations

import json
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from runcap.errors import Conflict, Invalid
from runcap_cli.commands.apply import DEFAULT_FILE
from runcap_cli.commands.connection import api, knows_n8n, knows_stack, n8n_from_shell
from runcap_cli.commands.terminal import (
    AsJson,
    clean,
    counting,
    dollars,
    say,
    say_json,
    say_table,
    warn,
    working,
)

if TYPE_CHECKING:
    from runcap.web.views.workflows import WorkflowView

NONE = "none"


def init(
    file: Annotated[Path, typer.Argument(help="Where to write it.")] = DEFAULT_FILE,
    max_cost: Annotated[str | None, typer.Option(metavar="DOLLARS", help="For each run, or none.")] = None,
    daily_budget: Annotated[str | None, typer.Option(metavar="DOLLARS", help="Overall, or none.")] = None,
    email: Annotated[str | None, typer.Option(metavar="ADDRESS", help="For alerts, or none.")] = None,
    observe: Annotated[
        bool | None, typer.Option("--observe/--enforce", help="Observe stops nothing.")
    ] = None,
    as_json: AsJson = False,
) -> None:
    """List n8n's workflows and write a first runcap.yaml. It asks for whatever no option gives."""
    from runcap_cli.config_file import parse_config

    if file.exists():
        raise Conflict(f"{file} exists already. Edit it, or name another file.")
    workflows = _workflows()
    if not as_json and (knows_stack() or knows_n8n()):
        _say_workflows(workflows)
    limit = _answer(max_cost, "Cost limit for each run, in dollars", "5", _amount)
    budget = _answer(daily_budget, "Daily budget for everything, in dollars", "100", _amount)
    address = _answer(email, "Email address for alerts", NONE, _address)
    if observe is None:
        observe = typer.confirm("Observe first, with alerts but no stops?", default=False, err=True)
    text = "\n".join([*_settings(limit, budget, address, observe), *_entries(workflows), ""])
    try:
        file.write_text(text, encoding="utf-8")
    except OSError as error:
        raise Invalid(f"{file}: {error.strerror}.") from None
    if as_json:
        say_json({"file": str(file), "config": parse_config(text.encode()).written(), "workflows": workflows})
    else:
        say(f"Wrote {file}. Next:", *_next_steps(file))


def _workflows() -> list[WorkflowView]:
    """From the stack, which knows what they have cost. Before there is one, from n8n."""
    from runcap.domain.config import Config
    from runcap.domain.evidence import Evidence
    from runcap.domain.protection import Analysis
    from runcap.domain.workflow_status import statuses_in
    from runcap.web.views.workflows import WorkflowView

    if knows_stack():
        with working("Reading n8n's workflows"):
            return api().workflows()
    outlines = counting(n8n_from_shell().reader.outlines(), "Reading n8n's workflows") if knows_n8n() else ()
    statuses = statuses_in(Analysis(outlines, Config(), "", Evidence()), {})
    return [WorkflowView.of(each) for each in statuses.values()]


def _next_steps(file: Path) -> list[str]:
    named = "" if file == DEFAULT_FILE else f" {file}"
    if knows_stack():
        store_it = f"`runcap apply{named}` stores it."
    else:
        local = f"runcap local --config{named}" if named else "runcap local"
        store_it = f"`{local}` serves it from here. On AWS, deploy the stack and run `runcap apply{named}`."
    return [
        f"1. {store_it}",
        "2. `runcap connect` sends n8n's model calls through the gate, which caps them.",
    ]


def _say_workflows(workflows: list[WorkflowView]) -> None:
    rows = [
        [
            each.name,
            each.id,
            "yes" if each.active else "no",
            None if each.worst_cost is None else dollars(each.worst_cost),
        ]
        for each in workflows
    ]
    say_table(["Workflow", "=Id", "Active", ">Costliest run"], rows, "n8n has no workflows yet.")
    say("")


def _answer(given: str | None, question: str, default: str, read: Callable[[str], str]) -> str | None:
    while True:
        answer = (typer.prompt(question, default=default, err=True) if given is None else given).strip()
        try:
            return None if answer.lower() == NONE else read(answer)
        except ValueError as error:
            if given is not None:
                raise Invalid(f"{question}: {error}") from None
            warn(str(error))


def _amount(answer: str) -> str:
    from runcap.domain import money, units

    return money.to_text(units.parse_money(answer))


def _address(answer: str) -> str:
    from runcap.domain.config import Alerts

    try:
        return json.dumps(Alerts(email=answer).email)
    except ValueError:
        raise ValueError(f"{answer!r} is not an email address.") from None


def _settings(limit: str | None, budget: str | None, address: str | None, observe: bool) -> list[str]:
    mode = "observe" if observe else "enforce"
    lines = [
        "# `runcap apply` stores this file. Secrets never go in it.",
        "defaults:",
        f"  max_cost: {limit or 'null'}  # dollars for each run",
        f"  mode: {mode}  # enforce stops a run at its limit; observe only alerts",
    ]
    if budget:
        lines += ["budgets:", f"  - {{period: day, max_cost: {budget}, mode: {mode}}}"]
    if address:
        lines += ["alerts:", f"  email: {address}"]
    return lines


def _entries(workflows: list[WorkflowView]) -> list[str]:
    lines = [
        "",
        "# An entry takes `defaults`, until you give it its own max_cost, max_time (such as 5m) or client.",
        "# A workflow that buys nothing is a comment. So is one with sub-workflows, whose entries its own",
        "# would override.",
        "workflows:",
    ]
    for each in workflows:
        notes = [each.name]
        if each.webhook:
            notes.append(f"To launch it, add webhook: {json.dumps(each.webhook)}")
        if each.waits:
            notes.append("It has a Wait or approval node, whose time counts")
        comment = "" if each.spends and not each.sub_workflows else "# "
        lines.append(clean(f"  {comment}{json.dumps(each.id)}: {{}}  # {'. '.join(notes)}"))
    return lines
