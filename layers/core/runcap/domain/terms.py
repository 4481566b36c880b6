"""The settings that a run takes from the configuration when it begins, and keeps to its end."""

from typing import Self

from pydantic import BaseModel

from runcap.domain.config import Entry
from runcap.domain.units import DAY, MINUTE, SECOND


class Terms(BaseModel):
    """A run's own copy of its limits and waits. A field that `Entry` also has is copied from there."""

    max_cost: int | None = None
    max_time: int | None = None
    observe: bool = False
    client: str | None = None
    keep_payloads: bool = False
    # The usual values, which a record leaves out. They are part of the stored format, so they never change.
    grace: int = 30 * SECOND
    settle: int = 5 * SECOND
    long_settle: int = 5 * MINUTE
    retention: int = 30 * DAY

    @classmethod
    def of(cls, entry: Entry, retention: int) -> Self:
        """Copy a workflow's entry."""
        shared_names = cls.model_fields.keys() & Entry.model_fields.keys()
        shared = {name: getattr(entry, name) for name in shared_names}
        return cls(**shared, observe=entry.mode == "observe", retention=retention)
