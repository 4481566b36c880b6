"""Whose a workflow is: the client that its entry names, or else that of its n8n tag `client:<name>`."""

from collections.abc import Sequence
from functools import partial
from typing import TYPE_CHECKING

from runcap.domain.config import Config, Entry
from runcap.domain.units import SECOND
from runcap.errors import N8nUnknown, N8nUnreachable
from runcap.services import Services
from runcap.usecases import workflow_labels

if TYPE_CHECKING:
    from runcap.n8n.client import N8n

LONGEST_WAIT = 10 * SECOND


def entry_of_family(app: Services, n8n: "N8n", config: Config, workflows: Sequence[str]) -> Entry:
    """The entry that a run takes, given its workflows from the top down. Raises `N8nUnreachable`."""
    return config.entry_of_family(workflows, tag_of=partial(_tag, app, n8n))


def _tag(app: Services, n8n: "N8n", workflow: str) -> str | None:
    """A run that began without its client would escape that client's budget, so silence is no answer."""
    try:
        return workflow_labels.of(app, n8n.afresh(LONGEST_WAIT), workflow).client
    except N8nUnreachable:
        raise
    except N8nUnknown:
        return None


def entry_as_last_known(app: Services, config: Config, workflow: str) -> Entry:
    """The workflow's entry, with its tag as this function last saw it."""
    labels = app.cache.workflow_labels(workflow, stale=True)
    return config.entry_with_tag(workflow, labels.client if labels else None)


def entry_of(app: Services, config: Config, workflow: str) -> Entry:
    """The workflow's entry, with its tag if n8n answers at once."""
    try:
        return entry_of_family(
            app, app.n8n.within(workflow_labels.PATIENCE, each=workflow_labels.PATIENCE), config, [workflow]
        )
    except N8nUnknown:
        return entry_as_last_known(app, config, workflow)
