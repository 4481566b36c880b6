"""The rules for what needs attention. `runcap doctor` and the console's overview both show their findings."""

from collections.abc import Iterator, Mapping, Sequence
from datetime import timedelta
from typing import NamedTuple

from runcap.domain import lifecycle, money
from runcap.domain.budgets import BudgetStatus, without_a_ceiling
from runcap.domain.config import Config
from runcap.domain.findings import Finding
from runcap.domain.n8n_traits import N8nTraits
from runcap.domain.protection import family_of
from runcap.domain.run import Run
from runcap.domain.spend import Spend
from runcap.domain.units import SECOND, duration_text
from runcap.domain.vendors import CREDENTIAL_KINDS
from runcap.domain.workflow_status import WorkflowStatus, in_use, limits_lost
from runcap.store.status import Sweep
from runcap.usecases import known_names, n8n_health, reports

RECENT_SPEND = timedelta(days=30)
NEARLY_SPENT = 80  # per cent
_PRICES_PAGE = "reports?by=model&range=30"
_GIVE_IT_A_PRICE = (
    "Add it under `prices.models` in runcap.yaml."
    " If it runs on a server of your own, as with Ollama, set `free: true` on its entry under `providers`."
)


class Facts(NamedTuple):
    """What the rules judge. The console and `doctor` each gather it in their own way."""

    now: int
    config: Config
    sweep: Sweep
    n8n: N8nTraits
    newest_live_runs: Sequence[Run]
    budgets: Sequence[BudgetStatus]
    recent_spend: Sequence[tuple[str, Spend]]  # by model or service, over RECENT_SPEND
    workflows: Mapping[str, WorkflowStatus] | None  # None when n8n does not list them


def findings(facts: Facts) -> list[Finding]:
    """Everything that is wrong. A check with no finding has passed."""
    found = [*_reconciler(facts), *_live_runs(facts), *_budgets(facts), *_prices(facts)]
    found += n8n_health.age(facts.n8n)
    found += n8n_health.lost_stops(facts.n8n, facts.now)
    found += n8n_health.key_expiry(facts.sweep.n8n_key_expires_at, facts.now)
    if facts.workflows is not None:
        found += n8n_health.unsaved_callers(facts.workflows)
        found += _missing_workflows(facts.config, facts.workflows)
        found += _unprotected(facts.workflows)
        found += _overridden_limits(facts.config, facts.workflows)
    return found


def last_sweep_text(sweep: Sweep, now: int) -> str:
    """Say how long ago the reconciler last swept."""
    if sweep.at is None:
        return "No sweep has finished."
    age = max(0, now - sweep.at) // SECOND * SECOND
    return f"The reconciler's last sweep was {duration_text(age)} ago."


def _reconciler(facts: Facts) -> Iterator[Finding]:
    sweep = facts.sweep
    if sweep.is_overdue(facts.now):
        text = f"{last_sweep_text(sweep, facts.now)} Until the next, a run may outlast its limits."
        fix = 'A new stack needs a minute. Otherwise see "Silent reconciler" in docs/runbook.md.'
        yield Finding("sweep", "failed", text, fix, "The reconciler is silent")
    if sweep.n8n_trouble:
        text = "The last sweep had no answer from n8n, so no run can end or be force-stopped."
        yield Finding("sweep", "warning", text, sweep.n8n_trouble, "n8n is unreachable", "setup")
    if sweep.failures:
        text = f"Jobs of the last sweep that failed: {sweep.failures}."
        yield Finding("sweep", "warning", text, "The functions' log has the cause.", "The sweep is failing")


def _live_runs(facts: Facts) -> Iterator[Finding]:
    runs = facts.newest_live_runs
    # The sweep counted every run, up to a minute ago.
    unconfirmed = sum(lifecycle.is_stop_unconfirmed(run, facts.now) for run in runs)
    unconfirmed = max(unconfirmed, facts.sweep.unconfirmed_stops)
    if unconfirmed:
        text = f"Stops that n8n has not confirmed: {unconfirmed}. Their spending may go on."
        fix = "`runcap runs list --state stopping` says what each awaits."
        yield Finding("sweep", "failed", text, fix, "n8n has not confirmed a stop", "runs?state=stopping")
    if facts.sweep.n8n_trouble:
        return  # which says it once for all of them
    for run in runs:
        if run.trouble and not run.unsent:
            text, title = f"Run {run.id} cannot end.", "n8n gives no answer about a run"
            yield Finding("sweep", "warning", text, run.trouble, title, f"runs/{run.id}")


def _budgets(facts: Facts) -> Iterator[Finding]:
    def warning(title: str, text: str, fix: str) -> Finding:
        return Finding("budget", "warning", text, fix, title, "budgets")

    raise_it = "If that is too soon, raise it in the console or in runcap.yaml."
    for status in facts.budgets:
        if status.block:
            yield warning("Budget spent", f"{status.block.text} {status.consequence}", raise_it)
        elif (status.threshold or 0) >= NEARLY_SPENT:
            yield warning("Budget nearly spent", f"{status.name} is past {NEARLY_SPENT}%.", raise_it)
    if facts.workflows is not None:
        for text in known_names.unknown_clients(facts.config, (w.outline for w in facts.workflows.values())):
            yield warning("Budget that covers nothing", text, "Correct the name, or tag a workflow in n8n.")
    for text in without_a_ceiling(facts.config, facts.config.budgets):
        yield warning("End users with no ceiling", text, "Add a budget for the workflow, with no `per`.")
    overall = [budget for budget in facts.config.budgets if budget.is_everything and not budget.per]
    if not overall:
        text = "No budget covers everything, so many runs within their limits can cost any amount."
        fix = "Add `{period: day, max_cost: 100}` under `budgets` in runcap.yaml."
        yield warning("No overall budget", text, fix)
    elif all(budget.mode == "observe" for budget in overall):
        yield warning("No overall budget", "The overall budget is only observed.", "Set `mode: enforce`.")


def _prices(facts: Facts) -> Iterator[Finding]:
    from runcap.pricing.models import has_price  # the price list is slow to load

    def warning(title: str, text: str, fix: str) -> Finding:
        return Finding("prices", "warning", text, fix, title, _PRICES_PAGE)

    prices = facts.config.prices
    estimated = {name: spend.estimated for name, spend in facts.recent_spend if name and spend.estimated}
    providers = dict.fromkeys(estimated) | _models_in_use(facts)
    for model, provider in sorted(providers.items()):
        is_priced_otherwise = model in prices.services or facts.config.is_free(provider)
        if not is_priced_otherwise and not has_price(prices, provider, model, facts.now):
            so_far = f": ${money.to_text(estimated[model])} lately" if model in estimated else ""
            text = f"The model {model} has no price, so it is charged at the fallback rate{so_far}."
            yield warning("Model with no price", text, _GIVE_IT_A_PRICE)
    for name, spend in facts.recent_spend:
        rate = prices.services.get(name)
        has_flat_price = rate is not None and rate.per_call is not None
        if spend.unpriced and not has_flat_price:
            text = f"{reports.label('model', name)} has had steps that could not be priced, and count as $0."
            fix = "Send each step's size." if rate else "Add it under `prices.services` in runcap.yaml."
            yield warning("Steps with no price", text, fix)


def _models_in_use(facts: Facts) -> dict[str, str | None]:
    """Each model that an agent or an active workflow names, with its provider."""
    models: dict[str, str | None] = {}
    for entry in facts.config.all_entries:
        models |= {agent.model: agent.provider for agent in entry.agents.values()}
    for workflow in (facts.workflows or {}).values():
        for node in workflow.outline.request_nodes if workflow.outline.active else []:
            kind = CREDENTIAL_KINDS.get(node.credential_type or "")
            if node.model and kind and kind.api != "azure":  # where it is a deployment's name
                models[node.model] = kind.fixed_provider or kind.api
    return models


def _missing_workflows(config: Config, workflows: Mapping[str, WorkflowStatus]) -> Iterator[Finding]:
    names = {id_: workflow.outline.name for id_, workflow in workflows.items()}
    fix = "Correct or remove the id in runcap.yaml, or share the workflow with the key's user."
    for text in known_names.unknown_workflows(config, names):
        yield Finding("workflows", "failed", text, fix, "Configured workflow not in n8n", "workflows")
    fix = "Correct its `webhook`. Until then it cannot be launched."
    for text in known_names.wrong_webhooks(config, (each.outline for each in workflows.values())):
        yield Finding("workflows", "warning", text, fix, "Webhook of another workflow", "workflows")


def _unprotected(workflows: Mapping[str, WorkflowStatus]) -> Iterator[Finding]:
    used = in_use(workflows)
    for workflow in workflows.values():
        if (workflow.outline.id in used or workflow.configured) and _wants_a_limit(workflow):
            cause, fix = workflow.exposure
            text, page = f"{workflow.title} {cause}.", f"workflows/{workflow.outline.id}"
            yield Finding("protection", "warning", text, fix, "Workflow not protected", page)


def _wants_a_limit(workflow: WorkflowStatus) -> bool:
    if workflow.spends:
        return not workflow.is_protected_in_cost
    # Most workflows buy nothing. One of those is in want of a limit only if it was given an entry.
    return workflow.configured and workflow.protection == "none"


def _overridden_limits(config: Config, workflows: Mapping[str, WorkflowStatus]) -> Iterator[Finding]:
    fix = "A child spends from its parent's run, so set the limit on the parent."
    outlines = {workflow: each.outline for workflow, each in workflows.items()}
    for parent in (each for each in workflows.values() if each.configured):
        for child in (workflows[each.id] for each in family_of(parent.outline.id, outlines)[1:]):
            lost = limits_lost(config, child.outline.id, parent.outline.id)
            if lost:
                text = f"{child.title} does not keep its {' or '.join(lost)} when {parent.title} calls it."
                page = f"workflows/{parent.outline.id}"
                yield Finding("children", "warning", text, fix, "Limit overridden by a parent", page)
