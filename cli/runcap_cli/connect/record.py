"""The file that has each change before it is made, so that it can be undone with no stack to ask."""

from pathlib import Path
from typing import Literal, Self

from pydantic import BaseModel, ValidationError

from runcap.domain.units import MINUTE
from runcap.errors import Conflict, Invalid
from runcap.n8n.replies import Credential
from runcap_cli.local.folder import write_privately

FILE = Path(".runcap-connect.json")
EDIT_TAKES_AT_MOST = 2 * MINUTE


class CredentialChange(BaseModel):
    """A credential that has the gate's URL, or is about to. Times are by n8n's clock."""

    name: str
    provider: str
    direct: dict[str, str]  # the fields that lead to the provider again
    keys: list[str]  # by name. There are several only while one is replacing another
    began_at: int
    was_changed_at: int  # before runcap touched it
    changed_at: int | None = None  # by runcap. None until the edit is done and proven

    def is_edited_since(self, credential: Credential) -> bool:
        """Whether someone else has changed it. If our edit was cut off, one made at that time is ours."""
        if self.changed_at is not None:
            return credential.changed_at != self.changed_at
        is_untouched = credential.changed_at == self.was_changed_at
        return not is_untouched and credential.changed_at > self.began_at + EDIT_TAKES_AT_MOST


class UrlChange(BaseModel):
    """A node's URL that was given another beginning. The rest is not kept, since it may hold a key."""

    field: str
    old_start: str | None  # None if the node had no such parameter
    new_start_length: int
    new_digest: str


class WorkflowChange(BaseModel):
    """A workflow whose nodes were rewritten, or are about to be."""

    name: str
    keys: list[str] = []
    key_ids: list[str] = []  # by which a key is known wherever its URL has been copied to
    urls: list[UrlChange] = []


class SettingKey(BaseModel):
    """One provider's part of the setting for n8n. It is kept whole, so that it can be printed again."""

    key: str
    url: str


class Record(BaseModel):
    """All that `connect` has changed in one n8n."""

    format: Literal[1] = 1
    n8n_url: str
    credentials: dict[str, CredentialChange] = {}
    workflows: dict[str, WorkflowChange] = {}
    setting: dict[str, SettingKey] = {}
    keys: list[str] = []  # every gate key that was made, and has not been revoked

    @classmethod
    def load(cls, n8n_url: str) -> Self:
        """The record in the working folder, or an empty one."""
        try:
            record = cls.model_validate_json(FILE.read_text(encoding="utf-8-sig"))
        except FileNotFoundError:
            return cls(n8n_url=n8n_url)
        except OSError as error:
            raise Invalid(f"{FILE}: {error.strerror}.") from None
        except (ValidationError, UnicodeError):
            raise Invalid(
                f"{FILE} is damaged, or is from a later release. Restore it, or move it away."
            ) from None
        if record.n8n_url != n8n_url:
            raise Conflict(
                f"{FILE} is for the n8n at {record.n8n_url}, and N8N_URL is {n8n_url}."
                " Use a folder for each n8n. If this one has only moved, correct the URL in that file."
            )
        return record

    def save(self) -> None:
        """Write it, or remove the file if nothing is left in it."""
        try:
            if self.keys or self.credentials or self.workflows:
                write_privately(FILE, self.model_dump_json(indent=1))
            else:
                FILE.unlink(missing_ok=True)
        except OSError as error:
            raise Invalid(
                f"{FILE} cannot be written, so nothing more was changed: {error.strerror}."
            ) from None

    @property
    def spare_keys(self) -> list[str]:
        """The keys that nothing in n8n can have."""
        changes: list[CredentialChange | WorkflowChange] = [
            *self.credentials.values(),
            *self.workflows.values(),
        ]
        held = {key for change in changes for key in change.keys} | {
            each.key for each in self.setting.values()
        }
        return [key for key in self.keys if key not in held]
