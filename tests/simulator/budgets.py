"""That each budget holds to one gate call, and that its counter ends up equal to its steps."""

from collections import Counter, defaultdict
from datetime import datetime
from zoneinfo import ZoneInfo

from runcap.domain.budgets import counter_of
from tests.simulator.truth import check
from tests.simulator.workload import ZONE

_PERIODS = {"hour": "%F %H %z", "day": "%F", "week": "%G-%V", "month": "%Y-%m"}


def period_of(budget, at):
    return datetime.fromtimestamp(at / 1000, ZoneInfo(ZONE)).strftime(_PERIODS[budget.period])


def covers(budget, step):
    workflow, client = (step.owner.workflow, step.owner.client) if step.owner else (None, None)
    return budget.workflow in (None, workflow, *(step.within or ())) and budget.client in (None, client)


class Budgets:
    def __init__(self, truth):
        self.truth, self.rig, self.config = truth, truth.rig, truth.config
        self._sent = defaultdict(list)  # by budget, period and end user

    def check_call(self, call, run, *, is_described):
        """Of a gate call that is leaving, and that is not observed."""
        # Until n8n describes it, a call may be an observed workflow's, which no budget refuses.
        may_be_observed = not is_described and any(e.mode == "observe" for e in self.config.all_entries)
        if may_be_observed or self.truth.has_reused_id(call.caller):
            return
        for budget in dict.fromkeys(each for each in self.config.budgets if each.mode == "enforce"):
            if self._covers(budget, call, run, is_described):
                user = self.truth.root(call.caller).body.get("user") if budget.per else None
                earlier = self._sent[budget, period_of(budget, call.held_at), user]
                spent = sum(each.known_cost for each in earlier)
                check(spent < budget.max_cost, f"a call went past the budget {budget}, with {spent} spent")
                earlier.append(call)

    def _covers(self, budget, call, run, is_described):
        """As far as n8n has shown runcap."""
        if not is_described:
            return not budget.per and not budget.client and budget.workflow in (None, call.named)
        is_its_root = run.workflow == self.truth.root(call.caller).workflow.id
        if budget.per and (call.by.n8n_failed_it or budget.per not in run.end_users or not is_its_root):
            return False
        recorded = [each.workflow.id for each in self.truth.ancestors(call.caller) if run.execution(each.id)]
        is_within = budget.workflow in (None, run.workflow, call.caller.workflow.id, *recorded)
        return is_within and budget.client in (None, run.terms.client)

    def check_at_rest(self, steps):
        for budget in self.config.budgets:
            expected, counters = Counter(), {}
            for step in (step for step in steps if step.owner):
                user = step.owner.end_users.get(budget.per) if budget.per else ""
                counter = counter_of(budget, step.at, ZONE, user or "nobody")
                counters[counter.name] = counter
                if covers(budget, step) and user is not None:
                    expected[counter.name] += step.cost
            # A step that never found its owner counts wherever the gate had to guess.
            ownerless = sum(step.cost for step in steps if not step.owner)
            for name, use in self.rig.app.counters.uses(counters.values(), self.rig.world.now()).items():
                is_right = expected[name] <= use.spent <= expected[name] + ownerless
                check(is_right, f"the counter of {budget} says {use.spent}, and its steps {expected[name]}")
