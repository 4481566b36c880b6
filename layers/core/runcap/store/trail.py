"""A run's audit trail.

An event is first stored on the run's own record, by the write that makes its change, so that no crash can
part the two. It is *filed* afterwards: copied to an item of its own, and taken off the record.
An ended run's record is written no more, so its last few events stay there.
"""

from collections.abc import Collection

from runcap.domain import lifecycle
from runcap.domain.audit import AuditEvent
from runcap.domain.run import Run
from runcap.store.layout import PENDING_ALERT, born, expiry, parts_of, run_key
from runcap.store.table import Table, document
from runcap.store.writes import ABSENT, Change, exists

_PREFIX = "EVENT#"
EVENTS_SEARCHED = 100
MAX_LEFT_ON_AN_ENDED_RUN = 4


def unfiled_entries(run: Run, revision: int) -> set[str]:
    """The run's new events as its record holds them: each is its position in the trail, and its JSON."""
    return {
        f"{born(event.at, f'{revision:06}.{number:03}')} {document(event)}"
        for number, event in enumerate(run.events)
    }


def _parse(entries: Collection[str]) -> dict[str, AuditEvent]:
    parts = (entry.split(" ", 1) for entry in entries)
    return {position: AuditEvent.model_validate_json(doc) for position, doc in sorted(parts)}


def _can_be_long(run: Run) -> bool:
    """Such a run's decisions are also put in an index, where the routine events cannot bury them."""
    return len(run.executions) > 1


def has_unfiled_alert(run: Run) -> bool:
    """Whether the run's record holds an alert that is not on its way yet."""
    return any(event.alert for event in _parse(run.unfiled).values())


def needs_filing(run: Run) -> bool:
    """Whether its record has events that should leave it."""
    if run.closed:
        return len(run.unfiled) > MAX_LEFT_ON_AN_ENDED_RUN or has_unfiled_alert(run)
    return bool(run.unfiled)


def _on_record(run: Run) -> dict[str, AuditEvent]:
    first = lifecycle.first_event(run)
    return _parse(run.unfiled) | ({born(first.at, "0"): first} if first else {})


class Trail:
    """Every run's events, filed or not."""

    def __init__(self, table: Table) -> None:
        self._table = table

    def file(self, run: Run, entries: Collection[str] | None = None) -> None:
        """File these entries, or all that the run has. This is what sends an alert on its way."""
        entries = run.unfiled if entries is None else entries
        for position, event in _parse(entries).items():
            item = {"doc": document(event), "expires": expiry(run, event.at)}
            if event.alert:
                item |= {"phase": PENDING_ALERT, "born": f"{position}.{run.id}"}
            if _can_be_long(run) and not event.is_routine:
                item |= {"workflow_phase": f"decisions#{run.id}", "born": f"{position}.{run.id}"}
            self._table.put((parts_of(run.id), _PREFIX + position), item, ABSENT)
        if entries:
            self._table.update(run_key(run.id), Change(discard={"unfiled": entries}), exists("doc"))

    def file_alerts(self, run: Run) -> None:
        """File the run's events now if one is an alert. The others can wait for the stream."""
        if has_unfiled_alert(run):
            self.file(run)

    def decisions(self, run: Run) -> list[AuditEvent]:
        """The events that are not routine, oldest first."""
        items, last = self._table.page(parts_of(run.id), prefix=_PREFIX, limit=EVENTS_SEARCHED)
        if last:
            listed, _ = self._table.index_page("workflow_phase", f"decisions#{run.id}", limit=EVENTS_SEARCHED)
            items += self._table.get_many((each["pk"], each["sk"]) for each in listed if each["sk"] > last)
        events = {i["sk"].removeprefix(_PREFIX): AuditEvent.model_validate_json(i["doc"]) for i in items}
        return [event for _, event in sorted((events | _parse(run.unfiled)).items()) if not event.is_routine]

    def page(self, run: Run, cursor: str, limit: int) -> tuple[list[AuditEvent], str | None]:
        """A page of the trail, oldest first, and the cursor of the next."""
        after = _PREFIX + cursor if cursor else ""
        items, last = self._table.page(parts_of(run.id), prefix=_PREFIX, after=after, limit=limit)
        events = {i["sk"].removeprefix(_PREFIX): AuditEvent.model_validate_json(i["doc"]) for i in items}
        for position, event in _on_record(run).items():
            is_on_a_later_page = last is not None and _PREFIX + position > last
            if position > cursor and not is_on_a_later_page:
                events[position] = event
        positions = sorted(events)[:limit]
        has_more = last is not None or len(events) > limit
        return [events[position] for position in positions], positions[-1] if has_more else None
