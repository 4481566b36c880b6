"""Proves a deployment, with a free call to the gate, a timer in the queue and a record in the stream."""

from functools import partial

import httpx

from runcap.domain.config import Config
from runcap.domain.fields import text_at
from runcap.domain.findings import Finding
from runcap.domain.text import clip
from runcap.domain.timing import Timer
from runcap.domain.units import SECOND
from runcap.services import Services
from runcap.store.probes import PREFIX, Route
from runcap.usecases import access

PATIENCE = 20 * SECOND  # the function has 29 s
SLOW = 10 * SECOND  # more than a cold start explains
POLL = SECOND // 5
# What each route carries, the function that it leads to, and the harm if it fails.
_ROUTES: dict[Route, tuple[str, str, str]] = {
    "timer": ("A timer", "the reconciler", "Stops wait for the minute sweep."),
    "stream": ("A record", "the roll-up function", "Reports, alerts and budgets fall behind."),
}


def probe(app: Services) -> list[Finding]:
    """A finding for each of the three."""
    probe_id, sent_at = f"{PREFIX}{app.random.getrandbits(64):x}", app.now()
    app.probes.send(probe_id, sent_at)
    timed = partial(_time_arrival, app, probe_id, sent_at)

    def timer() -> Finding:
        try:
            app.timers.set(probe_id, Timer(sent_at), sent_at)
        except Exception as error:
            fix = "Check the function's way to SQS: in a VPC it needs a NAT gateway."
            return Finding("timer", "failed", f"A timer could not be sent to the queue: {error}", fix)
        return timed("timer")

    return app.in_parallel([partial(_call_the_gate, app), timer, partial(timed, "stream")])


def _time_arrival(app: Services, probe_id: str, sent_at: int, route: Route) -> Finding:
    what, function, harm = _ROUTES[route]
    fix = f"In Lambda, check that the trigger of {function} is enabled and not throttled, and read its log."
    while (arrived_at := app.probes.arrived_at(probe_id, route)) is None:
        if app.now() - sent_at >= PATIENCE:
            text = f"{what} did not reach {function} in {PATIENCE // SECOND} s. {harm}"
            return Finding(route, "failed", text, f"A new stack can need a few minutes. {fix}")
        app.sleep(POLL)
    text = f"{what} reached {function} in {max(0, arrived_at - sent_at) / SECOND:.1f} s."
    return Finding(route, "warning", text, fix) if arrived_at - sent_at > SLOW else Finding(route, "ok", text)


def _provider_in_use(app: Services, config: Config) -> str:
    connected = [key.provider for key in app.settings.all_keys() if key.provider]
    names = (name for name in (*connected, *config.providers) if name in config.all_providers)
    return next((name for name in names if config.all_providers[name].api.name != "http"), "openai")


def _call_the_gate(app: Services) -> Finding:
    """Ask for the list of models, with no key of the provider's. Even a refusal shows the way is open."""
    provider = _provider_in_use(app, app.cache.config())
    key, secret = access.create_key(app, f"doctor-{app.random.getrandbits(32):x}", "gate", provider)
    began_at = app.now()
    try:
        reply = app.http.get(f"{app.env.gate_url}/{secret}/0/{provider}/v1/models", timeout=PATIENCE / SECOND)
    except httpx.HTTPError as error:  # its message can quote the URL
        text = f"The gate gave no answer ({type(error).__name__}), so model calls may be failing."
        return Finding("gate_call", "failed", text, "Read the gate's log. In a VPC, check the NAT gateway.")
    finally:
        app.settings.remove_key(key)
    if "runcap" in reply.headers.get("via", ""):
        seconds = (app.now() - began_at) / SECOND
        return Finding(
            "gate_call", "ok", f"A free call went through the gate to {provider} in {seconds:.1f} s."
        )
    return _failure_of(reply, provider)


def _failure_of(reply: httpx.Response, provider: str) -> Finding:
    try:
        message = text_at(reply.json(), "error.message")
    except ValueError:
        message = None
    if message:
        text = f"The gate did not pass a free call to {provider}. {clip(message, 300)}"
        return Finding("gate_call", "failed", text, "Check the provider's URL, and the gate's way to it.")
    text = f"Lambda answered {reply.status_code} in the gate's place, so model calls are failing."
    fix = (
        "403 is the Function URL's permissions, and 429 its concurrency. For any other, read the gate's log."
    )
    return Finding("gate_call", "failed", text, fix)
