"""What runcap reads from a workflow's definition."""

import json
import re
from typing import Any, NamedTuple

from runcap.domain.executions import WorkflowLabels
from runcap.domain.fields import objects_at
from runcap.domain.text import clip

_MODEL_NODE = re.compile(
    r"@n8n/n8n-nodes-langchain\.(lm\w+|embeddings\w+|openAi\w*|anthropic|googleGemini|ollama|moonshot|miniMax"
    r"|alibabaCloud)|n8n-nodes-base\.openAi"
)
_PROVIDERS = {"azure": "azure", "openai": "openai", "anthropic": "anthropic", "gemini": "google"}
_CALLS_WORKFLOW = ("n8n-nodes-base.executeWorkflow", "@n8n/n8n-nodes-langchain.toolWorkflow")
_CLIENT_TAG = re.compile(r"\s*client\s*:\s*([^\x00-\x20][^\x00-\x1f]*?)\s*", re.IGNORECASE)
_WAITS = ("n8n-nodes-base.wait", "n8n-nodes-base.form")


class ModelNode(NamedTuple):
    """One of n8n's nodes that call a model."""

    name: str
    provider: str | None
    model: str | None  # None when it is the node's default, or an expression


class WorkflowOutline(NamedTuple):
    """What matters to runcap in a workflow."""

    id: str
    name: str
    active: bool
    model_nodes: list[ModelNode]
    logs_steps: bool  # it has Circus nodes, or calls the machine API
    waits: bool  # it has a Wait, form or approval node
    saves: bool  # its executions, unless n8n's own setting says otherwise
    children: list[str]
    webhook: str | None
    client: str | None  # by its tag

    @property
    def has_paid_nodes(self) -> bool:
        """It calls a model, or logs what it buys."""
        return bool(self.model_nodes) or self.logs_steps


def outline_of(workflow: dict[str, Any]) -> WorkflowOutline:
    """Read a workflow as n8n's API gives it."""
    nodes = [
        (node.get("name", ""), node.get("type", ""), node.get("parameters") or {})
        for node in workflow.get("nodes") or ()
        if not node.get("disabled")
    ]
    children = (_literal(p.get("workflowId")) for _, kind, p in nodes if kind in _CALLS_WORKFLOW)
    posts = (p for _, kind, p in nodes if kind == "n8n-nodes-base.webhook" and p.get("httpMethod") == "POST")
    return WorkflowOutline(
        id=str(workflow["id"]),
        name=workflow.get("name") or "",
        active=bool(workflow.get("active")),
        model_nodes=[_model_node(*node) for node in nodes if _MODEL_NODE.fullmatch(node[1])],
        logs_steps=any(
            kind.endswith((".circusAgent", ".circusLog")) or "/api/machine/" in json.dumps(p.get("url"))
            for _, kind, p in nodes
        ),
        waits=any(kind in _WAITS or p.get("operation") == "sendAndWait" for _, kind, p in nodes),
        saves=(workflow.get("settings") or {}).get("saveDataSuccessExecution") != "none",
        children=[child for child in children if child],
        webhook=next((_literal(p.get("path")) for p in posts), None),
        client=_tagged_client(workflow),
    )


def labels_of(workflow: dict[str, Any]) -> WorkflowLabels:
    """A node's name is that in the published version, or else in the draft."""
    nodes = objects_at(workflow, "nodes") + objects_at(workflow, "activeVersion.nodes")
    return WorkflowLabels(
        _tagged_client(workflow), {str(n.get("id")): clip(str(n.get("name")), 120) for n in nodes}
    )


def _tagged_client(workflow: dict[str, Any]) -> str | None:
    """Of several such tags, the first in alphabetical order."""
    tags = (_CLIENT_TAG.fullmatch(str(tag.get("name"))) for tag in objects_at(workflow, "tags"))
    return min((clip(tag[1], 100) for tag in tags if tag), default=None)


def _model_node(name: str, kind: str, parameters: dict[str, Any]) -> ModelNode:
    provider = next((ours for theirs, ours in _PROVIDERS.items() if theirs in kind.lower()), None)
    model = parameters.get("model") or parameters.get("modelName") or parameters.get("modelId")
    return ModelNode(name, provider, _literal(model))


def _literal(parameter: Any) -> str | None:
    value = parameter.get("value") if isinstance(parameter, dict) else parameter
    return value if isinstance(value, str) and value and not value.startswith("=") else None
