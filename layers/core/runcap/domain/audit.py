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
