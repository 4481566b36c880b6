"""The stylesheet, the script and the icon."""

from functools import cache
from pathlib import Path

from aws_lambda_powertools.event_handler import Response

from runcap.domain.text import digest
from runcap.errors import NotFound
from runcap.web.console.request import HOME, router

_TYPES = {"console.css": "text/css", "console.js": "text/javascript", "icon.svg": "image/svg+xml"}


@cache
def _text(name: str) -> str:
    return (Path(__file__).with_name("static") / name).read_text(encoding="utf-8")


@cache
def address(name: str) -> str:
    """It changes with the file, so a browser may keep what it has fetched."""
    return f"{HOME}/static/{name}?v={digest(_text(name))}"


@router.get("/static/<name>", compress=True, cache_control="public, max-age=31536000, immutable")
def asset(name: str) -> Response[str]:
    """The stylesheet, the script or the icon."""
    if name not in _TYPES:
        raise NotFound("There is no such file.")
    return Response(200, f"{_TYPES[name]}; charset=utf-8", _text(name))
