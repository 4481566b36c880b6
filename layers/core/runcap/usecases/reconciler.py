"""`reconcile`: read a run, ask n8n, and move the run one step nearer the truth. Safe to repeat.

This is the only place where a run that was sent to n8n ends on n8n's word.
"""

from collections.abc import Callable
from functools import partial

from runcap.domain import lifecycle, timing
from runcap.domain.executions import MAX_LIVE_EXECUTIONS, Execution, ExecutionSnapshot
from runcap.domain.run import Coverage, Run
from runcap.domain.units import MINUTE
from runcap.services import Services
from runcap.store.links import link_key
from runcap.usecases import (
    forced_stop,
    launch_queue,
    launch_search,
    metering,
    run_assignment,
    run_coverage,
    run_merge,
)
from runcap.usecases.live_executions import LiveExecutions
from runcap.usecases.n8n_questions import Questions
from runcap.usecases.timers import set_timer

MAX_PASSES = 4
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
    timer = None if this_pass.needs_listing else timing.next_timer(run, app.now())
    if timer and run.trouble:
        # Any function may take the timer, and only this one has heard n8n's Retry-After.
        timer = timer._replace(at=max(timer.at, app.n8n.connection.busy_until))
    set_timer(app, run, timer)
    launch_queue.pass_on_slot(app, run)
    app.trail.file_alerts(run)
    return this_pass.needs_listing


class _Pass:
    """One round of asking n8n about a run, and acting on the answers."""

    def __init__(self, app: Services, run: Run, listing: LiveExecutions | None) -> None:
        self.app, self.run, self._shared_listing = app, run, listing
        self.is_outdated = False  # the run changed meanwhile, so another pass is due
        self.needs_listing = False
        self._questions = Questions(app)
        self._answers: dict[str, ExecutionSnapshot] = {}
        self._a_stop_was_answered = False

    def converge(self) -> Run:
        app, questions = self.app, self._questions
        self.run = run_merge.absorb(app, metering.charge_lost_calls(app, self.run))
        if self.run.collects_until:
            self._check_coverage()
            self._change(lifecycle.end_collecting, self.run.tally.version)
            return self.run
        if self.run.provisional:
            questions.ask(self._identify)
        elif not self.run.executions:
            self.run = questions.ask(lambda: launch_search.find_execution(app, self.run)) or self.run
        if self.run.closed:
            return self.run
        version, asked_at = self.run.tally.version, app.now()
        self._read_and_stop(asked_at)
        self._check_nodes()
        if timing.needs_renewal(self.run, app.now()):
            self._renew()
        self._change(partial(lifecycle.judge_endings, traits=app.cache.controls().n8n))
        has_every_answer = not questions.trouble and not self.is_outdated
        if has_every_answer and self.run.is_quiet(asked_at):
            questions.ask(lambda: self._end(version, asked_at))
        elif has_every_answer and not self.run.stop:
            self._check_coverage_while_live()
        self._change(partial(lifecycle.record_trouble, trouble=questions.trouble))
        self._change(lifecycle.check_confirmation)
        return self.run

    def _read_and_stop(self, asked_at: int) -> None:
        # The top level first: it starts the children, and its stop must not wait on reading them.
        seen_to = self._stop(self._read(asked_at, children=False))
        seen_to += self._stop(self._read(asked_at, children=True))
        if not self.run.is_forced(self.app.now()) or not self.run.executions:
            return
        if self._questions.trouble and not self._a_stop_was_answered and not self.run.all_over:
            self._change(partial(lifecycle.stop_unanswered, unreachable=self._questions.is_unreachable))
        self._stop_the_rest(seen_to)

    def _change(self, change: Callable[[Run, int], object], version: int | None = None) -> None:
        now = self.app.now()
        self.run = self.app.runs.change_live(self.run, lambda run: change(run, now), version=version)

    def _reload(self) -> None:
        self.run = self.app.runs.get(self.run.id) or self.run

    def _listing(self, *, only_to_stop: bool = False) -> LiveExecutions:
        return self._shared_listing or LiveExecutions(self.app, self.run, only_to_stop=only_to_stop)

    def _identify(self) -> None:
        app, execution, named = self.app, self.run.executions[0], self.run.named_workflow
        snapshot = app.n8n.read(execution.id, named) if named else app.n8n.find(execution.id)
        link = app.links.get(execution.id)
        id_has_passed_on = link is not None and link.run != self.run.id  # after a reset of n8n's database
        if snapshot is None or id_has_passed_on or not execution.is_same(snapshot):
            self._change(lifecycle.record_missing)
            return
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
        answers = self._questions.ask_each(
            [partial(self.app.n8n.read, each.id, self.run.workflow_of(each)) for each in asked]
        )
        self._answers |= {answer.id: answer for answer in answers if answer}
        return [(each, answer) for each, answer in zip(asked, answers, strict=True) if answer]

    def _adopt_retries(self, answers: list[tuple[Execution, ExecutionSnapshot]]) -> None:
        for asked, answer in answers:
            retry = answer.retried_as
            if retry and asked.is_same(answer) and self.run.execution(retry) is None:
                self._questions.ask(partial(self._adopt, retry))

    def _adopt(self, execution_id: str) -> None:
        snapshot = self.app.n8n.find(execution_id)
        if snapshot and run_assignment.assign(self.app, self.app.n8n, snapshot, only_if_watched=True):
            self._reload()
            self.is_outdated = True

    def _stop(self, live: list[ExecutionSnapshot]) -> list[ExecutionSnapshot]:
        """Stop them, once force has begun. Returns those that have been seen to."""
        if not live or not self.run.is_forced(self.app.now()):
            return []
        self.run, was_answered = forced_stop.stop_executions(self.app, self.run, live, self._questions)
        self._a_stop_was_answered |= was_answered
        return live

    def _stop_the_rest(self, seen_to: list[ExecutionSnapshot]) -> None:
        """Children outlive a stopped parent, and one that never called us shows only in a listing."""
        listing = self._listing(only_to_stop=True)
        family = self._questions.ask(lambda: listing.family(self.run)) or []
        self._reload()
        done = {each.id for each in seen_to} | {each.id for each in self.run.executions if each.over}
        self._stop([listed for listed in family if listed.id not in done])

    def _check_nodes(self) -> None:
        """Learn what each canceled execution may still be doing."""
        app = self.app
        for execution in (each for each in self.run.executions if each.needs_node_check):
            snapshot = self._answers.get(execution.id) or ExecutionSnapshot(execution.id, execution.status)
            fetch = partial(app.n8n.lingering_nodes, execution.id, app.env.gate_url)
            nodes = self._questions.ask(partial(app.cache.lingering_nodes, snapshot, fetch))
            if nodes is None:
                return
            self._change(partial(lifecycle.record_lingering_nodes, execution_id=execution.id, nodes=nodes))

    def _coverage(self) -> Coverage | None:
        newest = self.run.newest
        return run_coverage.check(self.app, self.run, self._answers.get(newest.id) if newest else None)

    def _check_coverage_while_live(self) -> None:
        """Most runs end within a minute. If one is covered, its check would repeat that of others."""
        run = self.run
        is_whole = run.coverage is not None and run.coverage.is_whole(run.tally.marks)
        if is_whole and self.app.now() - run.created_at < MINUTE:
            self.app.cache.write_once(("coverage", run.workflow, run.tally.marks), self._check_coverage)
        else:
            self._check_coverage()

    def _check_coverage(self) -> None:
        if self.run.awaits_coverage_check:
            self._change(partial(lifecycle.record_coverage, coverage=self._coverage()))

    def _renew(self) -> None:
        app, run = self.app, self.run
        elsewhere = [*app.ledger.bucket_keys(run), *app.holds.bucket_keys(run)]
        elsewhere += (link_key(each.id) for each in run.executions)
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
        listing = self._listing()
        family = listing.family(seen) or listing.unrecorded_doubts(seen)
        if not family and listing.has_lost_track:  # that one may have been ours, and have started another
            family = LiveExecutions(app, seen).family(seen)
        for listed in family[:MAX_LIVE_EXECUTIONS]:
            self._adopt(listed.id)
        if family:
            self._change(lambda run, _: lifecycle.restart_doubt(run))
            return
        self.run = metering.recount(app, seen, app.ledger.steps(seen.id))
        # Even with no new mark, since a credential may have changed.
        coverage = self._coverage() if self.run.has_called and not self.run.doubted_for else None

        def end(run: Run, now: int) -> None:
            if run.executions != seen.executions or not run.is_quiet(asked_at):
                return
            lifecycle.record_coverage(run, now, coverage)
            lifecycle.check_limits(run, now, told_to_stop=False, executing=False)
            if run.doubts:
                lifecycle.count_doubt(run, now)
            else:
                lifecycle.end_on_n8ns_word(run, now)

        self._change(end, version)
        self.is_outdated = not self.run.outcome and not self.run.doubts
