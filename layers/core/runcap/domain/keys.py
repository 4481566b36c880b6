"""Keys are 256 random bits behind a prefix that names the scope. Only their hashes are stored."""

import hashlib
from base64 import urlsafe_b64encode
from random import Random
from typing import Literal

from pydantic import BaseModel

Scope = Literal["machine", "gate", "operator", "viewer"]
KEY_NAME = r"[A-Za-z0-9][A-Za-z0-9 @._-]{0,59}"
RUN_TOKEN_PREFIX = "rcr_"
GATE_KEY = r"rcg_[A-Za-z0-9_-]{43}"
_ID_LENGTH = 12


class AccessKey(BaseModel):
    """What is stored of a key."""

    hash: str
    name: str
    scope: Scope
    created_at: int
    provider: str | None = None  # the only one that a gate key is good for
    form: str | None = None  # the console's form that made it

    @property
    def id(self) -> str:
        """A short name for it that gives nothing away."""
        return self.hash[:_ID_LENGTH]


def mint(kind: Scope | Literal["run", "session"], random: Random) -> str:
    """A new secret."""
    return f"rc{kind[0]}_{urlsafe_b64encode(random.randbytes(32)).decode().rstrip('=')}"


def id_of(secret: str) -> str:
    """The id of the key that has this secret."""
    return hash_of(secret)[:_ID_LENGTH]


def hash_of(secret: str) -> str:
    """What is stored in a secret's place."""
    return hashlib.sha256(secret.encode(errors="replace")).hexdigest()
