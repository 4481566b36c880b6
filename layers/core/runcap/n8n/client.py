"""n8n's public API. An answer is live, ended or gone; anything else raises `N8nUnknown`."""

import copy
from collections.abc import Iterable, Iterator
from itertools import islice, takewhile
from typing import Any, Self
from urllib.parse import quote

import httpx

from runcap.domain.executions import ExecutionSnapshot, LingeringNode, Origin
from runcap.domain.n8n_traits import TOO_OLD, Age
from runcap.domain.outline import WorkflowLabels, WorkflowOutline, bare_webhook_path
from runcap.domain.text import clip
from runcap.domain.units import SECOND
from runcap.errors import N8nUnknown, N8nUnreachable
from runcap.n8n import replies
from runcap.n8n.connection import Connection
from runcap.n8n.nodes import lingering_nodes
from runcap.n8n.replies import NOT_THE_API, Credential, body_of, is_not_found
from runcap.n8n.workflows import labels_of, outline_of

TIMEOUT = 5 * SECOND
# A webhook call hangs while n8n has the execution queued, and it runs whether or not we wait.
WEBHOOK_TIMEOUT = 2 * SECOND
PAGE_SIZE = 250
SHORT_PAGE_SIZE = 100  # where the first page is nearly always enough
MAX_PAGES = 400
# No execution has this id, so a call on it shows a scope or a route, and does nothing.
_NOBODY = "2147483647"
_SCOPE_PROBES = {
    "execution:list": ("GET", "/executions?limit=1"),
    "execution:read": ("GET", f"/executions/{_NOBODY}"),
    "execution:stop": ("POST", f"/executions/{_NOBODY}/stop"),
    "workflow:list": ("GET", "/workflows?limit=1"),
    "workflow:read": ("GET", f"/workflows/{_NOBODY}"),
}


class _FilterRefused(N8nUnknown):
    """An older n8n does not know the status that it was asked to list."""


class N8n:
    """One n8n, as its API key shows it."""

    def __init__(self, connection: Connection) -> None:
        self.connection = connection
        self._time_left: int | None = None
        self._timeout = TIMEOUT

    def within(self, span: int, *, each: int = TIMEOUT) -> Self:
        """A client whose calls, added up, take no longer than `span`, and none longer than `each`."""
        hurried = copy.copy(self)
        hurried._time_left, hurried._timeout = span, each
        return hurried

    def afresh(self, most: int) -> Self:
        """A client with time for one more call, of at most `most`, however much this one has used."""
        return self.within(min(self._timeout, most), each=most)

    def find(self, execution_id: str) -> ExecutionSnapshot | None:
        """The execution. None for n8n's own 404, which alone proves nothing: see `read`."""
        row = self._execution(execution_id)
        return None if row is None else self._snapshot(row)

    def read(self, execution_id: str, workflow: str) -> ExecutionSnapshot:
        """n8n's answer about an execution, which is `gone` only when its workflow can be seen."""
        snapshot = self.find(execution_id)
        if snapshot:
            return snapshot
        # n8n also says 404 of a running execution that the key may not see. Its workflow then gives 403.
        self.workflow(workflow)
        # Access may have been given back between the two.
        return self.find(execution_id) or ExecutionSnapshot(execution_id, "gone", workflow)

    def origin(self, execution_id: str) -> Origin | None:
        """The execution's parent and launch, from its data. None for n8n's own 404."""
        row = self.with_data(execution_id)
        return None if row is None else replies.origin_of(row)

    def trigger_values(self, execution_id: str, paths: Iterable[str]) -> dict[str, str | None]:
        """These fields of the item that triggered the execution, as text. None for one that it lacks."""
        row = self.with_data(execution_id)
        if row is None:
            raise N8nUnknown(f"n8n does not show execution {execution_id}.")
        return replies.trigger_values(row, paths)

    def with_data(self, execution_id: str) -> dict[str, Any] | None:
        """The execution's row, with all that n8n has saved of it."""
        # Past n8n's size limit the data is left out, and a sub-workflow would seem to have no parent.
        row = self._execution(execution_id, includeData="true")
        if row and row.get("dataTooLargeToDisplay"):
            return self._execution(execution_id, includeData="true", ignoreDataSizeLimit="true")
        return row

    def lingering_nodes(self, execution_id: str, gate_url: str) -> list[LingeringNode]:
        """The nodes that can outlast a cancel, in the very version of the workflow that it ran."""
        row = self._execution(execution_id, includeData="true") or {}
        return lingering_nodes(row.get("workflowData"), gate_url)

    def stop(self, execution_id: str) -> bool:
        """Ask n8n to stop it, and return whether n8n accepted. That is no proof that it has stopped."""
        reply = self._call("POST", f"/executions/{execution_id}/stop")
        if replies.lacks_route(reply):
            raise N8nUnknown(TOO_OLD)
        if replies.has_nothing_to_stop(reply):
            return False
        body_of(reply, "execution:stop")
        return True

    def live(self, waiting_from: int = 0, **filters: str) -> dict[str, ExecutionSnapshot]:
        """Every execution that is queued or running, and those that wait whose id is this or later."""

        def waiting() -> Iterator[ExecutionSnapshot]:
            listing = self.executions(status="waiting", **filters)
            return takewhile(lambda listed: int(listed.id) >= waiting_from, listing)

        # An execution that wakes during the listing is in the first `waiting` page or in `running`.
        # One that falls asleep is in `running` or in the second.
        found = [
            *self._queued(**filters),
            *waiting(),
            *self.executions(status="running", **filters),
            *waiting(),
        ]
        return {each.id: each for each in found}

    def _queued(self, **filters: str) -> list[ExecutionSnapshot]:
        """An old n8n refuses this filter or ignores it. Its newest page is read instead."""
        found: list[ExecutionSnapshot] = []
        try:
            listing = self.executions(status="new", **filters)
            for each in listing:
                found.append(each)
                if each.status != "new":
                    found += islice(listing, max(0, PAGE_SIZE - len(found)))
                    break
        except _FilterRefused:
            found = list(islice(self.executions(**filters), PAGE_SIZE))
        return [each for each in found if each.status == "new"]

    def executions(self, **filters: str) -> Iterator[ExecutionSnapshot]:
        """Newest first. Unless `status` is `running`, n8n leaves out the jobs that it holds: see `unheld`."""
        return map(self._snapshot, self._rows("/executions", "execution:list", **filters))

    def back_to(self, execution_id: str, **filters: str) -> Iterator[ExecutionSnapshot]:
        """As `executions`, but no further back than this one."""
        listing = self.executions(limit=str(SHORT_PAGE_SIZE), **filters)
        return takewhile(lambda listed: int(listed.id) >= int(execution_id), listing)

    def with_status(self, status: str, back_to: str | None = None) -> list[ExecutionSnapshot]:
        """The newest `SHORT_PAGE_SIZE` executions with this status, or all of them back to this id."""

        def listed(**filters: str) -> list[ExecutionSnapshot]:
            newest = islice(self.executions(limit=str(SHORT_PAGE_SIZE), **filters), SHORT_PAGE_SIZE)
            rows = self.back_to(back_to, **filters) if back_to else newest
            return [each for each in rows if each.status == status]

        try:
            return listed(status=status)
        except _FilterRefused:
            return listed()

    def is_running_any(self) -> bool:
        """Whether any execution is running."""
        return next(self.executions(status="running", limit="1"), None) is not None

    def unheld(self) -> list[ExecutionSnapshot]:
        """The newest executions that are running, and not by way of the process that answers.

        One that is just starting can show here too, but only for a moment.
        """
        newest = islice(self.executions(limit=str(SHORT_PAGE_SIZE)), SHORT_PAGE_SIZE)
        return [each for each in newest if each.status == "running"]

    def workflow(self, workflow_id: str) -> dict[str, Any] | None:
        """The workflow's definition. None for n8n's own 404."""
        reply = self._ask_for_workflow(workflow_id)
        return None if is_not_found(reply) else body_of(reply, "workflow:read")

    def labels(self, workflow_id: str) -> WorkflowLabels:
        """The workflow's client and its nodes' names. One that n8n lacks has none."""
        return labels_of(self.workflow(workflow_id))

    def outline(self, workflow_id: str) -> WorkflowOutline | None:
        """The workflow as production runs it. None for n8n's own 404."""
        return self.labels(workflow_id).outline

    def outline_if_shown(self, workflow_id: str, *, draft: bool = False) -> WorkflowOutline | None:
        """As `outline`, but also None for one that is archived, or hidden from the key."""
        reply = self._ask_for_workflow(workflow_id)
        if is_not_found(reply) or replies.lacks_scope(reply):
            return None
        workflow = body_of(reply, "workflow:read")
        return None if workflow.get("isArchived") else outline_of(workflow, draft=draft)

    def outline_that_ran(self, execution: ExecutionSnapshot) -> WorkflowOutline | None:
        """From the copy of its workflow that n8n keeps with an execution."""
        workflow = (self._execution(execution.id, includeData="true") or {}).get("workflowData")
        if not isinstance(workflow, dict) or not workflow.get("nodes"):
            return None
        own_nodes = workflow | {"id": execution.workflow, "activeVersion": None}
        return outline_of(own_nodes, draft=execution.runs_drafts)

    def workflows(self) -> Iterator[dict[str, Any]]:
        """The definition of every workflow that is not archived."""
        rows = self._rows("/workflows", "workflow:list", excludePinnedData="true")
        return (workflow for workflow in rows if not workflow.get("isArchived"))

    def outlines(self) -> Iterator[WorkflowOutline]:
        """The same, as production runs them."""
        return map(outline_of, self.workflows())

    def credentials(self) -> list[Credential]:
        """Every credential that the key may see. n8n never gives what is in one."""
        return [replies.credential_of(row) for row in self._rows("/credentials", "credential:list")]

    def credential_changes(self) -> dict[str, int] | None:
        """When each credential was last changed. None if n8n will not list them for this key."""
        try:
            return {each.id: each.changed_at for each in self.credentials()}
        except N8nUnreachable:
            raise
        except N8nUnknown:
            return None

    def missing_scopes(self) -> list[str]:
        """Those that runcap needs and the key lacks."""
        answers = {scope: self._call(*probe) for scope, probe in _SCOPE_PROBES.items()}
        if not replies.lacks_scope(answers["execution:list"]):
            body_of(answers["execution:list"], "execution:list")
        return [scope for scope, reply in answers.items() if replies.lacks_scope(reply)]

    def age(self) -> Age:
        """How old n8n is, by what its API can do. It does not give its version."""
        try:
            newest = islice(self.executions(status="new", limit="5"), 5)
            return "supported" if all(each.status == "new" for each in newest) else "old"
        except _FilterRefused:
            probe = self._call(*_SCOPE_PROBES["execution:stop"])
            return "too_old" if replies.lacks_route(probe) else "old"

    def call_webhook(self, path: str, body: bytes, token: str | None) -> str | None:
        """Call it, and say why it was refused. None when it was accepted, or may have been."""
        headers = {"Content-Type": "application/json"}
        if token:
            headers["Authorization"] = f"Bearer {token}"
        try:
            reply = self.connection.post_to_webhook(bare_webhook_path(path), body, headers, WEBHOOK_TIMEOUT)
        except (httpx.ConnectError, httpx.ConnectTimeout):
            return "n8n could not be reached."
        except httpx.HTTPError:
            return None
        if 300 <= reply.status_code < 500 and reply.status_code != 408:
            return f"n8n answered the webhook {path} with {reply.status_code}: {clip(reply.text, 300)}"
        return None

    def _ask_for_workflow(self, workflow_id: str) -> httpx.Response:
        path = f"/workflows/{quote(workflow_id, safe='', errors='replace')}"
        return self._call("GET", path, excludePinnedData="true")

    def _execution(self, execution_id: str, **query: str) -> dict[str, Any] | None:
        reply = self._call("GET", f"/executions/{execution_id}", **query)
        return None if is_not_found(reply) else body_of(reply, "execution:read")

    def _snapshot(self, row: Any) -> ExecutionSnapshot:
        return replies.snapshot_of(row, self.connection.clock_offset)

    def _rows(self, path: str, scope: str, **filters: str) -> Iterator[Any]:
        query = {"limit": str(PAGE_SIZE), **filters}
        for _ in range(MAX_PAGES):
            reply = self._call("GET", path, **query)
            if reply.status_code == 400 and "status" in query and "status" in reply.text:
                raise _FilterRefused(TOO_OLD)
            body = body_of(reply, scope)
            if not isinstance(body.get("data"), list):
                raise N8nUnknown(f"n8n's reply is not a list. {NOT_THE_API}")
            yield from body["data"]
            if not body.get("nextCursor"):
                return
            query["cursor"] = body["nextCursor"]
        raise N8nUnknown(f"n8n lists more than {MAX_PAGES} pages, so the listing is incomplete.")

    def _call(self, method: str, path: str, **query: str) -> httpx.Response:
        if self._time_left is None:
            return self.connection.call(method, path, query, self._timeout)
        began_at = self.connection.now()
        try:
            return self.connection.call(method, path, query, min(self._timeout, self._time_left))
        finally:
            self._time_left -= self.connection.now() - began_at
