"""Delivers alerts."""

from runcap import triggers
from runcap.services import services


def handler(event: triggers.LambdaEvent, context: object) -> None:
    """For the ledger's stream, and each minute."""
    triggers.alert(services(), event)
