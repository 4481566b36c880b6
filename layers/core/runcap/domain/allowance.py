"""The one allowance that gate calls share while runcap cannot tell whose run they are."""

import re
from typing import NamedTuple, Self
from urllib.parse import unquote

from runcap.domain.config import WORKFLOW_ID, Config
from runcap.domain.counters import Counter
from runcap.domain.executions import parse_execution_id
from runcap.domain.units import MINUTE
from runcap.errors import Invalid

REFILLS_EVERY = 5 * MINUTE
NAME_PREFIX = "ALLOWANCE#"  # of its counter
NO_EXECUTION = "__UNKNOWN__"  # what n8n makes of `$execution.id` where there is none


class Subject(NamedTuple):
    """Who is calling, by the gate's URL: `<execution>~<node>~<workflow>`. The last two may be left out."""

    execution: str | None  # None under an MCP trigger
    workflow: str | None = None
    node: str | None = None

    @classmethod
    def parse(cls, text: str) -> Self:
        """Read a subject. One that n8n did not expand is refused."""
        first, node, workflow = [*unquote(text).split("~", 2), "", ""][:3]
        execution = parse_execution_id(first)
        if execution is None and first != NO_EXECUTION:
            raise Invalid(
                "This paid call names no execution. The credential's base URL must be an expression"
                " with {{ $execution.id }} after the gate URL."
            )
        return cls(execution, _as_id(workflow), _as_id(node))


def _as_id(text: str) -> str | None:
    return text if text != NO_EXECUTION and re.fullmatch(WORKFLOW_ID, text) else None


def window_start(now: int) -> int:
    """When the allowances last refilled."""
    return now - now % REFILLS_EVERY


def allowance(config: Config, workflow: str | None, now: int) -> Counter | None:
    """One workflow's allowance, or the one for all unnamed calls: the highest cost limit, if there is any."""
    limits = [entry.max_cost for entry in config.all_entries if entry.max_cost is not None]
    since = window_start(now)
    return (
        Counter(f"{NAME_PREFIX}{workflow or ''}|{since}", since, since + REFILLS_EVERY, max(limits))
        if limits
        else None
    )
