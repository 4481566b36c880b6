"""Brings attested runs up to n8n's last word, once it answers about them again."""

from runcap.domain import lifecycle
from runcap.domain.run import Run
from runcap.services import Services
from runcap.usecases import run_assignment
from runcap.usecases.timers import tell_reconciler


def revisit(app: Services, run_id: str) -> None:
    """Ask n8n about the run. If n8n still gives no answer, this raises, and the next sweep asks again."""
    run = app.runs.get(run_id)
    if run and run.trouble and not run.closed:
        return  # its attest is being written, or has failed
    if run and run.attested_by:
        _identify(app, run) if run.provisional else _take_last_word(app, run)
    app.runs.forget_attested(run_id)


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
