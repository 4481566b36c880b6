"""`runcap doctor`: the functions' own findings, and those that need the user's AWS credentials."""

from __future__ import annotations

from collections import Counter
from typing import TYPE_CHECKING

import typer
from rich.text import Text

from runcap.errors import Forbidden
from runcap_cli.commands.connection import api
from runcap_cli.commands.terminal import AsJson, say, say_json, say_table, styled, working

if TYPE_CHECKING:
    from runcap.domain.findings import Verdict
    from runcap.web.views.doctor import FindingView

_STYLES: dict[Verdict, str] = {"ok": "green", "warning": "yellow", "failed": "red", "not_checked": "dim"}


def doctor(as_json: AsJson = False) -> None:
    """Check the stack, n8n and the configuration, and say how to fix each fault. Exit 1 on a failure."""
    from runcap.web.views.doctor import FindingView
    from runcap_cli.commands import stack_checks

    with working("Checking the stack, n8n and its workflows"):
        diagnosis = api().diagnose()
    findings = [*map(FindingView.of, stack_checks.check(diagnosis.stack)), *diagnosis.findings]
    if diagnosis.stack:
        findings += _probe()
    counts = Counter(finding.status for finding in findings)
    if as_json:
        say_json(findings)
    else:
        say_table(["=", "=", ""], [_row(finding) for finding in findings])
        say("", ", ".join(f"{counts[status]} {_word(status)}" for status in _STYLES if counts[status]))
    if counts["failed"]:
        raise typer.Exit(1)


def _probe() -> list[FindingView]:
    from runcap.web.views.doctor import FindingView

    try:
        with working("Trying the gate, the timer queue and the stream"):
            return api().probe()
    except Forbidden:
        text = "The gate, the timer queue and the stream were not tried."
        return [FindingView(check="probes", status="not_checked", text=text, mend="Use an operator key.")]


def _word(status: str) -> str:
    return status.replace("_", " ")


def _row(finding: FindingView) -> list[object]:
    text = styled(finding.text)
    if finding.mend:
        text = Text.assemble(text, "\n", styled(finding.mend, "bold"))
    return [styled(_word(finding.status), _STYLES[finding.status]), finding.check, text]
