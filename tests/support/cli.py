"""Runs the `runcap` command in this process."""

import io
import json
import sys
from typing import NamedTuple

import pytest

from runcap_cli.main import main


class Result(NamedTuple):
    code: int
    out: str
    err: str

    @property
    def json(self):
        return json.loads(self.out)


def command_for(stack, monkeypatch, capsys, folder):
    """A function that runs it in `folder`. Its `typed` is what a user at a terminal answers."""
    monkeypatch.chdir(folder)
    monkeypatch.setenv("RUNCAP_URL", stack.url)
    monkeypatch.setenv("RUNCAP_OPERATOR_KEY", stack.operator_key)
    for name in (
        "N8N_URL",
        "N8N_API_KEY",
        "N8N_WEBHOOK_SECRET",
        "RUNCAP_ALERT_WEBHOOK",
        "N8N_HEADERS",
        "FORCE_COLOR",
    ):
        monkeypatch.delenv(name, raising=False)

    def run(*arguments, typed=None):
        stdin = io.StringIO(typed or "")
        stdin.isatty = lambda: typed is not None
        monkeypatch.setattr(sys, "stdin", stdin)
        monkeypatch.setattr(sys, "argv", ["runcap", *arguments])
        capsys.readouterr()
        with pytest.raises(SystemExit) as ended:
            main()
        return Result(ended.value.code, *capsys.readouterr())

    return run
