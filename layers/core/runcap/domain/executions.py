"""n8n's executions: what n8n says of one, and what a run remembers of it."""

import re
from typing import Literal, NamedTuple

from pydantic import BaseModel

from runcap.domain.units import MINUTE, SECOND

LIVE_STATUSES = ("new", "running", "waiting")
# `canceled` is not here: it can turn back into `running`, or into `success`. So can a child's `crashed`.
FINAL_STATUSES = ("success", "error", "crashed", "gone")
# How far n8n's clock may be from ours where the two must be compared.
CLOCK_SKEW = 10 * MINUTE
# A run's record must stay small. Children beyond this bound are found in n8n's listing instead.
MAX_LIVE_EXECUTIONS = 200
# n8n can lose a stop that comes this close to an execution's start, or to the end of a Wait.
WAKING = 2 * SECOND
# One listing can mislead about an execution that is just starting. Two this far apart do not.
SECOND_LISTING_AFTER = 2 * SECOND

Role = Literal["root", "retry", "child"]
# Why n8n's word that an execution is over proves nothing. `wording` has a sentence for each.
Doubt = Literal["crashed", "canceled", "missing"]


def parse_execution_id(value: object) -> str | None:
    """The id without leading zeros, or None if the value is not one."""
    number = re.fullmatch(r"0*([1-9][0-9]{0,19})", str(value).strip())
    return number[1] if number else None


class ExecutionSnapshot(NamedTuple):
    """n8n's answer about one execution. A listing leaves out `created_at`."""

    id: str
    status: str
    workflow: str | None = None
    mode: str = ""
    created_at: int | None = None
    started_at: int | None = None
    stopped_at: int | None = None
    wakes_at: int | None = None
    retry_of: str | None = None
    retried_as: str | None = None
    version: str | None = None  # of its workflow
    clock_offset: int = 0  # the times above are by n8n's clock, and this makes them ours

    @property
    def live(self) -> bool:
        """It is queued, running or waiting."""
        return self.status in LIVE_STATUSES

    @property
    def is_sub_workflow(self) -> bool:
        """Another execution called it."""
        return self.mode == "integrated"

    @property
    def runs_drafts(self) -> bool:
        """It was started in n8n's editor, so it and its sub-workflows run as they are being edited."""
        return self.mode in ("manual", "chat")

    @property
    def has_relative(self) -> bool:
        """It is a sub-workflow or a retry. An error workflow is not family: it is how users get paged."""
        return self.is_sub_workflow or self.retry_of is not None

    @property
    def fingerprint(self) -> tuple[str, str | None, int | None]:
        """What tells executions apart in a listing, even across a reset of n8n's database."""
        return self.id, self.workflow, self.started_at

    def is_waking(self, now: int) -> bool:
        """Whether its Wait is about to end, when n8n can lose a stop."""
        if self.status != "waiting" or self.wakes_at is None:
            return False
        return self.wakes_at + self.clock_offset <= now + WAKING


class LingeringNode(NamedTuple):
    """A node that can go on making requests after its execution is canceled."""

    name: str
    is_circus_agent: bool = False  # whose requests runcap sees, if the run is gated


class Ancestor(NamedTuple):
    """An execution on the way up from a sub-workflow or retry to its root."""

    id: str
    workflow: str | None


class Origin(NamedTuple):
    """The little that runcap takes from an execution's data."""

    parent: str | None = None
    parent_workflow: str | None = None
    grandparent: str | None = None  # the way past a parent that n8n did not save
    launched_run: str | None = None


class ExecutionIdentity(BaseModel):
    """Enough to tell an execution from another that took its id after n8n's database was reset."""

    id: str
    seen_at: int
    workflow: str | None = None
    created_at: int | None = None
    started_at: int | None = None
    role: Role = "root"

    def is_same(self, snapshot: ExecutionSnapshot) -> bool:
        """Whether n8n's answer is about this execution, and not another with its id."""
        if self.created_at is not None and snapshot.created_at is not None:
            return self.created_at == snapshot.created_at
        existed_when_seen = (snapshot.created_at or 0) + snapshot.clock_offset <= self.seen_at + CLOCK_SKEW
        return existed_when_seen and self.workflow in (None, snapshot.workflow)

    def is_listed_as(self, listed: ExecutionSnapshot) -> bool:
        """As `is_same`, for a row of a listing, which has no `created_at`."""
        return (self.workflow, self.started_at) == (listed.workflow, listed.started_at)


class ExecutionLink(ExecutionIdentity):
    """From an execution to its run. Without a workflow it is provisional."""

    run: str
    within: list[str] = []  # of a sub-workflow: the workflows besides its run's, down to its own

    @property
    def sub_workflows(self) -> list[str]:
        """As `within`, which a link from before format 3 lacks."""
        return self.within or ([self.workflow] if self.role == "child" and self.workflow else [])


class Execution(ExecutionIdentity):
    """One execution in a run's record, with n8n's last word on it."""

    status: str = "unknown"
    stopped_at: int | None = None
    over_since: int | None = None  # by our clock
    doubt: Doubt | None = None
    unheld_since: int | None = None  # a listing showed that its stop would be lost
    unstoppable: bool = False  # and a second listing agreed
    id_reused: bool = False  # n8n has shown another execution under its id, after a reset of its database
    stop_was_sure: bool = False  # n8n accepted a stop of ours that was known to reach it
    stop_was_noted: bool = False
    nodes_checked: bool = False  # for those that can outlast its cancel

    @property
    def is_child(self) -> bool:
        """It is a sub-workflow of the run, at any depth."""
        return self.role == "child"

    @property
    def over(self) -> bool:
        """n8n's last word is that it is not live."""
        return self.over_since is not None

    @property
    def final(self) -> bool:
        """It is over, and n8n will not change its mind."""
        return self.status in FINAL_STATUSES and not self.is_crashed_child

    @property
    def is_crashed_child(self) -> bool:
        """In queue mode, n8n's recovery says `crashed` of sub-workflows that are still running."""
        return self.is_child and self.status == "crashed"

    @property
    def needs_node_check(self) -> bool:
        """It was canceled while a node may have been running, and runcap has yet to see which could be."""
        return self.status == "canceled" and self.started_at is not None and not self.nodes_checked

    def may_be_a_job(self, snapshot: ExecutionSnapshot) -> bool:
        """Whether, in queue mode, it is a job of its own. A sub-workflow is one only after a long Wait."""
        has_waited = snapshot.stopped_at is not None
        return has_waited or not self.is_child

    def take(self, snapshot: ExecutionSnapshot, now: int) -> None:
        """Record n8n's answer."""
        if snapshot.status == "running":
            self.nodes_checked = False
            self.stop_was_noted &= not self.over  # a second stop is news only if the first was lost
        if snapshot.status != self.status:
            # One that had only seemed to be over was running until now, and may have started others.
            self.doubt = self.over_since = None
        self.status = snapshot.status
        self.workflow = snapshot.workflow or self.workflow
        self.created_at = snapshot.created_at or self.created_at
        self.started_at = snapshot.started_at or self.started_at
        if snapshot.live or snapshot.status == "unknown":
            self.stopped_at = self.over_since = None
        else:
            self.stopped_at = snapshot.stopped_at or self.stopped_at
            self.over_since = self.over_since or now
