"""Gives commands the operator API. It is loaded on first use, so that `--help` stays quick."""

import os
from functools import cache
from typing import TYPE_CHECKING

from runcap.errors import Invalid

if TYPE_CHECKING:
    from runcap_cli.client import OperatorClient


def api() -> "OperatorClient":
    """The client for RUNCAP_URL and RUNCAP_OPERATOR_KEY."""
    url, key = (os.environ.get(name, "").strip() for name in ("RUNCAP_URL", "RUNCAP_OPERATOR_KEY"))
    if not url or not key:
        raise Invalid("Set RUNCAP_URL and RUNCAP_OPERATOR_KEY, as `runcap setup` or `local` printed.")
    return _client(url, key)


@cache
def _client(url: str, key: str) -> "OperatorClient":
    from runcap_cli.client import OperatorClient

    return OperatorClient(url, key)
