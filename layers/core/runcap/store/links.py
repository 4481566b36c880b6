"""Which run each of n8n's execution ids belongs to."""

from collections.abc import Iterable

from runcap.domain.executions import ExecutionLink
from runcap.store.table import Table, document
from runcap.store.writes import (
    ABSENT,
    ItemKey,
    any_of,
    equals,
)


def link_key(execution_id: str) -> ItemKey:
    """The key of an execution's link."""
    return f"EXECUTION#{execution_id}", "LINK"


class Links:
    """One link for each execution that runcap has met."""

    def __init__(self, table: Table) -> None:
        self._table = table

    def get(self, execution_id: str) -> ExecutionLink | None:
        """The link stored under this id."""
        item = self._table.get(link_key(execution_id))
        return ExecutionLink.model_validate_json(item["doc"]) if item else None

    def get_many(self, execution_ids: Iterable[str]) -> dict[str, ExecutionLink]:
        """The links that exist, by execution id."""
        items = self._table.get_many(link_key(execution_id) for execution_id in execution_ids)
        return {link.id: link for link in (ExecutionLink.model_validate_json(item["doc"]) for item in items)}

    def replace(self, old: ExecutionLink | None, new: ExecutionLink, expires: int) -> bool:
        """False when another writer has changed the link since `old` was read."""
        item = {"doc": document(new), "run_id": new.run, "expires": expires}
        condition = any_of(ABSENT, equals("run_id", old.run)) if old else ABSENT
        applied, existing = self._table.put(link_key(new.id), item, condition)
        return applied or existing["doc"] == item["doc"]
