"""The operator function serves the API and the console. A cold start loads only the one asked for."""

from runcap.services import Services
from runcap.web.http import LambdaEvent, LambdaReply


def handle(app: Services, event: LambdaEvent) -> LambdaReply:
    """Answer one request."""
    if event["rawPath"].lstrip("/").startswith("api/"):
        from runcap.web import api

        return api.handle(app, event)
    from runcap.web import console

    return console.handle(app, event)
