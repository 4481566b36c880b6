"""What runcap concludes about the health of the stack and its workflows."""

from typing import Literal, NamedTuple

Verdict = Literal["ok", "warning", "failed", "not_checked"]
Protection = Literal["cost_and_time", "cost_only", "time_only", "none"]


class Finding(NamedTuple):
    """What was found, and how to fix it."""

    check: str
    status: Verdict
    text: str
    fix: str | None = None
    title: str = ""  # the console groups findings under this
    page: str | None = None  # under /console/
