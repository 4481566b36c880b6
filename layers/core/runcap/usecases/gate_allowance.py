"""Gate calls whose run cannot be told: n8n has not described the execution, or there is none.

Each such execution has a run to itself, so a limit for each would multiply in a loop of sub-workflows.
They share one allowance instead. Using it up refuses calls, and stops no run.
"""

from contextlib import suppress
from hashlib import sha256

from runcap.domain import lifecycle, money
from runcap.domain.allowance import REFILLS_EVERY, Allowance, window_start
from runcap.domain.audit import RUNCAP, AuditEvent
from runcap.domain.config import Config
from runcap.domain.run import Run
from runcap.domain.spend import History
from runcap.domain.steps import Step
from runcap.errors import Busy, Refused, Unavailable
from runcap.services import Services
from runcap.usecases.gate_admission import MAX_IN_FLIGHT, pause_for_room, until_done
from runcap.usecases.timers import tell_reconciler


def run_without_execution(app: Services, config: Config, workflow: str | None) -> Run:
    """The run that collects, for five minutes, a workflow's calls that have no execution."""
    since = window_start(app.now())
    run_id = "r" + sha256(f"no execution/{workflow}/{since}".encode()).hexdigest()[:16]
    run = app.runs.get(run_id)
    if run is None:
        new = lifecycle.new_collecting_run(run_id, app.now(), config, workflow, since + REFILLS_EVERY)
        run = app.runs.create(new)
        tell_reconciler(app, run)
    return run


def allowance_for(app: Services, config: Config, run: Run, named: str | None) -> Allowance | None:
    """The allowance that the run's calls draw on, if any. Raises `Refused` under a pause or budget."""
    if not run.shares_allowance:
        return None
    if not run.provisional and not run.collects_until:
        return None if run.terms.observe else Allowance.of(config, run.workflow, app.now())
    owners = _possible_owners(app, named)
    _refuse_if_blocked(app, config, run, named, owners)
    is_observed = named is not None and _is_observed(config, named, owners)
    return None if is_observed else Allowance.of(config, named, app.now())


def _possible_owners(app: Services, named: str | None) -> list[str]:
    """The root workflows whose runs the named workflow has called the gate in."""
    if named is None:
        return []
    history = app.cache.history(named, fetch=lambda: app.rollups.histories([named]).get(named, History()))
    return history.roots or [named]


def _is_observed(config: Config, named: str, owners: list[str]) -> bool:
    entries = [config.entry(config.first_configured([owner, named])) for owner in owners]
    return all(entry.mode == "observe" for entry in entries)


def _refuse_if_blocked(app: Services, config: Config, run: Run, named: str | None, owners: list[str]) -> None:
    """Refuse if the named workflow is paused or its budget is spent, or if that is so of all its owners."""
    controls, now = app.cache.controls(), app.now()
    observe = _is_observed(config, named, owners) if named else run.terms.observe

    def refusal(workflow: str | None) -> str | None:
        client = config.entry(workflow).client if workflow else None
        block = controls.block(workflow, client, now, observe=observe)
        return block.text if block and not block.observe else None

    by_owner = [refusal(owner) for owner in owners]
    text = refusal(named) or (by_owner[0] if by_owner and all(by_owner) else None)
    if text:
        raise Refused(f"runcap refuses this call. {text}")


def take_hold(app: Services, allowance: Allowance, step: Step, deadline: int) -> None:
    """Hold the call's estimate against the allowance, as `gate_admission` does against a run."""
    while True:
        use = app.allowances.hold(allowance, step.id, step.cost)
        others = [amount for step_id, amount in use.holds.items() if step_id != step.id]
        if use.spent + sum(others) < allowance.amount and len(others) < MAX_IN_FLIGHT:
            return
        spend(app, allowance, step.id, 0)
        if use.spent >= allowance.amount:
            _alert(app, allowance)
            raise Refused(
                "runcap cannot tell which run this call belongs to, and such calls have used up their"
                " allowance. It refills within five minutes."
            )
        if app.now() >= deadline:
            raise Busy("As many calls are in flight as their shared allowance allows. Try again.")
        pause_for_room(app)


def spend(app: Services, allowance: Allowance, step_id: str, cost: int) -> None:
    """Replace the call's hold with its cost. If that fails, the hold stands until the refill."""
    until_done(app, lambda: app.allowances.spend(allowance, step_id, cost))


def _alert(app: Services, allowance: Allowance) -> None:
    name = f"allowance.{allowance.workflow}.{allowance.since}"
    whose = f" of workflow {allowance.workflow}" if allowance.workflow else ""
    text = (
        f"Gate calls{whose} whose run runcap cannot tell have spent their shared"
        f" ${money.to_text(allowance.amount)}, and are refused for up to five minutes."
        " Check that n8n's API answers."
    )
    event = AuditEvent(at=app.now(), kind="allowance_spent", actor=RUNCAP, text=text, alert=True)
    with suppress(Unavailable):  # the next refusal tries again
        app.cache.write_once(name, lambda: app.outbox.add(name, event))
