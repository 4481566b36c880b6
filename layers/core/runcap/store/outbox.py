"""Alerts that are waiting to be delivered. An alerting event of a run is in here from its first write."""

from collections.abc import Iterable
from typing import NamedTuple

from runcap.domain.audit import AuditEvent
from runcap.domain.units import DAY
from runcap.store.layout import PENDING_ALERT, born
from runcap.store.table import Table, document
from runcap.store.writes import (
    ABSENT,
    PRESENT,
    Change,
    ItemKey,
    any_of,
    at_most,
)

# Longer than any budget's period, since the record is what keeps an alert from being raised twice.
REMEMBERED = 40 * DAY
MAX_PENDING = 500  # in one delivery; the rest go in the next


class PendingAlert(NamedTuple):
    """An alert, and the channels that have taken it."""

    key: ItemKey
    event: AuditEvent
    sent_to: frozenset[str]


class Outbox:
    """Alerts, until every channel has taken them."""

    def __init__(self, table: Table) -> None:
        self._table = table

    def add(self, name: str, event: AuditEvent) -> None:
        """An alert with a name that has been used is dropped."""
        item = {"doc": document(event), "phase": PENDING_ALERT, "born": born(event.at, name)}
        self._table.put(
            (f"ALERT#{name}", "ALERT"), item | {"expires": (event.at + REMEMBERED) // 1000}, ABSENT
        )

    def pending(self, fresh: Iterable[ItemKey]) -> list[PendingAlert]:
        """`fresh` are those that the index may not show yet."""
        listed, _ = self._table.index_page("phase", PENDING_ALERT, limit=MAX_PENDING)
        items = self._table.get_many([*fresh, *((item["pk"], item["sk"]) for item in listed)])
        return [
            PendingAlert(
                (i["pk"], i["sk"]), AuditEvent.model_validate_json(i["doc"]), frozenset(i.get("sent_to", ()))
            )
            for i in sorted((item for item in items if "phase" in item), key=lambda item: item["born"])
        ]

    def mark_sent(self, key: ItemKey, channel: str) -> None:
        """Record that one channel has taken the alert."""
        self._table.update(key, Change(add={"sent_to": {channel}}), PRESENT)

    def finish(self, key: ItemKey) -> None:
        """Take the alert off the list."""
        self._table.update(key, Change(remove=["phase"]), PRESENT)

    def take_turn(self, name: str, now: int, gap: int) -> bool:
        """True for one caller at most in every `gap`."""
        condition = any_of(ABSENT, at_most("next_at", now))
        return self._table.put(("ALERT_TURNS", name), {"next_at": now + gap}, condition).applied
