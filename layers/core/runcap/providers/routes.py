"""Sorts a call to a provider: it is free, it has a price, or it cannot be priced."""

import json
import re
from collections.abc import Mapping
from fnmatch import fnmatchcase
from functools import cache
from typing import Literal, NamedTuple
from urllib.parse import parse_qsl, unquote

from runcap.domain.config import ServiceRate
from runcap.domain.fields import Json, text_at
from runcap.domain.provider_apis import MODEL_APIS, Provider, ProviderApi
from runcap.domain.text import clip
from runcap.domain.usage import Order, Work
from runcap.errors import Invalid
from runcap.providers.media_requests import media_order
from runcap.providers.text_requests import embedding_order, text_order

_SEGMENTS = re.compile(r"(/(?!\.+(/|$))[\w.:@~-]+)+", re.ASCII)
_LEADS_ELSEWHERE = re.compile(r"/\.+(/|;|$)|//|[\\\x00-\x1f\x7f]")
# What can stand before a route: a version, the way into a compatible API, an Azure deployment.
_PREFIX = (
    r"(?:/(?:v\d\w*|api|openai|anthropic|beta|paas|inference|compatible-mode|upload|download))*"
    r"(?:/deployments/(?P<deployment>[^/]+))?/"
)
# Google runs `name:action` whatever the method. A fine-tuned model's name has colons too, and is no action.
_ACTION = re.compile(r":[a-z]+[A-Z]\w*$|:predict$")
_READS = ("GET", "HEAD", "DELETE")


class ProviderRequest(NamedTuple):
    """A request as n8n sent it, from the provider's own path on."""

    method: str
    path: str
    query: str
    headers: Mapping[str, str]
    body: bytes


class Call(NamedTuple):
    """A request to a provider, as far as the gate needs to understand it."""

    kind: Literal["free", "metered", "service", "unpriceable"]
    request: ProviderRequest
    route: str = ""  # as `prices.services` names it, after the provider
    model: str | None = None
    fields: Json = {}  # noqa: RUF012 (it is never changed)
    order: Order | None = None  # of a metered call
    service: str = ""  # of a service's call: its name in `prices.services`
    job: str | None = None  # that a free call asks after
    api: str = "http"  # whose paid route it is


def classify(provider: Provider, request: ProviderRequest, services: Mapping[str, ServiceRate]) -> Call:
    """Say what kind of call this is. A path that could lead somewhere else is refused."""
    if provider.api.name == "http":
        if _LEADS_ELSEWHERE.search(unquote(request.path)):
            raise Invalid("The path after the provider's name is not a plain path.")
        call = Call("unpriceable", request, clip(unquote(request.path).strip("/"), 300))
    else:
        call = _call_to_a_model(provider, request)
    # The operator's own price for a route comes first, unless the route writes text or is free.
    if call.kind == "free" or (call.order and call.order.work == "text") or call.route == "embeddings":
        return call
    name = _service_for(f"{provider.name}/{call.route}", services)
    if name is None:
        return call
    rate = services[name]
    if not rate.per_call and not rate.price:
        return Call("free", call.request)
    fields = _fields_for_size(call.request) if rate.size and rate.size.startswith("request.") else {}
    return Call("service", call.request, call.route, fields=fields, service=name, api=call.api)


def _service_for(route: str, services: Mapping[str, ServiceRate]) -> str | None:
    """The route's own entry, or else the first pattern that it matches."""
    usable = [name for name, rate in services.items() if rate.per_call is not None or rate.size]
    return route if route in usable else next((name for name in usable if fnmatchcase(route, name)), None)


def _call_to_a_model(provider: Provider, request: ProviderRequest) -> Call:
    path = unquote(request.path).rstrip("/")
    if not _SEGMENTS.fullmatch(path):
        raise Invalid("The path after the provider's name is not one of a provider's routes.")
    # Google's APIs would take this as the method, and so turn a free GET into a paid POST.
    if any(name.startswith("$") and name != "$alt" for name, _ in parse_qsl(request.query)):
        raise Invalid("The gate does not pass on query parameters that begin with $.")
    request = request._replace(path=path)
    route = clip(_pattern(r"(models/[^/:]+:)?").sub("", path, count=1), 100)
    # Many providers speak more than one API, so the call is tried against each.
    for api in MODEL_APIS:
        for work, routes in api.paid.items() if request.method == "POST" else ():
            named = _pattern(routes).fullmatch(path)
            if named:
                return _metered(provider, request, work, route, named.groupdict())._replace(api=api.name)
        if _is_free(api, request):
            sent = request._replace(body=b"") if request.method in _READS else request
            return Call("free", sent, route, job=_polled_job(path))
    return Call("unpriceable", request, route)


@cache
def _pattern(routes: str) -> re.Pattern[str]:
    return re.compile(f"{_PREFIX}(?:{routes})")


def _polled_job(path: str) -> str | None:
    polls = (_pattern(api.polls).fullmatch(path) for api in MODEL_APIS if api.polls)
    return next((poll["job"] for poll in polls if poll), None)


def _is_free(api: ProviderApi, request: ProviderRequest) -> bool:
    if request.method in _READS:
        return bool(_pattern(api.free_reads).fullmatch(request.path)) and not _ACTION.search(request.path)
    return bool(_pattern(api.free_writes).fullmatch(request.path))


def _metered(provider: Provider, request: ProviderRequest, work: Work, route: str, in_path: Json) -> Call:
    fields = _fields(request)
    named = in_path.get("model") or text_at(fields, "model") or in_path["deployment"]
    model = clip(named.removeprefix("models/"), 120) if named else None
    if work == "text":
        order = text_order(fields, request.body, model)
    elif work == "embedding":
        order = embedding_order(fields, request.body)
    else:
        order = media_order(work, fields, provider.name, model)
    return Call("metered", request, re.sub(r"/thread_[^/]+", "", route), model, fields, order)


def _fields(request: ProviderRequest) -> Json:
    content_type = request.headers.get("content-type", "")
    if content_type.startswith("multipart/form-data"):
        return _form(content_type, request.body)
    try:
        fields = json.loads(request.body)
    except (ValueError, RecursionError):
        fields = None
    if not isinstance(fields, dict):
        raise Invalid("The body is not a JSON object.")
    return fields


def _fields_for_size(request: ProviderRequest) -> Json:
    """A service may take its input in the query, a form or JSON."""
    in_query: Json = dict(parse_qsl(request.query))
    if request.headers.get("content-type", "").startswith("application/x-www-form-urlencoded"):
        return in_query | dict(parse_qsl(request.body.decode(errors="replace")))
    try:
        return in_query | _fields(request)
    except Invalid:
        return in_query


def _form(content_type: str, body: bytes) -> Json:
    """Its fields as text, and its files as bytes. A name that is repeated gets a number."""
    from email import message_from_bytes  # not at the top: few calls need it

    fields: Json = {}
    for number, part in enumerate(
        message_from_bytes(f"content-type: {content_type}\r\n\r\n".encode() + body).walk()
    ):
        name, value = str(part.get_param("name", header="content-disposition")), part.get_payload(decode=True)
        if isinstance(value, bytes):
            is_file = part.get_filename() is not None
            fields[f"{name}{number}" if name in fields else name] = (
                value if is_file else value.decode(errors="replace")
            )
    return fields
