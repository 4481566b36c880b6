"""What runcap has learned of its n8n. The public API does not say, so it is read from how n8n behaves."""

from collections.abc import Iterable
from typing import Literal

from pydantic import BaseModel

from runcap.domain.executions import ExecutionSnapshot
from runcap.domain.units import DAY, HOUR

OLDEST_SUPPORTED = "2.30"
# `old` lacks a filter that runcap can do without. `too_old` has no route to stop an execution.
Age = Literal["supported", "old", "too_old"]
TOO_OLD = f"n8n is too old: its API cannot stop an execution. Upgrade it to {OLDEST_SUPPORTED} or later."

LAPSES_AFTER = 7 * DAY
RELEARNED_AFTER = HOUR


class N8nTraits(BaseModel):
    """Kept in the controls, so that every function has it.

    An execution is *unheld* when the process that answers n8n's API is not the one that started it.
    That happens only in queue mode, and a stop of an unheld job never reaches its worker.
    """

    queue_mode_seen_at: int | None = None
    unheld_jobs_seen_at: int | None = None  # from a webhook processor, or from before main restarted
    age: Age = "supported"
    is_down: bool = False  # at the last sweep

    def in_queue_mode(self, now: int) -> bool:
        """Whether n8n has shown queue mode within the last week."""
        return _within(self.queue_mode_seen_at, LAPSES_AFTER, now)

    def loses_stops(self, now: int) -> bool:
        """Whether n8n has shown an unheld job within the last week."""
        return _within(self.unheld_jobs_seen_at, LAPSES_AFTER, now)

    def would_learn_from(self, unheld: ExecutionSnapshot, now: int) -> bool:
        """Whether this unheld execution shows anything that has not been seen lately."""
        seen_at = self.unheld_jobs_seen_at if _shows_unheld_jobs(unheld) else self.queue_mode_seen_at
        return not _within(seen_at, RELEARNED_AFTER, now)

    def learn(self, unheld: Iterable[ExecutionSnapshot], now: int) -> None:
        """Take in executions that two listings have shown to be unheld."""
        for snapshot in unheld:
            self.queue_mode_seen_at = now
            if _shows_unheld_jobs(snapshot):
                self.unheld_jobs_seen_at = now


def _shows_unheld_jobs(unheld: ExecutionSnapshot) -> bool:
    """A worker itself starts sub-workflows and error workflows, in any queue mode."""
    return not unheld.is_sub_workflow and unheld.mode != "error"


def _within(at: int | None, span: int, now: int) -> bool:
    return at is not None and now - at < span
