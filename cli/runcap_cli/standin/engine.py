"""Runs workflows, which here are lists of Python functions."""

import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from threading import Thread
from typing import Any

import httpx

START_GAP = 20  # between an execution's row and its first node, in which n8n can lose a stop
LONG_WAIT = 65_000  # from here a Wait node leaves memory, and the execution is `waiting`
LIVE = ("new", "running", "waiting")

_PLAIN_NODE = {"name": "Edit Fields", "type": "n8n-nodes-base.set"}

Node = Callable[["Execution"], object]


class NodeFailed(Exception):
    """A node's error, which ends its execution as `error`."""


class _Killed(Exception):
    pass


class World:
    """Time and threads. The simulator has its own."""

    def now(self) -> int:
        """Milliseconds since 1970."""
        return time.time_ns() // 1_000_000

    def sleep(self, span: int) -> None:
        """Wait for `span` milliseconds."""
        time.sleep(span / 1000)

    def spawn(self, work: Callable[[], object]) -> None:
        """Do the work beside whatever else is going on."""
        Thread(target=work, daemon=True).start()


@dataclass
class Workflow:
    """Its nodes run one after another."""

    id: str
    nodes: Sequence[Node]
    name: str = ""
    saves: bool = True
    hidden: bool = False  # from the API key's user
    error_workflow: str | None = None
    is_large: bool = False  # its executions' data is past n8n's display limit
    tags: Sequence[str] = ()
    definition: list[dict[str, Any]] = field(default_factory=list)  # its nodes, as n8n's API would list them

    def __post_init__(self) -> None:
        if not self.definition:
            described = (getattr(node, "definition", _PLAIN_NODE) for node in self.nodes)
            self.definition = [{**each} for each in {each["name"]: each for each in described}.values()]


@dataclass(eq=False)
class Execution:
    """n8n's row for one execution, and what is really happening in it."""

    engine: "Engine"
    id: str
    workflow: Workflow
    mode: str
    body: Any
    created_at: int
    parent: "Execution | None" = None
    called_by: str | None = None  # a workflow with no execution, as one under an MCP trigger is
    retry_of: "Execution | None" = None
    retried_as: str | None = None
    status: str = "new"
    started_at: int | None = None
    stopped_at: int | None = None
    wakes_at: int | None = None
    position: int = 0
    logged: int = 0
    starting: bool = False
    halted: bool = False  # n8n looks at this only between nodes
    executing: bool = False
    killed: bool = False
    finished: bool = False  # whatever its row says
    held: bool = True  # by the process that answers the API
    in_short_wait: bool = False  # a stop fails this node, and only a failed node starts the error workflow

    @property
    def reported_id(self) -> str:
        """In a retry, the Circus nodes go on sending the id that Init stored."""
        return self.retry_of.reported_id if self.retry_of else self.id

    @property
    def is_falsely_crashed(self) -> bool:
        """Queue recovery has marked it, and it runs on."""
        return self.status == "crashed" and not self.killed and not self.finished

    @property
    def has_a_place(self) -> bool:
        """It counts against n8n's concurrency."""
        return (
            self.starting and self.status != "waiting" and not (self.finished or self.halted or self.killed)
        )

    def work(self, span: int) -> None:
        """Time in a node that a stop does not interrupt."""
        self.engine.world.sleep(span)
        self.check_alive()

    def check_alive(self) -> None:
        """Unwind the execution if its process has been killed."""
        if self.killed:
            raise _Killed

    def wait(self, span: int) -> None:
        """Time in a Wait node, in which nothing executes."""
        engine, self.executing = self.engine, False
        if span > LONG_WAIT and self.status == "canceled":
            self.halted = True  # it leaves memory, and nothing wakes a canceled row
            return
        if span > LONG_WAIT and (self.status == "running" or self.is_falsely_crashed):
            self.status, self.stopped_at = "waiting", engine.world.now()
            self.wakes_at = self.stopped_at + span
        self.work(span)
        while self.status == "waiting" and not engine.up:
            self.work(1000)
        if self.status == "waiting":
            self.status, self.wakes_at = "running", None
            engine.resumed(self)
        self.executing = not self.halted


class Engine:
    """n8n's database and its runner."""

    def __init__(self, world: World | None = None, concurrency: int | None = None) -> None:
        self.world, self.concurrency = world or World(), concurrency
        self.workflows: dict[str, Workflow] = {}
        self.executions: dict[str, Execution] = {}
        self.history: list[Execution] = []  # including what n8n has forgotten
        self.up = True
        self.clock_error = 0  # how far its clock is ahead
        # What becomes of a stop in the start gap: None, or the status that the execution runs on under.
        self.lose_stop: Callable[[], str | None] = lambda: None
        self.runcap: httpx.Client | None = None  # the machine API, with its key
        self._last_id = 0

    def add(self, workflow_id: str, *nodes: Node, **options: Any) -> Workflow:
        """Publish a workflow."""
        self.workflows[workflow_id] = Workflow(workflow_id, nodes, **options)
        return self.workflows[workflow_id]

    def start(self, workflow_id: str, body: Any = None, mode: str = "webhook", **fields: Any) -> Execution:
        """Create an execution, which runs when there is room."""
        self._last_id = number = self._last_id + 1
        workflow = self.workflows[workflow_id]
        execution = Execution(self, str(number), workflow, mode, body, self.world.now(), **fields)
        self.executions[execution.id] = execution
        self.history.append(execution)
        self._dequeue()
        return execution

    def retry(self, failed: Execution) -> Execution:
        """Start again from the node that failed."""
        return self.start(failed.workflow.id, failed.body, "retry", retry_of=failed, position=failed.position)

    def resumed(self, execution: Execution) -> None:
        """Take note that an execution has woken from a long Wait."""

    def is_listed(self, execution: Execution, status: str | None) -> bool:
        """Whether a listing with this filter has it."""
        is_left_out = execution.status == "running" and execution.held
        return execution.status == status if status else not is_left_out

    def stop(self, execution: Execution) -> None:
        """Write `canceled`, and let the node in progress run on."""
        lost = self.lose_stop() if execution.status == "new" and execution.starting else None
        execution.status, execution.stopped_at = lost or "canceled", self.world.now()
        execution.halted, execution.wakes_at = lost is None, None
        if execution.in_short_wait:
            self._on_failure(execution)
        self._dequeue()

    def kill(self) -> None:
        """As `kill -9`. Queued and waiting executions survive it."""
        self.up = False
        for execution in self.history:
            if execution.status != "waiting" and (execution.starting or execution.started_at):
                execution.killed, execution.executing = True, False

    def restart(self) -> None:
        """Come back after `kill`, and mark what was cut off as `crashed`."""
        self.up = True
        for execution in list(self.executions.values()):
            if execution.killed and execution.status in LIVE:
                execution.status, execution.stopped_at = "crashed", execution.started_at or self.world.now()
        self._dequeue()

    def reset_database(self) -> None:
        """Lose every execution, and begin the ids again."""
        for execution in self.history:
            execution.killed, execution.executing = True, False
            execution.status = "crashed" if execution.status in LIVE else execution.status
        self.executions, self._last_id = {}, 0

    def _dequeue(self) -> None:
        rows = list(self.executions.values())
        busy = sum(e.mode == "webhook" and e.has_a_place for e in self.history)
        for execution in rows:
            if self._can_start(execution) and self._is_queued(execution) and not execution.starting:
                if execution.mode == "webhook" and self.concurrency is not None:
                    if busy >= self.concurrency:
                        continue
                    busy += 1
                execution.starting = True
                self.world.spawn(lambda execution=execution: self._run(execution))  # type: ignore[misc]

    def _can_start(self, execution: Execution) -> bool:
        return self.up

    def _is_queued(self, execution: Execution) -> bool:
        return execution.status == "new"

    def _begin(self, execution: Execution) -> None:
        execution.status = "running" if execution.status == "new" else execution.status
        execution.started_at, execution.executing = self.world.now(), True

    def _run(self, execution: Execution) -> None:
        try:
            execution.work(START_GAP)
            if execution.halted:
                return
            self._begin(execution)
            nodes = execution.workflow.nodes
            while execution.position < len(nodes) and not execution.halted:
                nodes[execution.position](execution)
                execution.check_alive()
                execution.position += 1
            self._finish(execution, "success")
        except NodeFailed:
            self._finish(execution, "error")
        except _Killed:
            pass
        finally:
            execution.executing, execution.finished = False, True
            self._dequeue()

    def _finish(self, execution: Execution, status: str) -> None:
        if (execution.status != "running" and not execution.is_falsely_crashed) or execution.killed:
            return
        execution.status, execution.stopped_at = status, self.world.now()
        if status == "success" and execution.retry_of:
            execution.retry_of.retried_as = execution.id
        if status == "error":
            self._on_failure(execution)
        if not execution.workflow.saves:
            self.executions.pop(execution.id, None)

    def _on_failure(self, execution: Execution) -> None:
        if execution.workflow.error_workflow:
            self.start(execution.workflow.error_workflow, mode="error", parent=execution)
