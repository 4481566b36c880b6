"""Learns what kind of n8n this is, and tells every function."""

from collections.abc import Callable

from runcap.domain.executions import SECOND_LISTING_AFTER, ExecutionSnapshot
from runcap.domain.n8n_traits import Age, N8nTraits
from runcap.errors import N8nUnknown
from runcap.services import Services
from runcap.usecases.live_executions import LiveExecutions


def keep_current(app: Services, listing: LiveExecutions) -> None:
    """Learn what can be learned at a sweep."""
    is_down = listing.trouble is not None and not _answers_now(app)
    if is_down != app.cache.controls().n8n.is_down:
        _change(app, lambda traits: setattr(traits, "is_down", is_down))
    if any(each.status == "running" for each in listing.by_id.values()):
        look_for_queue_mode(app)
    if listing.trouble is None:
        app.cache.write_once("n8n's age", lambda: record_age(app, app.n8n.age()))


def _answers_now(app: Services) -> bool:
    """One failed call must not have the gate give up on a slow n8n for the next minute."""
    try:
        app.n8n.is_running_any()
    except N8nUnknown:
        return False
    return True


def look_for_queue_mode(app: Services) -> None:
    """Learn from any execution that is unheld in two listings. Only news costs the second."""
    traits, now = app.cache.controls().n8n, app.now()
    first = {each.fingerprint for each in app.n8n.unheld() if traits.would_learn_from(each, now)}
    if first:
        app.sleep(SECOND_LISTING_AFTER)
        learn_from(app, [each for each in app.n8n.unheld() if each.fingerprint in first])


def learn_from(app: Services, unheld: list[ExecutionSnapshot]) -> None:
    """Record what executions show that two listings have had as unheld."""
    traits, now = app.cache.controls().n8n, app.now()
    if any(traits.would_learn_from(each, now) for each in unheld):
        _change(app, lambda traits: traits.learn(unheld, now))


def record_age(app: Services, age: Age) -> None:
    """Record how old n8n is."""
    if age != app.cache.controls().n8n.age:
        _change(app, lambda traits: setattr(traits, "age", age))


def _change(app: Services, change: Callable[[N8nTraits], None]) -> None:
    app.status.change_controls(lambda controls: change(controls.n8n))
    app.cache.forget_controls()
