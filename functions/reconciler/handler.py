"""The reconciler."""

from runcap import triggers
from runcap.aws_services import services


def handler(event: triggers.LambdaEvent, context: object) -> None:
    """For a timer, and each minute for the sweep."""
    triggers.reconcile(services(), event)
