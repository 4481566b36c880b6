"""The APIs that model providers speak, with one record for each.

The gate, pricing, launches, the Setup page and `runcap setup` read these, and name no API themselves.
"""

import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

Json = Mapping[str, Any]
# Tells the gate who is calling. A bare `$workflow.id` would fail n8n's test of the credential.
SUBJECT = "{{ $execution.id }}~{{ $nodeId }}~{{ $nodeId ? $workflow.id : '' }}"


class N8nCredential(NamedTuple):
    """Where n8n keeps an API's base URL."""

    title: str
    url_field: str
    url_ending: str = ""  # what n8n expects after the host, since its nodes do not add it


@dataclass(frozen=True, kw_only=True)
class ProviderApi:
    """One API. Its routes are regular expressions for the path after the version."""

    name: str  # as `api:` in runcap.yaml

    # A GET, HEAD or DELETE of the first kind costs nothing, and nor does a POST of the second.
    free_reads: str
    free_posts: str
    # A POST whose reply reports its usage. The group `route` names it, and `model` may name the model.
    metered: str
    # What a path of this API contains, for an error about a call that fits no route.
    path_hint: str | None = None

    # Where the request caps its output and asks for several choices.
    settings_field: str | None = None
    output_cap_fields: tuple[str, ...]
    choices_field: str | None = None
    inputs_only: tuple[str, ...] = ()  # routes that have no output to pay for
    usage_on_request: tuple[str, ...] = ()  # routes whose streams report usage only with `stream_options`

    # genai-prices' name for the API's maker, and for the shape of a reply's usage. None if it has none.
    usage_maker: str
    usage_flavor: Callable[[Json], str | None]
    # Whether the other providers that speak this API have their own ways of counting.
    usage_varies_by_provider: bool = False
    # Tools that are billed by the call and listed in the reply's `output`, with genai-prices' unit for each.
    billed_output_items: Mapping[str, str] = field(default_factory=dict)
    stream_envelope: str | None = None  # the field in which a stream's event wraps the reply
    # A stream that opens with the first event and lacks the second broke off before its real count.
    stream_usage_events: tuple[bytes, bytes] | None = None

    error_body: Callable[[int, str, str], dict[str, Any]]  # from a status, a code and a message

    credential: N8nCredential
    agent_route: str  # that a Circus Agent posts to


def _openai_flavor(reply: Json) -> str | None:
    usage = reply.get("usage")
    if not isinstance(usage, dict):
        return None
    if "prompt_tokens" in usage:
        return "chat" if "completion_tokens" in usage else "embeddings"
    is_a_response = "input_tokens_details" in usage or reply.get("object") == "response"
    return "responses" if is_a_response else None


def _google_error(status: int, code: str, message: str) -> dict[str, Any]:
    names = {400: "INVALID_ARGUMENT", 401: "UNAUTHENTICATED", 402: "FAILED_PRECONDITION"}
    return {"error": {"code": status, "message": message, "status": names.get(status, "UNKNOWN")}}


OPENAI = ProviderApi(
    name="openai",
    free_reads=r"models(/.+)?|key|(files|responses|batches)(/[^:]+)?",
    free_posts=r"responses/input_tokens|moderations",
    metered=r"(?P<route>chat/completions|completions|responses|embeddings)",
    output_cap_fields=("max_output_tokens", "max_completion_tokens", "max_tokens"),
    choices_field="n",
    inputs_only=("embeddings",),
    usage_on_request=("chat/completions", "completions"),
    usage_maker="openai",
    usage_flavor=_openai_flavor,
    usage_varies_by_provider=True,  # xAI, for one, reports reasoning outside the output count
    billed_output_items={"web_search_call": "web_searches", "file_search_call": "storage_searches"},
    stream_envelope="response",
    error_body=lambda _, code, message: {
        "error": {"message": message, "type": code, "param": None, "code": code}
    },
    credential=N8nCredential("OpenAI", "Base URL", "/v1"),
    agent_route="/v1/chat/completions",
)

AZURE = replace(
    OPENAI,
    name="azure",
    credential=N8nCredential("Azure OpenAI", "Endpoint"),
    agent_route="/openai/v1/chat/completions",
)

ANTHROPIC = ProviderApi(
    name="anthropic",
    free_reads=r"models(/.+)?|(files|messages/batches)(/[^:]+)?",
    free_posts=r"messages/count_tokens",
    metered=r"(?P<route>messages)",
    path_hint=r"/messages",
    output_cap_fields=("max_tokens",),
    usage_maker="anthropic",
    usage_flavor=lambda reply: "default" if isinstance(reply.get("usage"), dict) else None,
    stream_envelope="message",
    stream_usage_events=(b"event: message_start", b"event: message_delta"),
    error_body=lambda _, code, message: {"type": "error", "error": {"type": code, "message": message}},
    credential=N8nCredential("Anthropic", "Base URL"),
    agent_route="/v1/messages",
)

GOOGLE = ProviderApi(
    name="google",
    free_reads=r"models(/.+)?|(files|batches)(/[^:]+)?",
    free_posts=r"models/[^/:]+:countTokens",
    metered=r"models/(?P<model>[^/:]+):(?P<route>generateContent|streamGenerateContent)",
    path_hint=r"^/v1beta|:",
    settings_field="generationConfig",
    output_cap_fields=("maxOutputTokens",),
    choices_field="candidateCount",
    usage_maker="google",
    usage_flavor=lambda reply: "default" if "usageMetadata" in reply else None,
    error_body=_google_error,
    credential=N8nCredential("Google Gemini", "Host"),
    agent_route="/v1beta/models/{model}:generateContent",
)

# Many providers speak more than one API, so a call or a reply is tried against each, in this order.
# Anthropic's usage has the least to know it by.
APIS = {api.name: api for api in (OPENAI, AZURE, GOOGLE, ANTHROPIC)}


class Provider(NamedTuple):
    """A company or server that the gate can forward to."""

    name: str
    url: str
    api: ProviderApi

    def n8n_base_url(self, gate_url: str) -> str:
        """The text to paste into n8n's credential. `gate_url` ends in a gate key."""
        return f"{gate_url}/{SUBJECT}/{self.name}{self.api.credential.url_ending}"


BUILT_IN_PROVIDERS = {
    provider.name: provider
    for provider in (
        Provider("openai", "https://api.openai.com", OPENAI),
        Provider("anthropic", "https://api.anthropic.com", ANTHROPIC),
        Provider("google", "https://generativelanguage.googleapis.com", GOOGLE),
        Provider("xai", "https://api.x.ai", OPENAI),
        Provider("openrouter", "https://openrouter.ai/api", OPENAI),
    )
}


def api_of_path(path: str) -> ProviderApi:
    """The API that a caller seems to speak, for when its call could not be routed."""
    hinted = (api for api in APIS.values() if api.path_hint and re.search(api.path_hint, path))
    return next(hinted, OPENAI)


def join_url(base: str, path: str) -> str:
    """A route under a base URL, which may be written with its version, as most providers' docs give it."""
    has_version_twice = base.endswith("/v1") and path.startswith("/v1/")
    return base + (path.removeprefix("/v1") if has_version_twice else path)
