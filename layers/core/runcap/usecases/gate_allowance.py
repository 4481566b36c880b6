"""Gate calls whose run cannot be told: n8n has not described the execution, or there is none.

Each such execution has a run to itself, so a limit for each would multiply in a loop of sub-workflows.
They share one allowance instead. Using it up refuses calls, and stops no run.
"""

from contextlib import suppress
from hashlib import sha256

from runcap.domain import lifecycle, money
from runcap.domain.allowance import NAME_PREFIX, REFILLS_EVERY, allowance, window_start
from runcap.domain.audit import RUNCAP, AuditEvent
from runcap.domain.config import Config
from runcap.domain.controls import SpendingBlock
from runcap.domain.counters import Counter
from runcap.domain.run import Run
from runcap.domain.spend import History
from runcap.errors import Refused, Unavailable
from runcap.services import Services
from runcap.usecases import clients, gate_refusals
from runcap.usecases.alerting import alert_once
from runcap.usecases.timers import tell_reconciler


def run_without_execution(app: Services, config: Config, workflow: str | None) -> Run:
    """The run that collects, for five minutes, a workflow's calls that have no execution."""
    since = window_start(app.now())
    run_id = "r" + sha256(f"no execution/{workflow}/{since}".encode()).hexdigest()[:16]
    run = app.runs.get(run_id)
    if run is None:
        entry = clients.entry_of(app, config, workflow) if workflow else config.defaults
        new = lifecycle.new_collecting_run(run_id, app.now(), config, workflow, entry, since + REFILLS_EVERY)
        run = app.runs.create(new)
        tell_reconciler(app, run)
    return run


def is_enforced(app: Services, config: Config, run: Run, named: str | None) -> bool:
    """Whether budgets and the allowance bind the run's calls. Raises `Refused` under a pause or budget."""
    if not run.provisional and not run.collects_until:
        return not run.terms.observe
    owners = _possible_owners(app, named)
    observe = _is_observed(config, named, owners) if named else run.terms.observe
    _refuse_if_blocked(app, config, run, named, owners, observe=observe)
    return not observe


def allowance_for(config: Config, run: Run, named: str | None, now: int, *, enforced: bool) -> Counter | None:
    """The allowance that the run's calls draw on, if any. A call that names no workflow always has one."""
    if run.provisional or run.collects_until:
        return allowance(config, named, now) if enforced or named is None else None
    return allowance(config, run.workflow, now) if run.untraced and enforced else None


def _possible_owners(app: Services, named: str | None) -> list[str]:
    """The root workflows whose runs the named workflow has called the gate in."""
    if named is None:
        return []
    history = app.cache.history(named, fetch=lambda: app.rollups.histories([named]).get(named, History()))
    return history.roots or [named]


def _is_observed(config: Config, named: str, owners: list[str]) -> bool:
    entries = [config.entry(config.first_configured([owner, named])) for owner in owners]
    return all(entry.mode == "observe" for entry in entries)


def _refuse_if_blocked(
    app: Services, config: Config, run: Run, named: str | None, owners: list[str], *, observe: bool
) -> None:
    """Refuse if the named workflow is paused or its budget is spent, or if that is so of all its owners."""
    controls, now = app.cache.controls(), app.now()

    def block_on(workflow: str | None) -> SpendingBlock | None:
        client = clients.entry_as_last_known(app, config, workflow).client if workflow else None
        block = controls.block([workflow] if workflow else [], client, now, observe=observe)
        return block if block and not block.observe else None

    by_owner = [block_on(owner) for owner in owners]
    block = block_on(named) or (by_owner[0] if by_owner and all(by_owner) else None)
    if block:
        raise gate_refusals.under_block(app, run, block)


def refusal(app: Services, run: Run, used_up: Counter) -> Refused:
    """Refuse a call whose allowance is used up, and alert."""
    _alert(app, used_up)
    gate_refusals.record(app, run, "allowance")
    return Refused(
        "runcap cannot tell which run this call belongs to, and such calls have used up their"
        " allowance. It refills within five minutes."
    )


def _alert(app: Services, used_up: Counter) -> None:
    workflow = used_up.name.removeprefix(NAME_PREFIX).partition("|")[0]
    name = f"allowance.{workflow or None}.{used_up.since}"
    whose = f" of workflow {workflow}" if workflow else ""
    text = (
        f"Gate calls{whose} whose run runcap cannot tell have spent their shared"
        f" ${money.to_text(used_up.cap)}, and are refused for up to five minutes."
        " Check that n8n's API answers."
    )
    event = AuditEvent(at=app.now(), kind="allowance_spent", actor=RUNCAP, text=text, alert=True)
    with suppress(Unavailable):  # the next refusal tries again
        alert_once(app, name, event)
