"""The stack's one secret: a JSON object with the fields of `Secrets`."""

from typing import Any

from pydantic import ValidationError

from runcap.domain.secrets import Secrets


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
