"""Gives commands the operator API and n8n's. They are loaded on first use, so that `--help` stays quick."""

import os
import time
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING

from runcap.errors import Invalid

if TYPE_CHECKING:
    from runcap_cli.client import OperatorClient
    from runcap_cli.connect.editor import N8nEditor

LOCAL_ENV_FILE = Path(".runcap/runcap.env")  # where `runcap local` writes them by default
_STACK = ("RUNCAP_URL", "RUNCAP_OPERATOR_KEY")
_N8N = ("N8N_URL", "N8N_API_KEY")


def _from_shell(names: tuple[str, str]) -> tuple[str, str]:
    url, key = (os.environ.get(name, "").strip() for name in names)
    return url, key


def _stack() -> tuple[str, str]:
    if any(_from_shell(_STACK)) or not os.access(LOCAL_ENV_FILE, os.R_OK):
        return _from_shell(_STACK)
    written = dict(line.partition("=")[::2] for line in LOCAL_ENV_FILE.read_text().splitlines())
    url, key = (written.get(name, "") for name in _STACK)
    return url, key


def knows_stack() -> bool:
    """Whether anything says where the stack is."""
    return any(_stack())


def knows_n8n() -> bool:
    """Whether the shell says where n8n is."""
    return any(_from_shell(_N8N))


def api() -> "OperatorClient":
    """The client for RUNCAP_URL and RUNCAP_OPERATOR_KEY, or else for the `runcap local` of this folder."""
    url, key = _stack()
    if not url or not key:
        raise Invalid("Set RUNCAP_URL and RUNCAP_OPERATOR_KEY, as `runcap setup` or `local` printed.")
    return _client(url, key)


@cache
def _client(url: str, key: str) -> "OperatorClient":
    from runcap_cli.client import OperatorClient

    return OperatorClient(url, key)


def n8n_from_shell() -> "N8nEditor":
    """The n8n in N8N_URL, N8N_API_KEY and N8N_HEADERS."""
    import httpx

    from runcap.environment import Environment
    from runcap.n8n.connection import Access, Connection
    from runcap_cli.connect.editor import N8nEditor
    from runcap_cli.shell_secrets import headers_from_shell

    url, key = _from_shell(_N8N)
    if not url or not key:
        raise Invalid("Set N8N_URL (such as http://127.0.0.1:5678) and N8N_API_KEY.")
    if not (key.isascii() and key.isprintable()):
        raise Invalid("N8N_API_KEY has a character that no key has. Copy it again.")
    url, access = Environment.read({"N8N_URL": url}).n8n_url, Access(key, headers_from_shell({}))
    connection = Connection(
        httpx.Client(trust_env=False),
        url,
        access=lambda: access,
        now=lambda: time.time_ns() // 1_000_000,
        sleep=lambda span: time.sleep(span / 1000),
    )
    return N8nEditor(url, connection)
