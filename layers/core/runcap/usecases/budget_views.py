"""All that an operator is shown of each budget."""

from typing import NamedTuple

from runcap.domain.config import Budget, Config
from runcap.domain.periods import Span, span_of
from runcap.services import Services
from runcap.usecases import budgets, clients, end_users
from runcap.usecases.end_users import Standing

MAX_EXEMPT = 20


class BudgetOverview(NamedTuple):
    """One budget in its present period."""

    budget: Budget
    span: Span
    spent: int  # with `per`, by the end user who has spent most
    runs_out_at: int | None
    end_users: Standing | None
    exempt: list[str]  # once it is spent: observed workflows that spend on. "" is all that `defaults` covers

    @property
    def is_spent(self) -> bool:
        """It is used up for everyone."""
        return self.budget.per is None and self.spent >= self.budget.max_cost


def overviews(app: Services, config: Config) -> list[BudgetOverview]:
    """In the order of the configuration."""
    now, zone = app.now(), config.time_zone
    shared = {status.budget: status for status in budgets.statuses(app, config)}

    def overview(budget: Budget) -> BudgetOverview:
        span = span_of(budget.period, now, zone)
        if budget.per:
            users = end_users.standing(app, config, budget)
            return BudgetOverview(
                budget, span, max((each.spent for each in users.dearest), default=0), None, users, []
            )
        status = shared[budget]
        exempt = _exempt(app, config, budget) if status.block and budget.is_enforced else []
        return BudgetOverview(budget, span, status.spent, status.runs_out_at(now), None, exempt)

    return [overview(budget) for budget in config.budgets]


def _exempt(app: Services, config: Config, budget: Budget) -> list[str]:
    """No budget stops an observed workflow."""
    if budget.workflow:
        return [budget.workflow] if config.entry(budget.workflow).mode == "observe" else []
    observed = [workflow for workflow in config.workflows if config.entry(workflow).mode == "observe"]
    if budget.client:
        observed = [
            w for w in observed[:MAX_EXEMPT] if clients.entry_of(app, config, w).client == budget.client
        ]
    return observed[:MAX_EXEMPT] + ([""] if config.defaults.mode == "observe" else [])
