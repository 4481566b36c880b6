"""What `connect` would change, and what that would cap. Nothing here changes anything."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping
from itertools import islice
from typing import Literal, NamedTuple

from pydantic import BaseModel

from runcap.domain.config import Config
from runcap.domain.evidence import Evidence, credential_subject, edited_subject
from runcap.domain.outline import Need, RequestNode, WorkflowOutline
from runcap.domain.protection import Analysis, provider_at
from runcap.domain.provider_apis import Provider
from runcap.domain.text import nearest
from runcap.domain.vendors import CREDENTIAL_KINDS
from runcap.domain.workflow_status import statuses_in
from runcap.errors import Invalid, NotFound
from runcap.n8n.replies import Credential
from runcap.web.views.connections import Connections
from runcap.web.views.workflows import PaidNodeView
from runcap_cli.connect import urls
from runcap_cli.connect.record import Record

WORKFLOWS_SEARCHED = 20  # for an execution that shows a credential's URL
State = Literal["planned", "connected", "unproven", "left", "failed"]
_TOO_LARGE = "On AWS the gate takes files of up to about 4 MB. A larger one would fail in: {}."
_EMPTY_VECTORS = (
    "On AWS, a call that Lambda itself turns away (429 or 413) makes n8n's Gemini embeddings store empty"
    " vectors, with no error."
)
_HIDDEN = (
    "The stack's n8n key cannot see {}, so the gate would refuse its calls. Share it with that key's user."
)


class Findings(NamedTuple):
    """What n8n and the stack have said."""

    outlines: list[WorkflowOutline]
    credentials: list[Credential]
    seen_by_stack: set[str]  # workflows
    config: Config
    stack: Connections
    record: Record


class CredentialPlan(BaseModel):
    """A credential whose URL n8n lets a user set."""

    id: str
    name: str
    type: str
    workflows: list[str]
    provider: str | None = None
    state: State = "left"
    reason: str = ""
    # What the user has yet to say for it to be connected.
    needs: Literal["provider", "embeddings"] | None = None
    warnings: list[str] = []


class NodePlan(BaseModel):
    """A node with a provider's URL of its own."""

    workflow_id: str
    workflow_name: str
    name: str
    provider: str
    publishes: bool
    state: State = "planned"
    reason: str = ""
    warnings: list[str] = []


class Outlook(BaseModel):
    """How a workflow that spends stands, once the plan is carried out."""

    id: str
    name: str
    capped: bool
    reason: str | None
    fix: str | None
    unmetered_nodes: list[PaidNodeView]


class Planner:
    """Makes the plan from what is known, and again as the user says more."""

    def __init__(self, findings: Findings, urls_called: Callable[[Credential, str], Iterator[str]]) -> None:
        self.findings, self._urls_called = findings, urls_called
        self.credentials = {each.id: each for each in findings.credentials if each.type in CREDENTIAL_KINDS}
        self._evidence = Evidence(
            findings.stack.evidence, {id_: c.changed_at for id_, c in self.credentials.items()}
        )
        self._analysis = Analysis(findings.outlines, findings.config, findings.stack.gate_url, self._evidence)
        self._users: dict[str | None, list[tuple[WorkflowOutline, RequestNode]]] = defaultdict(list)
        for outline in sorted(findings.outlines, key=lambda each: not each.active):
            for node in outline.request_nodes:
                self._users[node.deciding_credential].append((outline, node))
        self._last_urls: dict[str, str | None] = {}

    def has_need(self, credential: str, need: Need) -> bool:
        """Whether one of the nodes that use the credential has it."""
        return any(need in node.needs for _, node in self._users[credential])

    def providers_for(self, credential: str) -> dict[str, Provider]:
        """Those that it could lead to."""
        return urls.providers_for(CREDENTIAL_KINDS[self.credentials[credential].type], self.findings.config)

    @property
    def needs_setting(self) -> bool:
        """n8n has a credential that only its own setting can route, and that has not come to the gate."""
        hidden = (id_ for id_, each in self.credentials.items() if CREDENTIAL_KINDS[each.type].fixed_provider)
        return any(not self._evidence.holds(credential_subject(id_), id_) for id_ in hidden)

    def check_words(self, words: Mapping[str, str]) -> None:
        """Refuse the user's word on a credential's provider where it cannot be right."""
        for id_, provider in words.items():
            if id_ not in self.credentials:
                known = {
                    text: f'"{c.name}", whose id is {c.id}'
                    for c in self.credentials.values()
                    for text in c[:2]
                }
                raise NotFound(f"n8n has no model credential with the id {id_}.{nearest(id_, known)}")
            credential, fitting = self.credentials[id_], self.providers_for(id_)
            if CREDENTIAL_KINDS[credential.type].fixed_provider:
                raise Invalid(f'n8n hides the URL of "{credential.name}". The plan has a setting for it.')
            if provider not in fitting:
                choices = ", ".join(fitting) or "none yet. Add one under `providers` in runcap.yaml"
                raise Invalid(f'"{credential.name}" cannot call {provider}. Its providers are: {choices}.')
            shown = self._providers_shown(credential)
            if shown and provider not in shown:
                raise Invalid(f'"{credential.name}" last called {shown[0]}, and not {provider}.')

    def plan_credentials(self, words: Mapping[str, str], accepted: set[str]) -> list[CredentialPlan]:
        """`words` has the providers that the user named. `accepted` credentials have had their own yes."""
        settable = (
            each for each in self.credentials.values() if not CREDENTIAL_KINDS[each.type].fixed_provider
        )
        return [
            self._plan_credential(each, words.get(each.id), is_accepted=each.id in accepted)
            for each in sorted(settable, key=lambda each: (each.name.casefold(), each.id))
        ]

    def _plan_credential(
        self, credential: Credential, word: str | None, *, is_accepted: bool
    ) -> CredentialPlan:
        id_, users = credential.id, self._users[credential.id]
        workflows = {outline.id: outline for outline, _ in users}
        plan = CredentialPlan(id=id_, name=credential.name, type=credential.type, workflows=list(workflows))
        earlier = self.findings.record.credentials.get(id_)
        was_cut_off = earlier and earlier.changed_at is None and not earlier.is_edited_since(credential)
        if not was_cut_off and (earlier is None or word in (None, earlier.provider)):
            for subject, state in ((credential_subject, "connected"), (edited_subject, "unproven")):
                if self._evidence.holds(subject(id_), id_):
                    return plan.model_copy(update={"state": state, "provider": earlier and earlier.provider})
        hidden = [
            f'"{each.name}"' for each in workflows.values() if each.id not in self.findings.seen_by_stack
        ]
        if hidden:
            return plan.model_copy(update={"reason": _HIDDEN.format(hidden[0])})
        is_still_ours = earlier and not earlier.is_edited_since(credential)
        plan.provider, plan.reason = self._provider_of(
            credential, word or (earlier.provider if earlier and is_still_ours else None)
        )
        if plan.provider is None:
            plan.needs = "provider"
        elif self.findings.stack.on_aws and self.has_need(id_, "gemini_embeddings") and not is_accepted:
            plan.needs = "embeddings"
            plan.reason = (
                f"{_EMPTY_VECTORS} To connect it all the same, pass `--accept-empty-embeddings {id_}`."
            )
        else:
            plan.state = "planned"
            plan.warnings = self._too_large(
                [f'{node.name} of "{o.name}"' for o, node in users if "uploads" in node.needs]
            )
        return plan

    def _provider_of(self, credential: Credential, word: str | None) -> tuple[str | None, str]:
        """Its provider, and the grounds for that. A wrong guess would send its key to another company."""
        if word in self.providers_for(credential.id):
            return word, "On your word."
        shown, last_url = self._providers_shown(credential), self._last_url(credential)
        if len(shown) == 1:
            return shown[0], f"Its last execution called {last_url}."
        say_it = f"pass `--credential {credential.id}=PROVIDER`"
        if last_url and "/rcg_" not in last_url:
            where = urls.without_secrets(last_url)
            return None, f"Its last execution called {where}. Add that under `providers`, or {say_it}."
        if credential.id in self.findings.record.credentials:
            return (
                None,
                f"It was edited after it was connected. Run a workflow to prove it again, or {say_it}.",
            )
        return None, f"n8n does not show its URL. To say which provider it calls, {say_it}."

    def _last_url(self, credential: Credential) -> str | None:
        if credential.id not in self._last_urls:
            with_saved_urls = dict.fromkeys(
                o.id for o, node in self._users[credential.id] if node.is_chat_model
            )
            searched = islice(with_saved_urls, WORKFLOWS_SEARCHED)
            found = (url for workflow in searched for url in self._urls_called(credential, workflow))
            self._last_urls[credential.id] = next(found, None)
        return self._last_urls[credential.id]

    def _providers_shown(self, credential: Credential) -> list[str]:
        url = (self._last_url(credential) or "").rstrip("/")
        return [
            name for name, each in self.providers_for(credential.id).items() if each.direct_base_url == url
        ]

    def _too_large(self, nodes: list[str]) -> list[str]:
        return [_TOO_LARGE.format(", ".join(nodes))] if nodes and self.findings.stack.on_aws else []

    def plan_nodes(self) -> list[NodePlan]:
        """Each node that calls a configured provider by a URL of its own."""
        plans = []
        for outline in self.findings.outlines:
            for node in (
                each.node for each in self._analysis.own_nodes(outline.id) if each.verdict == "not_connected"
            ):
                provider = provider_at(self.findings.config, node) if node.route == "url" else None
                if provider:
                    plans.append(self._plan_node(outline, node, provider))
        return plans

    def _plan_node(self, outline: WorkflowOutline, node: RequestNode, provider: Provider) -> NodePlan:
        reason = ""
        if outline.id not in self.findings.seen_by_stack:
            reason = _HIDDEN.format("this workflow")
        elif outline.has_unpublished_changes:
            reason = "The workflow's draft differs from its published version. Publish or discard the draft."
        elif urls.would_be_refused(node, provider, self.findings.config):
            reason = "Its route has no price, so the gate would refuse it. Add one under `prices.services`."
        return NodePlan(
            workflow_id=outline.id,
            workflow_name=outline.name,
            name=node.name,
            provider=provider.name,
            publishes=outline.active,
            state="left" if reason else "planned",
            reason=reason,
            warnings=self._too_large([node.name] if "uploads" in node.needs else []),
        )

    def outlooks(self, credentials: list[CredentialPlan], nodes: list[NodePlan]) -> list[Outlook]:
        """Each workflow that spends, as it stands with these changes made."""
        gate_url = self.findings.stack.gate_url
        routed = frozenset(
            credential_subject(each.id) for each in credentials if each.state not in ("left", "failed")
        )
        rewritten = {(each.workflow_id, each.name) for each in nodes if each.state not in ("left", "failed")}
        left = {(each.workflow_id, each.name): each.reason for each in nodes}

        def after(outline: WorkflowOutline) -> WorkflowOutline:
            return outline._replace(
                request_nodes=[
                    node._replace(url=f"{gate_url}/") if (outline.id, node.name) in rewritten else node
                    for node in outline.request_nodes
                ]
            )

        left |= {("", each.id): f'"{each.name}": {each.reason}' for each in credentials}
        evidence = self._evidence._replace(seen=routed)
        analysis = Analysis(map(after, self.findings.outlines), self.findings.config, gate_url, evidence)
        outlooks = []
        for status in (each for each in statuses_in(analysis, {}).values() if each.spends):
            unmetered = [PaidNodeView.of(each) for each in status.unmetered_nodes]
            for view, paid in zip(unmetered, status.unmetered_nodes, strict=True):
                # "Run `runcap connect`" is no help here.
                by_credential = left.get(("", paid.node.deciding_credential or ""))
                view.fix = left.get((paid.workflow, paid.node.name)) or by_credential or view.fix
            reason, fix = (None, None) if status.is_protected_in_cost else status.exposure
            outlooks.append(
                Outlook(
                    id=status.outline.id,
                    name=status.outline.name,
                    capped=status.is_protected_in_cost,
                    reason=reason and f"It {reason}.",
                    fix=None if unmetered and status.has_cost_limit and not status.is_observed else fix,
                    unmetered_nodes=unmetered,
                )
            )
        return outlooks
