"""The gate keys that `connect` makes. Each is in the record before it exists."""

import re
import secrets
from contextlib import suppress
from typing import NamedTuple

from runcap.errors import NotFound
from runcap_cli.client import OperatorClient
from runcap_cli.connect.record import Record


class GateKey(NamedTuple):
    """A key that has just been made."""

    name: str
    id: str
    url: str  # the gate's, ending in the key


def make(api: OperatorClient, record: Record, gate_url: str, holder: str, provider: str) -> GateKey:
    """A key for one provider, named after what will hold it."""
    plain = re.sub(r"[^A-Za-z0-9@._-]+", " ", holder).strip()[:45]
    name = " ".join(filter(None, ("n8n", plain.strip(), secrets.token_hex(3))))
    record.keys.append(name)
    record.save()
    key = api.create_key(name, "gate", provider)
    return GateKey(name, key.id, f"{gate_url}/{key.key}")


def used(api: OperatorClient) -> set[str]:
    """The names of the keys that have come to the stack."""
    listed = api.keys()
    return {key.name for key in listed if key.last_used_at}


def revoke_spare(api: OperatorClient, record: Record) -> None:
    """Revoke those that nothing in n8n has."""
    for name in record.spare_keys:
        with suppress(NotFound):
            api.revoke_key(name)
        record.keys.remove(name)
        record.save()
