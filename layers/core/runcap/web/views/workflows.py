"""Workflows, as the API shows them."""

from typing import TYPE_CHECKING

from pydantic import BaseModel

from runcap.domain.config import Mode
from runcap.domain.findings import Protection
from runcap.domain.protection import NodeVerdict, PaidNode
from runcap.web.views.shared import dollars

if TYPE_CHECKING:
    from runcap.domain.workflow_status import WorkflowStatus
    from runcap.usecases.terminate_all import Result

MAX_NAMED = 20


class Terminated(BaseModel):
    """What terminating a whole workflow did."""

    runs: list[str]
    left_waiting: int
    remaining: int
    left_in_parents: int = 0  # executions of it as a sub-workflow, which `include_parents` stops
    parent_runs: list[str] = []
    n8n_trouble: str | None = None  # why n8n may have executions that were missed

    @classmethod
    def of(cls, result: "Result") -> "Terminated":
        """Show the result."""
        return cls(
            runs=[run.id for run in result.runs],
            left_waiting=result.left_waiting,
            remaining=result.remaining,
            left_in_parents=result.left_in_parents,
            parent_runs=result.parent_runs,
            n8n_trouble=result.trouble,
        )


class WorkflowView(BaseModel):
    """A workflow, with its limits and its usual and worst figures."""

    id: str
    name: str
    active: bool
    configured: bool
    client: str | None
    mode: Mode
    max_cost: float | None
    max_time: float | None
    protection: Protection
    ungated_nodes: list[str]  # the first few paid nodes that are not metered, in its sub-workflows too
    limits_from: str | None = None  # the sub-workflow whose entry its runs take
    spends: bool = False  # it has paid nodes, or a run of it has bought something
    sub_workflows: list[str] = []
    waits: bool
    webhook: str | None
    launchable: bool
    recent_runs: int
    usual_cost: float | None
    worst_cost: float | None
    usual_time: float | None
    worst_time: float | None

    @classmethod
    def of(cls, status: "WorkflowStatus") -> "WorkflowView":
        """Show a workflow."""
        outline, entry, history = status.outline, status.entry, status.history
        launched_by = entry.webhook if status.configured else None
        return cls(
            id=outline.id,
            name=outline.name,
            active=outline.active,
            configured=status.configured,
            client=entry.client,
            mode=entry.mode,
            max_cost=dollars(entry.max_cost),
            max_time=_seconds(entry.max_time),
            protection=status.protection,
            ungated_nodes=[each.node.name for each in status.unmetered_nodes[:MAX_NAMED]],
            limits_from=status.takes_limits_from,
            spends=status.spends,
            sub_workflows=outline.children,
            waits=outline.waits,
            webhook=launched_by or outline.webhook,
            launchable=launched_by is not None,
            recent_runs=len(history.recent),
            usual_cost=dollars(history.usual_cost),
            worst_cost=dollars(history.worst_cost),
            usual_time=_seconds(history.usual_time),
            worst_time=_seconds(history.worst_time if history.recent else None),
        )


class PaidNodeView(BaseModel):
    """A node that costs money, or may, and whether runcap learns what it spends."""

    workflow_id: str
    node_id: str | None
    name: str
    vendor: str | None
    credential_id: str | None
    verdict: NodeVerdict
    reason: str
    fix: str | None

    @classmethod
    def of(cls, paid: PaidNode) -> "PaidNodeView":
        """Show a node."""
        return cls(
            workflow_id=paid.workflow,
            node_id=paid.node.id,
            name=paid.node.name,
            vendor=paid.node.vendor.name if paid.node.vendor else None,
            credential_id=paid.node.credential,
            verdict=paid.verdict,
            reason=paid.reason,
            fix=paid.fix,
        )


class WorkflowDetail(WorkflowView):
    """A workflow, with each paid node that its published version can reach."""

    paid_nodes: list[PaidNodeView]


def _seconds(span: int | None) -> float | None:
    return None if span is None else span / 1000
