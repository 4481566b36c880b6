"""`/terminate`, `/complete`, and any machine call that fits no route exactly."""

from runcap.aws_services import services
from runcap.web import machine
from runcap.web.http import LambdaEvent, LambdaReply


def handler(event: LambdaEvent, context: object) -> LambdaReply:
    """For API Gateway."""
    return machine.handle(services(), event)
