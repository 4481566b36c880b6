"""Keeps runs in the lists by cost and by client."""

from collections.abc import Iterable
from functools import partial

from runcap.domain.periods import local_day
from runcap.domain.run import STATES, Run
from runcap.domain.units import MINUTE
from runcap.services import Services

# Most runs end sooner than this, and are then listed by cost only once.
LIVE_RUNS_AFTER = MINUTE
BACKLOG_AT_ONCE = 500


def keep_listed(app: Services, runs: Iterable[Run]) -> None:
    """Safe to repeat. A live run moves up the list by cost only each time that its cost has doubled."""
    now = app.now()
    for run in (run for run in runs if not run.merged_into):
        client, cost = run.terms.client, run.tally.cost
        if client:
            add = partial(app.run_lists.add_by_client, run, now)
            app.cache.write_once(("client", run.id, client, run.ended_at, run.tally.corrections), add)
        is_settled = run.ended_at is not None or now - run.created_at >= LIVE_RUNS_AFTER
        if is_settled and (cost or run.tally.corrections):
            add = partial(
                app.run_lists.add_by_cost, run, local_day(run.created_at, app.cache.config().time_zone), now
            )
            size = cost if run.ended_at else cost.bit_length()
            app.cache.write_once(("cost", run.id, client, run.ended_at, run.tally.corrections, size), add)


def list_backlog(app: Services) -> None:
    """After an upgrade, list some more of the runs that were there before the lists."""
    cursor = None if app.cache.backlog_is_listed else app.run_lists.backlog()
    app.cache.backlog_is_listed = cursor is None
    if cursor is not None:
        runs, following = app.runs.page(STATES, None, cursor, BACKLOG_AT_ONCE)
        app.in_parallel(partial(keep_listed, app, [run]) for run in runs)
        app.run_lists.save_backlog(following)
