"""A `Table` on SQLite, with a record of its changes in place of DynamoDB's stream."""

import sqlite3
from collections.abc import Callable, Iterable, Sequence

from pydantic_core import from_json, to_json

from runcap.errors import Unstorable
from runcap.store.table import MAX_TRANSACTION_WRITES, Index, Page, Table, WriteResult, readable
from runcap.store.writes import Item, ItemKey, Put, Write
from runcap_cli.local import items
from runcap_cli.local.database import Database

MAX_TRANSACTION_BYTES = 4 * 1024 * 1024
PURGED_AT_ONCE = 500  # in one transaction, which every other write waits for
_ONE_ITEM = "table_name = ? AND pk = ? AND sk = ?"
_INDEXED = ("phase", "workflow_phase", "born", "expires")
_LAST_CHARACTER = chr(0x10FFFF)


def _parse(text: str) -> Item:
    return readable(from_json(text))


class SqliteTable(Table):
    """A change that leaves an item `is_of_interest` is recorded in the transaction that makes it."""

    def __init__(
        self,
        database: Database,
        name: str,
        sleep: Callable[[int], None],
        is_of_interest: Callable[[Item], bool] = lambda item: False,
    ) -> None:
        super().__init__(sleep)
        self._database, self._name, self._is_of_interest = database, name, is_of_interest

    def get(self, key: ItemKey) -> Item:
        """The item, or an empty one."""
        items.check_key(key)
        rows = self._database.read(f"SELECT item FROM items WHERE {_ONE_ITEM}", self._name, *key)
        return _parse(rows[0][0]) if rows else {}

    def get_many(self, keys: Iterable[ItemKey]) -> list[Item]:
        """The items that exist, in no order."""
        return [item for item in map(self.get, dict.fromkeys(keys)) if item]

    def page(self, partition: str, *, prefix: str = "", after: str = "", limit: int = 1000) -> Page:
        """A partition's items, in the order of their sort keys."""
        items.check_key((partition, after or prefix or "any"))
        rows = self._database.read(
            "SELECT sk, item FROM items WHERE table_name = ? AND pk = ? AND sk >= ? AND sk != ? AND sk < ?"
            " ORDER BY sk LIMIT ?",
            *(self._name, partition, max(prefix, after), after, prefix + _LAST_CHARACTER, limit),
        )
        return Page([_parse(text) for _, text in rows], rows[-1][0] if len(rows) == limit else None)

    def last_items(self, partition: str, prefix: str, limit: int) -> list[Item]:
        """The last of a partition's items that have this prefix, in the order of their sort keys."""
        rows = self._database.read(
            "SELECT item FROM items WHERE table_name = ? AND pk = ? AND sk >= ? AND sk < ?"
            " ORDER BY sk DESC LIMIT ?",
            *(self._name, partition, prefix, prefix + _LAST_CHARACTER, limit),
        )
        return [_parse(text) for (text,) in reversed(rows)]

    def index_page(self, index: Index, value: str, *, before: str = "", limit: int = 1000) -> Page:
        """The keys and `born` of the items that have this value, newest first."""
        items.check_key((value, before or "any"))
        rows = self._database.read(
            f"SELECT pk, sk, born FROM items WHERE table_name = ? AND {index} = ? AND born < ?"
            " ORDER BY born DESC LIMIT ?",
            *(self._name, value, before or _LAST_CHARACTER, limit),
        )
        entries = [{"pk": pk, "sk": sk, "born": born, index: value} for pk, sk, born in rows]
        return Page(entries, rows[-1][2] if len(rows) == limit else None)

    def write(self, write: Write) -> WriteResult:
        """Make one write, if its condition holds."""
        items.check_write(write)
        with self._database.transaction() as connection:
            old = self._read(connection, write.key)
            if not items.holds(write.condition, old):
                return WriteResult(False, readable(old))
            new = items.after(write, old)
            self._save(connection, old, new)
        return WriteResult(True, {} if isinstance(write, Put) else readable(new))

    def transact(self, writes: Sequence[Write]) -> list[int]:
        """Make all the writes or none. Return the positions of those whose condition failed."""
        if not 0 < len(writes) <= MAX_TRANSACTION_WRITES or len({each.key for each in writes}) < len(writes):
            raise Unstorable(
                f"A transaction takes 1 to {MAX_TRANSACTION_WRITES} writes, each to another item."
            )
        for write in writes:
            items.check_write(write)
        with self._database.transaction() as connection:
            pairs = [(write, self._read(connection, write.key)) for write in writes]
            failed = [i for i, (write, old) in enumerate(pairs) if not items.holds(write.condition, old)]
            if not failed:
                size = sum(self._save(connection, old, items.after(write, old)) for write, old in pairs)
                if size > MAX_TRANSACTION_BYTES:
                    raise Unstorable(f"A transaction is over {MAX_TRANSACTION_BYTES:,} bytes.")
        return failed

    def delete(self, key: ItemKey) -> None:
        """Remove the item, if there is one."""
        items.check_key(key)
        self._database.write(f"DELETE FROM items WHERE {_ONE_ITEM}", self._name, *key)

    def _read(self, connection: sqlite3.Connection, key: ItemKey) -> Item:
        row = connection.execute(f"SELECT item FROM items WHERE {_ONE_ITEM}", (self._name, *key)).fetchone()
        return from_json(row[0]) if row else {}

    def _save(self, connection: sqlite3.Connection, old: Item, new: Item) -> int:
        """Store the item, and return its length."""
        items.check_item(new)
        text, key = to_json(new).decode(), (self._name, new["pk"], new["sk"])
        if new == old:
            return len(text)
        indexed = [new.get(name) for name in _INDEXED]
        if old and indexed == [old.get(name) for name in _INDEXED]:  # then no index has to be written
            connection.execute(f"UPDATE items SET item = ? WHERE {_ONE_ITEM}", (text, *key))
        else:
            connection.execute("REPLACE INTO items VALUES (?, ?, ?, ?, ?, ?, ?, ?)", (*key, *indexed, text))
        if self._is_of_interest(new):
            connection.execute("INSERT INTO changes (item) VALUES (?)", (text,))
        return len(text)


def take_changes(database: Database, limit: int, act: Callable[[list[Item]], None]) -> int:
    """Act on the oldest changes, and return how many. They are kept until `act` has returned."""
    rows = database.read("SELECT number, item FROM changes ORDER BY number LIMIT ?", limit)
    if rows:
        act([_parse(text) for _, text in rows])
        database.write("DELETE FROM changes WHERE number <= ?", rows[-1][0])
    return len(rows)


def purge(database: Database, now: int) -> None:
    """Delete the items that have expired."""
    statement = "DELETE FROM items WHERE rowid IN (SELECT rowid FROM items WHERE expires < ? LIMIT ?)"
    while database.write(statement, now // 1000, PURGED_AT_ONCE):
        pass
