"""What runcap is given apart from its configuration."""

from pydantic import BaseModel


class Secrets(BaseModel):
    """What must not be in the configuration."""

    n8n_api_key: str = ""
    n8n_headers: dict[str, str] = {}  # for an access proxy in front of n8n
    webhook_secret: str = ""
    alert_webhook: str = ""
