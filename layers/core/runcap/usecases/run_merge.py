"""Moves a provisional run's steps to the run that it proved to be part of."""

from functools import partial

from runcap.domain import lifecycle
from runcap.domain.run import Run
from runcap.services import Services
from runcap.usecases import metering


def absorb(app: Services, run: Run) -> Run:
    """Move the steps one by one, and not as a total, so that a repeated key still counts once."""
    for provisional in app.runs.get_many(run.absorbing):
        provisional = app.runs.change(provisional, partial(lifecycle.merge, now=app.now(), home_id=run.id))
        provisional = metering.charge_lost_calls(app, provisional)
        link = app.links.get(provisional.executions[0].id)
        within = link.sub_workflows if link and link.run == run.id else None
        for step in app.ledger.steps(provisional.id):
            if not step.moved:
                copy = step.model_copy(update={"within": within or step.within, "moved_from": provisional.id})
                run = metering.charge(app, run, copy)
                app.ledger.mark_moved(provisional.id, step)
        _move_result(app, provisional, run)
        app.runs.change(provisional, partial(lifecycle.finish_merge, now=app.now()))
        run = app.runs.change_live(run, partial(lifecycle.inherit, now=app.now(), provisional=provisional))
    return run


def _move_result(app: Services, provisional: Run, run: Run) -> None:
    """Only the top-level execution's `/complete` gives a run its result."""
    if run.newest and provisional.execution(run.newest.id):
        result = app.runs.text(provisional.id, "result")
        if result:
            app.runs.keep_text(run, "result", result, app.now())
