"""Asks n8n for its workflows and credentials, and has them judged."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import suppress
from functools import cached_property, partial
from typing import TYPE_CHECKING

from runcap.domain.evidence import Evidence
from runcap.domain.outline import WorkflowOutline
from runcap.domain.protection import Analysis
from runcap.domain.text import clip
from runcap.domain.units import SECOND
from runcap.domain.workflow_status import WorkflowStatus, statuses_in
from runcap.errors import N8nUnknown
from runcap.services import Services

if TYPE_CHECKING:
    from runcap.n8n.client import N8n

PATIENCE = 25 * SECOND  # API Gateway gives a request 30 s
MAX_FAMILY = 100  # of workflows that are fetched one by one. Any more read as unseen
FETCHES_AT_ONCE = 4
NAMES_ASKED, NAMES_PATIENCE = 20, 2 * SECOND


class Survey:
    """Workflows as n8n listed them at one moment. Their limits are always the present ones."""

    def __init__(self, app: Services, n8n: "N8n", outlines: list[WorkflowOutline]) -> None:
        self._app, self._outlines = app, outlines
        self._evidence = Evidence(app.protection.evidence(), n8n.credential_changes())
        self._histories = app.rollups.histories(outline.id for outline in outlines)
        self._judged: tuple[object, dict[str, WorkflowStatus]] = (None, {})

    def statuses(self) -> dict[str, WorkflowStatus]:
        """By id, in order of name."""
        app = self._app
        config, can_be_stopped = app.cache.config(), app.cache.controls().n8n.age != "too_old"
        if self._judged[0] != (config, can_be_stopped):
            analysis = Analysis(self._outlines, config, app.env.gate_url, self._evidence)
            found = statuses_in(analysis, self._histories, can_be_stopped=can_be_stopped)
            self._judged = (config, can_be_stopped), found
        return self._judged[1]


def survey(app: Services, patience: int = PATIENCE) -> Survey:
    """Of every workflow that is not archived."""
    n8n = app.n8n.within(patience, each=patience)
    return Survey(app, n8n, list(n8n.outlines()))


def status_of(app: Services, workflow: str, patience: int = PATIENCE) -> WorkflowStatus | None:
    """One workflow, or None if n8n has no such one."""
    n8n = app.n8n.within(patience)
    outline = n8n.outline(workflow)
    if outline is None:
        return None
    return Survey(app, n8n, with_sub_workflows(app, outline, n8n.outline_if_shown)).statuses()[outline.id]


def with_sub_workflows(
    app: Services, top: WorkflowOutline, fetch: Callable[[str], WorkflowOutline | None]
) -> list[WorkflowOutline]:
    """The workflow, and those that it calls at any depth, as far as `fetch` has them."""
    family, asked = [top], {top.id}
    level: Iterable[WorkflowOutline] = [top]
    while wanted := sorted({child for each in level for child in each.children} - asked)[
        : MAX_FAMILY - len(asked)
    ]:
        asked.update(wanted)
        level = list(
            filter(None, app.in_parallel([partial(fetch, each) for each in wanted], FETCHES_AT_ONCE))
        )
        family += level
    return family


class Names(Mapping[str, str]):
    """Each workflow's name at the last scheduled check that met it, so also of those that have gone since.

    They are read when the first is wanted. n8n is asked for a few that are newer than that check.
    """

    def __init__(self, app: Services) -> None:
        self._app, self._asked = app, set[str]()

    @cached_property
    def _known(self) -> dict[str, str]:
        return self._app.protection.names()

    @cached_property
    def _n8n(self) -> "N8n":
        return self._app.n8n.within(NAMES_PATIENCE)

    def __getitem__(self, workflow: str) -> str:
        if (
            workflow
            and workflow not in self._known
            and workflow not in self._asked
            and len(self._asked) < NAMES_ASKED
        ):
            self._asked.add(workflow)
            with suppress(N8nUnknown):
                outline = None if self._app.cache.controls().n8n.is_down else self._n8n.outline(workflow)
                self._known.update({workflow: clip(outline.name, 200)} if outline else {})
        return self._known[workflow]

    def __iter__(self) -> Iterator[str]:
        return iter(self._known)

    def __len__(self) -> int:
        return len(self._known)
