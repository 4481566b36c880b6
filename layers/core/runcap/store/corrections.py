"""Changes steps that have been counted, each in one transaction with its run's tally."""

from typing import NamedTuple

from runcap.domain.audit import AuditEvent
from runcap.domain.run import Run
from runcap.domain.steps import Step
from runcap.store.layout import born, parts_of, run_key
from runcap.store.table import FORMAT, Table, document
from runcap.store.writes import Change, Item, Update, equals, exists

STEPS_AT_ONCE = 90  # a transaction takes 100 writes
_STEP = "STEP#"


class StepAsRead(NamedTuple):
    """A step, with what guards a change to it."""

    step: Step
    doc: str
    expires: int


class Corrections:
    """The stream then corrects the reports and budgets, so a crash parts none of them from the tally."""

    def __init__(self, table: Table) -> None:
        self._table = table

    def steps(self, run_id: str, cursor: str) -> tuple[list[StepAsRead], str | None]:
        """As many of the run's steps as one `replace` takes, and the cursor of the next."""
        after = _STEP + cursor if cursor else ""
        items, last = self._table.page(parts_of(run_id), prefix=_STEP, after=after, limit=STEPS_AT_ONCE)
        steps = [StepAsRead(Step.model_validate_json(i["doc"]), i["doc"], i["expires"]) for i in items]
        return steps, last and last.removeprefix(_STEP)

    def replace(self, run: Run, changes: list[tuple[StepAsRead, Step]], event: AuditEvent) -> bool:
        """Make the changes, and put the event in the run's trail. False if a step has changed meanwhile."""
        writes = [
            Update(
                (parts_of(run.id), _STEP + new.id),
                Change(set={"doc": document(new), "fmt": FORMAT}),
                equals("doc", old.doc),
            )
            for old, new in changes
        ]
        # The same event has the same place in the trail, however many transactions bring it.
        added: Item = {
            "version": 1,
            "corrections": 1,
            "unfiled": {f"{born(event.at, event.kind)} {document(event)}"},
        }
        added["cost"] = sum(new.cost - old.step.cost for old, new in changes)
        marks = {mark for _, new in changes for mark in new.marks} - run.tally.marks
        tally = Change(set={"fmt": FORMAT}, add=added | ({"marks": marks} if marks else {}))
        return not self._table.transact([*writes, Update(run_key(run.id), tally, exists("doc"))])

    def drop_marks(self, run: Run, marks: set[str]) -> None:
        """Take off marks that none of its steps has now, unless a step has come since the run was read."""
        self._table.update(
            run_key(run.id), Change(discard={"marks": marks}), equals("version", run.tally.version)
        )
