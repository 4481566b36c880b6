"""The stack's one secret: a JSON object with the fields below."""

from typing import Any

from pydantic import BaseModel, ValidationError


class Secrets(BaseModel):
    """What must not be in the configuration."""

    n8n_api_key: str = ""
    n8n_headers: dict[str, str] = {}  # for an access proxy in front of n8n
    webhook_secret: str = ""
    alert_webhook: str = ""


def read_secrets(secrets_manager: Any, secret_id: str) -> Secrets:
    """Fetch and parse the secret."""
    text = secrets_manager.get_secret_value(SecretId=secret_id)["SecretString"]
    try:
        return Secrets.model_validate_json(text)
    except ValidationError:
        # The error would quote the secret.
        raise ValueError(
            "The secret is not the JSON object that runcap stores. Run `runcap setup`."
        ) from None
