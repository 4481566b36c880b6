"""`runcap connect` and `runcap disconnect`: they ask, and say what happened. `connect/` does the work."""

from __future__ import annotations

from contextlib import suppress
from itertools import groupby
from typing import TYPE_CHECKING, Annotated

import typer

from runcap.errors import Conflict, Invalid, RuncapError
from runcap_cli.commands.connection import api, n8n_from_shell
from runcap_cli.commands.terminal import (
    AsJson,
    DryRun,
    clean,
    confirm,
    counting,
    interactive,
    say,
    say_json,
    warn,
    working,
)

if TYPE_CHECKING:
    from runcap_cli.connect.connecting import Connector
    from runcap_cli.connect.editor import N8nEditor
    from runcap_cli.connect.plan import CredentialPlan, NodePlan, Planner

SKIP = "skip"
Yes = Annotated[bool, typer.Option("--yes", "-y", help="Do not ask. This names no credential's provider.")]
Words = Annotated[
    list[str] | None,
    typer.Option("--credential", metavar="ID=PROVIDER", help="Say which provider a credential calls."),
]
Accepted = Annotated[
    list[str] | None,
    typer.Option(
        "--accept-empty-embeddings", metavar="ID", help="On AWS, connect this Gemini credential too."
    ),
]


def connect(
    dry_run: DryRun = False,
    yes: Yes = False,
    words: Words = None,
    accepted: Accepted = None,
    as_json: AsJson = False,
) -> None:
    """Route n8n's model credentials and HTTP nodes through the gate. It needs N8N_URL and N8N_API_KEY."""
    from runcap_cli.commands import connect_views as views
    from runcap_cli.connect.connecting import Connector, setting_text

    said, accepted_ids, n8n = _providers_named(words), set(accepted or ()), n8n_from_shell()
    planner = _planner(n8n)
    planner.check_words(said)
    is_asking = interactive() and not yes and not dry_run
    if is_asking:
        _ask_about_credentials(planner, said, accepted_ids)
    credentials, nodes = planner.plan_credentials(said, accepted_ids), planner.plan_nodes()
    setting = setting_text(planner, {}) if planner.needs_setting else None
    has_edits = "planned" in {each.state for each in credentials} | {each.state for each in nodes}
    if not as_json or is_asking:
        views.say_plan(credentials, nodes, planner.outlooks(credentials, nodes), setting, to_stderr=as_json)
    applies = not dry_run and bool(has_edits or setting)
    if applies:
        confirm("Make these changes in n8n?" if has_edits else "Make the keys for that setting?", yes=yes)
        connector = Connector(api(), n8n, planner)
        _carry_out(connector, credentials, nodes, is_asking=is_asking)
        setting = connector.setting() if setting else None
    outlooks = planner.outlooks(credentials, nodes)
    if as_json:
        say_json(
            {
                "applied": applies,
                "credentials": credentials,
                "nodes": nodes,
                "workflows": outlooks,
                "setting": setting,
            },
            whole=True,
        )
    elif applies:
        views.say_result(credentials, nodes, outlooks, setting)
    else:
        say("", "Nothing was changed.")
    if "failed" in {each.state for each in credentials} | {each.state for each in nodes}:
        raise typer.Exit(1)


def _providers_named(words: list[str] | None) -> dict[str, str]:
    named: dict[str, str] = {}
    for word in words or ():
        credential, _, provider = (part.strip() for part in word.partition("="))
        if not credential or not provider:
            raise Invalid(f"--credential {word} is not an id and a provider, such as aB3xYz=openai.")
        if named.setdefault(credential, provider.lower()) != provider.lower():
            raise Invalid(f"--credential names two providers for {credential}.")
    return named


def _planner(n8n: N8nEditor) -> Planner:
    from runcap_cli.connect.plan import Findings, Planner
    from runcap_cli.connect.record import Record

    record, stack, config = Record.load(n8n.url), api().connections(), api().config()
    credentials = n8n.reader.credentials()
    outlines = list(counting(n8n.reader.outlines(), "Reading n8n's workflows"))
    with working("Asking the stack which of them it sees"):
        seen_by_stack = {each.id for each in api().workflows()}
    if outlines and seen_by_stack.isdisjoint(each.id for each in outlines):
        raise Conflict(f"The stack sees none of the workflows at {n8n.url}. Is it for another n8n?")
    return Planner(Findings(outlines, credentials, seen_by_stack, config, stack, record), n8n.urls_called)


def _ask_about_credentials(planner: Planner, said: dict[str, str], accepted: set[str]) -> None:
    for plan in planner.plan_credentials(said, accepted):
        choices = planner.providers_for(plan.id)
        if plan.needs == "provider" and choices:
            warn(f'\n"{plan.name}" ({plan.id}), in {len(plan.workflows)} of your workflows. {plan.reason}')
            warn("Look at its URL in n8n. A wrong answer replaces it, and sends its key to another company.")
            while (answer := _ask(f"Which provider does it call? ({', '.join(choices)})")) != SKIP:
                try:
                    planner.check_words({plan.id: answer})
                except Invalid as mistake:
                    warn(str(mistake))
                else:
                    said[plan.id] = answer
                    break
    for plan in planner.plan_credentials(said, accepted):
        if plan.needs == "embeddings":
            warn(f'\n"{plan.name}" ({plan.id}). {plan.reason}')
            if typer.confirm("Connect it all the same?", err=True):
                accepted.add(plan.id)


def _ask(question: str) -> str:
    return str(typer.prompt(question, default=SKIP, err=True)).strip().lower()


def _carry_out(
    connector: Connector, credentials: list[CredentialPlan], nodes: list[NodePlan], *, is_asking: bool
) -> None:
    with working("Checking that n8n reaches the gate"):
        connector.prove_that_n8n_reaches_the_gate()
    for credential in counting(
        [each for each in credentials if each.state == "planned"], "Connecting credentials"
    ):
        connector.connect_credential(credential)
    planned = (each for each in nodes if each.state == "planned")
    agreed = []
    for plans in [list(group) for _, group in groupby(planned, key=lambda each: each.workflow_id)]:
        question = clean(f'Publish "{plans[0].workflow_name}" with the new URLs?')
        if plans[0].publishes and is_asking and not typer.confirm(question, default=True, err=True):
            for plan in plans:
                plan.state, plan.reason = "left", "You chose not to publish it."
        else:
            agreed.append(plans)
    for plans in counting(agreed, "Rewriting workflows"):
        connector.connect_nodes(plans)
    connector.tidy_up()


def disconnect(
    dry_run: DryRun = False, yes: Yes = False, words: Words = None, as_json: AsJson = False
) -> None:
    """Undo `runcap connect`, even if the stack is gone. Exit 1 if something had to be left."""
    from runcap_cli.commands import connect_views as views
    from runcap_cli.connect import gate_keys
    from runcap_cli.connect.disconnecting import Disconnector
    from runcap_cli.connect.record import Record

    said, n8n = _providers_named(words), n8n_from_shell()
    record, config, keys = Record.load(n8n.url), None, None
    with suppress(RuncapError):
        config, keys = api().config(), api().keys()
    workflows = counting(n8n.reader.workflows(), "Reading n8n's workflows") if record.workflows else ()
    disconnector = Disconnector(n8n, record, workflows, config, keys)
    items = disconnector.plan(said)
    is_asking = interactive() and not yes and not dry_run
    if dry_run or is_asking:
        views.say_items(items, to_stderr=as_json)
    if not dry_run:
        if any(item.state == "planned" for item in items):
            confirm("Make these changes in n8n?", yes=yes)
        disconnector.carry_out(items)
        with suppress(RuncapError):
            if keys is not None:
                gate_keys.revoke_spare(api(), record)
    unrevoked = [] if dry_run else record.spare_keys
    if as_json:
        say_json({"applied": not dry_run, "items": items, "unrevoked_keys": unrevoked}, whole=True)
    elif not dry_run:
        views.say_items(items)
    if unrevoked:
        warn("The stack did not answer, so its gate keys were not revoked. If it comes back, run this again.")
    if any(item.state == "left" for item in items):
        raise typer.Exit(1)
