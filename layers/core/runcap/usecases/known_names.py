"""Catches a workflow or client that is named and does not exist, since a rule for it would do nothing."""

from collections.abc import Iterator, Mapping

from runcap.domain.config import Config, Target
from runcap.domain.run import LIVE_STATES
from runcap.domain.text import nearest
from runcap.domain.units import SECOND
from runcap.errors import N8nUnknown
from runcap.services import Services

PATIENCE = 5 * SECOND  # an n8n that is slow or down must not hold up a pause or a new limit

WorkflowNames = Mapping[str, str]  # by id


def unknown_target(app: Services, target: Target) -> str | None:
    """Say why nothing could spend under this target. None if something could, or if n8n does not tell."""
    if target.client:
        return _unknown_client(app.cache.config(), target.client)
    if target.workflow is None or app.runs.page(LIVE_STATES, target.workflow, "", 1)[0]:
        return None
    try:
        if app.n8n.within(PATIENCE).workflow(target.workflow):
            return None
    except N8nUnknown:
        return None
    return _unknown_workflow(target.workflow, _workflow_names(app) or {})


def warnings_about(app: Services, config: Config) -> list[str]:
    """A sentence for each name in the configuration that matches nothing."""
    warnings = list(unknown_clients(config))
    names = _workflow_names(app) if config.named_workflows else None
    return warnings if names is None else [*warnings, *unknown_workflows(config, names)]


def unknown_clients(config: Config) -> Iterator[str]:
    """A sentence for each client that has a budget and no workflow."""
    budgeted = dict.fromkeys(budget.client for budget in config.budgets if budget.client)
    return filter(None, (_unknown_client(config, client) for client in budgeted))


def unknown_workflows(config: Config, names: WorkflowNames) -> Iterator[str]:
    """A sentence for each workflow that has an entry or a budget, and that n8n does not list."""
    for position, workflow in enumerate(sorted(config.named_workflows - names.keys())):
        # Matching is slow, and a file with many such ids is for another n8n.
        yield _unknown_workflow(workflow, names if position < 10 else {})


def _unknown_client(config: Config, client: str) -> str | None:
    clients = config.clients
    if client in clients:
        return None
    return f"No workflow has the client {client!r}." + nearest(client, {each: repr(each) for each in clients})


def _unknown_workflow(workflow: str, names: WorkflowNames) -> str:
    spellings = {
        spelling: f'"{name}", whose id is {id_}' for id_, name in names.items() for spelling in (name, id_)
    }
    text = f"Workflow {workflow} is not in n8n, is archived, or is hidden from its key."
    return text + nearest(workflow, spellings)


def _workflow_names(app: Services) -> WorkflowNames | None:
    try:
        return {outline.id: outline.name for outline in app.n8n.within(PATIENCE).outlines()}
    except N8nUnknown:
        return None
