"""`runcap setup`: gives a newly deployed stack its secrets and its first keys."""

import os
from itertools import count
from secrets import token_urlsafe
from typing import TYPE_CHECKING, Annotated

import typer

from runcap.errors import Invalid
from runcap_cli.commands.terminal import AsJson, interactive, say, say_json, styled
from runcap_cli.shell_secrets import alert_webhook_from_shell, headers_from_shell

if TYPE_CHECKING:
    from runcap.domain.keys import Scope
    from runcap.domain.secrets import Secrets
    from runcap.services import Services

_KEPT = "as before (`runcap keys create` makes another key)"


def setup(
    stack: Annotated[str, typer.Option(help="The name given to `sam deploy`.")] = "runcap",
    region: Annotated[str | None, typer.Option(envvar="AWS_REGION", help="The stack's region.")] = None,
    as_json: AsJson = False,
) -> None:
    """After `sam deploy`: store n8n's key, share out Lambda's concurrency, and print the first keys.

    It uses your AWS credentials. Run it again to rotate n8n's key, or for a new operator key.
    """
    from runcap_cli.commands.account import Deployment, translated
    from runcap_cli.commands.concurrency import Concurrency

    with translated():
        deployment = Deployment(stack, region)
        secrets = _updated(deployment.stored_secrets())
        deployment.store_secrets(secrets)
        shares = Concurrency(deployment).share_out()  # before the keys, which a failure would lose
        keys = _make_keys(deployment)
    gate = deployment.outputs["GateUrl"].rstrip("/")
    values = {
        "RUNCAP_URL": deployment.outputs["ApiUrl"].rstrip("/"),
        "RUNCAP_MACHINE_KEY": keys.get("machine"),
        "RUNCAP_OPERATOR_KEY": keys["operator"],
        "RUNCAP_GATE_URL": f"{gate}/{keys['gate']}" if "gate" in keys else None,
        "N8N_WEBHOOK_SECRET": secrets.webhook_secret,
    }
    if as_json:
        say_json(values)
    else:
        say(shares.text)
        _instruct(values)


def _updated(stored: "Secrets") -> "Secrets":
    n8n_key = os.environ.get("N8N_API_KEY", "").strip()
    if not n8n_key and interactive():
        question = "n8n's API key" + (" (Enter keeps the stored one)" if stored.n8n_api_key else "")
        n8n_key = typer.prompt(question, default="", show_default=False, hide_input=True, err=True).strip()
    n8n_key = n8n_key or stored.n8n_api_key
    if not n8n_key:
        raise Invalid("runcap needs an API key for n8n. Make one in Settings > n8n API, and set N8N_API_KEY.")
    if not (n8n_key.isascii() and n8n_key.isprintable()):
        raise Invalid("n8n's API key has a character that no key has. Copy it again.")
    alert_webhook = alert_webhook_from_shell(stored.alert_webhook)
    launch_secret = os.environ.get("N8N_WEBHOOK_SECRET") or stored.webhook_secret or token_urlsafe(32)
    return stored.model_copy(
        update={
            "n8n_api_key": n8n_key,
            "n8n_headers": headers_from_shell(stored.n8n_headers),
            "webhook_secret": launch_secret,
            "alert_webhook": alert_webhook,
        }
    )


def _make_keys(app: "Services") -> dict[str, str]:
    """Always an operator key, since this is the way back in. The others, which n8n holds, only if missing."""
    from runcap.usecases import access

    existing = app.settings.all_keys()
    names, scopes = {key.name for key in existing}, {key.scope for key in existing} - {"operator"}

    def make(scope: "Scope") -> str:
        candidates = (scope if number == 1 else f"{scope}-{number}" for number in count(1))
        return access.create_key(app, next(name for name in candidates if name not in names), scope)[1]

    wanted: tuple[Scope, ...] = ("machine", "gate", "operator")
    return {scope: make(scope) for scope in wanted if scope not in scopes}


def _gate_base_urls(gate_url: str) -> list[str]:
    from runcap.domain.provider_apis import BUILT_IN_PROVIDERS

    return [
        f"  {provider.name:<10} {provider.n8n_base_url(gate_url)}"
        f"  ({provider.api.credential.title} > {provider.api.credential.url_field})"
        for provider in BUILT_IN_PROVIDERS.values()
    ]


def _instruct(values: dict[str, str | None]) -> None:
    url, gate_url = values["RUNCAP_URL"], values["RUNCAP_GATE_URL"]
    sections = {
        "In your shell": [
            f"  export RUNCAP_URL={url}",
            f"  export RUNCAP_OPERATOR_KEY={values['RUNCAP_OPERATOR_KEY']}",
        ],
        "In n8n, as each model credential's base URL (switch the field to Expression)": (
            _gate_base_urls(gate_url) if gate_url else [f"  {_KEPT}"]
        ),
        "In n8n, in the Circus credential, if you use the Circus nodes": [
            f"  API URL    {url}",
            f"  API key    {values['RUNCAP_MACHINE_KEY'] or _KEPT}",
        ],
        "In n8n, in the JWT credential (HS256) of each webhook that runcap launches": [
            f"  Secret     {values['N8N_WEBHOOK_SECRET']}"
        ],
    }
    say("n8n's key is stored. The keys below are shown only this once.")
    for title, lines in sections.items():
        say("", styled(title, "bold"), *lines)
    say("", f"Next: `runcap init`, `runcap apply`, `runcap doctor`. The console is at {url}/console")
