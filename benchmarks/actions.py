"""The console's forms, terminate-all and `doctor`, with few and with many workflows and live runs."""

from functools import partial

from benchmarks.served_operator import RUNCAP, ServedOperator, run_command
from benchmarks.stack import MODEL_NODE, NOON, WORKFLOW, Stack
from runcap.usecases import metering, sweep
from tests.support.console import Browser
from tests.support.local import client

SIZES = (7, 430)  # of workflows in n8n, and of live runs of one of them


def _live_runs(stack, number):
    """In place of those that there were."""
    for execution in stack.engine.executions.values():
        execution.status, execution.stopped_at = "success", stack.clock
    executions = [stack.start() for _ in range(number)]
    return [metering.charge(stack.app, stack.begin_run(e), stack.priced_step(e)) for e in executions]


def _forms(operator, key, run):
    browser, workflow = Browser(operator.url), f"/workflows/{WORKFLOW}"

    def post(path, **form):
        assert browser.post(path, **form).status < 300, path

    browser.sign_in(key)  # so that templates and caches are warm
    forms = {
        "Sign in": partial(Browser(operator.url).sign_in, key),
        "Change a limit": partial(post, f"{workflow}/limits", max_cost="9"),
        "Add a budget": partial(post, "/budgets/edit", target="everything", period="day", max_cost="500"),
        "Pause": partial(post, "/pause", target="everything"),
        "Resume": partial(post, "/resume", target="everything"),
        "Make a key": partial(post, "/setup", scope="gate", name="spare"),
        "Terminate a run": partial(post, f"/runs/{run.id}/terminate"),
    }
    return {f"Console: {name}": operator.cost_of(form) for name, form in forms.items()}, post


def _at_size(size):
    with Stack(clock=NOON) as stack, ServedOperator(stack) as operator:
        for number in range(size - 1):
            stack.engine.add(f"Other{number}", definition=[MODEL_NODE])
        key, path = stack.keys["operator"], f"/workflows/{WORKFLOW}/terminate"
        runs, http = _live_runs(stack, size), stack.enter_context(client(f"{operator.url}/api/v1", key))
        sweep.sweep(stack.app)
        command = partial(run_command, RUNCAP, RUNCAP_URL=operator.url, RUNCAP_OPERATOR_KEY=key)
        found, post = _forms(operator, key, runs[0])
        found["API: doctor"] = operator.cost_of(lambda: http.get("/doctor").raise_for_status())
        found["CLI: doctor"] = operator.cost_of(partial(command, "doctor"))
        recalculate = partial(
            command, "recalculate", "--from", "2027-01-15", "--to", "2027-01-15", "--dry-run"
        )
        found["CLI: recalculate, as a dry run"] = operator.cost_of(recalculate)
        ways = {
            "Console": partial(post, path),
            "API": lambda: http.post(path, json={}).raise_for_status(),
            "CLI": partial(command, "runs", "terminate", "--workflow", WORKFLOW),
        }
        for way, terminate_all in ways.items():
            found[f"{way}: terminate all"] = operator.cost_of(terminate_all)
            assert {run.state for run in stack.app.runs.get_many(run.id for run in runs)} == {"stopping"}
            runs = _live_runs(stack, size)
        return found


def measure():
    small, large = [_at_size(size) for size in SIZES]
    return {
        "sizes": SIZES,
        "requests": {name: {"small": small[name], "large": large[name]} for name in small},
    }
