"""The APIs that model providers speak, with one record for each.

The gate, launches, the Setup page and `runcap setup` read these, and name no API themselves.
"""

import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

from runcap.domain.usage import Work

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

    # A GET, HEAD or DELETE of the first kind costs nothing, and nor does any other method of the second.
    free_reads: str
    free_writes: str
    # The POSTs that runcap can price, by the work that they do. The group `model` may name the model.
    paid: Mapping[Work, str]
    # The free routes whose replies can show that a job has ended. The group `job` names it.
    polls: str | None = None
    # What a path of this API contains, for an error about a call that fits no route.
    path_hint: str | None = None

    error_body: Callable[[int, str, str], dict[str, Any]]  # from a status, a code and a message

    credential: N8nCredential
    agent_route: str  # that a Circus Agent posts to


def _google_error(status: int, code: str, message: str) -> dict[str, Any]:
    names = {400: "INVALID_ARGUMENT", 401: "UNAUTHENTICATED", 402: "FAILED_PRECONDITION"}
    return {"error": {"code": status, "message": message, "status": names.get(status, "UNKNOWN")}}


OPENAI = ProviderApi(
    name="openai",
    free_reads=(
        r"models(/.+)?|key|credits|generation|user/balance|(files|uploads|responses|conversations|batches"
        r"|vector_stores|containers|videos|assistants|threads|fine_tuning|skills|chat/completions)(/[^:]+)?"
    ),
    free_writes=(
        r"responses/input_tokens|(chat/)?moderations|(files|uploads|conversations|vector_stores|skills)"
        r"(/[^:]+)?|containers/[^/]+/files|assistants(/[^/]+)?|threads(/[^/]+(/messages(/[^/]+)?)?)?"
        r"|threads/[^/]+/runs/[^/]+/(cancel|submit_tool_outputs)|(responses|batches|fine_tuning/jobs)/[^/]+/cancel"
    ),
    paid={
        "text": r"(models/)?chat/completions|(fim/|agents/)?completions|responses(/compact)?|sonar"
        r"|threads(/[^/]+)?/runs",
        "embedding": r"(models/)?embeddings|rerank",
        "image": r"images/(generations|edits|variations)",
        "speech": r"audio/speech",
        "transcription": r"audio/(transcriptions|translations)",
        "video": r"videos(/generations)?",
        "pages": r"ocr",
        "container": r"containers",
        "search": r"search",
    },
    polls=r"(responses|videos|threads/[^/]+/runs)/(?P<job>[^/]+)(/cancel|/submit_tool_outputs)?",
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
    free_reads=r"models(/.+)?|(files|skills|messages/batches)(/[^:]+)?",
    free_writes=r"messages/count_tokens|files|skills(/[^:]+)?|messages/batches/[^/]+/cancel",
    paid={"text": r"messages|experimental/(generate|improve|templatize)_prompt"},
    path_hint=r"/messages|/experimental/",
    error_body=lambda _, code, message: {"type": "error", "error": {"type": code, "message": message}},
    credential=N8nCredential("Anthropic", "Base URL"),
    agent_route="/v1/messages",
)

_GEMINI_MODEL = r"models/(?P<model>[^/:]+)"
GOOGLE = ProviderApi(
    name="google",
    free_reads=r"models(/.+)?|(files|batches|cachedContents|fileSearchStores)(/[^:]+)?|files/[^/:]+:download",
    free_writes=(
        r"models/[^/:]+:countTokens|files|batches/[^/:]+:cancel"
        r"|fileSearchStores(/[^/:]+:(uploadToFileSearchStore|importFile))?"
    ),
    paid={
        "text": rf"{_GEMINI_MODEL}:(generateContent|streamGenerateContent)",
        "embedding": rf"{_GEMINI_MODEL}:(embedContent|batchEmbedContents)|cachedContents",
        "image": rf"{_GEMINI_MODEL}:predict",
        "video": rf"{_GEMINI_MODEL}:predictLongRunning",
    },
    polls=r"models/[^/:]+/operations/(?P<job>[^/]+)",
    path_hint=r"^(/upload)?/v1beta|:",
    error_body=_google_error,
    credential=N8nCredential("Google Gemini", "Host"),
    agent_route="/v1beta/models/{model}:generateContent",
)

# Any other paid API. It has no routes but those that `prices.services` names.
HTTP = replace(OPENAI, name="http", credential=N8nCredential("HTTP Request", "URL"))

MODEL_APIS = (OPENAI, GOOGLE, ANTHROPIC)
APIS = {api.name: api for api in (*MODEL_APIS, AZURE, HTTP)}
# Perplexity's chat route has no version before it.
_PERPLEXITY = replace(OPENAI, credential=N8nCredential("OpenAI", "Base URL"), agent_route="/chat/completions")


class Provider(NamedTuple):
    """A company or server that the gate can forward to."""

    name: str
    url: str
    api: ProviderApi
    always_reports_usage: bool = False  # in a stream too, without being asked
    is_free: bool = False

    def n8n_base_url(self, gate_url: str, subject: str = SUBJECT) -> str:
        """The text to paste into n8n's credential. `gate_url` ends in a gate key."""
        return f"{gate_url}/{subject}/{self.name}{self._url_ending}"

    @property
    def direct_base_url(self) -> str:
        """What n8n's credential holds to call it without the gate."""
        return self.url + self._url_ending

    @property
    def _url_ending(self) -> str:
        has_its_version = re.search(r"//[^/]+.*/v\d\w*(/|$)", self.url)
        return "" if has_its_version else self.api.credential.url_ending


BUILT_IN_PROVIDERS = {
    provider.name: provider
    for provider in (
        Provider("openai", "https://api.openai.com", OPENAI),
        Provider("anthropic", "https://api.anthropic.com", ANTHROPIC),
        Provider("google", "https://generativelanguage.googleapis.com", GOOGLE),
        Provider("xai", "https://api.x.ai", OPENAI),
        Provider("openrouter", "https://openrouter.ai/api", OPENAI),
        Provider("deepseek", "https://api.deepseek.com", OPENAI),
        Provider("groq", "https://api.groq.com/openai", OPENAI, always_reports_usage=True),
        Provider("mistral", "https://api.mistral.ai", OPENAI, always_reports_usage=True),
        Provider("perplexity", "https://api.perplexity.ai", _PERPLEXITY, always_reports_usage=True),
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
