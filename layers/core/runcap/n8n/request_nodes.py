"""Finds the nodes that may make a paid request: by their type, their credential's type, and their URL."""

import json
import re
from typing import Any

from runcap.domain.fields import Json, number_at, text_at, value_at
from runcap.domain.outline import Need, RequestNode
from runcap.domain.text import clip, digest
from runcap.domain.vendors import CREDENTIAL_KINDS, OTHER_MODELS, Vendor, vendor_at, vendor_named

_AI, _BASE = "@n8n/n8n-nodes-langchain", "n8n-nodes-base"
_URL_FIELDS = {
    f"{_BASE}.httpRequest": "url",
    f"{_BASE}.httpRequestTool": "url",
    f"{_AI}.toolHttpRequest": "url",
    f"{_BASE}.graphql": "endpoint",
    f"{_BASE}.graphqlTool": "endpoint",
}
_RUNS_CODE = re.compile(
    rf"{_BASE}\.(code|function|functionItem|aiTransform|executeCommand|ssh)(Tool)?|{_AI}\.(code|toolCode)"
)
_MAKES_REQUESTS = re.compile(
    r"helpers\W+(httpRequest|request)|\.httpRequest|\b(py)?fetch\s*\(|\baxios\b|XMLHttpRequest|\$http\b"
    r"|\b(require|import)\s*\(\W{0,3}(node:)?(https?|net|child_process|undici|got|request|node-fetch|openai"
    r"|@anthropic|@google|@langchain/(?!core))|\b(import|from) (requests|urllib|httpx|http|aiohttp|openai"
    r"|anthropic)\b|\b(curl|wget) "
)
# n8n's own nodes that call a model, each named after its vendor. The group is that name.
_MODEL_NODE = re.compile(rf"{_AI}\.(?:lmChat|lm|embeddings|reranker)(\w+)")
_SERVER_OF_ONES_OWN = re.compile(r"Ollama|Lemonade|OracleDb")
# The nodes that take their URL from their credential, by its usual type.
_TAKES_ITS_CREDENTIALS_URL = {
    "OpenAI": "openAiApi",
    "Azure OpenAI": "azureOpenAiApi",
    "Anthropic": "anthropicApi",
    "Gemini": "googlePalmApi",
    "NVIDIA": "nvidiaApi",
    "Vercel AI Gateway": "vercelAiGatewayApi",
    "OpenRouter": "openRouterApi",
    "DeepSeek": "deepSeekApi",
    "xAI": "xAiApi",
}
# A Base URL option wins over the credential's URL, in these nodes' versions before the one given.
_HAS_BASE_URL_BEFORE = {"lmChatOpenAi": 1.1, "embeddingsOpenAi": 1.2, "openAi": 1.8}
_NEVER_READS_ITS_CREDENTIALS_URL = ("lmOpenAi", "openAiAssistant")
_OPENAIS_OWN_URL = "https://api.openai.com/v1"
EXPRESSION = re.compile(r"\{\{.*?\}\}|\{\w+\}", re.DOTALL)  # the second is a tool's placeholder
_COMPUTED = "\x00"
_MARKED_FREE = re.compile(r"runcap\s*:\s*free\b", re.IGNORECASE)


def request_node(node: Json) -> RequestNode | None:
    """None for a node that makes no request that could be paid for."""
    kind = str(node.get("type"))
    if kind.endswith("Trigger") or _MARKED_FREE.search(str(node.get("notes"))):
        return None
    if kind in _URL_FIELDS:
        return _http_request(node, _URL_FIELDS[kind])
    if _RUNS_CODE.fullmatch(kind):
        return _code(node)
    if kind.endswith(".circusAgent"):
        return _described(node, OTHER_MODELS, route="circus")
    return _vendors_node(node, kind)


def unknown_node(node: Json, doubt: str, vendor: Vendor | None = None) -> RequestNode | None:
    """A node whose requests its definition does not show. None if its notes say that they are free."""
    is_free = _MARKED_FREE.search(str(node.get("notes")))
    return None if is_free else _described(node, vendor, route="unknown", doubt=doubt)


def literal(parameter: Any) -> str | None:
    """A parameter's text, unless it is computed."""
    value = parameter.get("value") if isinstance(parameter, dict) else parameter
    is_computed = isinstance(value, str) and value.startswith("=") and "{{" in value
    return None if is_computed or not isinstance(value, str) else value.removeprefix("=").strip() or None


def _described(node: Json, vendor: Vendor | None, **fields: Any) -> RequestNode:
    credential_type, credential = _paid_credential(node)
    deciding = (node.get("type"), node.get("typeVersion"), credential, fields.get("url"), fields.get("doubt"))
    fields.setdefault("credential_type", credential_type)
    return RequestNode(
        id=text_at(node, "id"),
        name=clip(str(node.get("name")), 120),
        vendor=vendor,
        credential=credential,
        fingerprint=digest(repr(deciding)),
        **fields,
    )


def _paid_credential(node: Json) -> tuple[str | None, str | None]:
    """The type and id of the credential with which the node pays a vendor."""
    credentials = node.get("credentials")
    kinds = [kind for kind in credentials if vendor_named(kind)] if isinstance(credentials, dict) else []
    # n8n keeps the credentials that a node had before its way of signing in was changed.
    chosen = text_at(node, "parameters.nodeCredentialType", "parameters.authentication")
    kind = chosen if chosen in kinds else next(iter(kinds), None)
    credential_id = value_at(credentials, f"{kind}.id")
    return kind, str(credential_id) if credential_id else None


def _http_request(node: Json, field: str) -> RequestNode | None:
    url = text_at(node, f"parameters.{field}")
    if not url or "/api/machine/" in url:
        return None
    signs_in_as = _paid_credential(node)[0] or ""
    if value_at(node, "parameters.authentication") == "genericCredentialType":
        signs_in_as = ""
    found = _with_url(node, vendor_named(signs_in_as), field, url)
    if value_at(node, "parameters.options.pagination.pagination.paginationMode") == "responseContainsNextURL":
        return unknown_node(node, "It follows URLs that its replies give.", found.vendor)
    sends_files = text_at(node, "parameters.contentType") in ("binaryData", "multipart-form-data")
    method = literal(value_at(node, "parameters.method", "parameters.requestMethod") or "GET")
    return found._replace(method=method or "", needs=frozenset({"uploads"} if sends_files else ()))


def _with_url(node: Json, vendor: Vendor | None, field: str, url: str) -> RequestNode:
    text = url.removeprefix("=").strip()
    host = _host(EXPRESSION.sub(_COMPUTED, text))
    vendor = (vendor_at(host) if host else _vendor_mentioned(text)) or vendor
    without_query = re.sub(r"(\{\{.*?\}\})|\?.*", lambda found: found[1] or "", text, flags=re.DOTALL)
    return _described(node, vendor, route="url", url=without_query, url_field=field, host=host)


def _host(url: str) -> str | None:
    """The host, or the domain that a computed one is under. None if even that is computed."""
    authority = re.split(r"[/?#]", re.sub(r"(?i)^https?://", "", url), maxsplit=1)[0]
    host = re.sub(r"^.*@|:[^:\]]*$", "", authority).lower()
    if _COMPUTED not in host:
        return host
    # `api.example.com{{ path }}`, and `{{ tenant }}.example.com`
    known = re.fullmatch(
        rf"([\w.-]+\.[a-z]{{2,}}){_COMPUTED}|.*{_COMPUTED}[\w-]*\.([\w.-]+\.[a-z]{{2,}})", host
    )
    return (known[1] or known[2]) if known else None


def _vendor_mentioned(text: str) -> Vendor | None:
    return next(filter(None, (vendor_at(host) for host in re.findall(r"https?://([\w.-]+)", text))), None)


def _code(node: Json) -> RequestNode | None:
    # As JSON, a line break would run into the word after it.
    code = json.dumps(node.get("parameters")).replace("\\n", " ")
    if not _MAKES_REQUESTS.search(code):
        return None
    return unknown_node(node, "Its code makes requests.", _vendor_mentioned(code))


def _vendors_node(node: Json, kind: str) -> RequestNode | None:
    package, _, name = kind.rpartition(".")
    model_node = _MODEL_NODE.fullmatch(kind)
    if model_node and _SERVER_OF_ONES_OWN.match(model_node[1]):
        return None
    by_type = vendor_named(model_node[1] if model_node else name.removeprefix("tool"))
    credential_type = _paid_credential(node)[0]
    vendor = by_type or vendor_named(credential_type or "") or (OTHER_MODELS if model_node else None)
    if vendor is None:
        return None
    usual_type = _TAKES_ITS_CREDENTIALS_URL.get(vendor.name)
    if usual_type and by_type and package in (_AI, _BASE):
        known_type = credential_type if credential_type in CREDENTIAL_KINDS else usual_type
        return _model_node(node, name.removesuffix("Tool"), vendor, known_type)
    if credential_type in CREDENTIAL_KINDS:
        return unknown_node(node, "runcap does not know whether it uses its credential's URL.", vendor)
    return _described(node, vendor, route="fixed", is_chat_model=name.startswith("lm"))


def _model_node(node: Json, name: str, vendor: Vendor, credential_type: str) -> RequestNode:
    base_url = text_at(node, "parameters.options.baseURL")
    version = number_at(node, "typeVersion") or 1
    if name in _NEVER_READS_ITS_CREDENTIALS_URL:
        found = _with_url(node, vendor, "options.baseURL", base_url or _OPENAIS_OWN_URL)
    elif base_url and version < _HAS_BASE_URL_BEFORE.get(name, 0):
        found = _with_url(node, vendor, "options.baseURL", base_url)
    else:
        found = _described(node, vendor, route="credential", credential_type=credential_type)
    model = value_at(node, "parameters.model", "parameters.modelName", "parameters.modelId")
    return found._replace(model=literal(model), needs=_needs(node, name), is_chat_model=name.startswith("lm"))


def _needs(node: Json, name: str) -> frozenset[Need]:
    operation = text_at(node, "parameters.operation") or ""
    has_attachments = name == "anthropic" and value_at(node, "parameters.addAttachments") is True
    found: dict[Need, bool] = {
        "uploads": has_attachments or operation.startswith(("upload", "analyze", "trans", "edit")),
        "gemini_embeddings": name == "embeddingsGoogleGemini",
        "anthropic_attachments": has_attachments,
    }
    return frozenset(need for need, has_it in found.items() if has_it)
