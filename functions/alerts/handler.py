"""Delivers alerts."""

from runcap import triggers
from runcap.aws_services import services


def handler(event: triggers.LambdaEvent, context: object) -> None:
    """For the ledger's stream, and each minute."""
    triggers.alert(services(), event)
