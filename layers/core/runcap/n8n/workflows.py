"""What runcap reads from a workflow's definition."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterator
from typing import Literal

from runcap.domain.fields import Json, objects_at, text_at, value_at
from runcap.domain.outline import RequestNode, SubWorkflowCall, WorkflowLabels, WorkflowOutline
from runcap.domain.text import clip
from runcap.n8n.replies import instant
from runcap.n8n.request_nodes import literal, request_node, unknown_node

_CALLS_WORKFLOW = re.compile(r"n8n-nodes-base\.executeWorkflow|@n8n/n8n-nodes-langchain\.\w+Workflow")
_ITS_OWN_ID = re.compile(r"=\s*\{\{\s*\$workflow\.id\s*\}\}\s*")
_CLIENT_TAG = re.compile(r"\s*client\s*:\s*([^\x00-\x20][^\x00-\x1f]*?)\s*", re.IGNORECASE)
_WAITS = ("n8n-nodes-base.wait", "n8n-nodes-base.form")
# These pass on every item that they get, so a log after them still follows each paid call.
_PASSES_ITEMS_ON = ("n8n-nodes-base.set", "n8n-nodes-base.noOp", "n8n-nodes-base.code")

Logger = Literal["request", "circus"]


def outline_of(workflow: Json, *, draft: bool = False) -> WorkflowOutline:
    """Read a workflow as n8n's API gives it. Production runs the published version, not the draft."""
    published = workflow.get("activeVersion")
    version = published if isinstance(published, dict) and not draft else workflow
    nodes = [node for node in objects_at(version, "nodes") if not node.get("disabled")]
    graph = _Graph(nodes, version.get("connections"))
    # The editor can run any one node by itself.
    reachable = nodes if draft else [node for node in nodes if graph.is_wired(node)]
    calls, computed_calls = _sub_workflows(str(workflow.get("id")), reachable)
    circus_nodes = (node for node in nodes if ".circus" in str(node.get("type")))
    return WorkflowOutline(
        id=str(workflow.get("id")),
        name=str(workflow.get("name") or ""),
        active=bool(workflow.get("active")),
        version=text_at(version, "versionId"),
        changed_at=instant(text_at(workflow, "updatedAt")),
        has_unpublished_changes=isinstance(published, dict) and _differs(published, workflow),
        request_nodes=[*_request_nodes(reachable, graph), *computed_calls],
        calls=calls,
        logs_steps=any(map(_logger, reachable)),
        circus_credentials=frozenset(text_at(n, "credentials.circusApi.id") or "" for n in circus_nodes),
        waits=any(
            node.get("type") in _WAITS or value_at(node, "parameters.operation") == "sendAndWait"
            for node in nodes
        ),
        saves=value_at(workflow, "settings.saveDataSuccessExecution") != "none",
        webhooks=_webhooks(nodes),
        client=_tagged_client(workflow),
    )


def labels_of(workflow: Json | None) -> WorkflowLabels:
    """A node's name is that in the published version, or else in the draft."""
    nodes = objects_at(workflow, "nodes") + objects_at(workflow, "activeVersion.nodes")
    names = {str(node.get("id")): clip(str(node.get("name")), 120) for node in nodes}
    return WorkflowLabels(outline_of(workflow) if workflow else None, names)


def _differs(published: Json, draft: Json) -> bool:
    return any(published.get(part) != draft.get(part) for part in ("nodes", "connections"))


def _tagged_client(workflow: Json) -> str | None:
    """Of several such tags, the first in alphabetical order."""
    tags = (_CLIENT_TAG.fullmatch(str(tag.get("name"))) for tag in objects_at(workflow, "tags"))
    return min((clip(tag[1], 100) for tag in tags if tag), default=None)


def _webhooks(nodes: list[Json]) -> list[str] | None:
    paths = []
    for node in (node for node in nodes if node.get("type") == "n8n-nodes-base.webhook"):
        usual = "POST" if value_at(node, "parameters.multipleMethods") else "GET"
        methods = str(value_at(node, "parameters.httpMethod") or usual)
        path = literal(text_at(node, "parameters.path", "webhookId") or "/")
        if path is None or "{{" in methods or ":" in path:  # the last has a part that varies
            return None
        if "POST" in methods:
            paths.append(path.strip("/"))
    return paths


def _sub_workflows(own_id: str, nodes: list[Json]) -> tuple[list[SubWorkflowCall], list[RequestNode]]:
    """The calls whose workflow is known, and the nodes whose workflow is not."""
    known, computed = [], []
    for node in (node for node in nodes if _CALLS_WORKFLOW.fullmatch(str(node.get("type")))):
        target = text_at(node, "parameters.workflowId", "parameters.workflowId.value")
        is_stored = value_at(node, "parameters.source") in (None, "database")
        workflow = own_id if _ITS_OWN_ID.fullmatch(target or "") else literal(target)
        if is_stored and workflow:
            known.append(SubWorkflowCall(clip(str(node.get("name")), 120), workflow))
        elif target or not is_stored:
            computed.append(unknown_node(node, "It runs a workflow that is not named by a fixed id."))
    return known, [node for node in computed if node]


def _logger(node: Json) -> Logger | None:
    if str(node.get("type")).endswith(".circusLog"):
        return "circus"
    return "request" if re.search(r"/api/machine/.*/logs", text_at(node, "parameters.url") or "") else None


def _request_nodes(nodes: list[Json], graph: "_Graph") -> Iterator[RequestNode]:
    uses_of_id = Counter(text_at(node, "id") for node in nodes)
    found = [(each, graph.roots_of(str(node.get("name")))) for node in nodes if (each := request_node(node))]
    paid_for_by = Counter(root for _, roots in found for root in roots)
    for each, roots in found:
        is_model = bool(each.vendor and each.vendor.sells_models)
        logs = [graph.log_after(root, of_a_model=is_model) for root in roots]
        # One log is one step. It cannot stand for a model and for a paid tool of the same agent.
        is_logged = all(logs) and all(paid_for_by[root] == 1 for root in roots)
        yield each._replace(
            id=each.id if uses_of_id[each.id] == 1 else None, logged_by=logs[0] if is_logged else None
        )


class _Graph:
    """How a version's nodes are connected, by their names."""

    def __init__(self, nodes: list[Json], connections: object) -> None:
        self._nodes = {str(node.get("name")): node for node in nodes}
        self._wired: set[str] = set()
        self._next: dict[str, list[str]] = defaultdict(list)  # from a node's first output
        self._serves: dict[str, list[str]] = defaultdict(list)  # a model or tool, and the nodes that use it
        for source, kind, output, target in _edges(connections):
            self._wired |= {source, target}
            if kind != "main":
                self._serves[source].append(target)
            elif output == 0:
                self._next[source].append(target)

    def is_wired(self, node: Json) -> bool:
        """False for a node that nothing leads to or from, in a workflow that has connections."""
        return not self._wired or str(node.get("name")) in self._wired

    def roots_of(self, name: str) -> list[str]:
        """The nodes of the main flow that make this one act. That is itself, unless it is a sub-node."""
        reached = [name]
        for each in reached:  # it grows as it is walked
            reached += [user for user in self._serves.get(each, ()) if user not in reached]
        return [each for each in reached if each not in self._serves] or [name]

    def log_after(self, name: str, *, of_a_model: bool) -> Logger | None:
        """The node that logs each of this one's items, with no branch or request between them."""
        reached = list(self._next.get(name, ()))
        for node in filter(None, map(self._nodes.get, reached)):
            logger = _logger(node)
            if logger and (not of_a_model or re.search(r"(?i)agent|model", str(node.get("parameters")))):
                return logger
            if node.get("type") in _PASSES_ITEMS_ON and not request_node(node):
                reached += [each for each in self._next.get(str(node.get("name")), ()) if each not in reached]
        return None


def _edges(connections: object) -> Iterator[tuple[str, str, int, str]]:
    """Each connection's source, its kind, the number of the source's output, and its target."""
    for source, kinds in connections.items() if isinstance(connections, dict) else ():
        for kind, outputs in kinds.items() if isinstance(kinds, dict) else ():
            for number, targets in enumerate(outputs) if isinstance(outputs, list) else ():
                for target in targets if isinstance(targets, list) else ():
                    yield source, kind, number, str(target.get("node") if isinstance(target, dict) else None)
