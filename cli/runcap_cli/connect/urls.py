"""What a credential or a node holds, to reach a provider directly or through the gate."""

import re
from copy import deepcopy

from runcap.domain.config import Config
from runcap.domain.fields import Json, text_at
from runcap.domain.outline import RequestNode
from runcap.domain.provider_apis import SUBJECT, Provider
from runcap.domain.text import digest, redact
from runcap.domain.vendors import CredentialKind
from runcap.errors import Invalid
from runcap.n8n.request_nodes import EXPRESSION
from runcap.providers.routes import ProviderRequest, classify
from runcap_cli.connect.record import UrlChange

PLAIN_SUBJECT = "{{ $execution.id }}"


def providers_for(kind: CredentialKind, config: Config) -> dict[str, Provider]:
    """Those that such a credential could lead to."""
    return {name: each for name, each in config.all_providers.items() if each.api.name == kind.api}


def direct_fields(kind: CredentialKind, provider: Provider) -> dict[str, str]:
    """A credential's fields, for it to call the provider itself."""
    return _fields(kind, provider, provider.direct_base_url)


def gate_fields(kind: CredentialKind, provider: Provider, gate_url: str, subject: str) -> dict[str, str]:
    """A credential's fields, for it to call the gate. `=` makes them expressions."""
    return _fields(kind, provider, "=" + provider.n8n_base_url(gate_url, subject))


def _fields(kind: CredentialKind, provider: Provider, base_url: str) -> dict[str, str]:
    if kind.api != "azure":
        return {kind.url_field: base_url}
    # An Azure credential reads one of these two, and n8n does not show which.
    return {
        kind.url_field: base_url,
        "foundryEndpoint": base_url + "/openai/v1" * (not provider.url.endswith("/v1")),
    }


def would_be_refused(node: RequestNode, provider: Provider, config: Config) -> bool:
    """Whether the node calls a route that has no price, which the gate refuses under a limit."""

    def passes(path: str) -> bool:
        request = ProviderRequest(node.method or "POST", path or "/", "", {}, b"{}")
        try:
            return classify(provider, request, config.prices.services).kind != "unpriceable"
        except Invalid:
            return False

    path = node.url.removeprefix(provider.url)
    is_only_a_base_url = node.url_field == "options.baseURL"
    return not is_only_a_base_url and not any(passes(EXPRESSION.sub(x, path)) for x in ("x", "models/x"))


def through_gate(
    definition: Json, node: RequestNode, provider: Provider, gate_url: str
) -> tuple[Json, UrlChange]:
    """The node's definition with the gate's URL in place of the provider's, and how to undo that."""
    old = text_at(definition, f"parameters.{node.url_field}")
    old_start, _, rest = (old or node.url).partition(provider.url)
    new_start = f"={gate_url}/{SUBJECT}/{provider.name}"
    change = UrlChange(
        field=node.url_field,
        old_start=old and old_start + provider.url,
        new_start_length=len(new_start),
        new_digest=digest(new_start + rest),
    )
    return _with_parameter(definition, node.url_field, new_start + rest), change


def restored(definition: Json, changes: list[UrlChange]) -> Json:
    """The node's definition as it was before, if its URL is still just what `connect` wrote."""
    for change in changes:
        url = text_at(definition, f"parameters.{change.field}") or ""
        if digest(url) == change.new_digest:
            old = change.old_start and change.old_start + url[change.new_start_length :]
            return _with_parameter(definition, change.field, old)
    return definition


def _with_parameter(definition: Json, field: str, value: str | None) -> Json:
    changed = deepcopy(definition)
    *outer, name = field.split(".")
    place = changed["parameters"]
    for part in outer:
        place = place.setdefault(part, {})
    if value is None:
        del place[name]
    else:
        place[name] = value
    return changed


def without_secrets(url: str) -> str:
    """A URL from n8n's data, fit to show."""
    return redact(re.sub(r"(?<=//)[^/]*@|\?.*", "", url))
