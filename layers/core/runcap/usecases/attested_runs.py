"""Brings attested runs up to n8n's last word, once it answers about them again."""

from runcap.domain import lifecycle
from runcap.domain.run import Run
from runcap.domain.timing import DOUBT_BOUND
from runcap.services import Services
from runcap.usecases import metering, run_assignment
from runcap.usecases.timers import tell_reconciler


def revisit(app: Services, run_id: str) -> None:
    """Ask n8n about the run. If n8n still gives no answer, this raises, and the next sweep asks again."""
    run = app.runs.get(run_id)
    if run and run.can_be_attested:
        return  # its attest is being written, or has failed
    if run and run.attested_by and run.provisional:
        _identify(app, run)
    elif run and run.attested_by:
        _take_last_word(app, run)
    run = app.runs.get(run_id)
    if run and not run.merged_into:
        metering.recount(app, run, app.ledger.steps(run.id))  # its steps may now have an owner
    if run is None or not _may_have_more_to_say(run, app.now()):
        app.runs.forget_attested(run_id)


def _may_have_more_to_say(run: Run, now: int) -> bool:
    """n8n's present word proves nothing, and the time in which a better one is awaited has not passed."""
    is_in_doubt = run.provisional or bool(run.doubts)
    is_attested = run.attested_by is not None and not run.merged_into
    return is_attested and is_in_doubt and now < (run.ended_at or 0) + DOUBT_BOUND


def _identify(app: Services, run: Run) -> None:
    snapshot = app.n8n.find(run.executions[0].id)
    if snapshot and run.executions[0].is_same(snapshot):
        home = run_assignment.assign(app, app.n8n, snapshot)
        if home and home.attested_by:
            _take_last_word(app, home)


def _take_last_word(app: Services, run: Run) -> None:
    answers = [app.n8n.read(each.id, run.workflow_of(each)) for each in run.executions if not each.final]
    now = app.now()

    def record(attested: Run) -> None:
        if attested.attested_by:
            for answer in answers:
                lifecycle.record_answer(attested, now, answer)
            lifecycle.correct_attested(attested, now)

    tell_reconciler(app, app.runs.change(run, record))
