"""What shows that a node's calls reach runcap. It is kept by credential id and node id, and lapses with them.

A run's steps leave marks on its tally that say where they came from. Those prove a **subject**: a
credential, or one node as it is defined.
"""

from collections import defaultdict
from collections.abc import Mapping
from types import MappingProxyType
from typing import NamedTuple

from runcap.domain.outline import RequestNode, WorkflowOutline
from runcap.domain.steps import source_mark
from runcap.domain.text import digest
from runcap.domain.vendors import CREDENTIAL_KINDS


class Evidence(NamedTuple):
    """Times are by n8n's clock."""

    proven_at: Mapping[str, int] = MappingProxyType({})  # by subject
    # When each credential was last changed. None if n8n does not show its credentials to runcap.
    credentials: Mapping[str, int] | None = None
    seen: frozenset[str] = frozenset()  # the subjects that the run in question has itself proven

    def holds(self, subject: str | None, credential: str | None) -> bool:
        """Whether the subject was proven after the last change to its credential, if it has one."""
        if subject in self.seen:
            return True
        if subject is None or subject not in self.proven_at:
            return False
        if credential is None:
            return True
        changed_at = (self.credentials or {}).get(credential)
        return changed_at is not None and changed_at <= self.proven_at[subject]


def credential_subject(credential: str) -> str:
    """The subject that every node with this credential shares."""
    return f"credential:{credential}"


def edited_subject(credential: str) -> str:
    """The subject that says only that `runcap connect` gave the credential the gate's URL."""
    return f"edited:{credential}"


def subject_of(workflow: str, node: RequestNode) -> str | None:
    """What a call from this node at the gate proves. None if the next call could go elsewhere."""
    if node.route == "credential":
        return credential_subject(node.credential) if node.credential else None
    has_the_gates_subject = node.route == "url" and "$execution.id" in node.url
    may_use_its_credentials_url = node.route == "unknown" and node.credential_type in CREDENTIAL_KINDS
    if node.id and (has_the_gates_subject or (may_use_its_credentials_url and not node.url)):
        return f"node:{digest(f'{workflow}~{node.id}~{node.fingerprint}')}"
    return None


def proving_marks(outline: WorkflowOutline) -> dict[str, set[str]]:
    """For each subject in the workflow, the marks of which any one proves it."""
    marks: dict[str, set[str]] = defaultdict(set)
    for node in outline.request_nodes:
        subject = subject_of(outline.id, node)
        if subject and node.id:
            marks[subject].add(source_mark(outline.id, node.id))
    # The plain subject names no node. It proves something only where just one source could have called.
    for api in ("openai", "anthropic", "google", "http"):
        sources = {subject_of(outline.id, node) for node in outline.request_nodes if _may_speak(node, api)}
        only = sources.pop() if len(sources) == 1 else None
        if only:
            marks[only].add(source_mark(outline.id, api))
    return marks


def _may_speak(node: RequestNode, api: str) -> bool:
    """Whether a call in this API could come to the gate from this node."""
    if node.route == "credential":
        spoken = CREDENTIAL_KINDS[node.credential_type or ""].api
        return api == ("openai" if spoken == "azure" else spoken)
    return node.route == "unknown" or (node.route == "url" and (node.host is None or "rcg_" in node.url))
