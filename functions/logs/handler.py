"""`/logs`, which has a function to itself because it is the hot path."""

import gc

# A cold start makes little garbage, and collecting it is time that a workflow spends waiting.
gc.disable()

from runcap.aws_services import services  # noqa: E402
from runcap.web import machine  # noqa: E402
from runcap.web.http import LambdaEvent, LambdaReply  # noqa: E402


def handler(event: LambdaEvent, context: object) -> LambdaReply:
    """For API Gateway."""
    reply = machine.handle(services(), event)
    if not gc.isenabled():
        gc.freeze()
        gc.enable()
    return reply
