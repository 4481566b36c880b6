"""What a workflow's calls need of its definition: its client's tag, and its nodes' names."""

from contextlib import suppress
from typing import TYPE_CHECKING

from runcap.domain.outline import WorkflowLabels
from runcap.domain.units import SECOND
from runcap.errors import N8nUnknown
from runcap.services import Services

if TYPE_CHECKING:
    from runcap.n8n.client import N8n

PATIENCE = 2 * SECOND  # where a call can do without them


def of(app: Services, n8n: "N8n", workflow: str) -> WorkflowLabels:
    """As they stood within a minute, or when n8n last answered. Raises `N8nUnknown` if it never has."""
    labels = app.cache.workflow_labels(workflow)
    try:
        return labels or app.cache.remember_workflow_labels(workflow, n8n.labels(workflow))
    except N8nUnknown:
        labels = app.cache.workflow_labels(workflow, stale=True)
        if labels is None:
            raise
        return app.cache.remember_workflow_labels(workflow, labels)


def node_name(app: Services, workflow: str | None, node_id: str | None) -> str:
    """The name of the node that a gate call's URL gives the id of, or ""."""
    if workflow is None or node_id is None:
        return ""
    is_away = app.cache.controls().n8n.is_down or app.cache.n8n_is_silent()
    if not is_away and not app.cache.workflow_labels(workflow) and app.cache.may_ask_again(workflow):
        with suppress(N8nUnknown):
            of(app, app.n8n.within(PATIENCE), workflow)
    labels = app.cache.workflow_labels(workflow, stale=True)
    return labels.node_names.get(node_id, "") if labels else ""
