"""What an operator sees of runs. No list reads every run."""

import json
from collections.abc import Sequence
from datetime import date, timedelta
from functools import partial
from itertools import chain
from typing import Any, Literal, NamedTuple

from runcap.domain.audit import AuditEvent
from runcap.domain.periods import checked_range, local_day, span_of_days
from runcap.domain.run import ENDED_STATES, LIVE_STATES, STATES, Run, State
from runcap.domain.spend import NO_CLIENT, Source
from runcap.errors import NotFound
from runcap.services import Services
from runcap.store.layout import born
from runcap.usecases import run_lookup

# What `state` can be in a query, and the states that each value stands for.
STATE_FILTERS: dict[str, tuple[State, ...]] = {"": STATES, "live": LIVE_STATES} | {s: (s,) for s in STATES}
MAX_DAYS = 366  # of a list by cost, which reads the top of each day's
FIRST_DEPTH = 8
MAX_READINGS = 8  # for one page, where the filter turns away most of what an index gives
RunOrder = Literal["time", "cost"]


class RunFilter(NamedTuple):
    """Which runs to list. A run is of the day on which it began."""

    states: Sequence[State] = STATES
    workflow: str | None = None
    client: str | None = None
    source: Source | None = None
    first: date | None = None
    last: date | None = None

    def takes(self, run: Run, zone: str) -> bool:
        """Whether the run passes."""
        return (
            run.state in self.states
            and not run.merged_into
            and self.workflow in (None, run.workflow)
            and self.client in (None, run.terms.client or NO_CLIENT)
            and self.source in (None, "test" if run.is_test else "production")
            and (self.first or date.min) <= local_day(run.created_at, zone) <= (self.last or date.max)
        )


def _find_run(app: Services, run_id: str) -> Run | None:
    run = app.runs.get(run_id)
    return run_lookup.follow_merge(app, run) if run else None


def get_run(app: Services, run_id: str) -> Run:
    """The run with this id, or the one that it has merged into."""
    run = _find_run(app, run_id)
    if run is None:
        raise NotFound("There is no such run. It may have expired.")
    return run


def run_of_execution(app: Services, execution: str) -> Run | None:
    """The run that an execution of n8n's is part of."""
    link = app.links.get(execution)
    return _find_run(app, link.run) if link else None


def list_runs(
    app: Services, wanted: RunFilter, *, order: RunOrder = "time", cursor: str = "", limit: int = 50
) -> tuple[list[Run], str | None]:
    """A page of runs, newest or dearest first, and the cursor of the next. Any page can be short."""
    checked_range(wanted.first, wanted.last)
    read, zone = _dearest if order == "cost" else _newest, app.cache.config().time_zone
    found: list[Run] = []
    following: str | None = cursor
    for _ in range(MAX_READINGS):
        runs, following = read(app, wanted, following or "", limit - len(found))
        found += (run for run in runs if wanted.takes(run, zone))
        if following is None or len(found) == limit:
            break
    if order == "cost":  # a live run's place in the index trails its cost
        found.sort(key=lambda run: run.tally.cost, reverse=True)
    return found, following


def _newest(app: Services, wanted: RunFilter, cursor: str, limit: int) -> tuple[list[Run], str | None]:
    since, until = span_of_days(wanted.first, wanted.last, app.cache.config().time_zone)
    cursor = min(filter(None, (cursor, born(until, ""))))
    client = _indexed_client(wanted)
    # Few runs are live, so theirs is the shorter list.
    if client and not wanted.workflow and not set(wanted.states) <= set(LIVE_STATES):
        runs, following = _at(app, app.run_lists.by_client(client, cursor, limit + 1), limit)
    else:
        runs, following = app.runs.page(wanted.states, wanted.workflow, cursor, limit)
    return runs, following if following and following >= born(since, "") else None


def _dearest(app: Services, wanted: RunFilter, cursor: str, limit: int) -> tuple[list[Run], str | None]:
    config = app.cache.config()
    today = local_day(app.now(), config.time_zone)
    last = min(wanted.last or today, today)
    first = wanted.first or local_day(max(0, app.now() - config.retention), config.time_zone)
    days = [last - timedelta(n) for n in range(min((last - first).days + 1, MAX_DAYS))]
    read = partial(app.run_lists.by_cost, workflow=wanted.workflow, client=_indexed_client(wanted))

    def top(of_days: list[date], depth: int) -> list[list[str]]:
        return list(app.in_parallel(partial(read, day, cursor=cursor, limit=depth) for day in of_days))

    # A little of each day, and then more of only those days whose every run so far is among the dearest.
    depth = min(limit, max(FIRST_DEPTH, limit // max(1, len(days)))) + 1
    of_each_day = top(days, depth)
    best = sorted(chain.from_iterable(of_each_day), reverse=True)[: limit + 1]
    cut_short = [
        day for day, each in zip(days, of_each_day, strict=True) if each[depth - 1 :] and each[-1] in best
    ]
    deeper = top(cut_short, limit + 1) if depth <= limit else []
    return _at(app, sorted({*best, *chain.from_iterable(deeper)}, reverse=True), limit)


def _indexed_client(wanted: RunFilter) -> str | None:
    return None if wanted.client == NO_CLIENT else wanted.client


def _at(app: Services, positions: list[str], limit: int) -> tuple[list[Run], str | None]:
    """The runs at the first of these positions, and the last such position if there are more."""
    ids = [position.partition(".")[2] for position in positions[:limit]]
    runs = sorted(app.runs.get_many(ids), key=lambda run: ids.index(run.id))
    return runs, positions[limit - 1] if len(positions) > limit else None


def just_ended(app: Services, limit: int) -> list[Run]:
    """The last runs to end, however long ago they began."""
    newest, _ = app.runs.page(ENDED_STATES, None, "", limit)  # the list has only those that lasted
    runs = {run.id: run for run in (*app.runs.get_many(app.run_lists.just_ended()), *newest) if run.outcome}
    return sorted(runs.values(), key=lambda run: run.ended_at or 0, reverse=True)[:limit]


def trail_of(app: Services, run: Run, cursor: str, limit: int) -> tuple[list[AuditEvent], str | None]:
    """A page of the run's audit trail, oldest first, and the cursor of the next."""
    events, following = app.trail.page(run, cursor, limit)
    return _with_tries(run, events), following


def decisions_of(app: Services, run: Run) -> list[AuditEvent]:
    """The events of its trail that are not routine, oldest first."""
    return _with_tries(run, app.trail.decisions(run))


def _with_tries(run: Run, events: list[AuditEvent]) -> list[AuditEvent]:
    for event in events:
        if event.kind == "stop_unanswered" and run.stop and event.at >= run.stop.at:
            event.text += f" Tries: {run.stop.unanswered_tries}."
    return events


def kept(app: Services, run: Run, name: str) -> Any:
    """The run's result, or a step's payloads. None if they were not kept."""
    return json.loads(app.runs.text(run.id, name) or "null", parse_constant=str)
