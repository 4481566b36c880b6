"""Work that a provider goes on with after its reply, and that is charged when a poll shows its end."""

from runcap.domain.held_call import HeldCall
from runcap.domain.text import digest
from runcap.domain.units import DAY
from runcap.store.table import Table, document
from runcap.store.writes import PRESENT, Change, ItemKey


def _key(provider: str, job: str) -> ItemKey:
    return f"JOB#{digest(f'{provider}/{job}')}", "JOB"


class Jobs:
    """By the provider's own id."""

    def __init__(self, table: Table) -> None:
        self._table = table

    def keep(self, provider: str, job: str, call: HeldCall) -> None:
        """Remember the call that started the job."""
        self._table.put(_key(provider, job), {"doc": document(call), "expires": (call.step.at + DAY) // 1000})

    def get(self, provider: str, job: str) -> HeldCall | None:
        """The call that started the job, until that is forgotten."""
        item = self._table.get(_key(provider, job))
        return HeldCall.model_validate_json(item["doc"]) if "doc" in item else None

    def forget(self, provider: str, job: str) -> None:
        """Once it has been charged. The gate may delete nothing, so the record is left to expire."""
        self._table.update(_key(provider, job), Change(remove=["doc"]), PRESENT)
