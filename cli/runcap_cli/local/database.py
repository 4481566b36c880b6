"""The SQLite file, and when what is written to it is safe.

A transaction is committed at once, and from then on survives the process. It survives the machine once
`sync` has returned. The server calls that before anything leaves it, so that requests share their syncs.
"""

import os
import sqlite3
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path
from threading import Lock
from typing import Any

from runcap.errors import Invalid, Unavailable
from runcap.store.table import FORMAT

_APPLICATION_ID = int.from_bytes(b"rcap")
_SCHEMA = f"""
PRAGMA application_id = {_APPLICATION_ID};
CREATE TABLE items (
    table_name TEXT NOT NULL, pk TEXT NOT NULL, sk TEXT NOT NULL,
    phase TEXT, workflow_phase TEXT, born TEXT, expires INTEGER,
    item TEXT NOT NULL,
    PRIMARY KEY (table_name, pk, sk)
);
CREATE INDEX by_phase ON items (table_name, phase, born) WHERE phase IS NOT NULL;
CREATE INDEX by_workflow_phase ON items (table_name, workflow_phase, born) WHERE workflow_phase IS NOT NULL;
CREATE INDEX by_expiry ON items (expires) WHERE expires IS NOT NULL;
CREATE TABLE changes (number INTEGER PRIMARY KEY, item TEXT NOT NULL);
CREATE TABLE timers (number INTEGER PRIMARY KEY AUTOINCREMENT, run TEXT NOT NULL, due INTEGER NOT NULL);
CREATE INDEX timers_by_due ON timers (due);
CREATE INDEX timers_by_run ON timers (run);
CREATE TABLE notes (name TEXT PRIMARY KEY, text TEXT NOT NULL);
"""
_SETTINGS = f"""
PRAGMA journal_mode = WAL;
PRAGMA synchronous = NORMAL;
PRAGMA wal_autocheckpoint = 4000;
PRAGMA user_version = {FORMAT};
"""
_RESTORE = "Nothing was changed. Restore it from a backup, or move its folder away to begin again."


def create(path: Path) -> None:
    """Make an empty database. It gets its name only once it is whole."""
    unfinished = path.with_name(f"{path.name}.new")
    unfinished.unlink(missing_ok=True)
    unfinished.touch(mode=0o600)
    with _translated(path), closing(sqlite3.connect(unfinished)) as connection:
        connection.executescript(f"PRAGMA journal_mode = MEMORY; BEGIN; {_SCHEMA} COMMIT;")
    unfinished.replace(path)


@contextmanager
def _translated(path: Path) -> Iterator[None]:
    try:
        yield
    except sqlite3.Error as error:
        raise _explained(path, error) from error


def _explained(path: Path, error: sqlite3.Error) -> Unavailable:
    code = getattr(error, "sqlite_errorname", "")
    if code == "SQLITE_FULL" or code.startswith("SQLITE_IOERR"):
        cause = "is full" if code == "SQLITE_FULL" else "is full or failing"
        return Unavailable(f"The disk that holds {path} {cause}. What was stored before is safe.")
    if code == "SQLITE_NOTADB" or code.startswith("SQLITE_CORRUPT"):
        return Unavailable(f"{path} is damaged. {_RESTORE}")
    return Unavailable(f"{path} cannot be used: {error}.")


class Database:
    """One connection, which threads take turns on. Failures are raised as `Unavailable`."""

    def __init__(self, path: Path) -> None:
        self._path, self._turn, self._sync_turn = path, Lock(), Lock()
        self._committed = self._synced = 0
        self._sync_has_failed = False
        with _translated(path):
            self._check()
            self._connection = sqlite3.connect(path, isolation_level=None, check_same_thread=False)
            self._connection.executescript(_SETTINGS)
        self._log = os.open(f"{path}-wal", os.O_RDWR)
        folder = os.open(path.parent, os.O_RDONLY)
        os.fsync(folder)  # so that both files' names are safe too
        os.close(folder)

    def _check(self) -> None:
        """Read only, so that a file which is refused is left as it was."""
        with closing(sqlite3.connect(f"{self._path.resolve().as_uri()}?mode=ro", uri=True)) as connection:

            def pragma(name: str) -> Any:
                return connection.execute(f"PRAGMA {name}").fetchone()[0]

            if pragma("application_id") != _APPLICATION_ID:
                raise Unavailable(f"{self._path} is damaged, or is not runcap's. {_RESTORE}")
            if pragma("user_version") > FORMAT:
                raise Invalid(
                    f"{self._path} was written by a later release of runcap. Install that release again."
                )
            if pragma("quick_check(1)") != "ok":
                raise Unavailable(f"{self._path} is damaged. {_RESTORE}")

    def read(self, statement: str, *values: object) -> list[Any]:
        """The rows of one query."""
        with self._turn, _translated(self._path):
            return self._connection.execute(statement, values).fetchall()

    @contextmanager
    def transaction(self) -> Iterator[sqlite3.Connection]:
        """All that is done with the connection is committed, or with an error none of it."""
        connection = self._connection
        with self._turn, _translated(self._path):
            changes_before = connection.total_changes
            connection.execute("BEGIN IMMEDIATE")
            with connection:
                yield connection
            self._committed += connection.total_changes != changes_before

    def write(self, statement: str, *values: object) -> int:
        """Run one statement, and return how many rows it changed."""
        with self.transaction() as connection:
            return connection.execute(statement, values).rowcount

    def sync(self) -> None:
        """Return once all that has been committed so far is on the disk."""
        wanted = self._committed
        if self._synced >= wanted:
            return
        with self._sync_turn:
            if self._synced < wanted:
                self._flush_log()

    def _flush_log(self) -> None:
        covered = self._committed
        try:
            # After one failure the system may drop what it could not write, and report the next as a success.
            if not self._sync_has_failed:
                getattr(os, "fdatasync", os.fsync)(self._log)
                self._synced = covered
                return
        except OSError:
            self._sync_has_failed = True
        raise Unavailable(
            f"The disk that holds {self._path} has failed a write. Check it, and restart runcap."
        )

    def note(self, name: str) -> str | None:
        """A text that the server keeps for itself."""
        rows = self.read("SELECT text FROM notes WHERE name = ?", name)
        return rows[0][0] if rows else None

    def keep_note(self, name: str, text: str) -> None:
        """Keep such a text."""
        self.write("REPLACE INTO notes VALUES (?, ?)", name, text)

    def close(self) -> None:
        """Close it. The last to do so leaves everything in the one file."""
        with self._turn, self._sync_turn:
            self._connection.close()
            os.close(self._log)
            self._synced = self._committed
