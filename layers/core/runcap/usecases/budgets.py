"""Where each budget stands. One that is spent becomes a block in the controls, which every function reads."""

from runcap.domain import money
from runcap.domain.audit import RUNCAP, AuditEvent
from runcap.domain.config import Config
from runcap.domain.controls import Controls
from runcap.domain.spend import BudgetStatus, local_day
from runcap.domain.text import digest
from runcap.services import Services


def statuses(app: Services, config: Config) -> list[BudgetStatus]:
    """Each budget with what has been spent in its present period."""
    if not config.budgets:
        return []
    now, zone = app.now(), config.time_zone
    month = list(app.rollups.month(local_day(now, zone)))
    return [BudgetStatus.of(budget, month, now, zone) for budget in config.budgets]


def refresh(app: Services, *, announce_config: bool = False) -> None:
    """Block what is spent and free what is not. `announce_config` has functions read the stored one."""
    revision = app.settings.config().revision if announce_config else 0
    found: list[BudgetStatus] = []

    def decide(controls: Controls) -> None:
        # The spend is read after the controls, so a slow refresh cannot undo a newer decision.
        controls.config_revision = max(controls.config_revision, revision)
        found[:] = statuses(app, app.cache.config(controls))
        controls.spent = [status.block for status in found if status.block]

    app.status.change_controls(decide)
    app.cache.forget_controls()
    for status in found:
        if status.threshold:
            _alert(app, status, status.threshold)


def _alert(app: Services, status: BudgetStatus, threshold: int) -> None:
    name = f"budget.{digest(status.name)}.{status.first_day}.{threshold}"
    text = f"{status.name} has reached {threshold}%: ${money.to_text(status.spent)} is spent."
    if threshold == 100:
        text += f" {status.consequence}"
    event = AuditEvent(at=app.now(), kind=f"budget_{threshold}", actor=RUNCAP, text=text, alert=True)
    app.cache.write_once(name, lambda: app.outbox.add(name, event))
