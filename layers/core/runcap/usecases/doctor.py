"""`runcap doctor`: the rules of `health`, the checks that need a call of their own, and what has passed."""

from collections.abc import Iterator

from runcap.domain.config import Config
from runcap.domain.findings import Finding
from runcap.domain.n8n_traits import OLDEST_SUPPORTED
from runcap.domain.periods import local_day
from runcap.domain.run import LIVE_STATES
from runcap.domain.units import SECOND
from runcap.domain.wording import STORE_N8N_KEY
from runcap.domain.workflow_status import WorkflowStatus
from runcap.errors import N8nUnknown
from runcap.services import Services
from runcap.usecases import alerts, budgets, health, n8n_health, n8n_traits, reports, run_queries, workflows

N8N_PATIENCE = 24 * SECOND  # in all, since the function has 29 s
PROBE_PATIENCE = 10 * SECOND
_NEED_N8N = ("version", "workflows", "protection", "children")


def diagnose(app: Services) -> list[Finding]:
    """Run every check that the functions can. Each has at least one finding, if only that it passed."""
    config, now = app.cache.config(), app.now()
    about_n8n, listed = _ask_n8n(app)
    recent = reports.report(app, ["model"], local_day(now, config.time_zone) - health.RECENT_SPEND)
    facts = health.Facts(
        now=now,
        config=config,
        # The key may have been replaced since the last sweep.
        sweep=app.status.last_sweep().model_copy(
            update={"n8n_key_expires_at": app.n8n.connection.key_expires_at()}
        ),
        n8n=app.cache.controls().n8n,
        newest_live_runs=run_queries.list_runs(app, run_queries.RunFilter(LIVE_STATES), limit=10)[0],
        budgets=budgets.statuses(app, config),
        recent_spend=[(name, spend) for (name,), spend in recent.rows],
        workflows=listed,
    )
    return [*about_n8n, *_with_passes(facts), _alerts(app, config), *_pauses(app)]


def _with_passes(facts: health.Facts) -> Iterator[Finding]:
    passes = {
        "version": f"n8n's API can do all that runcap needs of {OLDEST_SUPPORTED} or later.",
        "queue_mode": n8n_health.mode_text(facts.n8n, facts.now),
        "key_expiry": "n8n's API key does not expire in the next two weeks.",
        "workflows": "Each configured workflow is in n8n.",
        "protection": "Each workflow that spends has a cost limit, and all its paid nodes are metered.",
        "children": "No parent overrides a child's limits.",
        "prices": "Each model in use has a price.",
        "sweep": health.last_sweep_text(facts.sweep, facts.now),
        "budget": "A budget covers everything.",
    }
    found = health.findings(facts)
    for check, text in passes.items():
        if facts.workflows is None and check in _NEED_N8N:
            fix = "Fix n8n's failure above, and run this again."
            yield Finding(check, "not_checked", "It needs n8n to list its workflows.", fix)
        else:
            yield from [each for each in found if each.check == check] or [Finding(check, "ok", text)]


def _ask_n8n(app: Services) -> tuple[list[Finding], dict[str, WorkflowStatus] | None]:
    url, listed, began_at = app.env.n8n_url, None, app.now()
    try:
        n8n = app.n8n.within(PROBE_PATIENCE)
        missing, shows_credentials = n8n.missing_scopes(), n8n.credential_changes() is not None
        if "execution:list" not in missing:
            n8n_traits.record_age(app, n8n.age())
            n8n_traits.look_for_queue_mode(app)
        if "workflow:list" not in missing:
            listed = workflows.survey(app, began_at + N8N_PATIENCE - app.now()).statuses()
    except N8nUnknown as error:
        return [
            Finding("n8n", "failed", f"The functions get no usable answer from {url}.", str(error)),
            Finding("scopes", "not_checked", "It needs an answer from n8n.", "Fix n8n's failure above."),
        ], None
    scopes = Finding("scopes", "ok", "n8n's key has each scope that runcap needs.")
    if not shows_credentials:
        text = "n8n does not list its credentials, so no workflow that uses one can read as protected."
        scopes = Finding("scopes", "warning", text, "Give n8n's key the scope credential:list.")
    if missing:
        fix = f"Give the key these scopes in n8n, or store another key {STORE_N8N_KEY}."
        scopes = Finding("scopes", "failed", f"n8n's key lacks {', '.join(missing)}.", fix)
    return [Finding("n8n", "ok", f"The functions reach n8n at {url}."), scopes], listed


def _alerts(app: Services, config: Config) -> Finding:
    if app.topic is None:
        if alerts.has_webhook(app):
            return Finding("alerts", "ok", "Alerts go to the webhook.")
        fix = "Set RUNCAP_ALERT_WEBHOOK, and start `runcap local` again. It sends no email."
        return Finding("alerts", "warning", "There is no channel for alerts, so they are only logged.", fix)
    subscribers, email = app.topic.subscribers(), config.alerts.email
    if email and not subscribers.get(email):
        fix = "Follow the link in the email from AWS within two days. `runcap apply` sends another."
        return Finding("alerts", "warning", f"{email} has not confirmed its subscription.", fix)
    addresses = [address for address, confirmed in subscribers.items() if confirmed]
    if addresses:
        return Finding("alerts", "ok", f"Alerts and alarms go to {', '.join(addresses)}.")
    # An alarm is sent by CloudWatch, which knows nothing of the alert webhook.
    text = "There is no alert address, so nobody would hear of an alarm."
    return Finding("alerts", "warning", text, "Set `alerts: {email: ...}` in runcap.yaml.")


def _pauses(app: Services) -> list[Finding]:
    fix = "`runcap resume`, with the same --workflow or --client, lifts it."
    return [Finding("pauses", "warning", pause.text, fix) for pause in app.status.controls().pauses]
