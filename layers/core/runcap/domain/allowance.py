"""The one allowance that gate calls share while runcap cannot tell whose run they are."""

import re
from collections.abc import Mapping
from typing import NamedTuple, Self
from urllib.parse import unquote

from runcap.domain.config import WORKFLOW_ID, Config
from runcap.domain.executions import parse_execution_id
from runcap.domain.units import MINUTE
from runcap.errors import Invalid

REFILLS_EVERY = 5 * MINUTE
NO_EXECUTION = "__UNKNOWN__"  # what n8n makes of `$execution.id` where there is none


class Subject(NamedTuple):
    """Who is calling, by the gate's URL: `<execution>~<node>~<workflow>`. The last two may be left out."""

    execution: str | None  # None under an MCP trigger
    workflow: str | None = None

    @classmethod
    def parse(cls, text: str) -> Self:
        """Read a subject. One that n8n did not expand is refused."""
        first, _node, workflow = [*unquote(text).split("~", 2), "", ""][:3]
        execution = parse_execution_id(first)
        if execution is None and first != NO_EXECUTION:
            raise Invalid(
                "This paid call names no execution. The credential's base URL must be an expression"
                " with {{ $execution.id }} after the gate URL."
            )
        is_named = workflow != NO_EXECUTION and re.fullmatch(WORKFLOW_ID, workflow)
        return cls(execution, workflow if is_named else None)


def window_start(now: int) -> int:
    """When the allowances last refilled."""
    return now - now % REFILLS_EVERY


class Allowance(NamedTuple):
    """One workflow's allowance until it next refills, or with no workflow the one for all unnamed calls."""

    workflow: str | None
    since: int
    amount: int

    @classmethod
    def of(cls, config: Config, workflow: str | None, now: int) -> Self | None:
        """The highest cost limit that is configured. None if there is none."""
        limits = [entry.max_cost for entry in config.all_entries if entry.max_cost is not None]
        return cls(workflow, window_start(now), max(limits)) if limits else None


class AllowanceUse(NamedTuple):
    """What has been drawn on an allowance."""

    spent: int
    holds: Mapping[str, int]  # by step id
