"""What an operator sees of runs."""

import json
from collections.abc import Sequence
from typing import Any

from runcap.domain.audit import AuditEvent
from runcap.domain.run import LIVE_STATES, STATES, Run, State
from runcap.domain.steps import Step
from runcap.errors import NotFound
from runcap.services import Services
from runcap.store.layout import born
from runcap.usecases import run_lookup

# Up to this many, a run's steps are read from the ledger itself, and so are never a moment behind.
FEW_STEPS = 500
# What `state` can be in a query, and the states that each value stands for.
STATE_FILTERS: dict[str, tuple[State, ...]] = {"": STATES, "live": LIVE_STATES} | {s: (s,) for s in STATES}


def _find_run(app: Services, run_id: str) -> Run | None:
    run = app.runs.get(run_id)
    return run_lookup.follow_merge(app, run) if run else None


def get_run(app: Services, run_id: str) -> Run:
    """The run with this id, or the one that it has merged into."""
    run = _find_run(app, run_id)
    if run is None:
        raise NotFound("There is no such run. It may have expired.")
    return run


def list_runs(
    app: Services,
    *,
    states: Sequence[State] = STATES,
    workflow: str | None = None,
    execution: str | None = None,
    cursor: str = "",
    limit: int = 50,
) -> tuple[list[Run], str | None]:
    """A page of runs, newest first, and the cursor of the next."""
    if execution is None:
        return app.runs.page(states, workflow, cursor, limit)
    link = app.links.get(execution)
    run = _find_run(app, link.run) if link else None
    if run and run.state in states and workflow in (None, run.workflow):
        return [run], None
    return [], None


def steps_of(
    app: Services, run: Run, cursor: str = "", limit: int = FEW_STEPS
) -> tuple[list[Step], str | None]:
    """A page of the run's steps, oldest first, and the cursor of the next."""
    if run.tally.steps > FEW_STEPS:
        steps, following = app.rollups.timeline(run.id, cursor, limit)
    else:
        by_position = {born(step.at, step.id): step for step in app.ledger.steps(run.id)}
        positions = sorted(position for position in by_position if position > cursor)
        steps = [by_position[position] for position in positions[:limit]]
        following = positions[limit - 1] if len(positions) > limit else None
    return [step for step in steps if not step.moved], following


def trail_of(app: Services, run: Run, cursor: str, limit: int) -> tuple[list[AuditEvent], str | None]:
    """A page of the run's audit trail, oldest first, and the cursor of the next."""
    events, following = app.trail.page(run, cursor, limit)
    for event in events:
        if event.kind == "stop_unanswered" and run.stop and event.at >= run.stop.at:
            event.text += f" Tries: {run.stop.unanswered_tries}."
    return events, following


def kept(app: Services, run: Run, name: str) -> Any:
    """The run's result, or a step's payloads. None if they were not kept."""
    return json.loads(app.runs.text(run.id, name) or "null", parse_constant=str)
