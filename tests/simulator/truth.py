"""That no run ends early, and none is stopped unasked: by the engine's own state, not runcap's account of it.

Each exemption here and in `spending` is for what nothing outside n8n can know. docs/limits.md lists them.
"""

import json
import math
from collections import Counter

from runcap.aws.expressions import decode
from runcap.domain import wording
from runcap.domain.controls import Controls
from runcap.domain.money import DOLLAR
from runcap.domain.steps import Step
from runcap.store.runs import parse_run
from runcap_cli.standin.engine import LIVE
from runcap_cli.standin.queue_mode import QueueEngine
from tests.support.rig import invocation

SETTLE = 5000
CONTROLS_LAG = 4000  # a function keeps them for two seconds, and its read can stall
DIME = DOLLAR // 10
MOST_A_MODEL_CALL_COSTS = DOLLAR // 25  # as an estimate


class Violation(BaseException):
    """Not an Exception, which the code under test would catch and log."""


def check(holds, message):
    if not holds:
        raise Violation(message)


def _launched_as(execution):
    return (execution.body or {}).get("workflow_execution_id")


class Truth:
    def __init__(self, rig, config, trace):
        self.rig, self.engine, self.config = rig, rig.engine, config
        self.runs, self.steps, self._trace, self._began_at = {}, {}, trace, rig.world.now()
        self.asked, self.operator_asked = set(), set()
        self.hidden_until = 0
        self.paused = self.resetting = False
        self.faults, self.controls, self.watchers = None, Controls(), []
        self.in_flight = Counter()  # by run
        self._spent = Counter()  # by root: the most that it can have been charged
        self._canceled_at, self._unseen_cancels, self._called_undescribed = {}, set(), set()
        self._members, self._launches = {}, Counter()
        rig.on_write = self._written
        self._inbound, rig.inbound = rig.inbound, self._called
        self._engine_stop, self.engine.stop = self.engine.stop, self._stopped
        self._engine_start, self.engine.start = self.engine.start, self._started

    def _tell(self, text):
        if self._trace:
            by = invocation.get().function if invocation.get() else "engine"
            states = " ".join(
                f"{e.id}:{e.status}{'*' * e.executing}" for e in self.engine.executions.values()
            )
            self._trace(f"{(self.rig.world.now() - self._began_at) / 1000:9.3f} {by} {text} [{states}]")

    @staticmethod
    def ancestors(execution):
        while execution := execution.retry_of or (execution.mode == "integrated" and execution.parent):
            yield execution

    def root(self, execution):
        return [execution, *self.ancestors(execution)][-1]

    def family(self, execution):
        return [e for e in self.engine.history if self.root(e) is self.root(execution)]

    @staticmethod
    def is_going(execution):
        return execution.executing or (
            (execution.status in LIVE or execution.is_falsely_crashed) and not execution.killed
        )

    def _executions_of(self, run):
        launched = [e for e in self.engine.history if _launched_as(e) == run.id]
        # One whose ancestors n8n has deleted is a run of its own. `spending` checks that no other is.
        tops = {*self._members.get(run.id, ()), *launched}
        return [e for e in self.engine.history if e in tops or tops.intersection(self.ancestors(e))]

    def still_going(self, run):
        return any(map(self.is_going, self._executions_of(run)))

    def _started(self, workflow, body=None, mode="webhook", **fields):
        if mode == "webhook" and (run_id := body.get("workflow_execution_id")):
            self._launches[run_id] += 1
            check(self._launches[run_id] == 1, f"{run_id} was sent to n8n twice")
            check(not self.runs[run_id].unsent, f"{run_id} started while shown as never sent")
        self._tell(f"starts {workflow} as {mode} {[e.id for e in fields.values() if hasattr(e, 'id')]}")
        return self._engine_start(workflow, body, mode, **fields)

    def caller_of(self, request):
        path, body = request.url.path.split("/"), json.loads(request.read())
        name = path[2].partition("~")[0] if request.url.host == "gate.test" else body["external_execution_id"]
        return next(
            e
            for e in reversed(self.engine.history)
            if name in (e.id, _launched_as(e)) and (name == e.id or e.mode == "webhook")
        )

    def _called(self, request):
        at_gate, action = request.url.host == "gate.test", request.url.path.rpartition("/")[2]
        caller = self.caller_of(request)
        root, was_going = self.root(caller), self.is_going(caller)
        if action == "terminate":
            self.asked.add(root)
        is_dime = json.loads(request.read()).get("worker_slug") == "dime"
        self._spent[root] += MOST_A_MODEL_CALL_COSTS if at_gate else DIME * is_dime
        reply = self._inbound(request)
        if self.rig.last_invocation.n8n_failed_it:
            self._called_undescribed.add(caller)
        self._tell(f"{action} of {caller.id}: {reply.status_code} {reply.text[:150] * reply.is_error}")
        # Until n8n describes a sub-workflow, nothing shows that its parent is exempt from budgets.
        is_own_budget = "refuses this call" in reply.text and caller is not root and self._is_a_budget_spent()
        if reply.status_code == 402 and was_going and "allowance" not in reply.text and not is_own_budget:
            check(
                self._may_stop(root) or self.has_reused_id(caller),
                f"execution {caller.id} was refused, inside its limits",
            )
        return reply

    def _stopped(self, execution):
        now, by_runcap = self.rig.world.now(), invocation.get()
        self._tell(f"stops {execution.id}")
        is_lost = isinstance(self.engine, QueueEngine) and self.engine.loses_stop(execution)
        if by_runcap:
            check(self._may_stop(self.root(execution)), f"execution {execution.id} was stopped unasked")
            check(
                not is_lost or self._may_lose_stop(execution),
                f"the stop of {execution.id} was sure to be lost",
            )
        # A lost stop reads as any other, until n8n has shown that it loses them.
        if is_lost and not self.controls.n8n.loses_stops(now):
            self._unseen_cancels.add(execution)
        self._engine_stop(execution)
        self._canceled_at[execution] = now

    def has_reused_id(self, execution):
        """After a reset, its calls read as the old execution's until n8n describes it."""
        namesakes = (each for each in self.engine.history if each.id == execution.id)
        return next(namesakes) is not execution and execution in self._called_undescribed

    def _runs_of(self, root):
        return [run for run in self.runs.values() if root in map(self.root, self._executions_of(run))]

    def _may_lose_stop(self, execution):
        if any(run.stop and run.stop.sent_anyway for run in self._runs_of(self.root(execution))):
            return True
        # Until n8n shows its mode, a failed listing or a queued execution tells nothing.
        learned_at = self.controls.n8n.queue_mode_seen_at
        mode_was_unknown = learned_at is None or learned_at > invocation.get().began_at - CONTROLS_LAG
        was_queued = (execution.started_at or math.inf) >= invocation.get().began_at
        return mode_was_unknown and (
            invocation.get().n8n_failed_it or was_queued or execution.workflow.hidden
        )

    def _may_stop(self, root):
        now, runs = self.rig.world.now(), self._runs_of(root)
        if root in self.asked or self.paused or any(run.id in self.operator_asked for run in runs):
            return True
        if any(run.stop and run.stop.binding for run in runs):  # a launch that was given up as lost
            return True
        entry = self.config.entry(root.workflow.id)
        if entry.mode == "observe":
            return False
        return (
            (entry.max_cost is not None and self._spent[root] >= entry.max_cost)
            or (entry.max_time is not None and now - (root.started_at or now) >= entry.max_time)
            or self._is_a_budget_spent()
        )

    def _is_a_budget_spent(self):
        enforced = (budget for budget in self.config.budgets if budget.mode == "enforce")
        return any(self._spent.total() >= budget.max_cost for budget in enforced)

    def _written(self, old, new):
        sort_key = new["sk"]["S"]
        for watch in self.watchers:
            watch(old, new)
        if sort_key == "CONTROLS":
            self.controls = Controls.model_validate_json(new["doc"]["S"])
        elif sort_key.startswith("STEP#"):
            step = Step.model_validate_json(new["doc"]["S"])
            self.steps[new["pk"]["S"].removeprefix("PARTS#"), step.id] = step
        elif sort_key == "RUN":
            run = parse_run(decode(new))
            before, self.runs[run.id] = self.runs.get(run.id), run
            for entry in sorted(run.unfiled - (before.unfiled if before else set())):
                self._tell(f"{run.id} {json.loads(entry.partition(' ')[2])['text']}")
            self._note_members(run, before)
            if before:
                self._check_abort(before, run)
            if run.outcome and not (before and before.outcome):
                self._check_end(run)

    def _note_members(self, run, before):
        for known in run.executions:
            if before is None or before.execution(known.id) is None:
                actual = next(e for e in reversed(self.engine.history) if e.id == known.id)
                self._members.setdefault(run.id, []).append(actual)

    @staticmethod
    def _check_abort(before, run):
        retried = any(e.role == "retry" and before.execution(e.id) is None for e in run.executions)
        liftable = before.stop and before.stop_reason not in ("cost", "time", "operator")
        check(run.abort or not before.abort or (retried and liftable), f"abort fell on {run.id}")

    def _check_end(self, run):
        now, began_at = self.rig.world.now(), invocation.get().began_at
        check(not run.tally.in_flight and not self.in_flight[run.id], f"{run.id} ended with a call in flight")
        for execution in self._executions_of(run):
            # A listing leaves out, without a word, a child or retry that the key may not see.
            if run.executions and not run.execution(execution.id) and self.hidden_until >= began_at:
                continue
            if execution in self._unseen_cancels or self._unseen_cancels.intersection(
                self.ancestors(execution)
            ):
                continue
            # Anyone can press Retry after n8n's last answer, and a lost launch can arrive at any time.
            newcomer = execution
            while newcomer.mode == "integrated":
                newcomer = newcomer.parent
            if newcomer.created_at >= began_at and (newcomer.retry_of or not run.executions):
                continue
            check(
                not self.is_going(execution),
                f"{run.id} is {run.outcome} while execution {execution.id} goes on",
            )
            if execution.status == "canceled" and not execution.killed and not run.attested_by:
                quiet = now - self._canceled_at[execution]
                check(
                    quiet >= SETTLE, f"{run.id} ended {quiet} ms after execution {execution.id} was canceled"
                )

    def _is_at_rest(self, run):
        return run.closed or (run.unsent and any(not b.observe for b in self.rig.app.status.controls().spent))

    def all_is_over(self):
        return (
            all(map(self._is_at_rest, self.runs.values()))
            and not any(map(self.is_going, self.engine.history))
            and self.rig.stream_is_drained
            and not self.resetting
            and not self.rig.app.runs.attested_ids()
        )

    def check_at_rest(self):
        for run in self.runs.values():
            check(
                self._is_at_rest(run),
                f"{run.id} never ended: {wording.waiting_for(run, self.rig.world.now())}",
            )
