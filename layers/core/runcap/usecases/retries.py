"""How a gate call waits, and how it makes the writes that it must not give up on."""

from collections.abc import Callable

from runcap.domain.units import SECOND
from runcap.errors import Throttled, Unavailable
from runcap.services import Services
from runcap.telemetry import logger

OUTAGE_PAUSES = (100, 300, 800, 1800)
THROTTLED_FOR = 20 * SECOND


def pause(app: Services) -> None:
    """Wait for other calls. Each waits for a different time, or they would all collide again."""
    app.sleep(app.random.randint(100, 600))


def until_done(app: Services, write: Callable[[], object]) -> bool:
    """Make a write that settles a hold. If it keeps failing that is only logged, and the hold expires."""
    pauses, deadline = list(OUTAGE_PAUSES), app.now() + THROTTLED_FOR
    while True:
        try:
            write()
            return True
        except Unavailable as error:
            if isinstance(error, Throttled) and app.now() < deadline:
                pause(app)
            elif pauses:
                app.sleep(pauses.pop(0))
            else:
                logger().exception("A gate call's hold could not be settled")
                return False
