"""The reconciler's timers, kept in SQLite so that they outlast a restart."""

from threading import Event

from runcap.domain.timing import Timer
from runcap_cli.local.database import Database


class SqliteTimers:
    """One look at a run answers all the timers that it had, since the look sets the next."""

    def __init__(self, database: Database) -> None:
        self._database = database
        self.changed = Event()

    def set(self, run_id: str, timer: Timer, now: int) -> None:
        """Set one timer."""
        is_covered = timer.spare and self._database.read("SELECT 1 FROM timers WHERE run = ?", run_id)
        if not is_covered:
            self._database.write("INSERT INTO timers (run, due) VALUES (?, ?)", run_id, timer.at)
            self.changed.set()

    def due(self, now: int) -> list[str]:
        """The runs whose time has come, the longest waiting first."""
        rows = self._database.read("SELECT run FROM timers WHERE due <= ? ORDER BY due", now)
        return list(dict.fromkeys(run_id for (run_id,) in rows))

    def next_after(self, now: int) -> int | None:
        """When the next timer is due."""
        due: int | None = self._database.read("SELECT min(due) FROM timers WHERE due > ?", now)[0][0]
        return due

    def newest(self, run_id: str) -> int:
        """The number of the run's newest timer, to `clear` up to."""
        return self._database.read("SELECT max(number) FROM timers WHERE run = ?", run_id)[0][0] or 0

    def clear(self, run_id: str, up_to: int) -> None:
        """Drop the timers that a look has answered."""
        self._database.write("DELETE FROM timers WHERE run = ? AND number <= ?", run_id, up_to)
