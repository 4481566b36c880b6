"""Records what `runcap connect` has done to a credential."""

from runcap.domain.evidence import credential_subject, edited_subject
from runcap.errors import NotFound
from runcap.services import Services


def record(app: Services, credential: str, changed_at: int, key_name: str) -> bool:
    """Return whether the credential is proven. Only it has the key, so any use of that is its own."""
    key = next((key for key in app.settings.all_keys() if key.name == key_name and key.provider), None)
    if key is None:
        raise NotFound(f"No gate key for one provider has the name {key_name!r}.")
    is_proven = key.id in app.status.key_uses()
    app.protection.add_evidence((credential_subject if is_proven else edited_subject)(credential), changed_at)
    return is_proven
