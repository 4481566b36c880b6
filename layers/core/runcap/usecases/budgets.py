"""Where each budget stands. One that is spent becomes a block in the controls, which every function reads."""

from collections import Counter as Sums
from collections.abc import Collection, Iterable

from runcap.domain import money
from runcap.domain.audit import RUNCAP, AuditEvent
from runcap.domain.budgets import BudgetStatus, counter_of, follows_the_reports
from runcap.domain.config import Budget, Config
from runcap.domain.controls import Controls
from runcap.domain.periods import local_day, span_of
from runcap.domain.text import digest
from runcap.domain.units import HOUR
from runcap.services import Services
from runcap.usecases.alerting import alert_once

# A lost call is charged minutes after its hold lapses, and needs the hold to be counted once.
LAPSED_HOLDS_STAY = HOUR
CATCH_UP_TRIES = 3


def statuses(app: Services, config: Config, among: Iterable[Budget] | None = None) -> list[BudgetStatus]:
    """Each budget without `per`, with what has been spent in its present period."""
    prepare(app, config)
    return _read(app, config, config.budgets if among is None else among)


def _read(app: Services, config: Config, among: Iterable[Budget]) -> list[BudgetStatus]:
    now, shared = app.now(), [budget for budget in among if not budget.per]
    counters = [counter_of(budget, now, config.time_zone) for budget in shared]
    uses = app.counters.uses(counters, now) if counters else {}
    return [
        BudgetStatus(budget, each, uses[each.name]) for budget, each in zip(shared, counters, strict=True)
    ]


def review(app: Services, config: Config, touched: Collection[Budget]) -> None:
    """Act on the budgets that some new steps count against. The others are not read."""
    found, now = statuses(app, config, touched), app.now()
    blocked = {block.text for block in app.cache.controls().spent if block.until and block.until > now}
    if any(status.block and status.block.text not in blocked for status in found):
        _decide(app, 0)
    _alert(app, found)


def refresh(app: Services) -> None:
    """Bring every counter and block up to date, and have the functions read the stored configuration."""
    stored = app.settings.config()
    _catch_up(app, stored.config)
    found, now = _decide(app, stored.revision), app.now()
    _alert(app, found)
    for status in {status.counter.name: status for status in found}.values():
        samples = status.new_samples(now)
        if samples:
            app.counters.keep_samples(status.counter, samples)
        orphans = [step_id for step_id, at in status.use.lapses.items() if at < now - LAPSED_HOLDS_STAY]
        if orphans:
            app.counters.release(status.counter, *orphans[:100])


def prepare(app: Services, config: Config) -> None:
    """Just after an upgrade, have the counters take in their periods so far. The sweep would, a minute on."""
    if config.budgets and app.cache.controls().end_user_key is None:
        refresh(app)


def _catch_up(app: Services, config: Config) -> None:
    """Raise each counter to what the reports show, as a new budget needs. They have no hours or end users."""
    daily = [budget for budget in config.budgets if follows_the_reports(budget)]
    if not daily:
        return
    reported = _reported(app, config, daily)
    for _ in range(CATCH_UP_TRIES):
        # Read after the reports, and with no hold left, a counter has each gate call that they have.
        behind = [
            status
            for status in _read(app, config, daily)
            if status.spent < reported[status.counter.name] and not status.use.lapses
        ]
        if behind:  # a recalculation may have lowered both since the reports were read
            reported &= _reported(app, config, daily)
            behind = [status for status in behind if status.spent < reported[status.counter.name]]
        raised = [app.counters.catch_up(s.counter, s.spent, reported[s.counter.name]) for s in behind]
        if all(raised):
            return


def _reported(app: Services, config: Config, daily: list[Budget]) -> Sums[str]:
    """What the reports show for each budget's present period, by the name of its counter."""
    now, zone = app.now(), config.time_zone
    first_days = {budget.period: span_of(budget.period, now, zone).first_day for budget in daily}
    months = {day.replace(day=1) for day in (*first_days.values(), local_day(now, zone))}
    totals = Sums[tuple[str, str | None, str | None]]()
    for key, spend in (row for month in sorted(months) for row in app.rollups.month(month)):
        for period in (period for period, first_day in first_days.items() if key.day >= first_day):
            totals[period, None, None] += spend.cost
            totals[period, key.workflow, None] += spend.cost
            totals[period, None, key.client] += spend.cost
    return Sums({counter_of(b, now, zone).name: totals[b.period, b.workflow, b.client] for b in daily})


def _decide(app: Services, revision: int) -> list[BudgetStatus]:
    """Block what is spent, and free what is not."""
    found: list[BudgetStatus] = []

    def decide(controls: Controls) -> None:
        # The spend is read after the controls, so a slow refresh cannot undo a newer decision.
        controls.config_revision = max(controls.config_revision, revision)
        if revision and controls.end_user_key is None:
            controls.end_user_key = app.random.randbytes(16).hex()
        config = app.cache.config(controls)
        found[:] = _read(app, config, config.budgets)
        controls.spent = [status.block for status in found if status.block]

    app.status.change_controls(decide)
    app.cache.forget_controls()
    return found


def _alert(app: Services, found: list[BudgetStatus]) -> None:
    for status in (status for status in found if status.threshold):
        # Named by its first day, so that a period that spans an upgrade raises none twice.
        zone, since = app.cache.config().time_zone, status.counter.since
        period = since if status.budget.period == "hour" else local_day(since, zone)
        text = f"{status.name} has reached {status.threshold}%: ${money.to_text(status.spent)} is spent."
        if status.threshold == 100:
            text += f" {status.consequence}"
        kind = f"budget_{status.threshold}"
        event = AuditEvent(at=app.now(), kind=kind, actor=RUNCAP, text=text, alert=True)
        alert_once(app, f"budget.{digest(status.name)}.{period}.{status.threshold}", event)
