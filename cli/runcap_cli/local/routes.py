"""Sends each request to the gate, the machine API or the operator's API and console."""

import re
from collections.abc import Callable
from concurrent.futures import Executor, ThreadPoolExecutor
from threading import Condition

from runcap.errors import Unavailable
from runcap.providers.upstream import ProviderReply
from runcap.services import Services
from runcap.telemetry import logger
from runcap.web import api, console, gate, machine
from runcap.web.http import LambdaEvent, LambdaReply, Problem, json_reply
from runcap_cli.local import gateway
from runcap_cli.local.server import Request, Response
from runcap_cli.local.services import LocalServices

GATE_PREFIX = "/gate"  # in place of the Function URL's own host
MAX_GATE_CALLS = 1000
MACHINE_THREADS = 200  # a first sight can wait two seconds for n8n
_OPERATOR_API = re.compile(r"/+api/v1/")
_CONSOLE = re.compile(r"/$|/console(/|$)")


def _handler_for(request: Request) -> Callable[[Services, LambdaEvent], LambdaReply]:
    if _OPERATOR_API.match(request.path):
        return api.handle
    return console.handle if _CONSOLE.match(request.path) else machine.handle


class Routes:
    """Each of the three has threads of its own, so that slow model calls delay nothing else."""

    def __init__(self, app: LocalServices) -> None:
        self._app = app
        self._machine = ThreadPoolExecutor(MACHINE_THREADS)
        # Powertools' resolver keeps the request on its class, as a Lambda environment has one at a time.
        self._operator = ThreadPoolExecutor(1)
        self.gate_calls, self._is_draining, self._gate_changed = 0, False, Condition()

    def executor_for(self, request: Request) -> Executor | None:
        """The threads that answer it. None for the server's own, which the gate has."""
        if request.path.startswith(f"{GATE_PREFIX}/"):
            return None
        return self._machine if _handler_for(request) is machine.handle else self._operator

    def respond(self, request: Request) -> Response:
        """Answer one request, once what it has written is on the disk."""
        if request.path.startswith(f"{GATE_PREFIX}/"):
            status, headers, body = self._pass_gate(
                request._replace(path=request.path.removeprefix(GATE_PREFIX))
            )
            return Response(status, list(headers.items()), body)
        reply = _handler_for(request)(self._app, gateway.to_event(request))
        try:
            self._app.database.sync()
        except Unavailable as error:
            problem = Problem.of(error)
            reply = json_reply(problem.status, problem.body)
        return gateway.to_response(reply)

    def _pass_gate(self, request: Request) -> ProviderReply:
        with self._gate_changed:
            if self._is_draining:
                return gate.error_reply(
                    Problem(503, "unavailable", "runcap is stopping. Try again."), request.path
                )
            if self.gate_calls >= MAX_GATE_CALLS:
                problem = Problem(429, "busy", f"The gate has {MAX_GATE_CALLS:,} calls in flight. Try again.")
                return gate.error_reply(problem, request.path)
            self.gate_calls += 1
        try:
            reply = gate.answer(self._app, *request)
            try:
                self._app.database.sync()
            except Unavailable:  # the reply has been paid for, and its hold is safe
                logger().exception("A gate call's charge may not be on the disk")
            return reply
        finally:
            with self._gate_changed:
                self.gate_calls -= 1
                self._gate_changed.notify_all()

    def drain_gate(self) -> None:
        """Refuse new model calls, and wait until those in flight are charged. All else is still served."""
        with self._gate_changed:
            self._is_draining = True
            self._gate_changed.wait_for(lambda: self.gate_calls == 0)
