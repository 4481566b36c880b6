"""The local stack and a real n8n, with a relay between them that notes when each stop arrives."""

import re
import tempfile
import time
from contextlib import ExitStack
from pathlib import Path

from runcap.domain.config import Config
from runcap.domain.secrets import Secrets
from runcap.usecases import configuration
from runcap_cli.local.server import Response, Server
from runcap_cli.local.stack import LocalStack
from tests.system.n8n import RealN8n


class RealStack(ExitStack):
    def __enter__(self):
        with ExitStack() as stack:
            self.stops = {}  # the first for each execution, in seconds
            self.n8n = stack.enter_context(RealN8n(stack.enter_context(tempfile.TemporaryDirectory())))
            relay = stack.enter_context(Server(self._relay))
            self.local = stack.enter_context(
                LocalStack(
                    Path(stack.enter_context(tempfile.TemporaryDirectory())),
                    relay.url,
                    Secrets(n8n_api_key=self.n8n.api_key),
                )
            )
            self.push(stack.pop_all())
        return self

    def _relay(self, request):
        if stop := re.fullmatch(r"/api/v1/executions/(\d+)/stop", request.path):
            self.stops.setdefault(stop[1], time.time())
        reply = self.n8n.api.request(request.method, f"{self.n8n.url}{request.path}?{request.query}")
        return Response(reply.status_code, [("content-type", reply.headers["content-type"])], reply.content)

    def configure(self, **config):
        configuration.apply(
            self.local.app, Config.model_validate(config), revision=None, on_edit="keep", dry_run=False
        )

    def run_of(self, execution_id):
        link = self.local.app.links.get(execution_id)
        return link and self.local.app.runs.get(link.run)
