"""The minute sweep: one listing of n8n against every live run, so a lost timer costs a minute at most."""

from collections.abc import Callable
from functools import partial

from runcap.domain import lifecycle, timing
from runcap.domain.audit import RUNCAP, AuditEvent
from runcap.domain.executions import ExecutionSnapshot
from runcap.domain.run import Run
from runcap.domain.timing import Timer
from runcap.domain.units import SECOND
from runcap.errors import N8nUnknown
from runcap.services import Services
from runcap.store.status import Sweep
from runcap.store.trail import has_unfiled_alert
from runcap.telemetry import logger
from runcap.usecases import (
    attested_runs,
    budgets,
    launch_queue,
    n8n_health,
    n8n_traits,
    protection_watch,
    run_listing,
)
from runcap.usecases.alerting import alert_once
from runcap.usecases.live_executions import LiveExecutions
from runcap.usecases.reconciler import reconcile
from runcap.usecases.timers import set_timer

# No job starts later than this, so that the next sweep's urgent ones are not kept waiting.
TIME_ALLOWED = 50 * SECOND
# A schedule fires anywhere within its minute, so two sweeps can be two minutes apart.
TIMER_HORIZON = 130 * SECOND


def sweep(app: Services) -> Sweep:
    """Reconcile the runs that need it, find new ones, move the queues, and record how it went."""
    jobs = _Jobs(app)
    listing = LiveExecutions(app)
    runs = [run for run in app.runs.get_many(app.runs.live_ids(), jobs.unreadable) if not run.closed]
    now = app.now()
    with_queues = sorted({run.workflow or "" for run in runs if run.unsent})

    due: list[Run] = []
    calm: list[Run] = []
    for run in runs:
        if not run.unsent:
            (due if _is_due(run, listing, with_queues, now) else calm).append(run)
    # Shuffled, so that a backlog does not leave the same runs out each time.
    app.random.shuffle(due)
    due.sort(key=lambda run: not timing.is_urgent(run, now))

    reconciling: dict[str, Callable[[], object]] = {
        run.id: partial(reconcile, app, run.id, listing) for run in due
    }
    waiting = jobs.do(reconciling | {"n8n": partial(n8n_traits.keep_current, app, listing)})
    watched = [run for run in calm if _needs_watch(run, listing, now)]
    jobs.do({run.id: partial(_keep_watch, app, run, listing) for run in watched})
    jobs.do({"discovery": partial(_discover, app, jobs, listing, runs)})
    if waiting:
        newer = LiveExecutions(app)
        jobs.do({run_id: partial(reconcile, app, run_id, newer) for run_id in waiting})
    jobs.do({workflow: partial(launch_queue.advance, app, workflow) for workflow in with_queues})
    jobs.do({run.id: partial(app.trail.file, run) for run in calm if has_unfiled_alert(run)})
    if not listing.trouble:
        jobs.do({"attested": partial(_revisit_attested, app, jobs)})
    jobs.attempt("budgets", partial(budgets.refresh, app))
    report = _report(app, listing, runs, jobs.failures)
    # Last, since they can take long.
    jobs.do({"lists": partial(run_listing.list_backlog, app)})
    if not listing.trouble:
        jobs.do({"protection": partial(protection_watch.check_if_due, app)})
    return report.model_copy(update={"failures": jobs.failures})


def _is_due(run: Run, listing: LiveExecutions, with_queues: list[str], now: int) -> bool:
    if run.collects_until:
        return True  # no listing shows it
    if listing.trouble:
        # Reading every run from an n8n that is down would only delay the ones that must stop.
        return timing.is_urgent(run, now) or run.provisional or timing.needs_renewal(run, now)
    holds_a_wanted_slot = run.launch is not None and run.workflow in with_queues
    return holds_a_wanted_slot or timing.needs_reconciling(run, listing.by_id, now)


class _Jobs:
    """Runs jobs side by side. One bad run never holds up the others."""

    def __init__(self, app: Services) -> None:
        self._app, self._deadline = app, app.now() + TIME_ALLOWED
        self.failures = 0

    def do(self, jobs: dict[str, Callable[[], object]]) -> list[str]:
        """The names of the jobs that returned True."""
        results = self._app.in_parallel([partial(self._in_time, name, job) for name, job in jobs.items()])
        return [name for name, result in zip(jobs, results, strict=True) if result is True]

    def _in_time(self, name: str, job: Callable[[], object]) -> object:
        return self.attempt(name, job) if self._app.now() < self._deadline else None

    def attempt(self, name: str, job: Callable[[], object]) -> object:
        try:
            return job()
        except N8nUnknown as error:
            logger().warning("n8n gave no answer", job=name, reason=str(error))
        except Exception:
            self.failures += 1
            logger().exception("A job of the sweep failed", job=name)
        return None

    def unreadable(self, run_id: str) -> None:
        self.failures += 1
        logger().error("A run's record cannot be read", run=run_id)


def _near_deadline(run: Run, now: int) -> int | None:
    deadline = timing.pending_deadline(run)
    return deadline if deadline is not None and deadline <= now + TIMER_HORIZON else None


def _needs_watch(run: Run, listing: LiveExecutions, now: int) -> bool:
    return run.trouble != listing.trouble or _near_deadline(run, now) is not None


def _keep_watch(app: Services, run: Run, listing: LiveExecutions) -> None:
    now = app.now()
    deadline = _near_deadline(run, now)
    if deadline:
        set_timer(app, run, Timer(deadline, exact=True))
    # One alert says that n8n is away. Each run only says why it cannot end.
    app.runs.change_live(run, lambda r: lifecycle.record_trouble(r, now, listing.trouble, alert=False))


def _discover(app: Services, jobs: _Jobs, listing: LiveExecutions, runs: list[Run]) -> None:
    """Executions that no live run has: silent workflows, children, retries, and those of runs that ended."""
    recorded = {(e.id, e.workflow, e.started_at) for run in runs for e in run.executions}
    unknown = [each for each in listing.by_id.values() if each.fingerprint not in recorded]
    links, live_runs = listing.links_of(unknown), {run.id for run in runs}

    def needs_a_run(listed: ExecutionSnapshot) -> bool:
        link = links.get(listed.id)
        has_live_run = link is not None and link.run in live_runs and link.is_listed_as(listed)
        return not has_live_run and listing.may_be_watched(listed, links)

    jobs.do({listed.id: partial(listing.adopt, listed, links) for listed in filter(needs_a_run, unknown)})


def _revisit_attested(app: Services, jobs: _Jobs) -> None:
    jobs.do({run_id: partial(attested_runs.revisit, app, run_id) for run_id in app.runs.attested_ids()})


def _report(app: Services, listing: LiveExecutions, runs: list[Run], failures: int) -> Sweep:
    now, since = app.now(), None
    if listing.trouble:
        since = app.status.last_sweep().n8n_trouble_since or now
        text = f"No run can end or be force-stopped. {listing.trouble}"
        app.outbox.add(
            f"n8n.{since}", AuditEvent(at=now, kind="n8n_unreachable", actor=RUNCAP, text=text, alert=True)
        )
    report = Sweep(
        at=now,
        live_runs=len(runs),
        unconfirmed_stops=sum(bool(run.stop and run.stop.alerted and not run.all_over) for run in runs),
        failures=failures,
        n8n_trouble=listing.trouble,
        n8n_trouble_since=since,
        n8n_key_expires_at=app.n8n.connection.key_expires_at(),
    )
    app.status.save_sweep(report)
    _alert_on_key_expiry(app, report)
    return report


def _alert_on_key_expiry(app: Services, report: Sweep) -> None:
    for finding in n8n_health.key_expiry(report.n8n_key_expires_at, app.now()):
        name, text = f"n8n_key.{report.n8n_key_expires_at}", f"{finding.text} {finding.fix}"
        event = AuditEvent(at=app.now(), kind="n8n_key_expiring", actor=RUNCAP, text=text, alert=True)
        alert_once(app, name, event)
