"""What operators set: the configuration, keys and console sessions.

They have a table of their own, which the functions that face workflows can only read.
"""

import json
from typing import NamedTuple

from runcap.domain.config import Config
from runcap.domain.keys import AccessKey
from runcap.errors import Conflict, TooLarge
from runcap.store.table import Table, document
from runcap.store.writes import (
    ABSENT,
    any_of,
    equals,
)

MAX_CONFIG_BYTES = 350_000
_CONFIG = ("CONFIG", "CONFIG")


class StoredConfig(NamedTuple):
    """The configuration, with what guards it against a lost edit."""

    config: Config
    revision: int
    edited: dict[str, str]  # who changed each place from the console, since a file was last applied


class Settings:
    """The settings table."""

    def __init__(self, table: Table) -> None:
        self._table = table

    def config(self) -> StoredConfig:
        """The stored configuration, which is empty in a new stack."""
        item = self._table.get(_CONFIG)
        config = Config.model_validate_json(item.get("doc", "{}"))
        return StoredConfig(config, item.get("rev", 0), json.loads(item.get("edited", "{}")))

    def save_config(self, new: StoredConfig) -> None:
        """Store it, unless another revision came first."""
        doc, edited = json.dumps(new.config.written(), ensure_ascii=False), json.dumps(new.edited)
        if len(doc.encode()) + len(edited) > MAX_CONFIG_BYTES:
            raise TooLarge(f"The configuration is over {MAX_CONFIG_BYTES:,} bytes.")
        item = {"doc": doc, "edited": edited, "rev": new.revision}
        applied, existing = self._table.put(_CONFIG, item, any_of(ABSENT, equals("rev", new.revision - 1)))
        if not applied and (existing["doc"], existing["rev"]) != (doc, new.revision):
            raise Conflict("The configuration has changed since it was read. Read it again.")

    def key(self, key_hash: str) -> AccessKey | None:
        """The key with this hash."""
        item = self._table.get(("KEYS", key_hash))
        return AccessKey.model_validate_json(item["doc"]) if item else None

    def all_keys(self) -> list[AccessKey]:
        """Every key."""
        return [AccessKey.model_validate_json(item["doc"]) for item in self._table.all("KEYS")]

    def add_key(self, key: AccessKey) -> None:
        """Store a key's hash."""
        self._table.put(("KEYS", key.hash), {"doc": document(key)})

    def remove_key(self, key: AccessKey) -> None:
        """Revoke a key, and with it its sessions."""
        self._table.delete(("KEYS", key.hash))

    def add_session(self, session_hash: str, key: AccessKey, until: int) -> None:
        """Store a console session."""
        self._table.put(
            (f"SESSION#{session_hash}", "SESSION"), {"key_hash": key.hash, "expires": until // 1000}
        )

    def session_key_hash(self, session_hash: str, now: int) -> str | None:
        """The key that a session was opened with, until the session expires."""
        item = self._table.get((f"SESSION#{session_hash}", "SESSION"))
        return item["key_hash"] if item and item["expires"] > now // 1000 else None

    def remove_session(self, session_hash: str) -> None:
        """End a session."""
        self._table.delete((f"SESSION#{session_hash}", "SESSION"))
