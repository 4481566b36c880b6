"""The delay queue: has the reconciler look at a run at a chosen moment."""

import json
from contextvars import ContextVar
from typing import Any

from runcap.domain.timing import Timer
from runcap.domain.units import MINUTE, SECOND

MAX_DELAY = 15 * MINUTE
# SQS is not punctual, so an exact message comes early and its handler sleeps the rest.
LEAD = 5 * SECOND
# Lambda drops a chain of about 16 invocations as a loop. Ours ends sooner, and the sweep starts another.
MAX_HOPS = 12

hops: ContextVar[int] = ContextVar("hops", default=0)


class Timers:
    """Timers, as delayed SQS messages."""

    def __init__(self, sqs: Any, queue_url: str) -> None:
        self._sqs, self._queue_url = sqs, queue_url

    def set(self, run_id: str, timer: Timer, now: int) -> None:
        """Send a timer, unless it is too far off or ends too long a chain. The sweep sets those later."""
        wait = max(0, timer.at - now)
        if wait <= MAX_DELAY and hops.get() < MAX_HOPS:
            self._sqs.send_message(
                QueueUrl=self._queue_url,
                MessageBody=json.dumps({"run": run_id, "due": timer.at, "hops": hops.get() + 1}),
                DelaySeconds=max(0, wait - LEAD) // SECOND if timer.exact else wait // SECOND,
            )
