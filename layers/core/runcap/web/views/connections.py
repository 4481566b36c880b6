"""What `runcap connect` needs of the stack."""

from pydantic import BaseModel, Field


class Connections(BaseModel):
    """Where the gate is, and what is known to reach it."""

    gate_url: str = Field(description="As n8n sees it, without a key")
    on_aws: bool
    evidence: dict[str, int] = Field(
        description="When each credential or node was last proven, in milliseconds by n8n's clock"
    )
