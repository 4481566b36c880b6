"""Each console page, operator route and CLI command, on a history of runs and on a tenth of it."""

import json
import sys
import time
from decimal import Decimal
from functools import partial
from statistics import median

from benchmarks import builds, history
from benchmarks.bodies import STEP_COST
from benchmarks.served_operator import RUNCAP, ServedOperator, run_command
from benchmarks.stack import NOON, WORKFLOW, Stack
from runcap.usecases import access
from runcap.web.console.guard import SESSION_COOKIE
from tests.support.local import client

SIZES = (10_000, 100_000)
HELP_SAMPLES = 21
CONSOLE = (
    "",
    "/latest",
    "/runs",
    "/runs?state=failed&workflow={workflow}",
    "/runs?order=cost",
    "/runs?order=cost&client=acme",
    "/runs?order=cost&workflow={workflow}",
    "/runs?client=acme&from=2027-01-03&to=2027-01-09",
    "/runs/{run}",
    "/runs/{run}?order=cost",
    "/runs/{run}?steps=end",
    "/workflows",
    "/workflows/{workflow}",
    "/budgets",
    "/reports",
    "/reports?by=node",
    "/reports/csv",
    "/setup",
)
API = (
    "/runs",
    "/runs?state=live",
    "/runs?workflow={workflow}",
    "/runs?execution={execution}",
    "/runs/{run}",
    "/runs/{run}/breakdown",
    "/runs/{run}/steps",
    "/runs/{run}/events",
    "/workflows",
    "/budgets",
    "/pauses",
    "/reports?by=day,workflow,model",
    "/config",
    "/keys",
)
COMMANDS = (
    "runs list",
    "runs show {run}",
    "report --by day,client",
    "budgets",
    "keys list",
    "keys create ci --scope viewer",
    "keys revoke ci",
    "pause",
    "resume",
    "apply --yes",
    f"runs start {history.LAUNCHABLE}",
    "runs terminate {run}",
)


def _pages(operator, http, names):
    def fetch(path):
        http.get(path.format(**names)).raise_for_status()

    paths = [*(f"/console{path}" for path in CONSOLE), *(f"/api/v1{path}" for path in API)]
    for path in paths:
        fetch(path)  # so that templates and caches are warm
    return {path: operator.cost_of(partial(fetch, path)) for path in paths}


def _commands(operator, key, names):
    changed = history.BUSY_CONFIG | {"defaults": {"max_cost": 5}}
    (builds.SCRATCH / "runcap.yaml").write_text(json.dumps(changed))
    run = partial(run_command, RUNCAP, RUNCAP_URL=operator.url, RUNCAP_OPERATOR_KEY=key)
    return {f"runcap {c}": operator.cost_of(partial(run, *c.format(**names).split())) for c in COMMANDS}


def _check_breakdown(breakdown, steps):
    for rows in (breakdown["by_node"], breakdown["by_model"], breakdown["by_workflow"]):
        found = sum(row["steps"] for row in rows), sum(Decimal(str(row["cost"])) for row in rows)
        assert found == (steps, steps * STEP_COST), found


def _at_size(runs):
    with Stack(history.BUSY_CONFIG, clock=NOON) as stack:
        execution, steps = history.fill(stack, runs), runs
        stack.check_ledger(execution, steps)
        names = {"workflow": WORKFLOW, "execution": execution.id, "run": stack.run_of(execution).id}
        key = stack.keys["operator"]
        with ServedOperator(stack) as operator, client(operator.url, key) as http:
            http.cookies[SESSION_COOKIE] = access.sign_in(stack.app, key)
            total = http.get("/api/v1/reports", params={"from": "2026-01-01"}).json()["total"]
            assert (total["steps"], total["cost"]) == (runs + steps, float((runs + steps) * STEP_COST)), total
            _check_breakdown(http.get(f"/api/v1/runs/{names['run']}/breakdown").json()["data"], steps)
            return _pages(operator, http, names) | _commands(operator, key, names)


def _wall_ms(*command):
    began = time.monotonic()
    run_command(*command)
    return 1000 * (time.monotonic() - began)


def measure():
    samples = [(_wall_ms(RUNCAP, "--help"), _wall_ms(sys.executable, "-c", "")) for _ in range(HELP_SAMPLES)]
    help_ms, bare_ms = map(median, zip(*samples, strict=True))
    small, large = map(_at_size, SIZES)
    return {
        "help_ms": help_ms,
        "bare_python_ms": bare_ms,
        "runs": SIZES,
        "requests": {name: {"small": small[name], "large": large[name]} for name in small},
    }
