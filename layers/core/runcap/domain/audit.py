"""The audit trail's entries. An alert is an event that someone is also told of."""

from pydantic import BaseModel

RUNCAP = "runcap"
N8N = "n8n"
WORKFLOW = "workflow"


class AuditEvent(BaseModel):
    """One thing that happened, and who did it."""

    at: int
    kind: str
    actor: str
    text: str
    run: str | None = None
    alert: bool = False

    @property
    def is_routine(self) -> bool:
        """A run has such events for each of its executions, so they can be very many."""
        return self.kind in ("execution_joined", "n8n_answer", "stop_called", "absorbed")
