"""What goes wrong, and when. Each seed turns on its own mix, so rare kinds get runs of their own."""

import math
from functools import partial

import httpx

from runcap.domain.units import MINUTE, SECOND
from runcap_cli.local.server import Response
from runcap_cli.standin.api import reply
from tests.simulator.quick_http import QuickHttp
from tests.support.memory_dynamodb import error
from tests.support.rig import Crash, RigServices, invocation, read_timeout

WRITES = ("put_item", "update_item", "delete_item", "transact_write_items")
BAD_ANSWERS = (
    reply(500, {"message": "Internal Server Error"}),
    reply(401, {"message": "Unauthorized"}),
    reply(403, {"message": "Forbidden"}),
    reply(404, {"message": "not found"}),
    Response(404, [("content-type", "text/html")], b"<!DOCTYPE html>"),
    Response(200, [("content-type", "text/html")], b"<!DOCTYPE html>"),
)
RATES = {
    "crash": 0.01,
    "throttle": 0.02,
    "sdk_retry": 0.05,
    "lose_write_reply": 0.01,
    "stall": 0.01,
    "lose": 0.1,
    "repeat": 0.15,
    "late": 0.1,
    "bad_answer": 0.08,
    "slow_n8n": 0.03,
    "lose_stop": 0.7,
    "lose_reply": 0.1,
    "provider_down": 0.1,
    "flicker": 0.3,
    "cold": 0.2,
}


class Faults:
    def __init__(self, rig):
        self.rig, self.world, self.random = rig, rig.world, rig.random
        self.rates = {name: rate for name, rate in RATES.items() if self.random.random() < 0.5}
        self.n8n_answer = None  # what n8n says to everything during an outage
        self.n8n_latency = self.random.choice([0, 0, 0, 700, 2100])
        self.n8n_failed_at = -math.inf
        self._inbound, self._timer, self._batch = rig.inbound, rig.deliver_timer, rig.deliver_batch
        self._instances, self._http = {}, rig.app.http
        self.last_delivery = 0  # of a message that was put off
        rig.io, rig.inbound, rig.services_for = self._io, self._machine_call, self._instance
        rig.deliver_timer, rig.deliver_batch = self._deliver_timer, self._deliver_batch

    def stop(self):
        self.rates = {}

    def roll(self, name):
        return name in self.rates and self.random.random() < self.rates[name]

    def _later(self, deliver, delays):
        delay = self.random.choice(delays)
        self.last_delivery = max(self.last_delivery, self.world.now() + delay)
        self.world.spawn(deliver, after=delay)

    def _instance(self, function):
        name = function, self.random.randrange(2)
        if name not in self._instances or self.roll("cold"):
            app = self._instances[name] = RigServices(self.rig)
            app.http = QuickHttp(self.rig, self._http)
        return self._instances[name]

    def _pause(self):
        """Every call takes a while, and other tasks run meanwhile."""
        self.world.sleep(self.random.randint(200, 1500) if self.roll("stall") else self.random.randint(1, 8))
        if invocation.get().dead or self.roll("crash"):
            raise Crash

    def _io(self, service, operation, request, do):
        self._pause()
        if service == "n8n":
            result = self._watched_n8n(request, do)
        elif service == "provider":
            if self.roll("provider_down"):
                raise httpx.ConnectError("refused")
            result = do()
            if self.roll("lose_reply"):
                raise httpx.ReadError("connection reset")
        else:
            result = self._aws(operation, do)
        if operation in WRITES or service in ("n8n", "provider"):
            self._pause()
        return result

    def _aws(self, operation, do):
        if self.roll("throttle"):
            if operation == "get_secret_value":  # without which n8n cannot be asked
                self.n8n_failed_at = self.world.now()
            if operation == "transact_write_items":
                raise error(
                    "TransactionCanceledException", CancellationReasons=[{"Code": "TransactionConflict"}]
                )
            raise error("ProvisionedThroughputExceededException")
        if operation in WRITES and self.roll("sdk_retry"):
            do()  # it lands, its reply is lost, and the SDK sends it again
            self._pause()
        if operation in WRITES and self.roll("lose_write_reply"):
            do()  # it lands, and each of the SDK's tries then fails
            raise error("InternalServerError")
        return do()

    def _watched_n8n(self, request, do):
        """Note when n8n gives runcap grounds for going on without it. Mere slowness gives the gate none."""
        current, began_at, refused = invocation.get(), self.world.now(), True
        try:
            answer = self._n8n(request, do)
            refused = answer in BAD_ANSWERS or not self.rig.engine.up
            return answer
        finally:
            now = self.world.now()
            timed_out = now - began_at >= read_timeout.get() - 2 * SECOND  # a stall may yet add that
            current.n8n_failed_it |= refused or timed_out
            has_waited_enough = (
                current.function == "functions/reconciler" or now - current.began_at > 20 * SECOND
            )
            if refused or (timed_out and has_waited_enough):
                self.n8n_failed_at = now

    def _n8n(self, request, do):
        if request.path.startswith("/webhook/"):
            if self.roll("late") or self.roll("lose"):
                if self.random.random() < 0.7:
                    self._later(do, [3 * SECOND, 3 * SECOND, 2 * MINUTE, 12 * MINUTE])
                raise httpx.ReadTimeout("timed out")
            return do()
        if self.n8n_answer == "down":
            raise httpx.ConnectError("refused")
        if self.n8n_answer or self.roll("bad_answer"):
            return self.n8n_answer or self.random.choice(BAD_ANSWERS)
        answer = do()
        delay = self.random.randint(500, 5500) if self.roll("slow_n8n") else self.n8n_latency
        self.world.sleep(min(delay, read_timeout.get()))
        return answer

    def _machine_call(self, request):
        if "/machine/" not in request.url.path:
            return self._inbound(request)
        generation = self.rig.engine.executions

        def resend():
            # One that outlives n8n's database would name another execution, and nothing could tell.
            if self.rig.engine.executions is generation:
                self._inbound(request)

        if self.roll("repeat"):
            self._later(resend, [0, 5, 2 * SECOND, 90 * SECOND])
        if self.roll("late"):
            self._later(resend, [SECOND, 20 * SECOND, 90 * SECOND])
        elif not self.roll("lose"):
            return self._inbound(request)
        raise httpx.ReadTimeout("timed out")

    def _deliver_timer(self, body):
        if self.roll("repeat"):
            self._later(partial(self._timer, body), range(50))
        if self.roll("late"):
            self.world.sleep(self.random.randint(0, 40 * SECOND))
        if not self.roll("lose"):
            self._timer(body)

    def _deliver_batch(self, function, batch):
        if self.roll("repeat"):
            again = self.random.sample(batch, self.random.randint(1, len(batch)))
            self._later(partial(self._batch, function, again), [0, 5, 5 * SECOND])
        return self._batch(function, batch)
