"""Runs, steps and events as the API shows them."""

from typing import Any, Literal

from pydantic import BaseModel

from runcap.domain import money, wording
from runcap.domain.audit import AuditEvent
from runcap.domain.executions import Role
from runcap.domain.limits import LimitName
from runcap.domain.run import CostBasis, Run, State, StopReason
from runcap.domain.spend import Source
from runcap.domain.steps import Basis, Step
from runcap.web.tally import tally_of
from runcap.web.views.shared import dollars, maybe_moment, moment


class ExecutionView(BaseModel):
    """One of a run's executions, with n8n's last word on it."""

    id: str
    workflow_id: str | None
    role: Role
    status: str
    created_at: str | None
    started_at: str | None
    stopped_at: str | None


class RunView(BaseModel):
    """A run."""

    id: str
    workflow_id: str | None
    client: str | None
    source: Source = "production"  # `test` if it was started in n8n's editor
    state: State
    stop_reason: StopReason | None
    max_time: float | None
    time_consumed: float
    max_cost: float | None
    cost_consumed: float | None  # null when it is not metered
    abort: bool
    cost_basis: CostBasis
    estimated: bool
    overshoot: float | None
    breach: LimitName | None
    mode: Literal["enforce", "observe"]
    would_stop: StopReason | None
    provisional: bool
    steps: int
    calls_in_flight: int
    calls_refused: int
    executions: list[ExecutionView]
    earlier_children: int
    stop_requested_by: str | None
    stop_note: str | None
    waiting_for: str | None
    cannot_stop: bool = False  # n8n would lose its stop, so none is sent
    lingering_nodes: list[str] = []  # that can go on making requests after the cancel
    unmetered_nodes: list[str] = []  # the first few, whose spending its cost leaves out
    cause: str | None
    caveat: str | None
    attested_by: str | None
    version: int
    created_at: str
    started_at: str | None
    ended_at: str | None

    @classmethod
    def of(cls, run: Run, now: int) -> "RunView":
        """Show the record."""
        tally, limit = tally_of(run, now), run.terms.max_cost
        if run.cost_basis == "not_metered":
            tally["cost_consumed"] = None
        return cls(
            **tally,
            id=run.id,
            workflow_id=run.workflow,
            client=run.terms.client,
            source="test" if run.is_test else "production",
            state=run.state,
            stop_reason=run.stop_reason,
            cost_basis=run.cost_basis,
            estimated="estimated" in run.tally.marks,
            overshoot=dollars(run.tally.cost - limit)
            if limit is not None and run.tally.cost >= limit
            else None,
            breach=run.breach(now),
            mode="observe" if run.terms.observe else "enforce",
            would_stop=run.would_stop,
            provisional=run.provisional,
            steps=run.tally.steps,
            calls_in_flight=run.tally.in_flight,
            calls_refused=run.tally.refused,
            executions=[
                ExecutionView(
                    id=e.id,
                    workflow_id=e.workflow,
                    role=e.role,
                    status=e.status,
                    created_at=maybe_moment(e.created_at),
                    started_at=maybe_moment(e.started_at),
                    stopped_at=maybe_moment(e.stopped_at),
                )
                for e in run.executions
            ],
            earlier_children=run.forgotten,
            stop_requested_by=run.stop.actor if run.stop else None,
            stop_note=run.stop.text if run.stop else None,
            waiting_for=wording.waiting_for(run, now),
            cannot_stop=run.cannot_be_stopped,
            lingering_nodes=run.lingering_nodes,
            unmetered_nodes=run.coverage.unmetered if run.coverage else [],
            cause=run.cause,
            caveat=wording.caveat(run),
            attested_by=run.attested_by,
            version=run.tally.version,
            created_at=moment(run.created_at),
            started_at=maybe_moment(run.started_at),
            ended_at=maybe_moment(run.ended_at),
        )


class RunDetail(RunView):
    """A run, with the result that it sent to `/complete`."""

    result: Any = None


class StepView(BaseModel):
    """One charge."""

    id: str
    at: str
    execution_id: str | None
    kind: str
    node_name: str
    worker_slug: str
    model_provider: str | None
    model: str | None
    status: Literal["success", "error"]
    error_message: str | None
    duration_seconds: float | None
    cost: float
    basis: Basis
    priced_as: str | None
    counts: dict[str, int | float]
    rates: dict[str, str]
    notes: list[str]
    sub_workflow: str | None = None
    recalculated_by: str | None = None
    first_cost: float | None = None  # before it was recalculated

    @classmethod
    def of(cls, step: Step) -> "StepView":
        """Show the record."""
        return cls(
            id=step.id,
            at=moment(step.at),
            execution_id=step.execution,
            kind=step.kind,
            node_name=step.node,
            worker_slug=step.slug,
            model_provider=step.provider,
            model=step.model,
            status="error" if step.failed else "success",
            error_message=step.error,
            duration_seconds=step.seconds,
            cost=money.to_number(step.cost),
            basis=step.basis,
            priced_as=step.priced_as,
            counts=step.counts or {},
            rates=step.rates or {},
            notes=step.notes or [],
            sub_workflow=step.sub_workflow or None,
            recalculated_by=step.correction and step.correction.by,
            first_cost=dollars(step.correction.first_cost) if step.correction else None,
        )


class EventView(BaseModel):
    """One entry of the audit trail."""

    at: str
    kind: str
    actor: str
    text: str

    @classmethod
    def of(cls, event: AuditEvent) -> "EventView":
        """Show the record."""
        return cls(at=moment(event.at), kind=event.kind, actor=event.actor, text=event.text)
