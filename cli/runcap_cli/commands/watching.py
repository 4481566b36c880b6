"""Follows runs: as a table that updates in a terminal, and otherwise as a line for each change."""

from __future__ import annotations

import json
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING

from runcap_cli.commands import run_views
from runcap_cli.commands.connection import api
from runcap_cli.commands.terminal import console, say

if TYPE_CHECKING:
    from runcap.web.views.runs import RunView

POLL_SECONDS = 1.0
MAX_LIVE_RUNS = 200


def follow(run_id: str, as_json: bool) -> RunView:
    """The run, once it has ended."""
    with _display(as_json) as show:
        while True:
            run = api().run(run_id)
            show([run])
            if run.ended_at:
                return run
            time.sleep(POLL_SECONDS)


def follow_live(as_json: bool) -> None:
    """Until Ctrl-C."""
    live: set[str] = set()
    with _display(as_json) as show:
        while True:
            runs = api().runs(MAX_LIVE_RUNS, state="live")
            before, live = live, {run.id for run in runs}
            # A run that has left the list is shown once more, with its outcome.
            show(runs + [api().run(run_id) for run_id in sorted(before - live)])
            time.sleep(POLL_SECONDS)


@contextmanager
def _display(as_json: bool) -> Iterator[Callable[[list[RunView]], None]]:
    if as_json or not sys.stdout.isatty():
        yield _Changes(as_json).show
        return
    from rich.live import Live

    with Live(console=console(), auto_refresh=False) as live:
        yield lambda runs: live.update(run_views.listing(runs) if runs else "No live runs.", refresh=True)


class _Changes:
    def __init__(self, as_json: bool) -> None:
        self._as_json = as_json
        self._shown: dict[str, object] = {}

    def show(self, runs: list[RunView]) -> None:
        before = self._shown
        self._shown = {run.id: (run.state, run.steps, run.waiting_for) for run in runs}
        for run in runs:
            if self._shown[run.id] == before.get(run.id):
                continue
            if self._as_json:
                print(json.dumps(run.model_dump(mode="json")), flush=True)
            else:
                say(run_views.line(run))
