"""A run that runcap starts itself, from the request until n8n shows its execution."""

from runcap.domain.audit import N8N, RUNCAP
from runcap.domain.config import Config, Entry
from runcap.domain.lifecycle.endings import end, end_unseen
from runcap.domain.run import Coverage, Launch, Run
from runcap.domain.terms import Terms
from runcap.domain.units import duration_text


def new_launched_run(
    run_id: str, now: int, config: Config, workflow: str, input_digest: str, actor: str
) -> Run:
    """A run that is queued in runcap, and not yet sent."""
    entry = config.entry(workflow)
    launch = Launch(input_digest=input_digest, gated=entry.gate_agents, limited=entry.concurrency is not None)
    terms = Terms.of(entry, config.retention)
    run = Run(id=run_id, created_at=now, workflow=workflow, terms=terms, launch=launch, coverage=Coverage())
    run.note(now, "launched", actor, "Launch requested.")
    return run


def mark_sent(run: Run, now: int, entry: Entry, token_hash: str) -> None:
    """Claim the one sending of the run. Whoever finds its own `token_hash` stored may call the webhook."""
    if run.launch and run.unsent:
        run.launch.sent_at, run.launch.token_hash, run.trouble = now, token_hash, None
        run.terms.client = run.terms.client or entry.client  # n8n may not have shown its tag before
        run.launch.gated_agents = list(entry.agents) if run.launch.gated else []
        run.note(now, "sent", RUNCAP, f"Sent to the webhook {entry.webhook}.")


def fail_unsent(run: Run, now: int, cause: str) -> None:
    """End a run that can no longer be sent."""
    if run.unsent:
        end(run, now, "failed", cause)


def record_webhook_refusal(run: Run, refusal: str) -> None:
    """Keep n8n's reply. It ends nothing, since a workflow can give any reply and run on."""
    if run.launch:
        run.launch.refusal = refusal


def give_up_launch(run: Run, now: int, refusal: str | None, waited: int) -> None:
    """End a run that was sent, and that n8n's listings show no execution for."""
    if run.executions or run.tally.in_flight:
        return
    if refusal:
        end_unseen(run, now, "failed", refusal, N8N)
    else:
        cause = f"n8n has listed no execution for it in {duration_text(waited)}."
        end_unseen(run, now, "ended_unknown", f"{cause} Should one appear, it is stopped.")
