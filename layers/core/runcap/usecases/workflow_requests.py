"""A workflow's `/terminate` and `/complete`. Neither ends a run: the workflow can go on after both."""

from collections.abc import Callable
from typing import Any

from runcap.domain import lifecycle
from runcap.domain.run import Run
from runcap.domain.timing import Timer
from runcap.domain.units import SECOND
from runcap.services import Services
from runcap.usecases import metering, run_lookup
from runcap.usecases.timers import set_timer


def terminate(app: Services, execution_id: str, label: str, reason: str) -> Run:
    """Ask the caller's run to stop."""
    run, _ = _caller(app, execution_id, label)
    return _record(app, run, lambda live: lifecycle.workflow_terminates(live, app.now(), reason))


def complete(app: Services, execution_id: str, label: str, result: Any) -> Run:
    """Note that the workflow says it is complete, and keep its result. A sub-workflow cannot say so."""
    run, is_child = _caller(app, execution_id, label)
    if is_child:
        return run
    if result is not None:
        app.runs.keep_text(run, "result", metering.as_kept(result), app.now())
    return _record(app, run, lambda live: lifecycle.workflow_completes(live, app.now()))


def _caller(app: Services, execution_id: str, label: str) -> tuple[Run, bool]:
    app.cache.forget_run(execution_id)
    link, run = run_lookup.run_of(app, execution_id, label)
    # It may be a retry that we have not met, or another execution with a reused id.
    return run_lookup.recheck(app, run, execution_id, label), link.role == "child"


def _record(app: Services, run: Run, change: Callable[[Run], None]) -> Run:
    changed = app.runs.change_live(run, change)
    if changed.merged_into:
        return _record(app, run_lookup.follow_merge(app, changed), change)
    if changed.revision != run.revision:
        # The workflow is likely to end within moments of our reply.
        set_timer(app, changed, Timer(app.now() + SECOND))
    return changed
