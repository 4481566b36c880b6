"""Lists of runs that their own records' indexes cannot give: by cost, by client, and by when they ended.

A run is in a list by way of a small item among its parts, which the same two indexes take in.
"""

from collections.abc import Iterable
from datetime import date

from pydantic import BaseModel

from runcap.domain.run import Run
from runcap.store.layout import born, expiry, parts_of, rank
from runcap.store.table import Index, Table
from runcap.store.writes import ABSENT, Item, any_of, at_most

JUST_ENDED = 5
_JUST_ENDED, _BACKLOG = ("RUN_LISTS", "JUST_ENDED"), ("RUN_LISTS", "BACKLOG")


class _JustEnded(BaseModel):
    ended_at: dict[str, int] = {}


class _Backlog(BaseModel):
    cursor: str | None = ""  # among the runs from before there were lists. None once they are all in


def _by_cost(day: date, workflow: str | None = None, client: str | None = None) -> tuple[Index, str]:
    if workflow:
        return "workflow_phase", f"dearest#{day}#{workflow}"
    return "phase", f"dearest#{day}#{client}" if client else f"dearest#{day}"


class RunLists:
    """A position in a list ends in a run's id, and serves as a cursor."""

    def __init__(self, table: Table) -> None:
        self._table = table

    def add_by_cost(self, run: Run, day: date, now: int) -> None:
        """List the run among those that began on that day: all of them, its workflow's and its client's."""
        position = {"born": rank(run.tally.cost, run.id)}
        self._put(run, "cost", position | dict([_by_cost(day, run.workflow), _by_cost(day)]), now)
        if run.terms.client:
            self._put(run, "cost for client", position | dict([_by_cost(day, client=run.terms.client)]), now)

    def add_by_client(self, run: Run, now: int) -> None:
        """List the run among its client's."""
        self._put(
            run, "client", {"phase": f"client#{run.terms.client}", "born": born(run.created_at, run.id)}, now
        )

    def _put(self, run: Run, name: str, item: Item, now: int) -> None:
        # Both only rise, so a writer with an older copy of the run changes nothing.
        version = run.revision + run.tally.version
        expires = (run.ended_at + run.terms.retention) // 1000 if run.ended_at else expiry(run, now)
        is_no_older = any_of(ABSENT, at_most("version", version))
        self._table.put(
            (parts_of(run.id), f"LIST#{name}"), item | {"version": version, "expires": expires}, is_no_older
        )

    def by_cost(
        self, day: date, workflow: str | None, client: str | None, cursor: str, limit: int
    ) -> list[str]:
        """The positions of a day's runs, the dearest first. With a workflow, the client is not looked at."""
        return self._positions(*_by_cost(day, workflow, client), cursor, limit)

    def by_client(self, client: str, cursor: str, limit: int) -> list[str]:
        """The positions of a client's runs, the newest first."""
        return self._positions("phase", f"client#{client}", cursor, limit)

    def _positions(self, index: Index, value: str, cursor: str, limit: int) -> list[str]:
        return [
            entry["born"] for entry in self._table.index_page(index, value, before=cursor, limit=limit).items
        ]

    def add_just_ended(self, runs: Iterable[Run]) -> None:
        """Keep the last few to end, however long ago they began."""

        def add(known: _JustEnded) -> None:
            ended_at = known.ended_at | {run.id: run.ended_at for run in runs if run.ended_at}
            known.ended_at = dict(sorted(ended_at.items(), key=lambda each: each[1])[-JUST_ENDED:])

        self._table.change(_JUST_ENDED, _JustEnded, add)

    def just_ended(self) -> list[str]:
        """Their ids."""
        return list(self._table.load(_JUST_ENDED, _JustEnded).ended_at)

    def backlog(self) -> str | None:
        """Where listing the runs of an earlier release has got to. None once it is done."""
        return self._table.load(_BACKLOG, _Backlog).cursor

    def save_backlog(self, cursor: str | None) -> None:
        """Record how far that has got."""
        self._table.change(_BACKLOG, _Backlog, lambda backlog: setattr(backlog, "cursor", cursor))
