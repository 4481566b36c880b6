"""What the lists of runs and the reports are filtered by, read from a page's address."""

from datetime import date
from typing import NamedTuple, cast, get_args

from runcap.domain.config import WORKFLOW_ID
from runcap.domain.periods import checked_range
from runcap.domain.spend import Source
from runcap.errors import Invalid
from runcap.usecases import known_names
from runcap.web.console.directory import directory
from runcap.web.console.request import request


class Asked(NamedTuple):
    """None is no filter."""

    workflow: str | None
    client: str | None
    source: Source | None
    first: date | None
    last: date | None
    mistake: str | None  # in the days, which a form can give, so it is shown beside them


def asked() -> Asked:
    """The present request's filters."""
    current, first, last, mistake = request(), None, None, None
    try:
        first, last = _day("from"), _day("to")
        checked_range(first, last)
    except Invalid as error:
        first, last, mistake = None, None, str(error)
    return Asked(
        workflow=current.asked("workflow", WORKFLOW_ID, "a workflow's id") or None,
        client=current.asked("client", "[^\x00-\x1f]{1,100}", "a client's name") or None,
        source=cast(Source, current.asked("source", "|".join(get_args(Source)), "production or test"))
        or None,
        first=first,
        last=last,
        mistake=mistake,
    )


def _day(name: str) -> date | None:
    text = request().query.get(name, "")
    try:
        return date.fromisoformat(text) if text else None
    except ValueError:
        raise Invalid(f"{text[:40]!r} is not a day, such as 2027-01-31.") from None


def clients() -> list[str]:
    """Every client that an entry or a tag names."""
    outlines = (each.outline for each in directory(request().app).statuses.values())
    return sorted(known_names.known_clients(request().config, outlines))
