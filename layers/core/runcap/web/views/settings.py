"""The configuration and keys, as the API shows them."""

from typing import Any

from pydantic import BaseModel, Field

from runcap.domain.keys import AccessKey, Scope
from runcap.web.views.shared import maybe_moment, moment


class ConfigView(BaseModel):
    """The stored configuration."""

    config: dict[str, Any]
    revision: int
    console_edits: dict[str, str]


class ChangeView(BaseModel):
    """One setting that differs."""

    place: str
    before: Any
    after: Any
    edited_by: str | None


class Applied(BaseModel):
    """What storing a configuration changed, or would change."""

    changes: list[ChangeView]
    revision: int
    warnings: list[str] = Field([], description="What in it does nothing, and what could not be done")


class KeyView(BaseModel):
    """A key, without its secret."""

    id: str
    name: str
    scope: Scope
    created_at: str
    last_used_at: str | None
    provider: str | None = Field(None, description="The only provider that a gate key is good for")

    @classmethod
    def of(cls, key: AccessKey, used_at: int | None = None) -> "KeyView":
        """Show a key."""
        created, used = moment(key.created_at), maybe_moment(used_at)
        return cls(
            id=key.id,
            name=key.name,
            scope=key.scope,
            created_at=created,
            last_used_at=used,
            provider=key.provider,
        )


class NewKey(KeyView):
    """A key that has just been made, with its secret."""

    key: str
