"""Who may see a page, and which forms are taken."""

from hmac import compare_digest

from runcap.domain.keys import Scope, hash_of, mint
from runcap.domain.units import DAY
from runcap.errors import Forbidden, Unauthorized
from runcap.usecases import access
from runcap.web.console.request import HOME, SIGN_IN, SIGN_OUT, ConsoleRequest

SESSION_COOKIE = "runcap_session"
# The tokens for signing in and out are tied to this, which outlasts any one session.
_VISITOR_COOKIE = "runcap_visitor"
BROWSER_LIFETIME = 365 * DAY


def admit(request: ConsoleRequest) -> None:
    """Raise unless this request may go on to its route."""
    if request.changes:
        _check_origin(request)
    if request.path not in (SIGN_IN, SIGN_OUT) and not request.path.startswith(f"{HOME}/static/"):
        _check_session(request)
    if request.changes:
        _check_token(request)


def form_token(request: ConsoleRequest) -> str:
    """Derived from an HttpOnly cookie, so that no other site can know it and nothing has to be stored."""
    return _token_for(request.cookie(SESSION_COOKIE)) if request.key else browser_token(request)


def browser_token(request: ConsoleRequest) -> str:
    """As `form_token`, but the same in every tab, whichever session each was opened in."""
    secret = request.cookie(_VISITOR_COOKIE)
    if not secret:
        secret = mint("session", request.app.random)
        request.set_cookie(_VISITOR_COOKIE, secret, BROWSER_LIFETIME)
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
    scopes: tuple[Scope, ...] = ("operator",) if request.changes else ("operator", "viewer")
    request.key = access.signed_in(request.app, token, scopes)


def _check_token(request: ConsoleRequest) -> None:
    def matches(field: str, cookie: str) -> bool:
        secret = request.cookie(cookie)
        return bool(secret) and compare_digest(
            request.form.get(field, "").encode(), _token_for(secret).encode()
        )

    # A tab from before a second sign-in has the old session's token, and must still be able to sign out.
    may_sign_out = request.path == SIGN_OUT and matches("browser", _VISITOR_COOKIE)
    if not may_sign_out and not matches(
        "csrf", _VISITOR_COOKIE if request.path == SIGN_IN else SESSION_COOKIE
    ):
        raise Forbidden("This form is out of date, so nothing was changed. Load its page again, and retry.")
