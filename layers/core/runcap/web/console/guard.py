"""Who may see a page, and which forms are taken."""

from hmac import compare_digest

from runcap.domain.keys import Scope, hash_of, mint
from runcap.errors import Forbidden, Unauthorized
from runcap.usecases import access
from runcap.web.console.request import HOME, SIGN_IN, ConsoleRequest

SESSION_COOKIE = "runcap_session"
# Before there is a session, the sign-in form's token is tied to this.
_VISITOR_COOKIE = "runcap_visitor"


def admit(request: ConsoleRequest) -> None:
    """Raise unless this request may go on to its route."""
    if request.changes:
        _check_origin(request)
    if request.path != SIGN_IN and not request.path.startswith(f"{HOME}/static/"):
        _check_session(request)
    if request.changes:
        _check_token(request)


def form_token(request: ConsoleRequest) -> str:
    """Derived from an HttpOnly cookie, so that no other site can know it and nothing has to be stored."""
    if request.key:
        return _token_for(request.cookie(SESSION_COOKIE))
    secret = request.cookie(_VISITOR_COOKIE) or mint("session", request.app.random)
    request.set_cookie(_VISITOR_COOKIE, secret, access.SESSION_LIFETIME)
    return _token_for(secret)


def _token_for(secret: str) -> str:
    return hash_of(f"form.{secret}")


def _check_origin(request: ConsoleRequest) -> None:
    """Browsers name the origin of every POST. A client that does not still needs the token."""
    # Another site's form cannot set either header. A proxy that changes the first gives the second.
    hosts = [request.headers.get(name, "").partition(",")[0].strip() for name in ("host", "x-forwarded-host")]
    ours = [f"{scheme}://{host}" for host in hosts if host for scheme in ("https", "http")]
    if request.headers.get("origin") not in (None, request.app.env.api_url, *ours):
        raise Forbidden("This form was sent from another site, so nothing was changed.")


def _check_session(request: ConsoleRequest) -> None:
    token = request.cookie(SESSION_COOKIE)
    if not token:
        raise Unauthorized("Sign in.")
    harmless = not request.changes or request.path == f"{HOME}/sign-out"
    scopes: tuple[Scope, ...] = ("operator", "viewer") if harmless else ("operator",)
    request.key = access.signed_in(request.app, token, scopes)


def _check_token(request: ConsoleRequest) -> None:
    secret = request.cookie(SESSION_COOKIE if request.key else _VISITOR_COOKIE)
    if not secret or not compare_digest(request.form.get("csrf", "").encode(), _token_for(secret).encode()):
        raise Forbidden("This form is out of date, so nothing was changed. Load its page again, and retry.")
