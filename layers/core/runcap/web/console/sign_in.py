"""Signing in and out."""

from runcap.errors import Forbidden, Unauthorized
from runcap.usecases import access, run_queries
from runcap.web.console.guard import SESSION_COOKIE
from runcap.web.console.replies import HtmlReply, page, redirect
from runcap.web.console.request import HOME, SIGN_IN, own_page, request, router
from runcap.web.http import Problem

_UNSENT = "Your session had ended, so what you last asked for was not sent. Ask for it again."


@router.get("/sign-in")
def show_form() -> HtmlReply:
    """Ask for a key."""
    query = request().query
    return page("sign_in.html", place=own_page(query.get("next", "")), unsent=_unsent(query), mistake=None)


def _unsent(fields: dict[str, str]) -> str:
    return _UNSENT if fields.get("unsent") else ""


@router.post("/sign-in")
def sign_in() -> HtmlReply:
    """Open a session, and go on to the page that was wanted."""
    current = request()
    place, secret = own_page(current.form.get("next", "")), current.form.get("key")
    try:
        if not secret:
            raise Unauthorized("Enter an operator or viewer key.")
        token = access.sign_in(current.app, secret)
    except (Unauthorized, Forbidden) as error:
        return page(
            "sign_in.html",
            Problem.of(error).status,
            place=place,
            unsent=_unsent(current.form),
            mistake=str(error),
        )
    if current.cookie(SESSION_COOKIE):  # nothing could end it once its cookie is replaced
        access.sign_out(current.app, current.cookie(SESSION_COOKIE))
    current.set_cookie(SESSION_COOKIE, token, access.SESSION_LIFETIME)
    first_time = place == HOME and not run_queries.list_runs(current.app, run_queries.RunFilter(), limit=1)[0]
    return redirect(f"{HOME}/setup" if first_time else place, _unsent(current.form))


@router.post("/sign-out")
def sign_out() -> HtmlReply:
    """End the session."""
    current = request()
    access.sign_out(current.app, current.cookie(SESSION_COOKIE))
    current.set_cookie(SESSION_COOKIE, "", 0)
    return redirect(SIGN_IN)
