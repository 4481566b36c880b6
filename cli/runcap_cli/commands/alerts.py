"""`runcap alerts`."""

import typer

from runcap_cli.commands.connection import api
from runcap_cli.commands.terminal import AsJson, say, say_json, warn

app = typer.Typer(help="Check that alerts arrive.", no_args_is_help=True)

_CHANNELS = {"sns": "The SNS topic, which sends email to confirmed addresses,", "webhook": "The webhook"}


@app.command()
def test(as_json: AsJson = False) -> None:
    """Send a test alert to each channel, and exit 1 if one did not take it, or there is none."""
    taken = api().send_test_alert()
    if as_json:
        say_json(taken)
    else:
        say(*(f"{_CHANNELS[name]} {'took' if ok else 'did not take'} it." for name, ok in taken.items()))
    if not taken:
        from runcap.domain.wording import NO_ALERT_CHANNEL  # not at the top, so that `--help` stays quick

        warn(NO_ALERT_CHANNEL)
    if not taken or not all(taken.values()):
        raise typer.Exit(1)
