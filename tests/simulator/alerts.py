"""That whatever must be told reaches the run's trail once, and reaches the alert channel."""

import json
import re
from collections import Counter

from tests.simulator.budgets import covers, period_of
from tests.simulator.truth import check

KINDS = {
    "cost": "breach",
    "time": "breach",
    "budget": "stop_requested",
    "pause": "stop_requested",
    "operator": "stop_requested",
}
TITLES = {
    "breach": "Run stopped at its limit",
    "stop_requested": "Run stopped",
    "would_stop": "Run would have been stopped",
}


class Alerts:
    def __init__(self, truth):
        self.truth, self.rig = truth, truth.rig
        self._owed, self._filed = Counter(), Counter()  # by run and kind
        self._pending = set()
        truth.watchers.append(self._written)

    def _written(self, old, new):
        key = new["pk"]["S"], new["sk"]["S"]
        unfiled = [json.loads(entry.partition(" ")[2]) for entry in new.get("unfiled", {}).get("SS", ())]
        # An ended run may keep its last events on its record, but never an alert.
        awaits_filing = any(event.get("alert") or "closed" not in new for event in unfiled)
        is_pending = new.get("phase") == {"S": "alert"} or awaits_filing
        (self._pending.add if is_pending else self._pending.discard)(key)
        if key[1] == "RUN":
            before, run = json.loads(old["doc"]["S"]) if old else {}, json.loads(new["doc"]["S"])
            stop = run.get("stop", {})
            said = {event["text"] for event in unfiled}
            # The stop of one end user raises no alert of its own.
            is_for_one_user = "by this end user" in stop.get("text", "")
            if (
                stop.get("reason") in KINDS
                and not is_for_one_user
                and stop["at"] != before.get("stop", {}).get("at")
            ):
                self._owed[run["id"], KINDS[stop["reason"]]] += 1
            if "would_stop" in run.keys() - before.keys() and "by this end user" not in str(said):
                self._owed[run["id"], "would_stop"] += 1
        elif key[1].startswith("EVENT#") and not old:
            event = json.loads(new["doc"]["S"])
            if event.get("alert") and event["kind"] in TITLES:
                self._filed[event["run"], event["kind"]] += 1

    @property
    def are_pending(self):
        return bool(self._pending)

    def check_at_rest(self):
        check(not self._pending, f"an alert or event was never sent on: {self._pending}")
        check(
            self._owed == self._filed, f"alerts are lost or repeated: {self._owed} owed, {self._filed} filed"
        )
        delivered = Counter()
        for message in self.rig.published:
            title, times = re.fullmatch(r"runcap: (.+?)(?: \((\d+) times\))?", message["Subject"]).groups()
            delivered[title] += int(times or 1)
        for kind, title in TITLES.items():
            owed = sum(count for (_, each), count in self._owed.items() if each == kind)
            check(delivered[title] >= owed, f"an alert was lost on its way: {title}")
        for budget in self.truth.config.budgets:
            check(delivered["Budget spent"] or not self._was_spent(budget), "a spent budget's alert was lost")

    def _was_spent(self, budget):
        """In the present period. One that was spent just as it ended has nothing left to tell."""
        now = period_of(budget, self.rig.world.now())
        steps = (
            step for step in self.truth.steps.values() if not step.moved and period_of(budget, step.at) == now
        )
        return not budget.per and sum(step.cost for step in steps if covers(budget, step)) >= budget.max_cost
