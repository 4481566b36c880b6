"""Reads `N8N_HEADERS`: what an access proxy in front of n8n needs with each request."""

import json
import os
import re
from contextlib import suppress

from runcap.errors import Invalid


def headers_from_shell(stored: dict[str, str]) -> dict[str, str]:
    """The variable's headers. Unset keeps the stored ones, and empty removes them."""
    text = os.environ.get("N8N_HEADERS")
    if text is None:
        return stored
    # No error quotes the variable, since its values are secrets.
    with suppress(ValueError):
        headers = json.loads(text.strip() or "{}")
        if isinstance(headers, dict) and all(_is_a_header(*pair) for pair in headers.items()):
            return {name: value.strip() for name, value in headers.items()}
    raise Invalid('N8N_HEADERS must be a JSON object of header names and texts, such as {"X-Token": "abc"}.')


def _is_a_header(name: str, value: object) -> bool:
    is_plain_text = isinstance(value, str) and value.isascii() and value.strip().isprintable()
    return is_plain_text and re.fullmatch(r"[A-Za-z0-9_-]+", name) is not None
