"""`runcap keys`: make, list and revoke keys."""

from typing import Annotated, Literal

import typer

from runcap_cli.commands.connection import api
from runcap_cli.commands.terminal import AsJson, local_time, say, say_json, say_table, warn

app = typer.Typer(help="Make, list and revoke keys.", no_args_is_help=True)


@app.command()
def create(
    name: Annotated[str, typer.Argument(help="Who or what holds it. The audit trail uses this name.")],
    scope: Annotated[Literal["machine", "gate", "operator", "viewer"], typer.Option(help="What it opens.")],
    as_json: AsJson = False,
) -> None:
    """Make a key, and print it this once."""
    key = api().create_key(name, scope)
    if as_json:
        say_json(key)
        return
    say(key.key)
    where = " It replaces the last part of RUNCAP_GATE_URL." if scope == "gate" else ""
    warn(f"This is the {scope} key {name}. It is not shown again.{where}")


@app.command("list")
def list_keys(as_json: AsJson = False) -> None:
    """List the keys, each with its last use to within five minutes."""
    keys = api().keys()
    if as_json:
        say_json(keys)
        return
    rows = [
        [
            key.name,
            f"{key.scope}, for {key.provider}" if key.provider else key.scope,
            key.id,
            local_time(key.created_at),
            local_time(key.last_used_at) if key.last_used_at else "never",
        ]
        for key in keys
    ]
    say_table(["Name", "Scope", "=Id", "Made", "Last used"], rows)


@app.command()
def revoke(name: Annotated[str, typer.Argument(help="Its name or id.")], as_json: AsJson = False) -> None:
    """Revoke a key. It stops working within 30 seconds."""
    key = api().revoke_key(name)
    if as_json:
        say_json(key)
    else:
        say(f"Revoked the {key.scope} key {key.name}. It stops working within 30 seconds.")
