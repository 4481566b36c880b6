"""Sends launched runs to their workflow's webhook: in order, within its concurrency, and never twice."""

import json
from functools import partial

from runcap.domain import lifecycle
from runcap.domain.keys import hash_of, mint
from runcap.domain.outline import WorkflowOutline
from runcap.domain.run import Run
from runcap.domain.text import redact
from runcap.domain.timing import Timer
from runcap.domain.units import MINUTE
from runcap.errors import N8nUnknown
from runcap.n8n import launch_payload
from runcap.services import Services
from runcap.store.launch_queue import QueueEntry
from runcap.usecases import clients, enforcement
from runcap.usecases.timers import set_timer

SENDS_PER_TURN = 5  # each can take two seconds, and an operator's request may be waiting
ENTRIES_PER_TURN = 200


def why_blocked(app: Services, run: Run) -> str | None:
    """The words of the pause or spent budget that keeps the run from starting."""
    block = enforcement.block_on(app, run)
    return block.text if block and not block.observe else None


def advance(app: Services, workflow: str) -> None:
    """Send the workflow's waiting runs, oldest first, while it has room."""
    concurrency, sent = app.cache.config().entry(workflow).concurrency, 0
    waiting = app.launch_queue.first(workflow, ENTRIES_PER_TURN)
    # One that took its slot and could not be sent goes first, or it would keep the others out for good.
    holders = app.launch_queue.slot_holders(workflow) if waiting and concurrency else []
    for queued in sorted(waiting, key=lambda queued: queued.run not in holders):
        run = app.runs.get(queued.run)
        if run is None and queued.at > app.now() - MINUTE:
            continue  # its launch is still writing it
        if run is None or run.outcome or not run.unsent:
            app.launch_queue.remove(queued)
            continue
        if sent == SENDS_PER_TURN:
            set_timer(app, run, Timer(app.now()))
            return
        if concurrency is not None and not _take_slot(app, queued, concurrency, holders):
            return
        if not send(app, run, queued):
            return
        sent += 1


def _take_slot(app: Services, queued: QueueEntry, concurrency: int, holders: list[str]) -> bool:
    still_holding = {holder.id for holder in app.runs.get_many(holders) if holder.holds_slot(app.now())}
    return app.launch_queue.take_slot(queued.workflow, queued.run, concurrency, set(holders) - still_holding)


def pass_on_slot(app: Services, run: Run) -> None:
    """Send the next run, if this launched one has made room for it."""
    if run.launch and run.launch.limited and not run.holds_slot(app.now()):
        advance(app, run.workflow or "")


def send(app: Services, run: Run, queued: QueueEntry) -> bool:
    """Call the run's webhook, unless someone else has. False when the run has to go on waiting."""
    assert run.launch
    obstacle, outline = why_blocked(app, run), None
    try:
        outline = None if obstacle else app.n8n.outline(queued.workflow)
    except N8nUnknown as error:
        # An n8n that is starting answers a webhook with 200 and runs nothing. Nor could we stop a run on it.
        obstacle = str(error)
    if obstacle:
        app.runs.change_live(
            run, partial(lifecycle.record_trouble, now=app.now(), trouble=obstacle, alert=False)
        )
        return False
    config, secret = app.cache.config(), app.cache.secrets().webhook_secret
    entry, token = clients.entry_of(app, config, queued.workflow), mint("run", app.random)
    input_text, now = app.runs.text(run.id, f"input.{run.launch.input_digest}"), app.now()
    mistake = entry.webhook and _why_it_would_start_another(queued.workflow, outline, entry.webhook)
    if mistake or not entry.webhook or input_text is None:
        cause = mistake or "Its webhook left the configuration, or its input expired."
        app.runs.change_live(run, partial(lifecycle.fail_unsent, now=now, cause=cause))
    else:
        # This write and an operator's terminate exclude each other: it never starts, or it is stopped.
        claim = partial(lifecycle.mark_sent, now=now, entry=entry, token_hash=hash_of(token))
        run = app.runs.change_live(run, claim)
        if run.launch and run.launch.token_hash == hash_of(token):
            body = launch_payload.body(config, run, f"{app.env.gate_url}/{token}", json.loads(input_text))
            _call_webhook(app, run, entry.webhook, body, launch_payload.bearer_token(run, secret, now))
    app.launch_queue.remove(queued)
    return True


def _why_it_would_start_another(workflow: str, outline: WorkflowOutline | None, path: str) -> str | None:
    return outline.webhook_mistake(path) if outline else f"n8n has no workflow {workflow}."


def _call_webhook(app: Services, run: Run, path: str, body: bytes, bearer_token: str | None) -> None:
    refusal = app.n8n.call_webhook(path, body, bearer_token)
    if refusal:
        run = app.runs.change(run, partial(lifecycle.record_webhook_refusal, refusal=redact(refusal)))
    set_timer(app, run, Timer(app.now()))
