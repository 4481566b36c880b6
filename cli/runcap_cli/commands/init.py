"""`runcap init`: writes a first runcap.yaml from four answers."""

from __future__ import annotations

import json
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from runcap.errors import Conflict, Invalid
from runcap_cli.commands.apply import DEFAULT_FILE
from runcap_cli.commands.connection import api
from runcap_cli.commands.terminal import AsJson, clean, dollars, say, say_json, say_table, warn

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
    workflows = api().workflows()
    if not as_json:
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
        say(f"Wrote {file}. `runcap apply{'' if file == DEFAULT_FILE else f' {file}'}` stores it.")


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
    """As comments, since even an empty entry for a parent would override its children's."""
    lines = [
        "",
        "# Uncomment an entry to give it its own max_cost, max_time (such as 5m) or client.",
        "workflows:",
    ]
    for each in workflows:
        webhook = f"webhook: {json.dumps(each.webhook)}" if each.webhook else ""
        waits = " (it has a Wait or approval node, whose time counts)" if each.waits else ""
        lines.append(clean(f"  # {each.id}: {{{webhook}}}  # {each.name}{waits}"))
    return lines
