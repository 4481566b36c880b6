"""The gate."""

from runcap.aws_services import services
from runcap.web import gate
from runcap.web.http import LambdaEvent, LambdaReply


def handler(event: LambdaEvent, context: object) -> LambdaReply:
    """For its Function URL."""
    return gate.handle(services(), event)
