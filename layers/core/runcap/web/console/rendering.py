"""The templates, and what they may call. Every value is escaped: none is ever marked safe."""

from functools import cache
from pathlib import Path
from typing import Any

from jinja2 import Environment, FileSystemLoader, StrictUndefined

from runcap.domain import money, units, wording
from runcap.domain.spend import NO_CLIENT
from runcap.web.console import assets, charts, formats


@cache
def _environment() -> Environment:
    environment = Environment(
        loader=FileSystemLoader(Path(__file__).with_name("templates")),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        auto_reload=False,
    )
    environment.globals |= {
        "asset": assets.address,
        "wording": wording,
        "share": charts.share,
        "column": formats.column,
        "no_client": NO_CLIENT,
        "zip": zip,
    }
    environment.filters |= {
        "dollars": formats.dollars,
        "count": formats.count,
        "tokens": formats.tokens,
        "query": formats.query,
        "exact": money.to_text,
        "span": formats.span,
        "written_span": units.duration_text,
        "ago": formats.ago,
        "clock": formats.clock,
        "day": formats.day,
        "counted": formats.counted,
        "continuing": formats.continuing,
        "usage": formats.usage,
        "rates": formats.rates,
        "indented": formats.indented,
    }
    return environment


def render(template: str, **values: Any) -> str:
    """Fill in a template."""
    # A name from n8n can hold half an emoji, which is not UTF-8.
    return _environment().get_template(template).render(values).encode(errors="replace").decode()
