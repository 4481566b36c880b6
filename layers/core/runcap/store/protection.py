"""The evidence that nodes reach runcap, and how each workflow stood when it was last checked."""

from collections.abc import Callable, Iterable
from typing import Literal, NamedTuple

from pydantic import BaseModel

from runcap.store.table import FORMAT, Table
from runcap.store.writes import Change, any_of, below, missing

_EVIDENCE, _WORKFLOWS = "EVIDENCE", "WORKFLOWS"
_CHECK = ("PROTECTION_CHECK", "PROTECTION_CHECK")

Standing = Literal["protected", "exposed", "idle"]  # in cost. An idle workflow is unused, or buys nothing


class CheckedWorkflow(NamedTuple):
    """It outlives the workflow, so that reports still have its name."""

    name: str
    standing: Standing


class ProtectionCheck(BaseModel):
    """The schedule of the check."""

    next_at: int = 0
    finished_at: int | None = None


class ProtectionRecords:
    """What runcap has learned of n8n's workflows."""

    def __init__(self, table: Table) -> None:
        self._table = table

    def evidence(self, subjects: Iterable[str] | None = None) -> dict[str, int]:
        """When each of these subjects, or of all, was last proven."""
        if subjects is None:
            return {item["sk"]: item["proven_at"] for item in self._table.all(_EVIDENCE)}
        items = self._table.get_many((_EVIDENCE, subject) for subject in subjects)
        return {item["sk"]: item["proven_at"] for item in items}

    def add_evidence(self, subject: str, proven_at: int) -> None:
        """Record a proof, unless there is a later one."""
        is_later = any_of(missing("proven_at"), below("proven_at", proven_at))
        self._table.update(
            (_EVIDENCE, subject), Change(set={"proven_at": proven_at, "fmt": FORMAT}), is_later
        )

    def workflows(self) -> dict[str, CheckedWorkflow]:
        """Every workflow that a check has met, by id."""
        return {i["sk"]: CheckedWorkflow(i["name"], i["standing"]) for i in self._table.all(_WORKFLOWS)}

    def names(self) -> dict[str, str]:
        """The last name of each of them that had one."""
        return {workflow: each.name for workflow, each in self.workflows().items() if each.name}

    def save_workflow(self, workflow: str, checked: CheckedWorkflow) -> None:
        """Record how a workflow stands."""
        self._table.put((_WORKFLOWS, workflow), checked._asdict())

    def check(self) -> ProtectionCheck:
        """When the check last finished, and when it is due."""
        return self._table.load(_CHECK, ProtectionCheck)

    def change_check(self, change: Callable[[ProtectionCheck], object]) -> None:
        """Change its schedule."""
        self._table.change(_CHECK, ProtectionCheck, change)
