"""Catches a workflow or client that is named and does not exist, since a rule for it would do nothing."""

from collections.abc import Iterable, Iterator, Mapping

from runcap.domain.config import Config, Target
from runcap.domain.outline import WorkflowOutline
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
        config = app.cache.config()
        if target.client in config.clients:
            return None
        outlines = _outlines(app)
        return None if outlines is None else _unknown_client(known_clients(config, outlines), target.client)
    if target.workflow is None or app.runs.page(LIVE_STATES, target.workflow, "", 1)[0]:
        return None
    try:
        if app.n8n.within(PATIENCE).workflow(target.workflow):
            return None
    except N8nUnknown:
        return None
    return _unknown_workflow(target.workflow, {each.id: each.name for each in _outlines(app) or ()})


def warnings_about(app: Services, config: Config) -> list[str]:
    """A sentence for each name in the configuration that matches nothing."""
    may_be_tags = any(budget.client and budget.client not in config.clients for budget in config.budgets)
    outlines = _outlines(app) if config.named_workflows or may_be_tags else None
    if outlines is None:
        return []
    unknown = unknown_workflows(config, {each.id: each.name for each in outlines})
    return [*unknown_clients(config, outlines), *unknown, *wrong_webhooks(config, outlines)]


def wrong_webhooks(config: Config, outlines: Iterable[WorkflowOutline]) -> Iterator[str]:
    """A sentence for each entry whose `webhook` is not its workflow's."""
    paths = ((each, config.entry(each.id).webhook) for each in outlines)
    return filter(None, (outline.webhook_mistake(path) for outline, path in paths if path))


def known_clients(config: Config, outlines: Iterable[WorkflowOutline]) -> set[str]:
    """Every client that an entry or a tag names."""
    tagged = (config.entry_with_tag(each.id, each.client).client for each in outlines if each.client)
    return config.clients | {client for client in tagged if client}


def unknown_clients(config: Config, outlines: Iterable[WorkflowOutline]) -> Iterator[str]:
    """A sentence for each client that has a budget and no workflow."""
    budgeted = dict.fromkeys(budget.client for budget in config.budgets if budget.client)
    known = known_clients(config, outlines)
    return filter(None, (_unknown_client(known, client) for client in budgeted))


def unknown_workflows(config: Config, names: WorkflowNames) -> Iterator[str]:
    """A sentence for each workflow that has an entry or a budget, and that n8n does not list."""
    for position, workflow in enumerate(sorted(config.named_workflows - names.keys())):
        # Matching is slow, and a file with many such ids is for another n8n.
        yield _unknown_workflow(workflow, names if position < 10 else {})


def _unknown_client(clients: set[str], client: str) -> str | None:
    if client in clients:
        return None
    return f"No workflow has the client {client!r}." + nearest(client, {each: repr(each) for each in clients})


def _unknown_workflow(workflow: str, names: WorkflowNames) -> str:
    spellings = {
        spelling: f'"{name}", whose id is {id_}' for id_, name in names.items() for spelling in (name, id_)
    }
    text = f"Workflow {workflow} is not in n8n, is archived, or is hidden from its key."
    return text + nearest(workflow, spellings)


def _outlines(app: Services) -> list[WorkflowOutline] | None:
    try:
        return list(app.n8n.within(PATIENCE).outlines())
    except N8nUnknown:
        return None
