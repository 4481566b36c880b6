"""The delay queue: has the reconciler look at a run at a chosen moment."""

import json
import math
from contextvars import ContextVar
from typing import Any, NamedTuple

from runcap.domain.timing import Timer
from runcap.domain.units import MINUTE, SECOND

MAX_DELAY = 15 * MINUTE
# SQS is not punctual, so an exact message comes early and its handler sleeps the rest. A longer sleep
# would keep other timers from the few functions that they may have.
LEAD = SECOND
# Lambda drops a chain of about 16 invocations as a loop. Ours ends sooner, and the sweep starts another.
MAX_HOPS = 12

# The next sweep starts a chain too. If this one went on, a run that is slow to end would gather many.
SWEEPS_CHAIN_LASTS = 65 * SECOND


class Chain(NamedTuple):
    """Timers that each set the next."""

    hops: int = 0
    until: int | None = None


chain: ContextVar[Chain] = ContextVar("chain", default=Chain())  # noqa: B039 - a tuple cannot change


class SqsTimers:
    """Timers, as delayed SQS messages."""

    def __init__(self, sqs: Any, queue_url: str) -> None:
        self._sqs, self._queue_url = sqs, queue_url

    def set(self, run_id: str, timer: Timer, now: int) -> None:
        """Send a timer, unless it is too far off or ends too long a chain. The sweep sets those later."""
        wait, (hops, until) = max(0, timer.at - now), chain.get()
        is_the_next_sweeps = until is not None and timer.at > until and not timer.exact
        if wait <= MAX_DELAY and hops < MAX_HOPS and not is_the_next_sweeps:
            message = {"run": run_id, "due": timer.at, "hops": hops + 1, "until": until, "spare": timer.spare}
            # Any other is rounded up, so that no function is paid to sleep for it.
            delay = max(0, wait - LEAD) // SECOND if timer.exact else math.ceil(wait / SECOND)
            self._sqs.send_message(
                QueueUrl=self._queue_url, MessageBody=json.dumps(message), DelaySeconds=delay
            )
