"""Charges steps to runs, each exactly once."""

import json
from collections.abc import Iterable
from contextlib import suppress
from typing import Any

from pydantic_core import from_json

from runcap.domain import limits
from runcap.domain.log import Log
from runcap.domain.run import Run
from runcap.domain.steps import Charge, Step
from runcap.domain.units import DAY
from runcap.errors import TooLarge, Unavailable
from runcap.pricing.logs import price_log
from runcap.services import Services
from runcap.telemetry import logger
from runcap.usecases import end_users, enforcement, run_lookup

MAX_KEPT_BYTES = 300_000  # of a result, or of a step's two payloads; an item holds 400 KB
MAX_MOVES = 5


def record(app: Services, log: Log, label: str) -> Run:
    """Price and charge what a workflow has logged. The run that comes back has the tally to reply with."""
    step = log.step
    assert step.execution
    config = app.cache.config()
    step.take(price_log(config, log))
    link, run = run_lookup.run_of(app, step.execution, label)
    step.within = link.sub_workflows or None
    if step.spends:
        run = end_users.identify(app, config, run, link.sub_workflows, run_lookup.PATIENCE)
    if limits.is_full(run.tally):
        raise TooLarge(
            f"A run takes {limits.MAX_STEPS:,} steps at most, and this one has been asked to stop."
        )
    has_payloads = log.request_payload is not None or log.response_payload is not None
    step.lacks_payloads = not has_payloads if run.terms.keep_payloads else run.provisional
    run = charge(app, run, step, label)
    try:
        run = enforcement.enforce(app, run, step.execution, spending=step if step.spends else None)
    except Unavailable:
        # The step is counted, and the tally shows any breach. The stream has the stop recorded.
        logger().exception("A breach could not be recorded", run=run.id)
    app.cache.remember_run(link, run)
    if run.terms.keep_payloads and has_payloads:
        payloads = {"request": log.request_payload, "response": log.response_payload}
        app.runs.keep_text(run, f"payloads.{step.id}", as_kept(payloads), step.at)
    return run


def as_kept(value: Any) -> str:
    """The value as JSON that fits one record, or else its beginning."""
    text = json.dumps(value, ensure_ascii=False).encode(errors="replace")
    with suppress(ValueError):  # nested more deeply than the operator API could return
        if len(text) <= MAX_KEPT_BYTES:
            from_json(text)
            return text.decode()
    start = text[: MAX_KEPT_BYTES // 3].decode(errors="ignore")
    return json.dumps({"truncated": True, "bytes": len(text), "start": start}, ensure_ascii=False)


def charge(app: Services, run: Run, step: Step, label: str | None = None) -> Run:
    """Count the step once. The run that comes back has it, and may be another than the one given."""
    stored = app.ledger.store(run, _as_part_of(run, step))
    if stored.counters:  # before it is counted, so that whoever counts it has settled these too
        app.counters.spend(stored)
    for _ in range(MAX_MOVES):
        run, counted = app.ledger.count(run, stored, app.now())
        if counted and not run.closed:
            return run
        home = run_lookup.recheck(app, run, step.execution, label) if run.closed else run
        if home.id != run.id:
            # After a reset, a key that the old run has counted is a coincidence, and that step stays.
            stays = counted and not run.merged_into
            arriving = step if stays else stored.model_copy(update={"moved_from": run.id})
            copy = app.ledger.store(home, _as_part_of(home, arriving))
            if not stays:
                app.ledger.mark_moved(run.id, stored)
            if not stays and not run.merged_into:
                app.ledger.uncount(run.id, stored)  # the stream may have counted it there meanwhile
            run, stored = home, copy
        elif counted:
            return home
        else:
            run = enforcement.reopen_for_call(app, home)
    raise Unavailable(f"Run {run.id} keeps changing. Try again.")


def _as_part_of(run: Run, step: Step) -> Step:
    step = step.model_copy(update={"owner": run.owner, "moved": False})
    gated_agents = run.launch.gated_agents if run.launch else []
    if step.kind == "agent" and step.model and step.slug in gated_agents:
        step.take(Charge(0, "charged_at_gate", step.counts or {}))
    return step


def recount(app: Services, run: Run, steps: Iterable[Step]) -> Run:
    """Make up for what a crash left half done: real nodes do not send a step again."""
    steps = list(steps)
    for step in steps:
        if step.owner is None and run.owner and not step.moved:
            app.ledger.attribute(run.id, step, run.owner)
    for step in app.ledger.uncounted(run, steps):
        if not app.ledger.store(run, step).moved:
            home = charge(app, run, step)
            # The step's own request may have been moving it meanwhile.
            if run.closed and home.id == run.id and app.ledger.store(run, step).moved:
                app.ledger.uncount(run.id, step)
            run = home if home.id == run.id else run
    return run


def charge_lost_calls(app: Services, run: Run, *, all_are_lost: bool = False) -> Run:
    """Charge each hold that has expired: it is a gate call whose outcome never came."""
    until = app.now() + DAY if all_are_lost else app.now()
    if not run.tally.has_lost_calls(until):
        return run
    for hold in app.holds.lapsed(run, until):
        charge(app, run, hold.step.as_lost().model_copy(update={"was_lost": True}))
        app.holds.release(run, hold.step.id)
    return app.runs.get(run.id) or run
