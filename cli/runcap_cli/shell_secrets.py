"""The optional secrets that `runcap setup` and `runcap local` both take from the shell."""

import json
import os
import re
from contextlib import suppress

from runcap.errors import Invalid


def alert_webhook_from_shell(stored: str) -> str:
    """The URL that alerts are posted to. Unset keeps the stored one."""
    url = os.environ.get("RUNCAP_ALERT_WEBHOOK", stored).strip()
    if url and not url.startswith(("http://", "https://")):
        raise Invalid("RUNCAP_ALERT_WEBHOOK must be a URL, or empty for none.")
    return url


def headers_from_shell(stored: dict[str, str]) -> dict[str, str]:
    """What a proxy in front of n8n needs with each request. Unset keeps the stored ones."""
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
