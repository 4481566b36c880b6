"""What matters to runcap in one version of a workflow. `n8n/workflows.py` reads it from n8n's definition."""

from typing import Literal, NamedTuple

from runcap.domain.vendors import Vendor

# What decides where a node's requests go.
Route = Literal[
    "credential",  # the URL in its credential
    "url",  # a URL in the node itself
    "fixed",  # nothing that a user can set
    "unknown",  # code, or a node that runcap does not know
    "circus",  # it is a Circus Agent, which logs its own calls
]
# What a node does that the gate cannot carry everywhere.
Need = Literal["uploads", "gemini_embeddings", "anthropic_attachments"]


class RequestNode(NamedTuple):
    """A node that may make a paid request. Whether one with a URL does depends on the configuration."""

    id: str | None  # None unless it is the only node with that id
    name: str
    route: Route
    vendor: Vendor | None = None
    credential: str | None = None  # its id
    credential_type: str | None = None
    url: str = ""  # without its query, which may hold a key
    url_field: str = ""  # the parameter that has it, with dots
    host: str | None = None  # of its URL, unless that is computed
    method: str = ""  # of an HTTP Request node
    doubt: str = ""  # of the unknown route: what runcap cannot see through
    model: str | None = None  # None when it is the node's default, or an expression
    fingerprint: str = ""  # changes with anything that can change where its requests go
    logged_by: Literal["request", "circus"] | None = None  # the kind of node that logs it to runcap
    needs: frozenset[Need] = frozenset()
    is_chat_model: bool = False

    @property
    def deciding_credential(self) -> str | None:
        """Its credential, unless that only signs a request whose URL is in the node."""
        return None if self.route == "url" else self.credential


class SubWorkflowCall(NamedTuple):
    """A node that runs another workflow."""

    node: str
    workflow: str


class WorkflowOutline(NamedTuple):
    """A workflow as it is published, or its draft if it is not."""

    id: str
    name: str
    active: bool
    version: str | None
    changed_at: int | None  # by n8n's clock
    has_unpublished_changes: bool
    request_nodes: list[RequestNode]
    calls: list[SubWorkflowCall]
    logs_steps: bool  # it has a node that logs to runcap
    circus_credentials: frozenset[str]
    waits: bool  # it has a Wait, form or approval node
    saves: bool  # its executions, unless n8n's own setting says otherwise
    webhooks: list[str] | None  # the paths that take POST. None if one of them is computed
    client: str | None  # by its tag

    @property
    def children(self) -> list[str]:
        """The workflows that it calls."""
        return list(dict.fromkeys(call.workflow for call in self.calls))

    @property
    def webhook(self) -> str | None:
        """The first path that could launch it."""
        return self.webhooks[0] if self.webhooks else None

    def webhook_mistake(self, path: str) -> str | None:
        """Say why a call to this path would not start this workflow. It might start another."""
        if self.webhooks is None or bare_webhook_path(path).rstrip("/") in self.webhooks:
            return None
        own = f"Its own is {self.webhook}." if self.webhook else "It has no Webhook node that takes POST."
        return f"The path {path} is not a webhook of workflow {self.id}. {own}"


def bare_webhook_path(path: str) -> str:
    """The path as its Webhook node has it, however much of the URL was copied."""
    return path.lstrip("/").removeprefix("webhook/")


class WorkflowLabels(NamedTuple):
    """The little that calls need of their workflow's definition."""

    outline: WorkflowOutline | None  # None if n8n has no such workflow
    node_names: dict[str, str]  # by id

    @property
    def client(self) -> str | None:
        """By its tag."""
        return self.outline.client if self.outline else None
