"""The first-run page: what to paste into n8n, and whether it has been used."""

import re
from typing import Literal, NamedTuple

from runcap.domain.keys import KEY_NAME
from runcap.domain.wording import NO_ALERT_CHANNEL
from runcap.errors import Conflict, Invalid
from runcap.usecases import access, alerts
from runcap.web.console.directory import directory
from runcap.web.console.replies import HtmlReply, page, redirect
from runcap.web.console.request import HOME, request, router
from runcap.web.http import Problem

_CHANNELS = {"sns": "The SNS topic", "webhook": "The alert webhook"}


class KeyResult(NamedTuple):
    """Of asking for a key: its secret, or why there is none."""

    scope: str
    secret: str | None = None
    mistake: str | None = None


@router.get("/setup")
def show_setup() -> HtmlReply:
    """The steps of connecting n8n."""
    return _setup_page(KeyResult(""))


@router.post("/setup")
def create_key() -> HtmlReply:
    """Answers with the page itself, so that the secret is never in an address or a cookie."""
    form = request().form
    scope: Literal["gate", "machine"] = "gate" if form.get("scope") == "gate" else "machine"
    try:
        if form.get("scope") != scope:
            raise Invalid("The console makes gate and machine keys. `runcap keys create` makes the others.")
        name = form.get("name", "")
        if not re.fullmatch(KEY_NAME, name):
            raise Invalid("Name it with up to 60 letters, digits, spaces and @ . _ -")
        _, secret = access.create_key(request().app, name, scope, form=form.get("form", "")[:32] or None)
    except (Invalid, Conflict) as error:
        return _setup_page(KeyResult(scope, mistake=str(error)), Problem.of(error).status)
    return _setup_page(KeyResult(scope, secret), 201)


@router.post("/keys/<key_id>/revoke")
def revoke_key(key_id: str) -> HtmlReply:
    """Revoke a key."""
    key = access.revoke_key(request().app, key_id)
    return redirect(f"{HOME}/setup#keys", f"Revoked {key.name}. It stops working within 30 seconds.")


def _setup_page(key_result: KeyResult, status: int = 200) -> HtmlReply:
    app = request().app
    return page(
        "setup.html",
        status,
        key_result=key_result,
        form_id=app.random.randbytes(8).hex(),
        listed=directory(app, fresh=True),
        keys=sorted(app.settings.all_keys(), key=lambda key: key.name),
        uses=app.status.key_uses(),
        sends_email=app.topic is not None,
        has_webhook=alerts.has_webhook(app),
        api_url=app.env.api_url,
        gate_url=app.env.gate_url,
        providers=request().config.all_providers.values(),
    )


@router.post("/alerts/test")
def send_test_alert() -> HtmlReply:
    """Send one, and say which channels took it."""
    taken = alerts.send_test(request().app, request().actor)
    said = (
        f"{_CHANNELS.get(c, c)} {'took' if ok else 'did not take'} the test alert." for c, ok in taken.items()
    )
    return redirect(f"{HOME}/setup", " ".join(said) or NO_ALERT_CHANNEL)
