"""What AWS's schedule, queue and stream do for the stack, as threads of `runcap local`."""

from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from threading import Event, Thread
from typing import Self

from runcap.domain.units import MINUTE, SECOND
from runcap.telemetry import logger
from runcap.usecases import alerts, ledger_changes, reconciler, sweep
from runcap_cli.local import sqlite_table
from runcap_cli.local.services import LocalServices

RECONCILERS = 64  # which mostly wait for n8n
CHANGES_AT_ONCE = 200
PAUSE_AFTER_FAILURE = 5 * SECOND


class Workers:
    """A context manager. Each job begins at once, so that what fell due while the server was down is done."""

    def __init__(self, app: LocalServices) -> None:
        self._app, self._stopping = app, Event()
        self._reconcilers = ThreadPoolExecutor(RECONCILERS)
        self._being_reconciled: set[str] = set()
        jobs = (
            self._fire_timers,
            partial(self._every, MINUTE, partial(sweep.sweep, app)),
            partial(self._every, SECOND // 2, self._take_in_changes),
            partial(self._every, SECOND, partial(alerts.deliver, app)),
            partial(self._every, 10 * MINUTE, lambda: sqlite_table.purge(app.database, app.now())),
        )
        self._threads = [Thread(target=job, daemon=True) for job in jobs]

    def __enter__(self) -> Self:
        for thread in self._threads:
            thread.start()
        return self

    def __exit__(self, *_: object) -> None:
        self._stopping.set()
        self._app.timers.changed.set()
        for thread in self._threads:
            thread.join()
        self._reconcilers.shutdown(cancel_futures=True)

    def _attempt(self, job: Callable[[], object]) -> None:
        try:
            job()
        except Exception:
            logger().exception("A background job failed, and will be tried again")
            self._stopping.wait(PAUSE_AFTER_FAILURE / SECOND)

    def _every(self, span: int, job: Callable[[], object]) -> None:
        while not self._stopping.is_set():
            began_at = self._app.now()
            self._attempt(job)
            self._stopping.wait(min(span, began_at + span - self._app.now()) / SECOND)

    def _take_in_changes(self) -> None:
        take_in, taken = partial(ledger_changes.take_in, self._app), CHANGES_AT_ONCE
        while taken == CHANGES_AT_ONCE and not self._stopping.is_set():
            taken = sqlite_table.take_changes(self._app.database, CHANGES_AT_ONCE, take_in)

    def _fire_timers(self) -> None:
        while not self._stopping.is_set():
            self._attempt(self._fire_due_timers_and_wait)

    def _fire_due_timers_and_wait(self) -> None:
        timers, now = self._app.timers, self._app.now()
        timers.changed.clear()
        for run_id in timers.due(now):
            if run_id not in self._being_reconciled:
                self._being_reconciled.add(run_id)
                self._reconcilers.submit(self._answer_timers, run_id)
        next_due = timers.next_after(now) or now + SECOND
        timers.changed.wait(min(next_due - self._app.now(), SECOND) / SECOND)

    def _answer_timers(self, run_id: str) -> None:
        timers = self._app.timers

        def look() -> None:
            newest = timers.newest(run_id)
            reconciler.reconcile(self._app, run_id)
            timers.clear(run_id, up_to=newest)

        self._attempt(look)
        self._being_reconciled.discard(run_id)
        timers.changed.set()
