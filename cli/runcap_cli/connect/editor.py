"""The calls that change n8n. Only the CLI makes them, so the stack needs no key that could."""

from collections.abc import Iterator
from contextlib import suppress
from itertools import islice
from typing import Any
from urllib.parse import quote

from runcap.domain.fields import Json, text_at, value_at
from runcap.domain.text import clip, redact
from runcap.domain.units import DAY, MINUTE
from runcap.errors import N8nUnknown
from runcap.n8n.client import N8n
from runcap.n8n.connection import Connection
from runcap.n8n.replies import Credential, body_of, credential_of, refusal_in
from runcap.n8n.workflows import outline_of

TIMEOUT = 2 * MINUTE
EXECUTIONS_READ = 3  # of each workflow, in the search for a credential's URL
# Where the saved data of the OpenAI, Anthropic and Gemini chat models has the URL that they called.
_SAVED_URLS = ("configuration.baseURL", "anthropic_api_url", "base_url")


class N8nEditor:
    """One n8n. `reader` has the calls that change nothing."""

    def __init__(self, url: str, connection: Connection) -> None:
        self.url, self._connection = url, connection
        self.reader = N8n(connection).within(DAY, each=TIMEOUT)

    def now(self) -> int:
        """By n8n's clock."""
        return self._connection.now() - self._connection.clock_offset

    def set_fields(self, credential: str, fields: dict[str, str]) -> Credential:
        """Change some of a credential's fields. Its API key stays."""
        change = {"isPartialData": True, "data": fields}
        return credential_of(
            self._call("PATCH", _path("credentials", credential), "credential:update", change)
        )

    def test_failure(self, credential: str) -> str | None:
        """Have n8n call the credential's list of models, which is free. None if that worked."""
        result = self._call("POST", f"{_path('credentials', credential)}/test", "credential:read")
        return None if result.get("status") == "OK" else clip(redact(str(result.get("message"))), 200)

    def add_credential(self, name: str, kind: str, fields: dict[str, str]) -> Credential:
        """Make a credential."""
        new = {"name": name, "type": kind, "data": fields}
        return credential_of(self._call("POST", "/credentials", "credential:create", new))

    def remove_credential(self, credential: str) -> None:
        """Delete a credential."""
        self._call("DELETE", _path("credentials", credential), "credential:delete")

    def replace_nodes(self, workflow: Json, nodes: list[Json]) -> None:
        """Give these nodes to a workflow with no unpublished changes. A published one is published again."""
        try:
            self._save(workflow, nodes, {})
        except N8nUnknown:
            # n8n saves the draft before it tries to publish it.
            with suppress(N8nUnknown):
                if outline_of(self.reader.workflow(workflow["id"]) or {}).has_unpublished_changes:
                    self._save(workflow, workflow["nodes"], {"publishIfActive": "false"})
            raise

    def _save(self, workflow: Json, nodes: list[Json], query: dict[str, str]) -> None:
        # n8n keeps the settings that are left out, and refuses some that it gives itself.
        new = {
            "name": workflow["name"],
            "nodes": nodes,
            "connections": workflow["connections"],
            "settings": {},
        }
        self._call(
            "PUT", _path("workflows", workflow["id"]), "workflow:update and workflow:activate", new, query
        )

    def urls_called(self, credential: Credential, workflow: str) -> Iterator[str]:
        """Where the workflow's latest executions sent calls with the credential as it now is."""
        newest = islice(
            self.reader.executions(workflowId=workflow, limit=str(EXECUTIONS_READ)), EXECUTIONS_READ
        )
        for execution in (each for each in newest if (each.started_at or 0) > credential.changed_at):
            row = self.reader.with_data(execution.id) or {}
            ran = value_at(row, "data.resultData.runData") or {}
            for node in outline_of(row.get("workflowData") or {}, draft=True).request_nodes:
                # A retry's saved data begins with what the first try did, before the credential was changed.
                if node.route == "credential" and node.credential == credential.id and not execution.retry_of:
                    first_call = value_at(ran.get(node.name), "0") or {}
                    options = value_at(first_call, "inputOverride.ai_languageModel.0.0.json.options")
                    yield from filter(None, [text_at(options, *_SAVED_URLS)])

    def _call(
        self, method: str, path: str, scope: str, body: Any = None, query: dict[str, str] | None = None
    ) -> Json:
        reply = self._connection.call(method, path, query or {}, TIMEOUT, body)
        refusal = refusal_in(reply)
        if refusal:
            raise N8nUnknown(f"n8n refused: {clip(redact(refusal), 300)}")
        return body_of(reply, scope)


def _path(kind: str, id_: str) -> str:
    return f"/{kind}/{quote(id_, safe='')}"
