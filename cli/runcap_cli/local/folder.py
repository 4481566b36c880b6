"""The folder in which `runcap local` keeps everything."""

import fcntl
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path

from runcap.errors import Conflict, Invalid, Unavailable
from runcap_cli.local import database
from runcap_cli.local.database import Database

DATABASE = "runcap.db"
ENV_FILE = "runcap.env"
_LOCK = "runcap.lock"
# What a first start that was cut off can leave, and what a new volume has.
_HARMLESS = {_LOCK, ".gitignore", f"{DATABASE}.new", "lost+found"}


def is_new(folder: Path) -> bool:
    """Whether it has no database yet."""
    return not (folder / DATABASE).exists()


@contextmanager
def opened(folder: Path) -> Iterator[Database]:
    """The folder's database, made if need be, for this process alone."""
    folder.mkdir(mode=0o700, parents=True, exist_ok=True)
    if is_new(folder):
        _refuse_unless_empty(folder)
    folder.chmod(0o700)
    with (folder / _LOCK).open("a") as lock:
        try:
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise Conflict(
                f"Another `runcap local` is using {folder}. Stop it, or give another --data."
            ) from None
        ignore = folder / ".gitignore"
        if not ignore.exists() or not ignore.read_text():
            ignore.write_text("*\n")
        if is_new(folder):
            database.create(folder / DATABASE)
        with closing(Database(folder / DATABASE)) as opened_database:
            yield opened_database


def _refuse_unless_empty(folder: Path) -> None:
    names = {path.name for path in folder.iterdir()} - _HARMLESS
    if names & {ENV_FILE, f"{DATABASE}-wal"}:
        raise Unavailable(
            f"{folder} has lost its {DATABASE}. Restore it, or move the folder away to begin again."
        )
    if names:
        # It would be hidden from git and from other users.
        raise Invalid(f"{folder} has other files in it. Give --data a folder that is new, or runcap's own.")


def write_privately(path: Path, text: str) -> None:
    """Whoever waits for the file never reads half of it, and only its owner may read it at all."""
    unfinished = path.with_name(f".{path.name}.partial")
    unfinished.unlink(missing_ok=True)
    unfinished.touch(mode=0o600)
    unfinished.write_text(text)
    unfinished.replace(path)
