"""Delivers alerts. It runs in a function of its own, so that it never delays a stop."""

from collections import defaultdict
from collections.abc import Callable, Iterable
from functools import partial

from runcap.channels import Message, post_to_webhook
from runcap.domain.audit import AuditEvent
from runcap.domain.units import DAY, SECOND
from runcap.errors import N8nUnknown
from runcap.services import Services
from runcap.store.writes import ItemKey
from runcap.telemetry import logger

# The first alert of a kind goes at once. Those that follow wait for the next minute's summary.
GAP = 50 * SECOND
GIVE_UP_AFTER = DAY
SUMMARY_LINES = 5
# The title of each kind of alert, and the console page that a summary of it links to.
_KINDS = {
    "breach": ("Run stopped at its limit", "runs"),
    "stop_requested": ("Run stopped", "runs"),
    "would_stop": ("Run would have been stopped", "runs"),
    "stop_unconfirmed": ("n8n has not confirmed a stop", "runs?state=stopping"),
    "stop_withheld": ("n8n cannot stop a run", "runs?state=stopping"),
    "end_unconfirmed": ("n8n cannot confirm a run's end", "runs?state=live"),
    "allowance_spent": ("Shared allowance used up", ""),
    "n8n_key_expiring": ("n8n's API key is about to expire", ""),
    "late_activity": ("Activity after a run's end", "runs?state=stopping"),
    "n8n_unknown": ("n8n gives no answer about a run", ""),
    "n8n_unreachable": ("n8n is unreachable", ""),
    "estimated": ("Estimated price", "reports"),
    "unpriced": ("Unpriced step", "reports"),
    "unpriceable": ("Call refused for want of a price", "runs"),
    "not_rolled_up": ("Step missing from reports", "reports"),
    "budget_50": ("Budget at 50%", "budgets"),
    "budget_80": ("Budget at 80%", "budgets"),
    "budget_100": ("Budget spent", "budgets"),
    "end_user_spent": ("An end user's allowance is spent", "budgets"),
    "protection_lost": ("Workflow no longer protected", "workflows"),
    "unprotected_workflow": ("New workflow is not protected", "workflows"),
    "recalculated": ("Spend recalculated", "reports"),
    "test": ("Test alert", ""),
}
_OTHER_KIND = ("Alert", "")


def deliver(app: Services, fresh: Iterable[ItemKey] = ()) -> None:
    """Send what is waiting, as one message of each kind to each channel. Each alert is also logged."""
    pending = app.outbox.pending(fresh)
    if not pending:
        return
    channels, now = _channels(app), app.now()
    owed = {alert.key: channels.keys() - alert.sent_to for alert in pending}
    for channel, send in channels.items():
        kinds = defaultdict(list)
        for alert in pending:
            if channel in owed[alert.key]:
                kinds[alert.event.kind].append(alert)
        for kind, alerts in kinds.items():
            if not app.outbox.take_turn(f"{channel}.{kind}", now, GAP):
                continue
            if not send(_message(app, [alert.event for alert in alerts])):
                logger().warning("An alert was not delivered, and will be tried again", channel=channel)
                break
            for alert in alerts:
                owed[alert.key].discard(channel)
                if owed[alert.key]:
                    app.outbox.mark_sent(alert.key, channel)
    for alert in pending:
        if not owed[alert.key] or alert.event.at < now - GIVE_UP_AFTER:
            app.outbox.finish(alert.key)
            logger().warning(_title(alert.event), alert=_line(alert.event))


def send_test(app: Services, actor: str) -> dict[str, bool]:
    """Whether each channel took it."""
    event = AuditEvent(
        at=app.now(), kind="test", actor=actor, text=f"{actor} sent this to check that alerts arrive."
    )
    return {channel: send(_message(app, [event])) for channel, send in _channels(app).items()}


def has_webhook(app: Services) -> bool:
    """Whether a webhook is known to be set."""
    try:
        return bool(app.cache.secrets().alert_webhook)
    except N8nUnknown:
        return False


def _channels(app: Services) -> dict[str, Callable[[Message], bool]]:
    channels: dict[str, Callable[[Message], bool]] = {"sns": app.topic.send} if app.topic else {}
    try:
        url = app.cache.secrets().alert_webhook
        if url:
            channels["webhook"] = partial(post_to_webhook, app.http, url)
    except N8nUnknown:
        # The secret cannot be read. SNS can say so now, and a webhook may be owed the alert later.
        channels["webhook"] = lambda message: False
    return channels


def _message(app: Services, events: list[AuditEvent]) -> Message:
    title, page = _KINDS.get(events[0].kind, _OTHER_KIND)
    lines = [_line(event) for event in events[:SUMMARY_LINES]]
    if len(events) > SUMMARY_LINES:
        lines.append(f"And {len(events) - SUMMARY_LINES} more.")
    if len(events) > 1:
        title += f" ({len(events)} times)"
    elif events[0].run:
        page = f"runs/{events[0].run}"
    link = f"{app.env.api_url}/console/{page}".rstrip("/")
    return Message(f"runcap: {title}", "\n".join(lines), link)


def _title(event: AuditEvent) -> str:
    return _KINDS.get(event.kind, _OTHER_KIND)[0]


def _line(event: AuditEvent) -> str:
    """One line, so that a workflow's text cannot pass for another alert."""
    text = " ".join(event.text.split())
    return f"Run {event.run}: {text}" if event.run else text
