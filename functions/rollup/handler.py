"""Keeps reports and budgets up to date."""

from runcap import triggers
from runcap.aws_services import services


def handler(event: triggers.LambdaEvent, context: object) -> None:
    """For the ledger's stream."""
    triggers.roll_up(services(), event)
