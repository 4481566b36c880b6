"""The stack's one secret: a JSON object with the fields below."""

from typing import Any

from pydantic import BaseModel, ValidationError


class Secrets(BaseModel):
    """What must not be in the configuration."""

    n8n_api_key: str = ""
    webhook_secret: str = ""
    alert_webhook: str = ""


def read_secrets(secrets_manager: Any, secret_id: str) -> Secrets:
    """Fetch and parse the secret."""
    text = secrets_manager.get_secret_value(SecretId=secret_id)["SecretString"]
    try:
        return Secrets.model_validate_json(text)
    except ValidationError:
        # The error would quote the secret.
        raise ValueError("The secret is not a JSON object of strings. Run `runcap setup`.") from None
