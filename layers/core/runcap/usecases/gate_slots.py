"""Keeps slow model calls from taking all of a small AWS account's concurrency, which stops and logs need.

Lambda caps a function only in an account with over 100 to spare. In any other, the gate counts for itself.
"""

from contextlib import ExitStack
from functools import partial

from runcap.domain.units import MINUTE
from runcap.errors import Busy
from runcap.services import Services
from runcap.usecases.retries import until_done

# With the longest call, this outlasts the function, so only a crashed call's slot lapses.
MARGIN = 3 * MINUTE


def take(app: Services, at_end: ExitStack) -> None:
    """Keep a slot until `at_end` closes, if the gate counts its calls. With none free, raise `Busy`."""
    slots = app.cache.controls().gate_slots
    if slots is None:
        return
    now, done_with = app.now(), [f"{app.random.getrandbits(48):x}"]
    # First, since a write that fails may have been made all the same.
    at_end.callback(until_done, app, partial(app.gate_slots.release, done_with))
    lapses = app.gate_slots.take(done_with[0], now + app.longest_call + MARGIN)
    crashed = [call for call, lapses_at in lapses.items() if lapses_at <= now]
    done_with += crashed
    if len(lapses) - len(crashed) > slots:
        raise Busy(f"The gate has {slots} calls in flight, all that its AWS account has room for. Try again.")
