"""`reconcile`: read a run, ask n8n, and move the run one step nearer the truth. Safe to repeat.

This is the only place where a run that was sent to n8n ends on n8n's word.
"""

from collections.abc import Callable
from functools import partial
from typing import TypeVar

from runcap.domain import lifecycle, timing
from runcap.domain.executions import MAX_LIVE_EXECUTIONS, Execution, ExecutionSnapshot
from runcap.domain.run import Run
from runcap.domain.units import MINUTE
from runcap.errors import N8nUnknown
from runcap.services import Services
from runcap.store.links import link_key
from runcap.usecases import launch_queue, launch_search, metering, run_assignment, run_merge
from runcap.usecases.live_executions import LiveExecutions
from runcap.usecases.timers import set_timer

T = TypeVar("T")
MAX_PASSES = 4
CALLS_AT_ONCE = 4  # to n8n, for one run. A runaway has it busy already
# An execution that n8n will not describe is stopped unread only if it has called this lately.
# Otherwise its id may have passed to another, in a new database.
RECENTLY = MINUTE


def reconcile(app: Services, run_id: str, listing: LiveExecutions | None = None) -> bool:
    """Bring one run up to date with n8n. Return True if ending it needs a newer listing than this one."""
    run = app.runs.get(run_id)
    if run is None or run.closed:
        return False
    if run.unsent:
        launch_queue.advance(app, run.workflow or "")
        return False
    for _ in range(MAX_PASSES):
        this_pass = _Pass(app, run, listing)
        run = this_pass.converge()
        if run.closed or not this_pass.is_outdated:
            break
    launch_queue.pass_on_slot(app, run)
    if not this_pass.needs_listing:
        set_timer(app, run, timing.next_timer(run, app.now()))
    return this_pass.needs_listing


class _Pass:
    """One round of asking n8n about a run, and acting on the answers."""

    def __init__(self, app: Services, run: Run, listing: LiveExecutions | None) -> None:
        self.app, self.run, self._shared_listing = app, run, listing
        self.is_outdated = False  # the run changed meanwhile, so another pass is due
        self.needs_listing = False
        self._trouble: str | None = None

    def converge(self) -> Run:
        app = self.app
        self.run = run_merge.absorb(app, metering.charge_lost_calls(app, self.run))
        if self.run.provisional:
            self._asking(self._identify)
        elif not self.run.executions:
            self.run = self._asking(lambda: launch_search.find_execution(app, self.run)) or self.run
        if self.run.closed:
            return self.run
        version, asked_at = self.run.tally.version, app.now()
        # The top level first: it starts the children, and its stop must not wait on reading them.
        stopped = self._stop(self._read(asked_at, children=False))
        stopped += self._stop(self._read(asked_at, children=True))
        if self.run.is_forced(app.now()) and self.run.executions:
            self._stop_the_rest(stopped)
        if timing.needs_renewal(self.run, app.now()):
            self._renew()
        has_every_answer = not self._trouble and not self.is_outdated
        if has_every_answer and self.run.is_quiet(asked_at):
            self._asking(lambda: self._end(version, asked_at))
        self._change(partial(lifecycle.record_trouble, trouble=self._trouble))
        self._change(lifecycle.check_confirmation)
        return self.run

    def _asking(self, ask: Callable[[], T]) -> T | None:
        """n8n's answer, or None, with the first failure kept as the run's trouble."""
        try:
            return ask()
        except N8nUnknown as error:
            self._trouble = self._trouble or str(error)
            return None

    def _ask_each(self, asks: list[Callable[[], T]]) -> list[T | None]:
        jobs = [partial(self._asking, ask) for ask in asks]
        return self.app.in_parallel(jobs, CALLS_AT_ONCE) if len(jobs) > 1 else [job() for job in jobs]

    def _change(self, change: Callable[[Run, int], object], version: int | None = None) -> None:
        now = self.app.now()
        self.run = self.app.runs.change_live(self.run, lambda run: change(run, now), version=version)

    def _reload(self) -> None:
        self.run = self.app.runs.get(self.run.id) or self.run

    def _listing(self) -> LiveExecutions:
        return self._shared_listing or LiveExecutions(self.app)

    def _identify(self) -> None:
        app, execution = self.app, self.run.executions[0]
        snapshot = app.n8n.read(execution.id, None)
        if not execution.is_same(snapshot):
            raise N8nUnknown("n8n's database seems to have been reset. Check in n8n, then attest.")
        run_assignment.assign(app, app.n8n, snapshot)
        self._reload()
        self.run = metering.recount(app, self.run, app.ledger.steps(self.run.id))

    def _read(self, asked_at: int, *, children: bool) -> list[ExecutionSnapshot]:
        """Record n8n's answers and any breach. Returns the executions that may need a stop."""
        before = self.run
        group = [each for each in before.executions if each.is_child == children]
        answers = self._answers_about(group)
        live = [answer for asked, answer in answers if answer.live and asked.is_same(answer)]

        def record(run: Run, now: int) -> None:
            for asked, answer in answers:
                # If the record has moved on, someone else has a newer answer.
                if run.execution(asked.id) == asked:
                    lifecycle.record_answer(run, now, answer)
                else:
                    self.is_outdated = True
            was_live_at_deadline = bool(live) and run.deadline is not None and run.deadline <= asked_at
            lifecycle.check_limits(run, now, told_to_stop=False, executing=was_live_at_deadline)

        self._change(record)
        if not children:
            self._adopt_retries(answers)
        if before.tally.active_at > asked_at - RECENTLY:
            answered = {asked.id for asked, _ in answers}
            unanswered = [each for each in group if not each.over and each.id not in answered]
            live += [ExecutionSnapshot(each.id, "unknown") for each in unanswered]
        return live

    def _answers_about(self, group: list[Execution]) -> list[tuple[Execution, ExecutionSnapshot]]:
        if self.run.provisional:
            return []  # `_identify` has just asked
        # The newest is read even once ended, since it names the retry that succeeded it.
        newest = self.run.newest
        asked = [each for each in group if not each.final or each is newest]
        answers = self._ask_each([partial(self.app.n8n.read, each.id, each.workflow) for each in asked])
        return [(each, answer) for each, answer in zip(asked, answers, strict=True) if answer]

    def _adopt_retries(self, answers: list[tuple[Execution, ExecutionSnapshot]]) -> None:
        for asked, answer in answers:
            retry = answer.retried_as
            if retry and asked.is_same(answer) and self.run.execution(retry) is None:
                self._asking(partial(self._adopt, retry))

    def _adopt(self, execution_id: str) -> None:
        snapshot = self.app.n8n.find(execution_id)
        if snapshot and run_assignment.assign(self.app, self.app.n8n, snapshot, only_if_watched=True):
            self._reload()
            self.is_outdated = True

    def _stop(self, live: list[ExecutionSnapshot]) -> list[ExecutionSnapshot]:
        """Ask n8n to stop them, once force has begun. Returns those that it was asked about."""
        if not live or not self.run.is_forced(self.app.now()):
            return []
        answers = self._ask_each([partial(self.app.n8n.stop, each.id) for each in live])
        accepted = [each.id for each, answer in zip(live, answers, strict=True) if answer]
        self._change(partial(lifecycle.stop_called, asked=live, accepted=accepted))
        return live

    def _stop_the_rest(self, stopped: list[ExecutionSnapshot]) -> None:
        """Children outlive a stopped parent, and one that never called us shows only in a listing."""
        listing = self._listing()
        family = self._asking(lambda: listing.family(self.run)) or []
        self._reload()
        done = {each.id for each in stopped} | {each.id for each in self.run.executions if each.over}
        self._stop([listed for listed in family if listed.id not in done])

    def _renew(self) -> None:
        app, run = self.app, self.run
        elsewhere = [*app.ledger.bucket_keys(run), *(link_key(each.id) for each in run.executions)]
        if app.runs.renew(run, app.now(), elsewhere):
            self._change(lifecycle.renew)

    def _end(self, version: int, asked_at: int) -> None:
        """End the run, unless a listing shows more of it, or anything has touched it since `version`."""
        app, seen = self.app, self.run
        # Only a listing that began after the last sign of life can show every child that was started.
        signs_of_life = (seen.quiet_at, seen.tally.active_at, *(e.over_since or 0 for e in seen.executions))
        if self._shared_listing and self._shared_listing.began_at < max(signs_of_life):
            self.needs_listing = True
            return
        family = self._listing().family(seen)
        for listed in family[:MAX_LIVE_EXECUTIONS]:
            self._adopt(listed.id)
        if family:
            return
        self.run = metering.recount(app, seen, app.ledger.steps(seen.id))

        def end(run: Run, now: int) -> None:
            if run.executions == seen.executions and run.is_quiet(asked_at):
                lifecycle.check_limits(run, now, told_to_stop=False, executing=False)
                lifecycle.end_on_n8ns_word(run, now)

        self._change(end, version)
        self.is_outdated = not self.run.outcome
