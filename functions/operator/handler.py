"""The operator API and the console."""

import os

from runcap.aws_services import services
from runcap.web import operator
from runcap.web.http import LambdaEvent, LambdaReply


def handler(event: LambdaEvent, context: object) -> LambdaReply:
    """For API Gateway."""
    # The API refers to this function, so the template cannot give it the API's address.
    os.environ.setdefault("API_URL", f"https://{event['requestContext']['domainName']}")
    return operator.handle(services(), event)
