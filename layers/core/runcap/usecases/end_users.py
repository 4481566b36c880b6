"""Who a run is for, by the item that triggered it, and what a budget with `per` has left for them."""

from collections.abc import Sequence
from contextlib import suppress
from functools import partial
from typing import NamedTuple

from runcap.domain import budgets
from runcap.domain.audit import RUNCAP, AuditEvent
from runcap.domain.budgets import Spender
from runcap.domain.config import Budget, Config
from runcap.domain.controls import SpendingBlock
from runcap.domain.counters import Counter
from runcap.domain.periods import span_of
from runcap.domain.run import EndUser, Run
from runcap.domain.text import clip, digest
from runcap.errors import N8nUnknown, Unavailable
from runcap.services import Services
from runcap.usecases.alerting import alert_once

SHOWN = 10
MAX_VALUE = 100


class Share(NamedTuple):
    """What one end user has spent of their allowance."""

    value: str | None  # None once their runs have expired. "" is everyone whose trigger named nobody
    spent: int


class Standing(NamedTuple):
    """The end users of a budget with `per`, in its present period."""

    dearest: list[Share]
    users: int
    over: int  # how many have used up their allowance


def identify(app: Services, config: Config, run: Run, within: Sequence[str], patience: int) -> Run:
    """Give the run each end user that a budget on this spending goes by, if n8n shows its trigger."""
    if not config.end_user_paths or run.workflow is None or not run.executions:
        return run
    covering = config.budgets_covering((run.workflow, *within), run.terms.client)
    key = app.cache.controls().end_user_key
    if key is None or all(budget.per in (None, *run.end_users) for budget in covering):
        return run
    if app.cache.controls().n8n.is_down or app.cache.n8n_is_silent():
        return run
    try:
        values = app.n8n.within(patience, each=patience).trigger_values(
            run.executions[0].id, config.end_user_paths
        )
    except N8nUnknown:
        return run
    paths = {budget.per for budget in covering}
    found = {
        path: EndUser(hash=budgets.hash_end_user(key, value), value=clip(value or "", MAX_VALUE))
        for path, value in values.items()
        if path in paths
    }
    return app.runs.change(run, lambda newest: setattr(newest, "end_users", found | newest.end_users))


def block_on(app: Services, run: Run, within: Sequence[str]) -> SpendingBlock | None:
    """The strictest budget with `per` that the run's end user has spent, as it stood a moment ago."""
    if not run.end_users:
        return None
    now, spender = app.now(), Spender.of(run.owner, within)
    covering = budgets.counters_covering(app.cache.config(), spender, now)
    own = [counter for counter in covering if counter.budget and counter.budget.per]
    spent = [c for c in own if app.cache.counter_spent(c.name, partial(_spent, app, c)) >= c.cap]
    for counter in spent:
        alert(app, counter)
    block = min(map(budgets.block_of, spent), key=lambda block: block.observe, default=None)
    return block.model_copy(update={"observe": True}) if block and run.terms.observe else block


def _spent(app: Services, counter: Counter) -> int:
    return app.counters.use(counter, app.now()).spent


def alert(app: Services, counter: Counter) -> None:
    """Say once a period that an end user has used up their allowance, and not who."""
    assert counter.budget
    title = budgets.title(counter.budget)
    text = f"{title} has been used up by an end user. Any others this period raise no alert."
    event = AuditEvent(at=app.now(), kind="end_user_spent", actor=RUNCAP, text=text, alert=True)
    with suppress(Unavailable):  # the next refusal tries again
        alert_once(app, f"end_user.{digest(title)}.{counter.since}", event)


def standing(app: Services, config: Config, budget: Budget) -> Standing:
    """Who has spent most of this budget."""
    now = app.now()
    uses = app.counters.in_group(
        budgets.users_group(budget, span_of(budget.period, now, config.time_zone)), now
    )
    dearest = sorted(uses, key=lambda use: -use.spent)[:SHOWN]
    runs = {run.id: run for run in app.runs.get_many(use.last_run for use in dearest if use.last_run)}

    def value_of(run: Run | None) -> str | None:
        end_user = run.end_users.get(budget.per or "") if run else None
        return end_user.value if end_user else None

    shares = [Share(value_of(runs.get(use.last_run or "")), use.spent) for use in dearest]
    return Standing(shares, len(uses), sum(use.spent >= budget.max_cost for use in uses))
