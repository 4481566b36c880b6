"""Text that comes from workflows, made safe to store."""

import hashlib
import re
from base64 import urlsafe_b64encode
from collections.abc import Mapping

# Error messages quote the URL and the key that failed.
_SECRET = r"\brc[a-z]_[\w-]{20,}|\bsk-[\w-]{16,}|(?<=[?&]key=)[\w-]+"


def clip(text: str, length: int) -> str:
    """At most `length` characters, all of which can be stored."""
    # JavaScript sends half an emoji when a workflow cuts a string, and that is not UTF-8.
    return text[:length].encode(errors="replace").decode()


def redact(text: str) -> str:
    """The text without anything that looks like a key."""
    return re.sub(_SECRET, "[redacted]", text)


def digest(text: str) -> str:
    """64 bits in 11 characters: short enough to keep one per step on the run's record."""
    return urlsafe_b64encode(hashlib.sha256(text.encode(errors="surrogatepass")).digest()[:8])[:11].decode()


def nearest(typed: str, known: Mapping[str, str]) -> str:
    """A sentence that names the closest match, or "". `known` maps each spelling to the words for it."""
    import difflib  # not at the top: /logs loads this module

    folded = {spelling.casefold(): words for spelling, words in known.items()}
    close = difflib.get_close_matches(typed.casefold(), folded, n=1)
    return f" The nearest is {folded[close[0]]}." if close else ""
