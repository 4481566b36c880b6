"""Undoes what the record has. It needs n8n, and can do without the stack."""

import json
import re
from collections.abc import Iterable, Mapping
from typing import Literal

from pydantic import BaseModel

from runcap.domain.config import Config
from runcap.domain.fields import Json
from runcap.domain.keys import GATE_KEY, id_of
from runcap.domain.vendors import CREDENTIAL_KINDS
from runcap.errors import Invalid, N8nUnknown, NotFound
from runcap.n8n.replies import Credential
from runcap.n8n.workflows import outline_of
from runcap.web.views.settings import KeyView
from runcap_cli.connect import urls
from runcap_cli.connect.connecting import SETTING, THROWAWAY
from runcap_cli.connect.editor import N8nEditor
from runcap_cli.connect.record import FILE, Record, WorkflowChange

_STAYS_VALID = "Its gate key stays valid."


class Item(BaseModel):
    """One thing that leads to the gate."""

    kind: Literal["credential", "workflow", "setting", "key"]
    id: str
    name: str
    state: Literal["planned", "restored", "gone", "left", "to_check"]
    reason: str = ""


class Disconnector:
    """Plans the undoing, and carries it out. `config` and `keys` are None when the stack does not answer."""

    def __init__(
        self,
        n8n: N8nEditor,
        record: Record,
        workflows: Iterable[Json],
        config: Config | None,
        keys: list[KeyView] | None,
    ) -> None:
        self._n8n, self._record, self._config, self._keys = n8n, record, config, keys or []
        self._credentials = {each.id: each for each in n8n.reader.credentials()}
        self._with_gate_keys = {workflow["id"]: workflow for workflow in workflows if _key_ids_in(workflow)}
        self._direct: dict[str, dict[str, str]] = {}

    def plan(self, words: Mapping[str, str]) -> list[Item]:
        """`words` has the provider of each credential that is to be restored whatever has happened to it."""
        record = self._record
        items = [self._plan_credential(id_, words.get(id_)) for id_ in {**record.credentials, **words}]
        items += [self._plan_workflow(id_, change) for id_, change in record.workflows.items()]
        return [*items, *self._copies(), *self._setting(), *self._unrecorded_keys()]

    def _plan_credential(self, id_: str, word: str | None) -> Item:
        credential, change = self._credentials.get(id_), self._record.credentials.get(id_)
        if credential is None:
            if change is None:
                raise NotFound(f"n8n has no credential with the id {id_}.")
            reason = "It has been deleted, or this key's user cannot see it."
            return Item(kind="credential", id=id_, name=change.name, state="gone", reason=reason)
        item = Item(kind="credential", id=id_, name=credential.name, state="planned")
        if change and not word and change.is_edited_since(credential):
            restore_it = (
                f"To give it a provider's URL all the same, pass `--credential {id_}={change.provider}`."
            )
            item.state, item.reason = "left", f"It has been edited since. {_STAYS_VALID} {restore_it}"
        elif (
            change
            and not word
            and change.changed_at is None
            and credential.changed_at == change.was_changed_at
            and len(change.keys) == 1
        ):
            item.state, item.reason = "gone", "It was never changed."
        else:
            self._direct[id_] = self._direct_fields(credential, word or (change.provider if change else ""))
            item.reason = f"It gets {next(iter(self._direct[id_].values()))}."
        return item

    def _direct_fields(self, credential: Credential, name: str) -> dict[str, str]:
        kind, change = CREDENTIAL_KINDS.get(credential.type), self._record.credentials.get(credential.id)
        if kind is None or kind.fixed_provider:
            raise Invalid(f'"{credential.name}" has no URL that can be set.')
        fitting = urls.providers_for(kind, self._config or Config())
        if change and change.provider == name and not (self._config and name in fitting):
            return change.direct
        if name not in fitting:
            raise Invalid(f'"{credential.name}" cannot call {name}. Its providers are: {", ".join(fitting)}.')
        return urls.direct_fields(kind, fitting[name])

    def _plan_workflow(self, id_: str, change: WorkflowChange) -> Item:
        # A listing leaves out one that is archived.
        workflow = self._with_gate_keys.get(id_) or self._n8n.reader.workflow(id_)
        item = Item(kind="workflow", id=id_, name=workflow["name"] if workflow else change.name, state="left")
        if workflow is None or not _key_ids_in(workflow) & set(change.key_ids):
            item.state, item.reason = "gone", "It has been deleted, or no longer has the gate's URL."
        elif workflow.get("isArchived"):
            item.reason = f"It is archived, so n8n takes no change to it. {_STAYS_VALID}"
        elif outline_of(workflow).has_unpublished_changes:
            item.reason = (
                f"Its draft differs from its published version. Publish or discard that. {_STAYS_VALID}"
            )
        elif edited := self._edited_nodes(workflow, change):
            item.reason = (
                f"The URL of {', '.join(edited)} has been edited since. Undo that in n8n. {_STAYS_VALID}"
            )
        else:
            item.state, item.reason = "planned", "It is published again." if workflow.get("active") else ""
        return item

    @staticmethod
    def _edited_nodes(workflow: Json, change: WorkflowChange) -> list[str]:
        restored = (urls.restored(node, change.urls) for node in workflow["nodes"])
        return [node["name"] for node in restored if _key_ids_in(node) & set(change.key_ids)]

    def _copies(self) -> Iterable[Item]:
        """A workflow that was duplicated after `connect` has its keys, and would fail without them."""
        for id_, workflow in self._with_gate_keys.items():
            others = (change for original, change in self._record.workflows.items() if original != id_)
            copied = [change.name for change in others if _key_ids_in(workflow) & set(change.key_ids)]
            if copied:
                reason = f'It has a node copied from "{copied[0]}". Change its URL in n8n. {_STAYS_VALID}'
                yield Item(kind="workflow", id=id_, name=workflow["name"], state="left", reason=reason)

    def _setting(self) -> Iterable[Item]:
        keys = [key for key in self._keys if key.name in {each.key for each in self._record.setting.values()}]
        is_revoked = self._config is not None and not keys
        if self._record.setting and not is_revoked:
            reason = (
                "If n8n has it, remove it and restart n8n. Then revoke its keys with `runcap keys revoke`."
            )
            is_in_use = any(key.last_used_at for key in keys)  # `connect` only printed it
            yield Item(
                kind="setting",
                id=SETTING,
                name=SETTING,
                state="left" if is_in_use else "to_check",
                reason=reason,
            )

    def _unrecorded_keys(self) -> Iterable[Item]:
        reason = f"It is not in this folder's {FILE}. Run this where `connect` ran, or pass `--credential`."
        for key in self._keys:
            if key.provider and key.name.startswith("n8n ") and key.name not in self._record.keys:
                yield Item(kind="key", id=key.id, name=key.name, state="left", reason=reason)

    def carry_out(self, items: list[Item]) -> None:
        """Write each one's result into it. The record keeps whatever is left."""
        for credential in (each for each in self._credentials.values() if each.name == THROWAWAY):
            self._n8n.remove_credential(credential.id)
        for item in (item for item in items if item.state in ("planned", "gone")):
            try:
                (self._restore_credential if item.kind == "credential" else self._restore_workflow)(item)
            except N8nUnknown as error:
                item.state, item.reason = "left", f"{error} {_STAYS_VALID}"
            self._record.save()
        if not any(item.kind == "setting" for item in items):
            self._record.setting = {}
            self._record.save()

    def _restore_credential(self, item: Item) -> None:
        change = self._record.credentials.get(item.id)
        if item.state == "planned":
            if change:  # should this be cut off, its own edit must not pass for someone else's
                change.began_at, change.changed_at, change.was_changed_at = self._n8n.now(), None, 0
                self._record.save()
            self._n8n.set_fields(item.id, self._direct[item.id])
            item.state = "restored"
        self._record.credentials.pop(item.id, None)

    def _restore_workflow(self, item: Item) -> None:
        change = self._record.workflows[item.id]
        if item.state == "planned":
            workflow = self._n8n.reader.workflow(item.id) or {}
            if workflow.get("versionId") != self._with_gate_keys[item.id].get("versionId"):
                raise N8nUnknown("It was changed in n8n while the plan was being shown.")
            self._n8n.replace_nodes(
                workflow, [urls.restored(node, change.urls) for node in workflow["nodes"]]
            )
            item.state = "restored"
        others = (workflow for id_, workflow in self._with_gate_keys.items() if id_ != item.id)
        if not any(_key_ids_in(workflow) & set(change.key_ids) for workflow in others):
            del self._record.workflows[item.id]


def _key_ids_in(definition: Json) -> set[str]:
    return {id_of(key) for key in re.findall(GATE_KEY, json.dumps(definition))}
