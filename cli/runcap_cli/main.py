"""The `runcap` command. Each command imports what it needs, so that `--help` is quick."""

import sys
from pathlib import Path
from typing import Annotated

import typer

from runcap import errors
from runcap_cli.commands import alerts, apply, connect, doctor, init, keys, recalculate, runs, setup, spend
from runcap_cli.commands.terminal import warn

# 1 is a command that worked and has bad news, such as a failed check. Any other error is 6.
EXIT_CODES = {
    errors.Invalid: 2,
    errors.TooLarge: 2,
    errors.Unauthorized: 3,
    errors.Forbidden: 3,
    errors.NotFound: 4,
    errors.Conflict: 5,
    errors.Refused: 5,
}

app = typer.Typer(
    help="Cost and time limits for n8n workflow runs.", no_args_is_help=True, add_completion=False
)


@app.command()
def demo() -> None:
    """Watch three runaway runs get stopped, on a stand-in for n8n."""
    from runcap_cli.serving import serve_demo

    serve_demo()


@app.command()
def local(
    config: Annotated[Path | None, typer.Option(help="Limits and prices. Default: ./runcap.yaml.")] = None,
    data: Annotated[Path, typer.Option(metavar="DIR", help="The folder that it keeps everything in.")] = Path(
        ".runcap"
    ),
    host: Annotated[
        str, typer.Option(help="The address to listen on. 0.0.0.0 is all of them.")
    ] = "127.0.0.1",
    url: Annotated[str | None, typer.Option(help="Its address as n8n sees it, if that is another.")] = None,
    port: Annotated[int, typer.Option(min=0, max=65535, help="0 takes any free port.")] = 8787,
    env_file: Annotated[Path | None, typer.Option(help="Write the URLs and keys here when ready.")] = None,
) -> None:
    """Serve runcap on this machine, for the n8n in N8N_URL and N8N_API_KEY."""
    from runcap_cli.local.stack import Address
    from runcap_cli.serving import serve_local

    serve_local(config, data, Address(host, port, url), env_file)


for command in (init.init, setup.setup, apply.apply, connect.connect, connect.disconnect, doctor.doctor):
    app.command(rich_help_panel="Set up")(command)
for action in (spend.report, recalculate.recalculate, spend.budgets, spend.pause, spend.resume):
    app.command(rich_help_panel="Operate")(action)
app.add_typer(runs.app, name="runs", rich_help_panel="Operate")
app.add_typer(keys.app, name="keys", rich_help_panel="Set up")
app.add_typer(alerts.app, name="alerts", rich_help_panel="Set up")


def main() -> None:
    """Run a command, and turn an error into its message and exit code."""
    try:
        app()
    except errors.RuncapError as error:
        warn(str(error))
        sys.exit(EXIT_CODES.get(type(error), 6))
