"""n8n's workflows, each with its limits, its usual figures, and how well it is protected."""

from typing import NamedTuple

from runcap.domain.config import Entry
from runcap.domain.findings import Protection
from runcap.domain.spend import History
from runcap.domain.units import MINUTE
from runcap.n8n.workflows import ModelNode, WorkflowOutline, outline_of
from runcap.services import Services


class WorkflowStatus(NamedTuple):
    """One workflow, as n8n defines it and as runcap has seen it run."""

    outline: WorkflowOutline
    entry: Entry
    configured: bool
    history: History
    can_be_stopped: bool = True  # False on an n8n that is too old

    @property
    def title(self) -> str:
        """Its name and id, for a sentence."""
        return f'"{self.outline.name}" ({self.outline.id})'

    @property
    def spends(self) -> bool:
        """It has nodes that buy something, or a run of it has."""
        return self.outline.has_paid_nodes or bool(self.history.worst_cost)

    @property
    def is_of_interest(self) -> bool:
        """Most of an n8n's workflows buy nothing, and have no entry and no runs."""
        may_spend = self.outline.active and self.outline.has_paid_nodes
        return may_spend or self.configured or bool(self.history.recent)

    @property
    def ungated_nodes(self) -> list[str]:
        """The names of its model nodes that have not been seen at the gate."""
        return [node.name for node in self.outline.model_nodes if not self._seen_at_gate(node)]

    def _seen_at_gate(self, node: ModelNode) -> bool:
        seen = [name.partition("/") for name in self.history.gate_models]
        if node.model:
            return any(model == node.model.removeprefix("models/") for _, _, model in seen)
        return any(provider == node.provider for provider, _, _ in seen)

    @property
    def _calls_runcap(self) -> bool:
        has_called = bool(self.history.gate_models) or self.history.worst_cost is not None
        return has_called or self.outline.logs_steps

    @property
    def spends_past_runcap(self) -> bool:
        """No pause or budget reaches some of its spending, for all that runcap has seen."""
        return bool(self.ungated_nodes) or not self._calls_runcap

    @property
    def protection(self) -> Protection:
        """Which of its limits can act."""
        if self.entry.mode == "observe":
            return "none"
        is_metered = self._calls_runcap and not self.ungated_nodes
        # The sweep finds a workflow that never calls runcap only if it has an entry.
        is_watched = self._calls_runcap or self.configured
        in_time = self.entry.max_time is not None and is_watched and self.can_be_stopped
        if self.entry.max_cost is not None and is_metered:
            return "cost_and_time" if in_time else "cost_only"
        return "time_only" if in_time else "none"


def statuses(app: Services, patience: int = MINUTE) -> list[WorkflowStatus]:
    """Every workflow that is not archived, by name."""
    found = _with_history(app, app.n8n.within(patience).outlines())
    return sorted(found, key=lambda each: (each.outline.name.casefold(), each.outline.id))


def status_of(app: Services, workflow_id: str, patience: int = MINUTE) -> WorkflowStatus | None:
    """One workflow, or None if n8n has no such one."""
    workflow = app.n8n.within(patience).workflow(workflow_id)
    return _with_history(app, [outline_of(workflow)])[0] if workflow else None


def _with_history(app: Services, outlines: list[WorkflowOutline]) -> list[WorkflowStatus]:
    config, histories = app.cache.config(), app.rollups.histories(outline.id for outline in outlines)
    return [
        WorkflowStatus(
            outline=outline,
            entry=config.entry_with_tag(outline.id, outline.client),
            configured=outline.id in config.workflows,
            history=histories.get(outline.id) or History(),
            can_be_stopped=app.cache.controls().n8n.age != "too_old",
        )
        for outline in outlines
    ]
