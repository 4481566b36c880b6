"""One request to the console: who is asking, and what they sent."""

import re
from functools import cached_property
from urllib.parse import parse_qsl, quote, unquote

from aws_lambda_powertools.event_handler.router import APIGatewayHttpRouter

from runcap.domain.config import Config
from runcap.domain.controls import Controls
from runcap.domain.keys import AccessKey
from runcap.errors import Invalid
from runcap.services import Services
from runcap.web.console import formats
from runcap.web.http import LambdaEvent, body_bytes, method_of

HOME = "/console"
SIGN_IN = f"{HOME}/sign-in"
SIGN_OUT = f"{HOME}/sign-out"
MAX_NOTE = 500

router = APIGatewayHttpRouter()


class ConsoleRequest:
    """One request, with the cookies that its reply will set."""

    def __init__(self, app: Services, event: LambdaEvent) -> None:
        self.app, self.event = app, event
        self.path = str(event["rawPath"]).rstrip("/")
        self.changes = method_of(event) != "GET"
        self.headers: dict[str, str] = event["headers"]
        self.query: dict[str, str] = dict(parse_qsl(event.get("rawQueryString", "")))
        self.key: AccessKey | None = None
        self.new_cookies: list[str] = []

    @property
    def actor(self) -> str:
        """The name of the key that is signed in."""
        assert self.key
        return self.key.name

    @cached_property
    def controls(self) -> Controls:
        """Read afresh: the page that follows a change may be served by another instance of the function."""
        return self.app.status.controls()

    @cached_property
    def config(self) -> Config:
        """The configuration as it stands."""
        return self.app.cache.config(self.controls)

    @cached_property
    def form(self) -> dict[str, str]:
        """The fields that were posted, trimmed."""
        fields = parse_qsl(body_bytes(self.event).decode(errors="replace"), keep_blank_values=True)
        return {name: value.strip() for name, value in fields}

    def note(self, name: str) -> str | None:
        """An optional field of free text."""
        text = self.form.get(name, "")
        if len(text) > MAX_NOTE:
            raise Invalid(f"The {name} is over {MAX_NOTE} characters.")
        return text or None

    def asked(self, name: str, pattern: str, expected: str) -> str:
        """A query parameter, or "" when there is none."""
        value = self.query.get(name, "").strip()
        if value and not re.fullmatch(pattern, value, re.ASCII):
            raise Invalid(f"{value[:100]!r} is not {expected}.")
        return value

    def cursor(self, name: str) -> str:
        """A query parameter that marks a place in a list."""
        return self.asked(name, r"[\w.-]{1,80}", "a place in this list")

    def link(self, **changes: object) -> str:
        """This page, with some of its query changed. An empty value drops the parameter."""
        query = formats.query(self.query | changes)
        return f"{self.path}?{query}" if query else self.path

    @property
    def came_from(self) -> str:
        """The console page that the browser was on."""
        referrer = re.sub(r"^https?://[^/]*", "", self.headers.get("referer", ""))
        return own_page(referrer)

    @property
    def here(self) -> str:
        """The page to come back to."""
        return self.came_from if self.changes else self.link()

    def cookie(self, name: str) -> str:
        """A cookie's value, or ""."""
        pairs = (each.partition("=") for each in self.event.get("cookies") or ())
        return next((unquote(value) for found, _, value in pairs if found == name), "")

    @property
    def _is_over_tls(self) -> bool:
        """A proxy ends TLS, so only what it or the browser says can show it."""
        signs = (
            self.app.env.api_url,
            self.headers.get("x-forwarded-proto", ""),
            self.headers.get("origin", ""),
        )
        return any(sign.startswith("https") for sign in signs)

    def set_cookie(self, name: str, value: str, lifetime: int) -> None:
        """Have the reply set a cookie that scripts cannot read."""
        # Lax, so that a link in an alert opens its page. Every change is a POST, which Lax leaves bare.
        attributes = f"Path={HOME}; Max-Age={lifetime // 1000}; HttpOnly; SameSite=Lax"
        secure = "; Secure" if self._is_over_tls else ""
        self.new_cookies.append(f"{name}={quote(value, safe='')}; {attributes}{secure}")


def request() -> ConsoleRequest:
    """The request that is being answered."""
    current: ConsoleRequest = router.context["request"]
    return current


def own_page(place: str) -> str:
    """A place to send the browser to, which is never outside the console."""
    return place if re.fullmatch(rf"{HOME}(/[\w-]+)*(\?[\w=&%+.~-]*)?", place, re.ASCII) else HOME
