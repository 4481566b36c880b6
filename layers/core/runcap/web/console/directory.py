"""n8n's workflows, remembered for a while: their names are on every page, and n8n may be slow or down."""

from functools import cached_property
from typing import NamedTuple
from weakref import WeakKeyDictionary

from runcap.domain.units import MINUTE, SECOND
from runcap.domain.workflow_status import WorkflowStatus
from runcap.errors import N8nUnknown
from runcap.services import Services
from runcap.usecases import workflows
from runcap.usecases.workflows import Survey

LIFETIME = 5 * MINUTE
PATIENCE = 2 * SECOND  # where a page can do without them
RETRY_AFTER = 30 * SECOND


class Directory(NamedTuple):
    """The workflows, or why n8n did not list them."""

    survey: Survey | None  # with `trouble`, the last that there was
    trouble: str | None
    good_until: int

    @property
    def statuses(self) -> dict[str, WorkflowStatus]:
        """By id, in order of name."""
        return self.survey.statuses() if self.survey else {}


_remembered = WeakKeyDictionary[Services, Directory]()


def directory(app: Services, *, fresh: bool = False) -> Directory:
    """The workflows as last listed, or with `fresh` as n8n lists them now."""
    known = _remembered.get(app, Directory(None, None, 0))
    if fresh or known.good_until <= app.now():
        try:
            # An n8n that hangs must not hold up the page on which a run is terminated.
            trouble = None if fresh else app.status.last_sweep().n8n_trouble
            if trouble:
                raise N8nUnknown(trouble)
            survey = workflows.survey(app, workflows.PATIENCE if fresh else PATIENCE)
            known = Directory(survey, None, app.now() + LIFETIME)
        except N8nUnknown as error:
            known = Directory(known.survey, str(error), app.now() + RETRY_AFTER)
        _remembered[app] = known
    return known


class Names:
    """Asks n8n only once a page needs a name. A workflow that n8n has never listed goes by its id."""

    def __init__(self, app: Services) -> None:
        self._app = app

    @cached_property
    def known(self) -> dict[str, str]:
        """The name of each workflow that n8n lists or that has an entry, by id."""
        listed = {id_: each.outline.name or id_ for id_, each in directory(self._app).statuses.items()}
        unlisted = (id_ for id_ in self._app.cache.config().workflows if id_ not in listed)
        return listed | {id_: self._remembered.get(id_, id_) for id_ in unlisted}

    @cached_property
    def _remembered(self) -> dict[str, str]:
        return self._app.protection.names()

    def __call__(self, workflow: str | None) -> str:
        """The name to show for a workflow."""
        if not workflow:
            return "Not identified yet"
        return self.known.get(workflow) or self._remembered.get(workflow, workflow)
