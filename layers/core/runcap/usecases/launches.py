"""Takes a request to launch a run, and queues it."""

import json
from hashlib import sha256
from typing import Any

from runcap.domain import lifecycle
from runcap.domain.run import Run
from runcap.domain.text import digest
from runcap.errors import Conflict, NotFound, Refused, TooLarge
from runcap.services import Services
from runcap.store.launch_queue import QueueEntry
from runcap.usecases import clients, launch_queue, run_assignment

MAX_INPUT_BYTES = 256_000


def launch(
    app: Services, workflow: str, input_: Any, idempotency_key: str | None, actor: str
) -> tuple[Run, bool]:
    """Queue a run, and send it if its turn has come. Returns the run, and whether this call began it."""
    config, now = app.cache.config(), app.now()
    entry, input_text = config.entry(workflow), json.dumps(input_, sort_keys=True)
    if len(input_text) > MAX_INPUT_BYTES:
        raise TooLarge(f"The input is over {MAX_INPUT_BYTES:,} bytes of JSON.")
    run_id, input_digest = run_assignment.new_run_id(app), digest(input_text)
    if idempotency_key:
        run_id = "r" + sha256(f"{workflow}/{idempotency_key}".encode(errors="replace")).hexdigest()[:16]
        earlier = app.runs.get(run_id)
        if earlier:
            return _same_launch(earlier, input_digest), False
    if not entry.webhook:
        raise NotFound(
            f"Workflow {workflow} has no `webhook` in the configuration, so it cannot be launched."
        )
    run = lifecycle.new_launched_run(run_id, now, config, workflow, input_digest, actor)
    run.terms.client = clients.entry_of(app, config, workflow).client
    cause = launch_queue.why_blocked(app, run)
    if cause:
        raise Refused(cause)
    # The run comes last, so that one which exists always has its input and its place in the queue.
    queued = QueueEntry(workflow, now, run.id)
    app.runs.keep_text(run, f"input.{input_digest}", json.dumps(input_), now)
    app.launch_queue.add(queued)
    run = _same_launch(app.runs.create(run), input_digest)
    if entry.concurrency is None:
        launch_queue.send(app, run, queued)
    else:
        launch_queue.advance(app, workflow)
    return app.runs.get(run.id) or run, run.created_at == now


def _same_launch(run: Run, input_digest: str) -> Run:
    if run.launch is None or run.launch.input_digest != input_digest:
        raise Conflict(f"This idempotency key launched run {run.id} with another input.")
    return run
