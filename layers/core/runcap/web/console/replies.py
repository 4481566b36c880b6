"""What a route answers with: a page, or a redirect that carries a notice to the next one."""

from typing import Any

from aws_lambda_powertools.event_handler import Response

from runcap.domain.units import MINUTE
from runcap.web.console import guard
from runcap.web.console.directory import Names
from runcap.web.console.rendering import render
from runcap.web.console.request import ConsoleRequest, request

HtmlReply = Response[str]

_NOTICE_COOKIE = "runcap_notice"


def page(template: str, status: int = 200, **values: Any) -> HtmlReply:
    """A page, with the values that every template can use."""
    current = request()
    values |= {"request": current, "csrf": guard.form_token(current)}
    if current.key:
        values |= {
            "browser_token": guard.browser_token(current),
            "now": current.app.now(),
            "zone": current.config.time_zone,
            "names": Names(current.app),
            "n8n_url": current.app.env.n8n_url,
            "operator": current.key.scope == "operator",
            "notice": _take_notice(current),
        }
    return Response(status, "text/html; charset=utf-8", render(template, **values), compress=True)


def redirect(place: str, notice: str = "") -> HtmlReply:
    """Send the browser on, with a notice for the next page."""
    if notice:
        request().set_cookie(_NOTICE_COOKIE, notice, MINUTE)
    return Response(303, body="", headers={"location": place})


def _take_notice(current: ConsoleRequest) -> str:
    # Another tab's refresh must not use it up.
    notice = "" if "x-refresh" in current.headers else current.cookie(_NOTICE_COOKIE)
    if notice:
        current.set_cookie(_NOTICE_COOKIE, "", 0)
    return notice
