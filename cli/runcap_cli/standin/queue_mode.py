"""The stand-in in queue mode: a main process that answers the API, a webhook processor, and a worker."""

from collections.abc import Callable
from typing import Any

from runcap_cli.standin.engine import Engine, Execution, World

STALLED_AFTER = 30_000  # before the queue notices that a job's worker has died


class QueueEngine(Engine):
    """`up` is main's state, and `concurrency` the worker's."""

    def __init__(self, world: World | None = None, concurrency: int | None = None) -> None:
        super().__init__(world, concurrency)
        self.has_webhook_processor: Callable[[], bool] = lambda: False  # asked for each webhook call
        self._jobs: set[Execution] = set()  # a sub-workflow is none: its parent's worker runs it
        self._runs_on: set[Execution] = set()  # stopped while queued, to no effect

    def start(self, workflow_id: str, body: Any = None, mode: str = "webhook", **fields: Any) -> Execution:
        """Main holds what it enqueues. A worker starts sub-workflows and error workflows."""
        by_main = mode == "retry" or (mode == "webhook" and not self.has_webhook_processor())
        execution = super().start(workflow_id, body, mode, held=fields.pop("held", by_main), **fields)
        if mode != "integrated":
            self._jobs.add(execution)
        return execution

    def resumed(self, execution: Execution) -> None:
        """Main enqueues whatever wakes."""
        execution.held = True
        self._jobs.add(execution)

    def is_listed(self, execution: Execution, status: str | None) -> bool:
        """No listing has a job of main's that still waits for the worker."""
        return super().is_listed(execution, status) and not (execution.status == "new" and execution.held)

    def loses_stop(self, execution: Execution) -> bool:
        """Only the process that holds a job passes its stop on."""
        return execution in self._jobs and not execution.held and execution.status != "waiting"

    def stop(self, execution: Execution) -> None:
        """A lost stop only writes `canceled`."""
        if not self.loses_stop(execution) or execution.killed:
            super().stop(execution)
            return
        if execution.status == "new":
            self._runs_on.add(execution)
        execution.status, execution.stopped_at = "canceled", self.world.now()

    def kill_main(self) -> None:
        """The worker goes on."""
        self.up = False
        for execution in self._jobs:
            execution.held = False

    def restart(self) -> None:
        """Main comes back, and runs the queue's recovery."""
        super().restart()
        self.recover()

    def recover(self) -> None:
        """Mark as `crashed` whatever is in progress and has no job, as live sub-workflows have none."""
        for execution in self.executions.values():
            if execution.status in ("new", "running") and execution not in self._jobs:
                execution.status, execution.stopped_at = "crashed", self.world.now()

    def kill_worker(self) -> None:
        """Its executions read `running` until the queue notices. Another worker takes its place."""
        lost = [each for each in self.history if each.starting and each.status != "waiting"]
        for execution in lost:
            execution.killed, execution.executing = True, False

        def notice() -> None:
            self.world.sleep(STALLED_AFTER)
            stalled = [each for each in lost if each in self._jobs and each.status in ("new", "running")]
            for status in ("crashed", "error"):
                for execution in stalled:
                    execution.status, execution.stopped_at = status, self.world.now()
                self.world.sleep(100)
            self._dequeue()

        self.world.spawn(notice)

    def _can_start(self, execution: Execution) -> bool:
        return True

    def _is_queued(self, execution: Execution) -> bool:
        return execution.status == "new" or execution in self._runs_on

    def _begin(self, execution: Execution) -> None:
        if execution in self._runs_on or execution.is_falsely_crashed:
            execution.status = "new"
        super()._begin(execution)

    def _finish(self, execution: Execution, status: str) -> None:
        super()._finish(execution, "error" if execution in self._runs_on else status)
