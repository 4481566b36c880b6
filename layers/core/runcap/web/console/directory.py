"""n8n's workflows, remembered for a while: their names are on every page, and n8n may be slow or down."""

from functools import cached_property
from typing import NamedTuple
from weakref import WeakKeyDictionary

from runcap.domain.units import MINUTE, SECOND
from runcap.errors import N8nUnknown
from runcap.services import Services
from runcap.usecases import workflows
from runcap.usecases.workflows import WorkflowStatus

LIFETIME = 5 * MINUTE
PATIENCE = 2 * SECOND  # where names are all that a page wants
RETRY_AFTER = 30 * SECOND


class Directory(NamedTuple):
    """The workflows, or why n8n did not list them."""

    statuses: dict[str, WorkflowStatus]  # in order of name. With `trouble`, as n8n last listed them
    trouble: str | None
    good_until: int


_remembered = WeakKeyDictionary[Services, Directory]()


def directory(app: Services, *, fresh: bool = False) -> Directory:
    """The workflows as last listed, or with `fresh` as n8n lists them now."""
    known = _remembered.get(app, Directory({}, None, 0))
    if fresh or known.good_until <= app.now():
        try:
            # An n8n that hangs must not hold up the page on which a run is terminated.
            trouble = None if fresh else app.status.last_sweep().n8n_trouble
            if trouble:
                raise N8nUnknown(trouble)
            statuses = {
                each.outline.id: each for each in workflows.statuses(app, MINUTE if fresh else PATIENCE)
            }
            known = Directory(statuses, None, app.now() + LIFETIME)
        except N8nUnknown as error:
            known = Directory(known.statuses, str(error), app.now() + RETRY_AFTER)
        _remembered[app] = known
    config = app.cache.config()  # the limits are always the present ones
    current = {
        workflow: each._replace(
            entry=config.entry_with_tag(workflow, each.outline.client),
            configured=workflow in config.workflows,
        )
        for workflow, each in known.statuses.items()
    }
    return known._replace(statuses=current)


class Names:
    """Asks n8n only once a page needs a name. A workflow that n8n has not listed goes by its id."""

    def __init__(self, app: Services) -> None:
        self._app = app

    @cached_property
    def known(self) -> dict[str, str]:
        """Each workflow's name, by id."""
        listed = {id_: each.outline.name or id_ for id_, each in directory(self._app).statuses.items()}
        return listed | {id_: id_ for id_ in self._app.cache.config().workflows if id_ not in listed}

    def __call__(self, workflow: str | None) -> str:
        """The name to show for a workflow."""
        return self.known.get(workflow, workflow) if workflow else "Not identified yet"
