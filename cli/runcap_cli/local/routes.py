"""Sends each request to the gate, the machine API or the operator's API and console."""

import re
from collections.abc import Callable, Iterator
from concurrent.futures import Executor, ThreadPoolExecutor
from threading import Condition

from runcap.domain.units import MINUTE
from runcap.errors import Unavailable
from runcap.providers.routes import ProviderRequest
from runcap.providers.upstream import ProviderReply
from runcap.services import Services
from runcap.web import api, console, gate, machine
from runcap.web.http import LambdaEvent, LambdaReply, Problem, json_reply
from runcap_cli.local import gateway
from runcap_cli.local.server import Request, Response
from runcap_cli.local.services import LocalServices

GATE_PREFIX = "/gate"  # in place of the Function URL's own host
MAX_GATE_CALLS = 1000
LONGEST_WAIT = 10 * MINUTE  # for room at the gate, by a client that has not hung up
_STOPPING = Problem(503, "unavailable", "runcap is stopping. Try again.")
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
            status, headers, body = self._pass_gate(request)
            return Response(status, list(headers.items()), body)
        reply = _handler_for(request)(self._app, gateway.to_event(request))
        try:
            self._app.database.sync()
        except Unavailable as error:
            problem = Problem.of(error)
            reply = json_reply(problem.status, problem.body)
        return gateway.to_response(reply)

    def _pass_gate(self, request: Request) -> ProviderReply:
        path = request.path.removeprefix(GATE_PREFIX)
        call = ProviderRequest(request.method, path, request.query, request.headers, request.body)
        with self._gate_changed:
            if self._is_draining:
                return gate.error_reply(_STOPPING, call)
            if self.gate_calls >= MAX_GATE_CALLS:
                problem = Problem(429, "busy", f"The gate has {MAX_GATE_CALLS:,} calls in flight. Try again.")
                return gate.error_reply(problem, call)
            self.gate_calls += 1
        deadline = self._app.now() + LONGEST_WAIT
        reply = gate.answer(self._app, call, lambda: request.has_gone() or self._app.now() >= deadline)
        if isinstance(reply.body, bytes):
            self._end_gate_call()
            return reply
        return reply._replace(body=self._to_the_end(reply.body))

    def _to_the_end(self, chunks: Iterator[bytes]) -> Iterator[bytes]:
        try:
            yield from chunks
        finally:
            self._end_gate_call()

    def _end_gate_call(self) -> None:
        self._app.make_durable()  # what a refusal has written
        with self._gate_changed:
            self.gate_calls -= 1
            self._gate_changed.notify_all()

    def drain_gate(self) -> None:
        """Refuse new model calls, and wait until those in flight are charged. All else is still served."""
        with self._gate_changed:
            self._is_draining = True
            self._gate_changed.wait_for(lambda: self.gate_calls == 0)
