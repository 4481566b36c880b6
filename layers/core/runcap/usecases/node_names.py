"""The name of the node that makes a gate call. Its URL gives only the node's id."""

from runcap.domain.units import SECOND
from runcap.errors import N8nUnknown
from runcap.n8n.workflows import node_names
from runcap.services import Services

PATIENCE = 2 * SECOND  # a name is not worth keeping a call for longer


def name_of(app: Services, workflow: str | None, node_id: str | None) -> str:
    """The node's name, or "" if n8n does not give it."""
    if workflow is None or node_id is None:
        return ""

    def fetch() -> dict[str, str]:
        if app.cache.controls().n8n.is_down or app.cache.n8n_is_silent():
            return {}
        try:
            return node_names(app.n8n.within(PATIENCE).workflow(workflow) or {})
        except N8nUnknown:
            return {}

    return app.cache.node_name(workflow, node_id, fetch)
