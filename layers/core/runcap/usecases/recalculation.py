"""Prices stored steps again, and files them under their runs' present clients.

One request does a part, and gives the cursor of the next. Any part is safe to repeat.
"""

from collections import defaultdict
from dataclasses import dataclass, field
from datetime import date
from functools import partial
from typing import NamedTuple, Self

from runcap.domain import lifecycle
from runcap.domain.audit import AuditEvent
from runcap.domain.periods import checked_range, local_day, span_of_days
from runcap.domain.run import STATES, Run
from runcap.domain.spend import Spend, contribution
from runcap.domain.steps import Correction, Owner, Step
from runcap.domain.text import digest
from runcap.domain.units import SECOND
from runcap.errors import Busy, Invalid
from runcap.pricing.repricing import has_no_counts, repriced
from runcap.services import Services
from runcap.store.corrections import StepAsRead
from runcap.store.layout import born
from runcap.usecases import budgets, clients, reports, rollup, run_listing
from runcap.usecases.alerting import alert_once

TIME_ALLOWED = 10 * SECOND
READS_ALLOWED = 5000  # of runs and steps
RUNS_AT_ONCE = 100
MAX_RACES = 5


class Request(NamedTuple):
    """Which steps, what to do to them, and who asks."""

    first: date
    last: date
    workflow: str | None
    model: str | None
    prices: bool
    clients: bool
    dry_run: bool
    actor: str

    @property
    def text(self) -> str:
        """For the record."""
        what = " and ".join(name for name in ("prices", "clients") if getattr(self, name))
        only = f", in workflow {self.workflow}" * bool(self.workflow) + f", for {self.model}" * bool(
            self.model
        )
        return f"Recalculated the {what} of the steps from {self.first} to {self.last}{only}."

    def names(self, *items: str | None) -> bool:
        """Whether one of these is the model or service asked for."""
        return self.model is None or self.model.casefold() in (item.casefold() for item in items if item)


class Difference(NamedTuple):
    """What the steps of one row of the result have in common."""

    workflow: str | None
    item: str
    client_before: str | None
    client_after: str | None


@dataclass
class Result:
    """Of one part. A day's steps that were reported, and that no part has seen, have expired."""

    changes: dict[Difference, tuple[Spend, Spend]] = field(default_factory=dict)  # before and after
    seen: dict[date, Spend] = field(default_factory=lambda: defaultdict(Spend))
    reported: dict[date, Spend] = field(default_factory=dict)  # in the first part alone
    without_counts: int = 0
    cursor: str | None = None


class _Place(NamedTuple):
    began_at: int
    after_run: str  # the position of the last run that is done
    run: str = ""  # that is half done
    after_step: str = ""

    @classmethod
    def parse(cls, cursor: str) -> Self:
        try:
            began_at, after_run, run, after_step = cursor.split("~")
            return cls(int(began_at), after_run, run, after_step)
        except ValueError:
            raise Invalid("The cursor is not one that this route gave.") from None


def recalculate(app: Services, asked: Request, cursor: str) -> Result:
    """Do the next part, from the newest run back."""
    checked_range(asked.first, asked.last)
    if not (asked.prices or asked.clients):
        raise Invalid("Ask for `prices`, `clients` or both.")
    part = _Part(app, asked, cursor)
    result = part.do()
    if result.changes and not asked.dry_run:
        budgets.refresh(app)
    return result


class _Part:
    def __init__(self, app: Services, asked: Request, cursor: str) -> None:
        # The price may have been corrected a moment ago, through another function.
        self._app, self._asked, self._config = app, asked, app.cache.config(app.status.controls())
        self._since, self._until = span_of_days(asked.first, asked.last, self._config.time_zone)
        self._result, self._reads, self._deadline = Result(), 0, app.now() + TIME_ALLOWED
        self._place = (
            _Place.parse(cursor) if cursor else _Place(app.now(), born(min(self._until, app.now() + 1), ""))
        )
        if not cursor:
            self._result.reported = self._reported()
        self._event = AuditEvent(
            at=self._place.began_at, kind="recalculated", actor=asked.actor, text=asked.text
        )

    def _reported(self) -> dict[date, Spend]:
        asked, found = self._asked, defaultdict[date, Spend](Spend)
        report = reports.report(self._app, ("day", "model"), asked.first, asked.last, workflow=asked.workflow)
        for (day, item), spend in report.rows:
            if asked.names(item):
                found[date.fromisoformat(day)] = found[date.fromisoformat(day)].plus(spend)
        return dict(found)

    @property
    def _has_room(self) -> bool:
        return self._reads < READS_ALLOWED and self._app.now() < self._deadline

    def do(self) -> Result:
        while self._has_room:
            runs, following = self._app.runs.page(
                STATES, self._asked.workflow, self._place.after_run, RUNS_AT_ONCE
            )
            self._reads += len(runs) + 1
            if not all(map(self._do_run, runs)):
                break
            if following is None:
                return self._result
            self._place = _Place(self._place.began_at, following)
        self._result.cursor = "~".join(map(str, self._place))
        return self._result

    def _do_run(self, run: Run) -> bool:
        """False if this part has no room for the rest of it."""
        cursor: str | None = self._place.after_step if self._place.run == run.id else ""
        while cursor is not None and run.tally.steps and (run.ended_at or self._since) >= self._since:
            if not self._has_room and self._reads > RUNS_AT_ONCE + 1:  # each part gets somewhere
                self._place = self._place._replace(run=run.id, after_step=cursor)
                return False
            run, cursor = self._do_steps(run, cursor)
        if run.tally.corrections and run.outcome and not self._asked.dry_run:
            self._drop_old_marks(run)
        self._place = _Place(self._place.began_at, born(run.created_at, run.id))
        return True

    def _do_steps(self, run: Run, cursor: str) -> tuple[Run, str | None]:
        app = self._app
        for _ in range(MAX_RACES):
            read, following = app.corrections.steps(run.id, cursor)
            self._reads += len(read) + 1
            wanted = [each for each in read if self._is_wanted(each.step)]
            # One that is stored and not counted yet will be counted as it was stored.
            uncounted = {step.id for step in app.ledger.uncounted(run, (each.step for each in wanted))}
            client = self._present_client(run, wanted[0].step) if wanted and self._asked.clients else None
            pairs = (
                (each, self._corrected(each.step, client)) for each in wanted if each.step.id not in uncounted
            )
            changes = [(old, new) for old, new in pairs if new is not old.step]
            if changes and not self._asked.dry_run:
                run, is_made = self._make(run, changes, client)
                if not is_made:
                    continue
            self._add_to_result(wanted, changes)
            return run, following
        raise Busy(f"The steps of run {run.id} keep changing. Try again.")

    def _is_wanted(self, step: Step) -> bool:
        return (
            not step.moved
            and self._since <= step.at < self._until
            and self._asked.names(step.item, step.model)
        )

    def _present_client(self, run: Run, step: Step) -> str | None:
        if run.workflow is None:
            return None
        family = [
            run.workflow,
            *(each.workflow for each in run.executions if each.is_child and each.workflow),
        ]
        if step.within and run.workflow in step.within:  # a workflow with no execution called it
            family = step.within
        return clients.entry_of_family(
            self._app, self._app.n8n, self._config, list(dict.fromkeys(family))
        ).client

    def _corrected(self, step: Step, client: str | None) -> Step:
        new = repriced(self._config, step) if self._asked.prices else step
        if client and step.owner and step.owner.client != client:
            new = new.model_copy(update={"owner": step.owner.model_copy(update={"client": client})})
        if new is not step:
            new.correction = Correction.after(step, self._asked.actor)
        return new

    def _make(self, run: Run, changes: list[tuple[StepAsRead, Step]], client: str | None) -> tuple[Run, bool]:
        app, event = self._app, self._event
        name = f"recalculated.{event.at}.{digest(event.actor + event.text)}"
        alert_once(
            app, name, event.model_copy(update={"alert": True, "text": f"{event.actor}: {event.text}"})
        )
        if client:
            run = app.runs.change(run, partial(lifecycle.give_client, client=client))
        is_made = app.corrections.replace(run, changes, event.model_copy(update={"run": run.id}))
        run = app.runs.get(run.id) or run
        if is_made:
            # The stream would do all this too, a moment later.
            rollup.post(app, [rollup.StoredStep(run.id, new, old.expires) for old, new in changes], [run])
            run_listing.keep_listed(app, [run])
            for old, new in changes:
                if old.step.likeness and new.cost < old.step.cost:
                    app.precedents.lower(old.step.likeness, old.step.cost, new.cost)
        return run, is_made

    def _drop_old_marks(self, run: Run) -> None:
        """A run reads as estimated, or as "at least", for as long as one of its steps gives cause."""
        stale = {"estimated", "unpriced"} & run.tally.marks
        for step in self._app.ledger.steps(run.id) if stale else ():
            stale -= step.marks
            if not stale:
                return
        if stale:
            self._app.corrections.drop_marks(run, stale)

    def _add_to_result(self, wanted: list[StepAsRead], changes: list[tuple[StepAsRead, Step]]) -> None:
        result = self._result
        for step in (each.step for each in wanted):
            day = local_day(step.at, self._config.time_zone)
            reported = contribution(step, day)
            if reported and self._asked.names(step.item):
                result.seen[day] = result.seen[day].plus(reported[1])
            result.without_counts += self._asked.prices and has_no_counts(step) and step.cost > 0
        for old, new in ((each.step, new) for each, new in changes):
            was, now = (each.owner or Owner(workflow="") for each in (old, new))
            row = Difference(was.workflow or None, old.item, was.client, now.client)
            before, after = result.changes.get(row, (Spend(), Spend()))
            result.changes[row] = before.plus(Spend.of(old)), after.plus(Spend.of(new))
