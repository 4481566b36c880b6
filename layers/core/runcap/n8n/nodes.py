"""Which of a workflow's nodes can go on making requests after n8n has canceled the execution.

n8n looks at a cancel only between nodes, so the one in progress works through all its items.
A node that is not known to be harmless is taken to linger.
"""

import re
from typing import Any

from runcap.domain.executions import LingeringNode
from runcap.domain.text import clip

_MAKES_NO_REQUESTS = re.compile(
    r".*Trigger|n8n-nodes-base\.(aggregate|compareDatasets|compression|convertToFile|cron|crypto|dataTable|dateTime"
    r"|editImage|executionData|extractFromFile|filter|form|html|if|interval|itemLists|limit|markdown|merge|noOp"
    r"|removeDuplicates|renameKeys|respondToWebhook|set|sort|splitInBatches|splitOut|start|stickyNote|stopAndError"
    r"|summarize|switch|wait|webhook|xml)"
)
# A cancel aborts the requests of these.
_IS_ABORTED = re.compile(r"n8n-nodes-base\.code|@n8n/n8n-nodes-langchain\.(agent|chainLlm)")
# These act only when another node uses them, so that node decides.
_IS_A_SUB_NODE = re.compile(
    r".*Tool|@n8n/n8n-nodes-langchain\.(lm|memory|outputParser|tool|embeddings|textSplitter|document|retriever)\w*"
)
_CALLS_ONLY_RUNCAP = re.compile(r".*\.circus(Init|Log|Complete|Terminate)")
_UNKNOWN = LingeringNode("any of them, since n8n does not show this execution's workflow")


def lingering_nodes(workflow: Any, gate_url: str) -> list[LingeringNode]:
    """From the copy of its workflow that n8n keeps with an execution."""
    nodes = workflow.get("nodes") if isinstance(workflow, dict) else None
    if not nodes:
        return [_UNKNOWN]
    return [
        LingeringNode(
            clip(str(node.get("name")), 60), is_circus_agent=node.get("type", "").endswith(".circusAgent")
        )
        for node in nodes
        if not node.get("disabled") and _lingers(node, gate_url)
    ]


def _lingers(node: dict[str, Any], gate_url: str) -> bool:
    kind, parameters = node.get("type", ""), node.get("parameters") or {}
    if kind == "n8n-nodes-base.executeWorkflow":
        return str(parameters.get("mode", "once")) != "once"  # it goes on starting one for each item
    if kind == "n8n-nodes-base.httpRequest":
        url, options = str(parameters.get("url")), parameters.get("options") or {}
        calls_runcap = "/api/machine/" in url or url.lstrip("=").startswith(f"{gate_url}/")
        can_pause = node.get("retryOnFail") or options.get("batching") or options.get("pagination")
        return bool(can_pause) or not calls_runcap
    harmless = (_MAKES_NO_REQUESTS, _IS_ABORTED, _IS_A_SUB_NODE, _CALLS_ONLY_RUNCAP)
    return not any(pattern.fullmatch(kind) for pattern in harmless)
