"""Raises an alert that belongs to no run's trail. `alerts` delivers it."""

from runcap.domain.audit import AuditEvent
from runcap.services import Services


def alert_once(app: Services, name: str, event: AuditEvent) -> None:
    """Raise the alert, unless one of this name has been."""
    app.cache.write_once(name, lambda: app.outbox.add(name, event))
