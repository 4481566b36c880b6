"""The built operator function behind HTTP, and the real command against it."""

import subprocess
import sys
import time
from pathlib import Path

from benchmarks import builds
from runcap_cli.local import gateway
from runcap_cli.local.server import Server

RUNCAP = Path(sys.executable).with_name("runcap")


class ServedOperator(Server):
    """The operator function behind HTTP."""

    def __init__(self, stack):
        self._stack, self._function, self._cpu_ms = stack, stack.enter_context(stack.function("Operator")), 0
        super().__init__(self._respond)

    def _respond(self, request):
        invocation = self._function(gateway.to_event(request), self._stack.clock)
        self._cpu_ms += invocation.total_ms
        return gateway.to_response(invocation.reply)

    def cost_of(self, action):
        self._stack.cloud.take_counts()
        self._cpu_ms, began = 0, time.monotonic()
        action()
        wall_ms, used = 1000 * (time.monotonic() - began), self._stack.cloud.take_counts()
        return {
            "calls": used["calls"],
            "items": used["items_read"],
            "cpu_ms": self._cpu_ms,
            "wall_ms": wall_ms,
        }


def run_command(*command, **env):
    done = subprocess.run(command, env=env, cwd=builds.SCRATCH, stdin=subprocess.DEVNULL, capture_output=True)
    assert done.returncode == 0, done
