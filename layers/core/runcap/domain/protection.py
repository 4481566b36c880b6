"""Judges each paid node that a workflow can reach. This is the one place that decides what is metered."""

from collections.abc import Iterable, Mapping
from typing import Literal, NamedTuple

from runcap.domain.config import Config
from runcap.domain.evidence import Evidence, credential_subject, edited_subject, subject_of
from runcap.domain.outline import RequestNode, WorkflowOutline
from runcap.domain.provider_apis import Provider, api_of_path
from runcap.domain.vendors import CREDENTIAL_KINDS

NodeVerdict = Literal["passes", "logs", "unproven", "not_connected", "cannot_route", "cannot_tell"]
_VERDICT_WORDS: dict[NodeVerdict, str] = {
    "passes": "passes the gate",
    "logs": "logs",
    "unproven": "connected, unproven",
    "not_connected": "not connected",
    "cannot_route": "cannot be routed",
    "cannot_tell": "cannot be told",
}
_CONNECT = "Run `runcap connect`."
_RUN_IT = "Run the workflow once. Its first call is the proof."
_OR_MARK_IT = "If it costs nothing, write `runcap: free` in the node's Notes."
# These speak OpenAI's API too.
_HAS_A_STAND_IN = {"Groq": "groq", "Mistral": "mistral", "Perplexity": "perplexity"}


class Judgement(NamedTuple):
    """Whether runcap learns what a node spends, why, and what would change that."""

    verdict: NodeVerdict
    reason: str
    fix: str | None = None


class PaidNode(NamedTuple):
    """A node that costs money, or may."""

    workflow: str
    node: RequestNode
    verdict: NodeVerdict
    reason: str
    fix: str | None

    @property
    def is_metered(self) -> bool:
        """Its spending counts against its run's limit."""
        return self.verdict in ("passes", "logs")

    @property
    def is_known_to_spend(self) -> bool:
        """False for a computed URL or for code that names no vendor."""
        return self.verdict != "cannot_tell" or self.node.vendor is not None

    @property
    def verdict_words(self) -> str:
        """Its verdict, as people read it."""
        return _VERDICT_WORDS[self.verdict]


def provider_at(config: Config, node: RequestNode) -> Provider | None:
    """The provider that the node's own URL leads to. Of several at one address, that with the node's API."""
    kind = CREDENTIAL_KINDS.get(node.credential_type or "")
    api, url = kind.api if kind else api_of_path(node.url.partition("//")[2].partition("/")[2]).name, node.url
    matching = (each for each in config.all_providers.values() if f"{url}/".startswith(f"{each.url}/"))
    return max(matching, key=lambda each: (len(each.url), each.api.name == api), default=None)


def family_of(workflow: str, outlines: Mapping[str, WorkflowOutline]) -> list[WorkflowOutline]:
    """The workflow, and then those that it calls at any depth."""
    return with_those_called([workflow], outlines)


def with_those_called(workflows: list[str], outlines: Mapping[str, WorkflowOutline]) -> list[WorkflowOutline]:
    """These workflows, and then those that they call at any depth."""
    family, met = [outlines[workflow] for workflow in workflows], set(workflows)
    for member in family:  # it grows as it is walked
        new = [child for child in member.children if child in outlines and child not in met]
        family += [outlines[child] for child in new]
        met.update(new)
    return family


class Analysis:
    """Some workflows, judged under one configuration and one body of evidence."""

    def __init__(
        self, outlines: Iterable[WorkflowOutline], config: Config, gate_url: str, evidence: Evidence
    ) -> None:
        self.outlines = {outline.id: outline for outline in outlines}
        self.config, self._gate_url, self._evidence = config, gate_url, evidence
        self._own: dict[str, list[PaidNode]] = {}

    def paid_nodes(self, workflow: str) -> list[PaidNode]:
        """Those of the workflow, and of the sub-workflows and tools that it calls."""
        return [node for member in family_of(workflow, self.outlines) for node in self.own_nodes(member.id)]

    def own_nodes(self, workflow: str) -> list[PaidNode]:
        """The paid nodes in the workflow itself."""
        if workflow not in self._own:
            outline = self.outlines[workflow]
            judged = [(node, self._judge(outline, node)) for node in outline.request_nodes]
            judged += [
                (RequestNode(None, call.node, "unknown"), _unseen_workflow(call.workflow))
                for call in outline.calls
                if call.workflow not in self.outlines
            ]
            self._own[workflow] = [PaidNode(workflow, node, *each) for node, each in judged if each]
        return self._own[workflow]

    def _judge(self, outline: WorkflowOutline, node: RequestNode) -> Judgement | None:
        """None for a node that costs nothing."""
        if node.route == "circus":
            return self._through_circus(outline, "It logs its own calls.")
        at_gate = self._at_gate(outline.id, node)
        if at_gate is None or at_gate.verdict == "passes" or node.logged_by is None:
            return at_gate
        reason = "The node after it logs it."
        return (
            self._through_circus(outline, reason) if node.logged_by == "circus" else Judgement("logs", reason)
        )

    def _through_circus(self, outline: WorkflowOutline, reason: str) -> Judgement:
        if all(self._evidence.holds(credential_subject(each), each) for each in outline.circus_credentials):
            return Judgement("logs", reason)
        return self._hidden_change(map(credential_subject, outline.circus_credentials)) or Judgement(
            "unproven", "Nothing shows yet that its Circus credential leads to runcap.", _RUN_IT
        )

    def _at_gate(self, workflow: str, node: RequestNode) -> Judgement | None:
        subject = subject_of(workflow, node)
        if self._evidence.holds(subject, node.deciding_credential):
            whose = "Its credential's" if node.route == "credential" else "Its"
            return Judgement("passes", f"{whose} calls have been seen at the gate.")
        if node.route == "url":
            return self._by_its_url(node)
        if node.route == "fixed":
            return _fixed(node)
        if node.route == "unknown":
            fix = _RUN_IT if subject else f"Send its requests through the gate, or log them. {_OR_MARK_IT}"
            return Judgement("cannot_tell", node.doubt, fix)
        return self._hidden_change([subject]) or self._by_its_credential(node)

    def _hidden_change(self, subjects: Iterable[str | None]) -> Judgement | None:
        if self._evidence.credentials is None and any(each in self._evidence.proven_at for each in subjects):
            reason = "Its credential has reached runcap, but n8n does not show whether it has changed since."
            return Judgement("cannot_tell", reason, "Give runcap's n8n key the scope credential:list.")
        return None

    def _by_its_credential(self, node: RequestNode) -> Judgement:
        if node.credential is None:
            return Judgement("not_connected", "It has no credential of your own.", f"Give it one. {_CONNECT}")
        if self._evidence.holds(edited_subject(node.credential), node.credential):
            return Judgement(
                "unproven", "Its credential has the gate's URL, and n8n cannot test it.", _RUN_IT
            )
        if credential_subject(node.credential) in self._evidence.proven_at:
            reason = "Its credential has changed since it was last seen at the gate."
            return Judgement(
                "not_connected", reason, f"If its URL is as it was, run it once. If not: {_CONNECT}"
            )
        if CREDENTIAL_KINDS[node.credential_type or ""].fixed_provider:
            fix = "On a self-hosted n8n, add the setting that `runcap connect` prints, and run it once."
            return Judgement("not_connected", "n8n hides its credential's URL.", fix)
        return Judgement("not_connected", "Its credential has not been seen at the gate.", _CONNECT)

    def _by_its_url(self, node: RequestNode) -> Judgement | None:
        if self._gate_url and node.url.startswith(f"{self._gate_url}/"):
            return Judgement("passes", "Its URL is the gate's.")
        if "$execution.id" in node.url and (node.host is None or "rcg_" in node.url):
            return Judgement(
                "unproven", "Its URL looks like the gate's, and no call has come by it.", _RUN_IT
            )
        if node.host is None:
            return Judgement("cannot_tell", "Its URL is computed.", f"Write out its host. {_OR_MARK_IT}")
        provider = provider_at(self.config, node)
        if provider:
            direct = Judgement("not_connected", f"It calls {provider.name} directly.", _CONNECT)
            return None if provider.is_free else direct
        if node.vendor is None:
            return None
        api = "" if node.vendor.sells_models else ", with `api: http` and a price"
        fix = f"Add {node.host} under `providers` in runcap.yaml{api}. {_CONNECT}"
        return Judgement("not_connected", f"It calls {node.vendor.name} directly, at {node.host}.", fix)


def _fixed(node: RequestNode) -> Judgement:
    assert node.vendor
    fix = "Use an HTTP Request node in its place, through the gate. Or log each call in the node after it."
    if node.is_chat_model:
        provider = _HAS_A_STAND_IN.get(node.vendor.name)
        with_a_key = f"an OpenAI credential that has its key, connected to {provider}"
        where = with_a_key if provider else "its provider's OpenAI-compatible API under `providers`"
        fix = f"Use the OpenAI Chat Model in its place, with {where}."
    return Judgement("cannot_route", f"It calls {node.vendor.name}, and takes no URL.", fix)


def _unseen_workflow(workflow: str) -> Judgement:
    reason = (
        f"It runs workflow {workflow:.64}, which is not in n8n, is archived, or is hidden from runcap's key."
    )
    return Judgement("cannot_tell", reason, "Correct the node, or share that workflow with the key's user.")
