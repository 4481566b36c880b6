"""What must hold, checked against the engine's own state and not against runcap's account of it."""

import json
from collections import Counter
from datetime import datetime
from zoneinfo import ZoneInfo

from runcap.domain.money import DOLLAR
from runcap.domain.steps import Step
from runcap.domain.text import digest
from runcap.store.runs import parse_run
from runcap.store.table import decode
from runcap.usecases import reports
from runcap_cli.standin.engine import LIVE
from tests.simulator.workload import ZONE
from tests.support.rig import invocation

SETTLE = 5000
DIME = DOLLAR // 10
MOST_A_MODEL_CALL_COSTS = DOLLAR // 10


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
        self._spent = Counter()  # by root: the most that it can have been charged
        self._acknowledged, self._in_flight, self._canceled_at = set(), Counter(), {}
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
    def root(execution):
        while above := execution.retry_of or (execution.mode == "integrated" and execution.parent):
            execution = above
        return execution

    def family(self, execution):
        return [e for e in self.engine.history if self.root(e) is self.root(execution)]

    @staticmethod
    def is_going(execution):
        return execution.executing or (execution.status in LIVE and not execution.killed)

    def _executions_of(self, run):
        launched = [e for e in self.engine.history if _launched_as(e) == run.id]
        roots = {self.root(e) for e in (*self._members.get(run.id, ()), *launched)}
        return [e for e in self.engine.history if self.root(e) in roots]

    def still_going(self, run):
        return any(map(self.is_going, self._executions_of(run)))

    def _started(self, workflow, body=None, mode="webhook", **fields):
        if mode == "webhook" and (run_id := body.get("workflow_execution_id")):
            self._launches[run_id] += 1
            check(self._launches[run_id] == 1, f"{run_id} was sent to n8n twice")
            check(not self.runs[run_id].unsent, f"{run_id} started while shown as never sent")
        self._tell(f"starts {workflow} as {mode} {[e.id for e in fields.values() if hasattr(e, 'id')]}")
        return self._engine_start(workflow, body, mode, **fields)

    def _called(self, request):
        path = request.url.path.split("/")
        at_gate, body = request.url.host == "gate.test", json.loads(request.read())
        name = path[2] if at_gate else body["external_execution_id"]
        named = (e for e in reversed(self.engine.history) if name in (e.id, _launched_as(e)))
        root = self.root(next(named))
        if path[-1] == "terminate":
            self.asked.add(root)
        self._spent[root] += (
            MOST_A_MODEL_CALL_COSTS if at_gate else DIME * (body.get("worker_slug") == "dime")
        )
        reply = self._inbound(request)
        self._tell(f"{path[-1]} of {name}: {reply.status_code}")
        if reply.status_code == 201:
            self._acknowledged.add(digest(body["idempotency_key"]))
        return reply

    def watch_provider(self, request, answer):
        """Calls in flight, by the run that holds for them."""
        holders = [run.id for run in self.runs.values() if invocation.get().holds & run.tally.holds.keys()]
        check(holders, "a call reached the provider without a hold")
        self._in_flight.update(holders)
        try:
            return answer()
        finally:
            self._in_flight.subtract(holders)

    def _stopped(self, execution):
        now, root = self.rig.world.now(), self.root(execution)
        self._tell(f"stops {execution.id}")
        if invocation.get():
            check(
                self._may_stop(root, now), f"execution {execution.id} was stopped unasked, inside its limits"
            )
        self._engine_stop(execution)
        self._canceled_at[execution] = now

    def _may_stop(self, root, now):
        entry = self.config.entry(root.workflow.id)
        runs = [run for run in self.runs.values() if root in self._executions_of(run)]
        if root in self.asked or self.paused or any(run.id in self.operator_asked for run in runs):
            return True
        if any(run.stop and run.stop.binding for run in runs):  # given up as lost, or attested
            return True
        budgets = [budget.max_cost for budget in self.config.budgets if budget.mode == "enforce"]
        # A run is held to the highest limits, and to budgets, until n8n says that it is only observed.
        return (
            (entry.max_cost is not None and self._spent[root] >= entry.max_cost)
            or (entry.max_time is not None and now - (root.started_at or now) >= entry.max_time)
            or any(self._spent.total() >= budget for budget in budgets)
        )

    def _written(self, old, new):
        sort_key = new["sk"]["S"]
        if sort_key.startswith("STEP#"):
            step = Step.model_validate_json(new["doc"]["S"])
            self.steps[new["pk"]["S"].removeprefix("PARTS#"), step.id] = step
        elif sort_key.startswith("EVENT#") and not old:
            self._tell(f"{new['pk']['S'][6:]} {json.loads(new['doc']['S'])['text']}")
        elif sort_key == "RUN":
            run = parse_run(decode(new))
            before, self.runs[run.id] = self.runs.get(run.id), run
            self._note_members(run, before)
            if before:
                invocation.get().holds |= run.tally.holds.keys() - before.tally.holds.keys()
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
        check(not run.tally.holds and not self._in_flight[run.id], f"{run.id} ended with a call in flight")
        for execution in self._executions_of(run):
            # A listing leaves out, without a word, a child or retry that the key may not see.
            if run.executions and not run.execution(execution.id) and self.hidden_until >= began_at:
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
        )

    def check_at_rest(self):
        for run in self.runs.values():
            check(self._is_at_rest(run), f"{run.id} never ended: {run.state}, {run.trouble}")
            check(not run.tally.holds, f"{run.id} leaked a hold")
            steps = [step for (run_id, _), step in self.steps.items() if run_id == run.id and not step.moved]
            tally = (0, 0) if run.merged_into else (run.tally.cost, run.tally.steps)
            check(
                tally == (sum(step.cost for step in steps), len(steps)), f"{run.id}'s tally is not its steps"
            )
        steps = [step for step in self.steps.values() if not step.moved]
        check(len(steps) == len({step.id for step in steps}), "a step is charged to two runs")
        check(self._acknowledged <= {step.id for step in steps}, "an acknowledged step is lost")
        billed = int(self.rig.providers.bill * DOLLAR)
        check(
            sum(step.cost for step in steps if step.kind == "gate") >= billed, "a billed call is not charged"
        )
        self._check_reports(steps)

    def _check_reports(self, steps):
        expected = Counter()
        for step in steps:
            day = datetime.fromtimestamp(step.at / 1000, ZoneInfo(ZONE)).date().isoformat()
            expected[day, step.owner.workflow if step.owner else ""] += step.cost
        report = reports.report(self.rig.app, ["day", "workflow"], reports.EARLIEST)
        reported = Counter({names: spend.cost for names, spend in report.rows})
        check(+expected == +reported, f"the roll-ups say {reported}, and the steps {expected}")
