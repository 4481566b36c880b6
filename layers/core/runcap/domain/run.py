"""A run: its record, and what can be read from it. `lifecycle` has the changes."""

from typing import Literal

from pydantic import BaseModel, Field

from runcap.domain.audit import AuditEvent
from runcap.domain.executions import Execution
from runcap.domain.limits import LIMITS, Consumption, Limit, LimitName, limit_named
from runcap.domain.steps import Owner, Tally
from runcap.domain.terms import Terms

Outcome = Literal["terminated", "completed", "failed", "ended_unknown"]
State = Literal["queued", "running", "stopping", "terminated", "completed", "failed", "ended_unknown"]
StopReason = Literal[LimitName, "budget", "pause", "operator", "workflow"]
Refusal = Literal["stopped", "budget", "pause", "allowance", "no_price", "no_room"]  # of a gate call
CostBasis = Literal["exact", "at_least", "not_metered"]
LIVE_STATES: tuple[State, ...] = ("queued", "running", "stopping")
ENDED_STATES: tuple[State, ...] = ("terminated", "completed", "failed", "ended_unknown")
STATES = (*LIVE_STATES, *ENDED_STATES)


class Stop(BaseModel):
    """The request that a run stop, and how far runcap has got with it."""

    reason: StopReason | None  # None when nobody asked: n8n canceled it, or it acted after its end
    at: int
    actor: str
    text: str
    force_at: int  # from here runcap stops it through n8n's API
    binding: bool = False  # a retry from n8n does not lift it
    reached: bool = False  # our stop, or its own /terminate, came while it was live
    rounds: int = 0  # of asking n8n
    last_round_at: int = 0
    unanswered_tries: int = 0
    alerted: bool = False  # that n8n has not confirmed it
    sent_anyway: bool = False  # on an operator's word, though n8n would lose it


class Launch(BaseModel):
    """How runcap itself started a run, through its workflow's webhook."""

    input_digest: str
    gated: bool
    gated_agents: list[str] = Field(default_factory=list)
    limited: bool  # by the workflow's concurrency
    sent_at: int | None = None
    token_hash: str | None = None
    refusal: str | None = None


class EndUser(BaseModel):
    """Who a run is for. The value is personal data, and is kept nowhere but here."""

    hash: str
    value: str


class Coverage(BaseModel):
    """Whether runcap hears of all that a run's nodes spend. See `usecases/run_coverage.py`."""

    marks_checked: int | None = None  # how many the tally had at the last check. None before the first
    unmetered: list[str] = Field(default_factory=list)  # the first few such nodes, by name
    # Before the first check, it is enough that the tally has a mark of each group. None if nothing is.
    awaited: list[list[str]] | None = None
    marks_tried: int | None = None  # at the last check that n8n gave no definitions for

    def needs_check(self, marks: frozenset[str]) -> bool:
        """While the run is live. Each check is a call to n8n, and its end has one anyway."""
        has_nothing_to_prove = self.awaited == []
        return not has_nothing_to_prove and len(marks) not in (self.marks_checked, self.marks_tried)

    def is_whole(self, marks: frozenset[str]) -> bool:
        """Whether each paid node is known to pass the gate or to log."""
        if self.marks_checked is not None:
            return not self.unmetered
        return self.awaited is not None and not any(marks.isdisjoint(group) for group in self.awaited)


class Run(BaseModel):
    """One top-level execution with its sub-workflows and retries, which spend from one tally."""

    id: str
    created_at: int
    terms: Terms
    workflow: str | None = None  # None while provisional
    named_workflow: str | None = None  # by the gate's URL, while provisional
    is_test: bool = False  # it was started in n8n's editor
    untraced: bool = False  # n8n saved too few of its ancestors to show whether it is part of another run
    collects_until: int | None = None  # it has no execution, and only collects gate calls that have none
    launch: Launch | None = None
    began_as: str | None = None  # its first execution, if it had that from its first write
    end_users: dict[str, EndUser] = Field(default_factory=dict)  # by the `per` of each budget that has asked
    executions: list[Execution] = Field(default_factory=list)
    forgotten: int = 0  # ended children dropped from `executions`
    started_at: int | None = None
    stopped_at: int | None = None
    clock_offset: int = 0  # of n8n's clock, in which its executions' times are
    idle: int = 0  # between a failure and its retry
    stop: Stop | None = None
    would_stop: StopReason | None = None
    completed: bool = False  # the workflow's own claim
    unsettled_at: int | None = None  # a node may have been running on from here
    stopped_early: bool = False  # as it started or woke, or in another way in which n8n can lose the stop
    lingering_nodes: list[str] = Field(default_factory=list)  # that can outlast its cancel, unseen
    doubted_for: int = 0  # the time in which n8n has answered, and listed nothing of it
    doubted_at: int | None = None  # when that was last counted
    doubt_began_at: int = 0
    doubt_was_noted: bool = False
    trouble: str | None = None  # why n8n's answer is missing
    outcome: Outcome | None = None
    ended_at: int | None = None
    cause: str | None = None
    attested_by: str | None = None
    ended_unconfirmed: bool = False
    operator_requests: list[str] = Field(default_factory=list)  # so that the trail has each once
    refusals: list[Refusal] = Field(default_factory=list)  # likewise
    merged_into: str | None = None  # it was provisional, and proved to be part of that run
    absorbing: list[str] = Field(default_factory=list)  # the merged runs whose steps are still to move here
    renewed_at: int | None = None
    coverage: Coverage | None = None  # None before format 4

    revision: int = Field(0, exclude=True)
    tally: Tally = Field(default_factory=Tally, exclude=True)
    events: list[AuditEvent] = Field(default_factory=list, exclude=True)  # noted, and not yet stored
    unfiled: frozenset[str] = Field(frozenset(), exclude=True)  # stored with the record: see store/trail.py

    @property
    def state(self) -> State:
        """The state that users see."""
        if self.outcome:
            return self.outcome
        if self.stop:
            return "stopping"
        return "queued" if self.started_at is None else "running"

    @property
    def closed(self) -> bool:
        """It has ended or merged, so it takes no step as it stands."""
        return self.outcome is not None or self.merged_into is not None

    @property
    def provisional(self) -> bool:
        """n8n has not said which workflow it is a run of."""
        return self.workflow is None and self.collects_until is None

    @property
    def shares_allowance(self) -> bool:
        """Its own limits may not be the ones that its gate calls should count against."""
        return self.provisional or self.untraced or self.collects_until is not None

    @property
    def unsent(self) -> bool:
        """It was launched, and runcap has not called its webhook."""
        return self.launch is not None and self.launch.sent_at is None

    @property
    def gated(self) -> bool:
        """It was launched with Circus Agents that pass the gate."""
        return self.launch is not None and self.launch.gated

    @property
    def has_ungated_agents(self) -> bool:
        """It has Circus Agents that call their provider directly."""
        return "circus" in self.tally.marks and not self.gated

    @property
    def owner(self) -> Owner | None:
        """Whom its steps are attributed to."""
        if self.workflow is None:
            return None
        end_users = {path: each.hash for path, each in self.end_users.items()}
        return Owner(
            workflow=self.workflow, client=self.terms.client, end_users=end_users, is_test=self.is_test
        )

    def execution(self, execution_id: str) -> Execution | None:
        """The execution with this id, if the record has it."""
        return next((each for each in self.executions if each.id == execution_id), None)

    def workflow_of(self, execution: Execution) -> str:
        """The execution's workflow. A root that n8n never described has only the run's."""
        return execution.workflow or self.workflow or "unsaved"

    @property
    def newest(self) -> Execution | None:
        """The top-level execution that the outcome follows."""
        top_level = (each for each in self.executions if not each.is_child)
        return max(top_level, key=lambda each: int(each.id), default=None)

    @property
    def all_over(self) -> bool:
        """n8n's last word on each of its executions is that it is not live."""
        return bool(self.executions) and all(each.over for each in self.executions)

    @property
    def doubts(self) -> list[Execution]:
        """The executions that n8n says are over, and that may not be."""
        return [each for each in self.executions if each.doubt]

    @property
    def cannot_be_stopped(self) -> bool:
        """n8n would lose the stop of one of its live executions, so that stop is not being sent."""
        if self.stop is None or self.stop.sent_anyway:
            return False
        return any(each.unstoppable and not each.over for each in self.executions)

    @property
    def can_be_attested(self) -> bool:
        """n8n gives no answer about it, or one that proves nothing."""
        lacks_an_answer = self.trouble is not None or (self.all_over and bool(self.doubts))
        return lacks_an_answer and not (self.closed or self.unsent or self.absorbing)

    @property
    def missed_its_stop(self) -> bool:
        """An operator terminated it, and it ran to its end all the same."""
        return self.outcome == "completed" and any(
            each.startswith("terminate") for each in self.operator_requests
        )

    @property
    def may_have_run(self) -> bool:
        """False for a run that is known never to have started."""
        return self.started_at is not None or self.stopped_early

    def elapsed(self, now: int) -> int:
        """The time that counts towards its limit."""
        if self.started_at is None:
            return 0
        until = self.stopped_at or self.ended_at or now
        return max(0, until - self.started_at - self.idle)

    @property
    def deadline(self) -> int | None:
        """When it reaches its time limit."""
        if self.terms.max_time is None or self.started_at is None:
            return None
        return self.started_at + self.idle + self.terms.max_time

    def consumption(self, now: int) -> Consumption:
        """What it has used, for its limits to judge."""
        return Consumption(self.tally, None if self.started_at is None else self.elapsed(now))

    def reached_limits(self, now: int | None) -> list[Limit]:
        """The limits that it has reached by `now`. Without `now`, those that the clock plays no part in."""
        used = Consumption(self.tally, None) if now is None else self.consumption(now)
        return [limit for limit in LIMITS if limit.is_reached(self.terms, used)]

    def unrecorded_breaches(self, now: int | None) -> list[Limit]:
        """Those of `reached_limits` that have not yet led to a stop, or to an observed run's alert."""
        if self.stop:
            return []
        reached = self.reached_limits(now)
        awaits_alert = self.would_stop is None and not self.provisional
        return [limit for limit in reached if awaits_alert or limit.binds(self.terms)]

    @property
    def limits_have_acted(self) -> bool:
        """It must stop, or is observed and has had its alert. An observed budget's alert does not count."""
        has_nothing_to_alert = self.would_stop is not None or self.provisional
        return self.stop is not None or (self.terms.observe and has_nothing_to_alert)

    def breach(self, now: int) -> LimitName | None:
        """The limit to show as breached. Until n8n has been asked, a late look proves nothing of time."""
        time_is_known = self.limits_have_acted or self.all_over
        reached = self.reached_limits(now if time_is_known else None)
        return reached[0].name if reached else None

    @property
    def abort(self) -> bool:
        """The flag in each `/logs` reply."""
        return self.stop is not None or any(limit.binds(self.terms) for limit in self.reached_limits(None))

    @property
    def stop_reason(self) -> StopReason | None:
        """Why it had to stop. None if it did not, or if nobody asked."""
        if self.stop is None:
            return None
        limit = limit_named(self.stop.reason)
        # A late log can arrive after the deadline, from a run that ended in time.
        if limit and limit.grows_with_the_clock and self.stopped_at:
            return self.stop.reason if limit in self.reached_limits(self.stopped_at) else None
        return self.stop.reason

    @property
    def retry_lifts_stop(self) -> bool:
        """Whether it has a stop that a retry undoes. A breach and an operator's stop outlast a retry."""
        if self.stop is None or self.stop.binding:
            return False
        limit = limit_named(self.stop_reason)
        return limit is None or limit.lifted_by_retry

    def is_forced(self, now: int) -> bool:
        """Whether its time to stop by itself has passed."""
        return self.stop is not None and self.stop.force_at <= now

    @property
    def settled_at(self) -> int:
        """When the short wait ends, in which a request that was in flight at a cancel can finish."""
        if self.unsettled_at is None:
            # An execution that is gone may have been canceled first.
            gone = (each.over_since for each in self.executions if each.status == "gone" and each.over_since)
            return max((since + self.terms.settle for since in gone), default=0)
        return max(self.unsettled_at, self.tally.active_at) + self.terms.settle

    @property
    def quiet_at(self) -> int:
        """When whatever outlived a canceled execution is taken to have finished."""
        if self.unsettled_at is None:
            return self.settled_at
        if self.stopped_early:  # the whole workflow may be running, so each call shows that it still is
            return max(self.settled_at, max(self.unsettled_at, self.tally.active_at) + self.terms.long_settle)
        if self.lingering_nodes:
            return max(self.settled_at, self.unsettled_at + self.terms.long_settle)
        return self.settled_at

    def is_quiet(self, at: int) -> bool:
        """Whether nothing that runcap knows of can still be executing or spending, doubts apart."""
        has_work_left = bool(self.tally.in_flight or self.absorbing)
        has_unchecked_nodes = any(each.needs_node_check for each in self.executions)
        return self.all_over and self.quiet_at <= at and not has_work_left and not has_unchecked_nodes

    def holds_slot(self, now: int) -> bool:
        """Whether it counts against its workflow's `concurrency`. The long wait after a cancel does not."""
        if self.outcome:
            return False
        is_only_waiting = self.all_over and not self.doubts and not self.tally.in_flight
        return not (is_only_waiting and self.unsettled_at is not None and self.settled_at <= now)

    @property
    def has_called(self) -> bool:
        """It has logged a step or come to the gate."""
        return self.tally.steps > 0 or self.tally.in_flight > 0 or self.tally.refused > 0

    @property
    def awaits_coverage_check(self) -> bool:
        """Its calls have shown something since its nodes were last judged."""
        is_outdated = self.coverage is not None and self.coverage.needs_check(self.tally.marks)
        return is_outdated and self.workflow is not None and self.has_called

    @property
    def cost_basis(self) -> CostBasis:
        """How far its cost can be trusted."""
        tally = self.tally
        if not self.has_called:
            return "not_metered" if self.may_have_run else "exact"
        if self.coverage and not self.coverage.is_whole(tally.marks):
            return "at_least"
        all_at_gate = "gate" in tally.marks and "logged" not in tally.marks and not self.has_ungated_agents
        may_have_run_on = self.unsettled_at is not None and tally.steps > 0
        spent_unseen = may_have_run_on and not all_at_gate
        return "at_least" if spent_unseen or "unpriced" in tally.marks else "exact"

    def unsettle(self, at: int) -> None:
        """Begin the wait for quiet again. A slow writer's earlier time must not shorten it."""
        self.unsettled_at = max(self.unsettled_at or 0, at)

    def note(self, now: int, kind: str, actor: str, text: str, *, alert: bool = False) -> None:
        """Add an event to its audit trail. It is stored with the change that is being made."""
        self.events.append(AuditEvent(at=now, kind=kind, actor=actor, text=text, run=self.id, alert=alert))
