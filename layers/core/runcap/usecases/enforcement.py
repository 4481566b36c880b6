"""Turns a breach, a pause or a spent budget into a request to stop, for a run that is calling runcap."""

from collections.abc import Sequence

from runcap.domain import lifecycle
from runcap.domain.controls import SpendingBlock
from runcap.domain.run import Run
from runcap.domain.steps import Step
from runcap.services import Services
from runcap.usecases import end_users, run_lookup
from runcap.usecases.timers import tell_reconciler


def block_on(app: Services, run: Run, within: Sequence[str] = ()) -> SpendingBlock | None:
    """The pause or spent budget that covers the run's spending, or that of these sub-workflows in it."""
    if run.collects_until:
        return None  # its calls are refused one by one, so that a resume takes effect at once
    workflows = [run.workflow, *within] if run.workflow else within
    shared = app.cache.controls().block(workflows, run.terms.client, app.now(), observe=run.terms.observe)
    if shared and not shared.observe:
        return shared
    own = end_users.block_on(app, run, within)
    return own if own and not own.observe else shared or own


def _block_on_step(app: Services, run: Run, spending: Step | None) -> SpendingBlock | None:
    return block_on(app, run, spending.within or ()) if spending else None


def is_due(app: Services, run: Run, *, spending: Step | None) -> bool:
    """Whether there is a reason to stop that the run's record does not have yet.

    A pause or a budget is a reason only for a run that is `spending`.
    """
    if run.stop:
        return False
    if run.unrecorded_breaches(app.now()):
        return True
    block = _block_on_step(app, run, spending)
    if block is None:
        return False
    was_alerted = block.observe and (run.would_stop is not None or run.provisional)
    return not was_alerted


def enforce(app: Services, run: Run, execution_id: str | None, *, spending: Step | None) -> Run:
    """Record any reason to stop. The caller will hear the answer, and gets a moment to end by itself."""
    if _caller_may_be_a_retry(run, app.now()):
        rechecked = run_lookup.recheck(app, run, execution_id)
        if rechecked.id == run.id or run.merged_into:
            run = rechecked
    if run.closed or not is_due(app, run, spending=spending):
        return run
    return record(app, run, _block_on_step(app, run, spending))


def record(app: Services, run: Run, block: SpendingBlock | None) -> Run:
    """Act on the limits that the run has reached, and on a block that its spending has met."""
    now = app.now()

    def check(run: Run) -> None:
        lifecycle.check_limits(run, now, told_to_stop=True)
        if block:
            lifecycle.check_block(run, now, block)

    run = app.runs.change_live(run, check)
    if run.stop:
        tell_reconciler(app, run)
    return run


def _caller_may_be_a_retry(run: Run, now: int) -> bool:
    """Whether it would matter: a retry lifts some stops, and the wait before it does not count as time."""
    seems_late = any(limit.grows_with_the_clock for limit in run.unrecorded_breaches(now))
    return run.retry_lifts_stop or seems_late or run.all_over


def reopen_for_call(app: Services, run: Run) -> Run:
    """Make an ended run live again, since a call has arrived for it."""
    if run.outcome:
        run = app.runs.change(run, lambda ended: lifecycle.acts_after_end(ended, app.now()))
        tell_reconciler(app, run)
    return run
