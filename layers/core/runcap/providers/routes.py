"""Sorts a call to a provider: it is free, it reports its usage, or it cannot be priced."""

import json
import re
from typing import Any, Literal, NamedTuple
from urllib.parse import parse_qsl, unquote

from runcap.domain.provider_apis import APIS, ProviderApi
from runcap.domain.text import clip
from runcap.errors import Invalid

DEFAULT_OUTPUT_CAP = 16_384
MAX_OUTPUT_CAP = 10**7
# Prose is nearer four bytes a token. A hold should err high.
BYTES_PER_TOKEN = 3

_SEGMENTS = re.compile(r"(/(?!\.+(/|$))[\w.:@~-]+)+", re.ASCII)
# What can stand before a route: a version, the way into an OpenAI-compatible API, an Azure deployment.
_PREFIX = r"(/openai)?(/v\d\w*)?(/openai)?(/deployments/(?P<deployment>[^/]+))?/"
# Google runs `name:action` whatever the method. A fine-tuned model's name has colons too, and is no action.
_ACTION = re.compile(r":[a-z]+[A-Z]\w*$|:predict$")


class Call(NamedTuple):
    """A request to a provider, as far as the gate needs to understand it."""

    kind: Literal["free", "metered", "unpriceable"]
    path: str
    body: bytes
    route: str = ""  # as `prices.services` names it, after the provider
    model: str | None = None
    input_tokens: int = 0
    output_cap: int = 0


def classify(method: str, raw_path: str, query: str, body: bytes) -> Call:
    """Say what kind of call this is. A path that could lead somewhere else is refused."""
    path = unquote(raw_path).rstrip("/")
    if not _SEGMENTS.fullmatch(path):
        raise Invalid("The path after the provider's name is not one of a provider's routes.")
    # Google's APIs would take this as the method, and so turn a free GET into a paid POST.
    if any(name.startswith("$") and name != "$alt" for name, _ in parse_qsl(query)):
        raise Invalid("The gate does not pass on query parameters that begin with $.")
    for api in APIS.values():
        call = _as_call_to(api, method, path, body)
        if call:
            return call
    route = re.sub(rf"^{_PREFIX}(models/[^/:]+:)?", "", path)
    return Call("unpriceable", path, body, clip(route, 100))


def _as_call_to(api: ProviderApi, method: str, path: str, body: bytes) -> Call | None:
    def matches(routes: str) -> re.Match[str] | None:
        return re.fullmatch(f"{_PREFIX}(?:{routes})", path)

    if method in ("GET", "HEAD", "DELETE"):
        is_free = matches(api.free_reads) and not _ACTION.search(path)
        return Call("free", path, b"") if is_free else None
    if method != "POST":
        return None
    if matches(api.free_posts):
        return Call("free", path, body)
    route = matches(api.metered)
    return _metered(api, path, body, route.groupdict()) if route else None


def _metered(api: ProviderApi, path: str, body: bytes, in_path: dict[str, Any]) -> Call | None:
    request, route = _json_object(body), in_path["route"]
    if request.get("background"):
        return None  # its usage comes later, on a route that names no execution's charge
    if route in api.usage_on_request and request.get("stream"):
        body = _asking_for_usage(request, body)
    model = in_path.get("model") or request.get("model") or in_path["deployment"]
    return Call(
        kind="metered",
        path=path,
        body=body,
        route=route,
        model=clip(str(model), 120) if model else None,
        input_tokens=len(body) // BYTES_PER_TOKEN + 1,
        output_cap=0 if route in api.inputs_only else _output_cap(api, request),
    )


def _json_object(body: bytes) -> dict[str, Any]:
    try:
        request = json.loads(body)
    except (ValueError, RecursionError):
        request = None
    if not isinstance(request, dict):
        raise Invalid("The body is not a JSON object.")
    return request


def _section(request: dict[str, Any], name: str) -> dict[str, Any]:
    section = request.get(name)
    return section if isinstance(section, dict) else {}


def _asking_for_usage(request: dict[str, Any], body: bytes) -> bytes:
    options = _section(request, "stream_options")
    if options.get("include_usage"):
        return body
    return json.dumps(request | {"stream_options": options | {"include_usage": True}}).encode()


def _output_cap(api: ProviderApi, request: dict[str, Any]) -> int:
    settings = _section(request, api.settings_field) if api.settings_field else request

    def first_count(*names: str | None) -> int | None:
        values = (settings.get(name) for name in names if name)
        return next((value for value in values if type(value) is int and value > 0), None)

    for_each_choice = first_count(*api.output_cap_fields) or DEFAULT_OUTPUT_CAP
    choices = first_count(api.choices_field) or 1
    return min(for_each_choice * choices, MAX_OUTPUT_CAP)
