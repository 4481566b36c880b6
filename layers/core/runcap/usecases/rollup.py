"""Follows the ledger's stream: adds steps to the day's spend, and ended runs to their workflow's history."""

from collections import defaultdict
from functools import partial
from typing import NamedTuple

from runcap.domain import money
from runcap.domain.audit import RUNCAP, AuditEvent
from runcap.domain.budgets import Spender
from runcap.domain.periods import local_day
from runcap.domain.run import Run
from runcap.domain.spend import History
from runcap.domain.steps import Step
from runcap.domain.text import digest
from runcap.domain.units import MINUTE
from runcap.errors import Unstorable
from runcap.services import Services
from runcap.store.ledger import has_spilled
from runcap.store.rollups import Posting
from runcap.telemetry import logger
from runcap.usecases import budgets, follow_up, run_listing
from runcap.usecases.alerting import alert_once

MAX_ROOTS = 50
_PRICE_ALERTS = {
    "estimated": "A call to {} was charged at an estimate. Its step says why.",
    "unpriced": "A call to {} could not be priced, and counts as $0. Give it a price, or send its size.",
}


class StoredStep(NamedTuple):
    """A step, as the stream delivers it."""

    run: str
    step: Step
    expires: int


def roll_up(app: Services, steps: list[StoredStep], ended: list[Run]) -> None:
    """Safe to repeat, with the same changes in any order or grouping."""
    if steps:
        by_run = defaultdict(list)
        for each in steps:
            by_run[each.run].append(each.step)
        # First, since where a step was counted decides whether its run's sums take it.
        runs = follow_up.count_steps(app, by_run)
        postings, config = post(app, steps, runs), app.cache.config()
        spending = (each.step for each in steps if each.step.cost or each.step.correction)
        spenders = (Spender.of(step.owner, step.within) for step in spending)
        touched = {b: None for each in spenders for b in config.budgets_covering(each.workflows, each.client)}
        if touched:
            budgets.review(app, config, touched)
        for posting in postings:
            _alert_on_price(app, posting)
            _note_gate_use(app, posting.step)
        run_listing.keep_listed(app, runs)
    for run in ended:
        _add_to_history(app, run)
    # A short run that has just ended is among the newest anyway.
    long_runs = [run for run in ended if run.outcome and (run.ended_at or 0) - run.created_at > MINUTE]
    if long_runs:
        app.run_lists.add_just_ended(long_runs)


def post(app: Services, steps: list[StoredStep], runs: list[Run]) -> list[Posting]:
    """Add counted steps to the reports, the budgets and their runs' sums."""
    zone, by_id = app.cache.config().time_zone, {run.id: run for run in runs}

    def posting(run_id: str, step: Step, expires: int) -> Posting:
        run = by_id.get(run_id)
        summed_from = run.created_at if run and has_spilled(run, step) else None
        return Posting(run_id, step, local_day(step.at, zone), expires, summed_from)

    # An original leaves the reports before its copy enters, or a budget could catch up with both.
    originals = [
        posting(step.moved_from, step.model_copy(update={"moved": True}), expires)
        for _, step, expires in steps
        if step.moved_from
    ]
    _post(app, originals)
    postings = [posting(*each) for each in steps]
    _post(app, postings)
    return postings


def _post(app: Services, postings: list[Posting]) -> None:
    """A step that can never be rolled up is left out, or it would hold up every budget behind it."""
    try:
        app.rollups.post(postings, app.cache.config())
    except Unstorable:
        if len(postings) == 1:
            _report_left_out(app, postings[0])
            return
        half = len(postings) // 2
        _post(app, postings[:half])
        _post(app, postings[half:])


def _report_left_out(app: Services, posting: Posting) -> None:
    step = posting.step
    logger().exception("A step cannot be rolled up", run=posting.run, step=step.id)
    text = f"A step of ${money.to_text(step.cost)} is in its run's tally, but not in reports or budgets."
    event = AuditEvent(
        at=app.now(), kind="not_rolled_up", actor=RUNCAP, text=text, run=posting.run, alert=True
    )
    app.outbox.add(f"not_rolled_up.{posting.run}.{step.id}", event)


def _alert_on_price(app: Services, posting: Posting) -> None:
    step = posting.step
    if step.basis in _PRICE_ALERTS and not step.moved and not step.correction:
        name = f"{step.basis}.{digest(step.item)}.{posting.day}"
        text = _PRICE_ALERTS[step.basis].format(step.item or "an unnamed service")
        event = AuditEvent(at=step.at, kind=step.basis, actor=RUNCAP, text=text, run=posting.run, alert=True)
        alert_once(app, name, event)


def _note_gate_use(app: Services, step: Step) -> None:
    root = step.owner.workflow if step.owner else None

    def note(history: History) -> None:
        if root and root not in history.roots:
            history.roots = [*history.roots, root][-MAX_ROOTS:]

    if step.caller and root:
        app.cache.write_once((step.caller, root), partial(app.rollups.change_history, step.caller, note))


def _add_to_history(app: Services, run: Run) -> None:
    if run.workflow and run.ended_at and run.started_at and not run.collects_until:
        cost = None if run.cost_basis == "not_metered" else run.tally.cost
        elapsed, was_recalculated = run.elapsed(run.ended_at), run.tally.corrections > 0
        app.rollups.change_history(
            run.workflow,
            lambda history: history.add(run.id, cost, elapsed, was_recalculated=was_recalculated),
        )
