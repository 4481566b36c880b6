"""That limits hold to one call, and that each charge is right: by the provider's own bill."""

import json
from collections import Counter, defaultdict
from contextvars import ContextVar
from dataclasses import dataclass, field
from datetime import datetime
from functools import partial
from itertools import pairwise
from zoneinfo import ZoneInfo

import httpx

from runcap.domain.money import DOLLAR
from runcap.domain.text import digest
from runcap.domain.units import MINUTE
from runcap.usecases import reports
from tests.simulator.budgets import Budgets
from tests.simulator.truth import CONTROLS_LAG, DIME, MOST_A_MODEL_CALL_COSTS, check
from tests.simulator.workload import ZONE
from tests.support.providers import price
from tests.support.rig import Invocation, invocation

CALL = int(price("gpt-4o") * DOLLAR)
ALLOWANCE_LASTS = 5 * MINUTE
# How long after n8n last failed runcap may still take it to be down.
PRESUMED_DOWN = 3 * MINUTE


@dataclass
class Call:
    """One request to the gate."""

    caller: object
    named: str | None
    began_at: int
    logged_before: Counter
    blocks: list
    names_file: bool
    by: Invocation | None = None
    hold: tuple | None = None  # the record that has it, and its step
    step_ids: set = field(default_factory=set)
    held_at: int = 0
    has_allowance: bool = False
    was_sent: bool = False
    was_answered: bool = False
    has_ended: bool = False

    @property
    def known_cost(self):
        """Nothing shows what a call that names a file cost, if its reply is lost."""
        is_lost = self.by.dead or (self.has_ended and not self.was_answered)
        return 0 if self.names_file and is_lost else CALL


current_call = ContextVar("current_call", default=None)


def day_of(at):
    return datetime.fromtimestamp(at / 1000, ZoneInfo(ZONE)).date().isoformat()


class Spending:
    def __init__(self, truth):
        self.truth, self.rig, self.config = truth, truth.rig, truth.config
        self._calls, self._callers = {}, {}  # by step id
        self._acknowledged, self._undescribed = set(), set()
        self._logged, self._sent_in, self._drawn = Counter(), defaultdict(list), defaultdict(list)
        self._blocks_since, self._holds = {}, {}
        self._budgets = Budgets(truth)
        self._inbound, self.rig.inbound = self.rig.inbound, self._called
        truth.watchers.append(self._written)

    def watch_provider(self):
        inject = self.rig.io

        def io(service, operation, request, do):
            if service != "provider":
                return inject(service, operation, request, do)
            try:
                reply = inject(service, operation, request, partial(self._sent, do))
                current_call.get().was_answered = True
                return reply
            finally:
                current_call.get().has_ended = True

        self.rig.io = io

    def _called(self, request):
        caller, now = self.truth.caller_of(request), self.rig.world.now()
        if request.url.host == "gate.test":
            named = request.url.path.split("/")[2].partition("~node~")[2] or None
            blocks = [text for text, since in self._blocks_since.items() if since < now - CONTROLS_LAG]
            token = current_call.set(
                Call(caller, named, now, self._logged.copy(), blocks, b"file_id" in request.read())
            )
            try:
                return self._inbound(request)
            finally:
                current_call.reset(token)
        step_id = digest(json.loads(request.read()).get("idempotency_key", ""))
        self._callers.setdefault(step_id, caller)
        reply = self._inbound(request)
        if reply.status_code == httpx.codes.CREATED and step_id not in self._acknowledged:
            self._acknowledged.add(step_id)
            for (run_id, each), step in self.truth.steps.items():
                if each == step_id and not step.moved and step_id not in self._undescribed:
                    self._logged[run_id] += step.cost
        return reply

    def _written(self, old, new):
        if new["sk"]["S"] == "CONTROLS":
            controls = json.loads(new["doc"]["S"])
            blocks = [*controls.get("pauses", ()), *controls.get("spent", ())]
            on_everything = (b for b in blocks if not b.keys() & {"observe", "workflow", "client"})
            texts = [(b["reason"], b.get("until")) for b in on_everything]
            self._blocks_since = {text: self._blocks_since.get(text, self.rig.world.now()) for text in texts}
        elif new["sk"]["S"].startswith("STEP#") and "owner" not in json.loads(new["doc"]["S"]):
            self._undescribed.add(new["sk"]["S"].removeprefix("STEP#"))
        elif new["sk"]["S"] in ("RUN", "HOLDS"):
            run_id, call = new["pk"]["S"].split("#")[1], current_call.get()
            self._holds[new["pk"]["S"]] = {name[5:] for name in new if name.startswith("hold:")}
            for step_id in (name[5:] for name in new.keys() - (old or {}).keys() if name.startswith("hold:")):
                call.by, call.hold = invocation.get(), (new["pk"]["S"], step_id)
                step = json.loads(new[f"hold:{step_id}"]["S"])["step"]
                call.held_at, call.has_allowance = step["at"], "ALLOWANCE" in str(step.get("counters"))
                call.step_ids.add(step_id)
                self._calls[step_id], self._callers[step_id] = call, call.caller
                record = json.loads(new["doc"]["S"]) if "doc" in new else vars(self.truth.runs[run_id])
                if not record.get("workflow"):
                    self._undescribed.add(step_id)

    def _sent(self, answer):
        call = current_call.get()
        check(
            call.hold and call.hold[1] in self._holds[call.hold[0]],
            "a call reached the provider without a hold",
        )
        holder = self.truth.runs[call.hold[0].split("#")[1]]
        check(holder.tally.in_flight, "a call reached the provider with a hold that its run does not show")
        call.was_sent = True
        is_observed = self.config.entry(self.truth.root(call.caller).workflow.id).mode == "observe"
        if call.hold[1] in self._undescribed:
            self._check_allowance(call, is_observed)
        else:
            self._check_limit(call, holder)
        if not is_observed and not holder.terms.observe:
            self._budgets.check_call(
                call, holder, is_described=call.hold[1] not in self._undescribed and not call.has_allowance
            )
        self._check_blocks(call, is_observed or holder.terms.observe)
        self.truth.in_flight[holder.id] += 1
        try:
            return answer()
        finally:
            self.truth.in_flight[holder.id] -= 1

    def _check_limit(self, call, run):
        entry = self.config.entry(run.workflow)
        spent = sum(each.known_cost for each in self._sent_in[run.id]) + call.logged_before[run.id]
        self._sent_in[run.id].append(call)
        if entry.max_cost is not None and entry.mode == "enforce":
            check(spent < entry.max_cost, f"{run.id} made a call past its limit, with {spent} spent")

    def _check_allowance(self, call, is_observed):
        failed_at = max(self.truth.faults.n8n_failed_at, self.truth.hidden_until)
        is_there = self.rig.engine.executions.get(call.caller.id) is call.caller
        check(
            failed_at > call.began_at - PRESUMED_DOWN or not is_there, "the gate did not wait for a slow n8n"
        )
        if is_observed or (any(e.mode == "observe" for e in self.config.all_entries) and call.named):
            return
        # A call that waited may have drawn on the allowance of either five minutes.
        windows = {at // ALLOWANCE_LASTS for at in (call.began_at, self.rig.world.now())}
        allowance = max(entry.max_cost for entry in self.config.all_entries if entry.max_cost is not None)
        drawn = min(sum(each.known_cost for each in self._drawn[call.named, window]) for window in windows)
        check(drawn < allowance, f"an undescribed call went past the shared allowance, with {drawn} spent")
        if len(windows) == 1:
            self._drawn[call.named, windows.pop()].append(call)

    def _check_blocks(self, call, is_observed):
        for reason, until in (block for block in call.blocks if block in self._blocks_since):
            has_lapsed = until is not None and until <= self.rig.world.now()
            is_exempt = reason == "budget" and is_observed
            check(has_lapsed or is_exempt, f"a call went out under a {reason}")

    def check_at_rest(self):
        for run in self.truth.runs.values():
            check(not run.tally.in_flight, f"{run.id} leaked a hold")
            steps = [s for (run_id, _), s in self.truth.steps.items() if run_id == run.id and not s.moved]
            tally = (0, 0) if run.merged_into else (run.tally.cost, run.tally.steps)
            check(
                tally == (sum(step.cost for step in steps), len(steps)), f"{run.id}'s tally is not its steps"
            )
        placed = [(run_id, step) for (run_id, _), step in self.truth.steps.items() if not step.moved]
        steps = {step.id: step for _, step in placed}
        check(len(steps) == len(placed), "a step is charged to two runs")
        check(self._acknowledged <= steps.keys(), "an acknowledged step is lost")
        # A call that was admitted afresh has had more than one step's id.
        for call in self._calls.values():
            its_steps = (steps[each] for each in steps.keys() & call.step_ids)
            self._check_charge(call, sum(step.cost for step in its_steps))
        self._check_owners(placed)
        self._check_reports(steps.values())
        self._budgets.check_at_rest(steps.values())

    @staticmethod
    def _check_charge(call, cost):
        # Only its reply shows what a call that names a file cost.
        if call.was_sent and (not call.names_file or (call.was_answered and not call.by.dead)):
            check(cost >= CALL, "a billed call is not charged")
        # A function that dies with its hold written leaves no sign of whether it sent the call.
        if call.by.dead or (call.was_sent and not call.was_answered):
            check(cost <= MOST_A_MODEL_CALL_COSTS, "a lost call is overcharged")
        elif call.was_sent:
            check(cost == CALL, f"a call is overcharged, at {cost}")
        else:
            check(cost == 0, "a call that was never sent is charged")

    def _check_owners(self, placed):
        runs_by_root = {}
        for run_id, step in placed:
            check(step.kind != "service" or step.cost == DIME, "a logged step has the wrong price")
            caller = self._callers[step.id]
            if self._is_traceable(caller, self.truth.runs[run_id]):
                root = self.truth.root(caller)
                owner = step.owner.workflow if step.owner else None
                check(
                    owner == root.workflow.id,
                    f"a step of execution {caller.id} ended up with workflow {owner}",
                )
                is_with_family = runs_by_root.setdefault(root, run_id) == run_id
                check(is_with_family, f"the family of execution {caller.id} ended up in two runs")

    def _is_traceable(self, caller, run):
        """Once n8n has deleted an execution, nothing can say whose it was, or whose parent."""

        def is_gone(execution):
            return self.rig.engine.executions.get(execution.id) is not execution

        lineage = [caller, *self.truth.ancestors(caller)]
        if is_gone(caller) and self._was_ever_undescribed(caller):
            return False
        if self.truth.has_reused_id(caller) or (run.untraced and is_gone(lineage[-1])):
            return False
        has_gap = any(is_gone(below) and is_gone(above) for below, above in pairwise(lineage[1:]))
        return not has_gap and not any(is_gone(each) and each.retry_of for each in lineage)

    def _was_ever_undescribed(self, execution):
        return any(self._callers.get(step_id) is execution for step_id in self._undescribed)

    def _check_reports(self, steps):
        expected = Counter()
        for step in steps:
            expected[day_of(step.at), step.owner.workflow if step.owner else ""] += step.cost
        report = reports.report(self.rig.app, ["day", "workflow"], reports.EARLIEST)
        reported = Counter({names: spend.cost for names, spend in report.rows})
        check(+expected == +reported, f"the roll-ups say {reported}, and the steps {expected}")
