"""Random workflows, configuration, and things that people and n8n do."""

import math
from contextlib import suppress
from functools import partial

from runcap.domain.config import Config, Target
from runcap.domain.units import DAY, MINUTE, SECOND
from runcap.errors import RuncapError
from runcap.usecases import launches, operator_actions, pauses
from runcap_cli.standin import nodes
from runcap_cli.standin.engine import LIVE, NodeFailed
from runcap_cli.standin.queue_mode import QueueEngine
from tests.simulator.faults import BAD_ANSWERS
from tests.support.rig import Crash

ZONE = "America/New_York"
# Just before midnight there, before the clocks go forward, before they go back, and before a month ends.
STARTS = ("2027-01-13T04:59:10Z", "2027-03-14T06:59:10Z", "2027-11-07T05:59:10Z", "2027-08-01T03:59:10Z")
ROOTS = ("a", "b", "c")
BUDGET_TARGETS = ({}, {}, {"workflow": "a"}, {"workflow": "child"}, {"client": "acme"}, {"per": "body.user"})
INIT = {"node_name": "circus-init", "worker_type": "internal"}
AGENTS = {"writer": {"provider": "openai", "model": "gpt-4o"}}
CIRCUS_AGENT = "@circus_sh/n8n-nodes-circus.circusAgent"
AI_AGENT = "@n8n/n8n-nodes-langchain.agent"
LONGEST_NODE = 290 * SECOND  # one that outlasts `long_settle` is among what n8n hides
PROMPT = [{"role": "user", "content": "word " * 3000}]
NAMING_A_FILE = [{"role": "user", "content": [{"type": "file", "file": {"file_id": "file-1"}}]}]
BUSY_FOR = 100 * SECOND


def random_config(random):
    amounts = random.choice([["0.04", "0.06"], ["0.04", "0.25", "0.6", "3"]])

    def entry(workflow):
        limits = {
            "max_cost": random.choice([None, *amounts]),
            "max_time": random.choice([None, 8, 70]),
        }
        launch = {"webhook": workflow, "concurrency": random.choice([None, 1, 2]), "agents": AGENTS}
        return limits | launch | {"client": random.choice([None, "acme"]), "mode": _mode(random)}

    def budget():
        period, amount = (
            random.choice(["hour", "day", "week", "month"]),
            random.choice(["0.05", "0.2", "0.8"]),
        )
        return random.choice(BUDGET_TARGETS) | {"period": period, "max_cost": amount, "mode": _mode(random)}

    return Config.model_validate(
        {
            "defaults": {"max_cost": random.choice(amounts)},
            "workflows": {workflow: entry(workflow) for workflow in ROOTS[:2]},
            "prices": {"services": {"dime": {"per_call": "0.10"}}},
            "budgets": [budget() for _ in range(random.choice([0, 0, 1, 2]))],
            "time_zone": ZONE,
        }
    )


def _mode(random):
    return "observe" if random.random() < 0.2 else "enforce"


class Workload:
    def __init__(self, rig, faults, truth):
        self.rig, self.engine, self.random, self.faults, self.truth = (
            rig,
            rig.engine,
            rig.random,
            faults,
            truth,
        )
        self.engine.concurrency = self.random.choice([None, None, 1, 2])
        self.engine.lose_stop = self._lose_stop
        self.engine.clock_error = self.random.choice([0, 0, 0, -MINUTE, MINUTE])
        self._in_queue_mode = isinstance(self.engine, QueueEngine)
        by_processor = self.random.choice([0, 0.5, 1])
        self.engine.has_webhook_processor = lambda: self.random.random() < by_processor
        self._flickered, rig.n8n.flickers = set(), self._flickers
        self._names_workflow = self.random.random() < 0.6  # in the gate's URL
        self._names_files, self._streams = self.random.random() < 0.2, self.random.random() < 0.3
        rig.providers.latency = self.random.choice([50, 800, 3000])
        self._short = self.random.random() < 0.5
        self.engine.add("pager", nodes.request(500))
        self.engine.add("grandchild", *self._nodes([]), saves=self.random.random() < 0.7)
        self.engine.add("child", *self._nodes(["grandchild"]), saves=self.random.random() < 0.8)
        for workflow in ROOTS:
            ending = self.random.choice(
                [[], [nodes.complete], [nodes.fail_once, self._charge(), nodes.complete]]
            )
            self.engine.add(
                workflow,
                *[nodes.described(self._circus_agent, "Agent", CIRCUS_AGENT)] * self.random.randrange(2),
                *self._nodes(["child", "grandchild"]),
                *ending,
                *self._hang(workflow),
                saves=self.random.random() < 0.8,
                tags=self.random.choice([[], ["client:acme"]]),
                error_workflow=self.random.choice([None, "pager"]),
            )

    def _hang(self, workflow):
        """Only its time limit can end a run that gets this far."""
        entry = self.truth.config.entry(workflow)
        limited = entry.max_time is not None and entry.mode == "enforce"
        return [nodes.wait(DAY)] if limited and not self._short and self.random.random() < 0.5 else []

    def _lose_stop(self):
        # One that runs on under `canceled`, silent past the long settle, cannot be told from one that ended.
        return (
            self.random.choice(["running", "canceled"][: 1 + self._short])
            if self.faults.roll("lose_stop")
            else None
        )

    def _flickers(self, execution):
        """Once at most, and only as it starts."""
        now = self.rig.world.now()
        is_starting = execution.status == "running" and now - (execution.started_at or now) < 500
        if is_starting and execution not in self._flickered and self.faults.roll("flicker"):
            self._flickered.add(execution)
            return True
        return False

    def _charge(self):
        return nodes.charge("dime", obey=self.random.random() < 0.6)

    def _nodes(self, children):
        random, made = self.random, []
        for _ in range(random.randint(1, 4)):
            kind = random.choice(
                ["charge", "model", "model", "request", "wait", "child", "child", "terminate"]
            )
            if kind == "charge":
                between = random.choice([nodes.request, nodes.wait])(random.randint(0, 400))
                made += [self._charge(), between] * random.randint(1, 4)
            elif kind == "model":
                calls = partial(
                    self._model_calls, parallel=random.randint(1, 5), goes_on=random.random() < 0.5
                )
                made.append(nodes.described(calls, "AI Agent", AI_AGENT))
            elif kind == "request":
                made.append(nodes.request(random.randint(100, 4500 if self._short else LONGEST_NODE)))
            elif kind == "wait":
                made.append(nodes.wait(random.choice([SECOND] if self._short else [9 * SECOND, 80 * SECOND])))
            elif kind == "child" and children:
                call = nodes.sub_workflow(random.choice(children), waits=random.random() < 0.4)
                made += [call] * (random.choice([1, 1, 3]) if len(children) > 1 else 1)
            elif kind == "terminate" and random.random() < 0.3:
                made.append(nodes.terminate)
        return made

    def _circus_agent(self, execution):
        """Init, then an Agent. Once canceled it stops logging, but goes on through its items."""
        heard = nodes.call(
            execution, "logs", **INIT, idempotency_key=f"init-{execution.created_at}-{execution.id}"
        )
        snapshot = execution.body.get("workflow_config_snapshot")
        for _ in range(self.random.randint(0, 5) if heard else 0):
            if snapshot:
                url = snapshot["agent_assignments"][0]["model_base_url"]
                if self.rig.gate.post(
                    url, json={"model": "gpt-4o", "max_tokens": 1000, "messages": PROMPT}
                ).is_error:
                    return
                execution.check_alive()
            else:
                execution.work(4 * SECOND)
                if not execution.halted:
                    nodes.charge("dime")(execution)

    def _model_calls(self, execution, parallel, goes_on):
        execution.executing = False  # a stop aborts the built-in AI nodes' requests
        subject = f"{execution.id}~node~{execution.workflow.id}" if self._names_workflow else execution.id
        # A call that names a file costs far more than its request shows.
        messages = NAMING_A_FILE if self._names_files else PROMPT
        ask = partial(self.rig.chat, subject, max_tokens=1000, messages=messages, stream=self._streams)
        calls = [ask] * parallel
        refused = any(reply.status_code != 200 for reply in self.rig.world.gather(calls))
        execution.check_alive()
        execution.executing = not execution.halted
        if refused and not goes_on:
            raise NodeFailed

    def schedule(self):
        random = self.random
        starts = [random.choice([self._trigger, self._launch]) for _ in range(random.randint(1, 4))]
        kinds = [self._terminate] * 2 + [self._retry] * 2 + [self._cancel_in_n8n, self._restart, self._outage]
        kinds += [self._hide, self._prune, self._pause, self._extra_sweep, self._reset, self._attest]
        if self._in_queue_mode:
            kinds += [self._restart, self.engine.recover, self.engine.recover, self.engine.kill_worker]
            kinds += [self._terminate, self._stop_anyway]
            self._recover_every(random.choice([20 * SECOND, 10 * MINUTE]))
        for start in starts:
            at = random.randint(0, BUSY_FOR - 30 * SECOND)
            self.rig.world.spawn(start, after=at)
            if random.random() < 0.1:
                self.rig.world.spawn(self._outage, after=at)
            for kind in random.sample(kinds, random.randint(0, 2)):
                self.rig.world.spawn(kind, after=at + random.choice([10, 60, 900, 4000, 12_000, 28_000]))

    def _recover_every(self, span):
        self.rig.world.spawn(lambda: self.engine.recover() or self._recover_every(span), after=span)

    def _as_operator(self, action, *arguments, **options):
        """Straight to the use case, since the API's resolver takes one request at a time."""
        with suppress(RuncapError, Crash):
            self.rig.as_function("functions/operator", lambda app: action(app, *arguments, **options))

    def _some(self, wanted):
        found = [e for e in self.engine.executions.values() if e.mode in ("webhook", "retry") and wanted(e)]
        return self.random.choice(found) if found and self.engine.up else None

    def _trigger(self):
        if self.engine.up:
            self.engine.start(self.random.choice(ROOTS), {"user": self.random.choice(["ann", "bob"])})

    def _launch(self):
        workflow = self.random.choice(ROOTS[:2])
        for _ in range(self.random.randint(1, 3)):
            key = str(self.random.randrange(4))
            self.rig.world.spawn(partial(self._as_operator, launches.launch, workflow, {}, key, "operator"))

    def _terminate(self):
        if runs := [run for run in self.truth.runs.values() if not run.closed]:
            run = self.random.choice(runs)
            self.truth.operator_asked.add(run.id)
            self._as_operator(
                operator_actions.terminate, run, "operator", None, force=self.random.random() < 0.3
            )

    def _stop_anyway(self):
        self._terminate()
        self.rig.world.sleep(8 * SECOND)
        for run in [run for run in self.truth.runs.values() if run.cannot_be_stopped]:
            self._as_operator(operator_actions.stop_anyway, run, "operator")

    def _attest(self):
        """By an operator who has looked, and is right."""
        for run in list(self.truth.runs.values()):
            if run.can_be_attested and not self.truth.still_going(run):
                self._as_operator(operator_actions.attest, run, "operator", None)

    def _retry(self):
        if failed := self._some(lambda e: e.status == "error" and not e.retried_as):
            self.engine.retry(failed)

    def _cancel_in_n8n(self):
        if execution := self._some(lambda e: e.status in LIVE):
            self.truth.asked.add(self.truth.root(execution))
            self.engine.stop(execution)

    def _restart(self):
        if self.engine.up:
            self.engine.kill_main() if self._in_queue_mode else self.engine.kill()
            self._n8n_says("down", 15 * SECOND)
            self.rig.world.sleep(3 * SECOND)
            self.engine.restart()

    def _outage(self):
        self._n8n_says(self.random.choice(["down", *BAD_ANSWERS]), self.random.choice([5, 70]) * SECOND)

    def _n8n_says(self, answer, span):
        self.faults.n8n_answer = answer
        self.rig.world.sleep(span)
        self.faults.n8n_answer = None

    def _hide(self):
        """The key's user loses access, and n8n says 404 of executions that are running."""
        self._set_hidden(True)
        self.rig.world.sleep(self.random.choice([10, 70]) * SECOND)
        self._set_hidden(False)

    def _set_hidden(self, hidden):
        self.truth.hidden_until = math.inf if hidden else self.rig.world.now()
        for workflow in self.engine.workflows.values():
            workflow.hidden = hidden

    def _prune(self):
        if execution := self._some(lambda e: not any(map(self.truth.is_going, self.truth.family(e)))):
            del self.engine.executions[execution.id]

    def _pause(self):
        self.truth.paused = True
        self._as_operator(pauses.pause, Target(), "operator", None)
        self.rig.world.sleep(20 * SECOND)
        self.resume()

    def resume(self):
        self._as_operator(pauses.resume, Target())

    def _extra_sweep(self):
        for delay in (0, 15):
            self.rig.world.spawn(partial(self.rig.attempt, "functions/reconciler", {}), after=delay)

    def _reset(self):
        if self.engine.up and self.random.random() < 0.4:
            self.engine.kill()
            self.engine.reset_database()
            self.truth.resetting = True
            self._n8n_says("down", 11 * MINUTE)
            self.engine.restart()
            self.truth.resetting = False
            for _ in range(2):
                self._trigger()
