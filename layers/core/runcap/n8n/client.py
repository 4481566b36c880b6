"""n8n's public API. An answer is live, ended or gone; anything else raises `N8nUnknown`."""

import copy
from collections.abc import Callable, Iterator
from typing import Any, Self
from urllib.parse import quote

import httpx

from runcap.domain.executions import ExecutionSnapshot, Origin
from runcap.domain.text import clip
from runcap.domain.units import SECOND
from runcap.errors import N8nUnknown
from runcap.n8n.replies import NOT_THE_API, body_of, is_not_found, origin_of, snapshot_of
from runcap.n8n.workflows import WorkflowOutline, outline_of

TIMEOUT = 5 * SECOND
# A webhook call hangs while n8n has the execution queued, and it runs whether or not we wait.
WEBHOOK_TIMEOUT = 2 * SECOND
PAGE_SIZE = 250
MAX_PAGES = 400
# An execution that wakes during a listing is in the first `waiting` page or in `running`.
# One that falls asleep is in `running` or in the second.
LISTING_ORDER = ("new", "waiting", "running", "waiting")
# No execution has this id, so a call on it shows a scope and does nothing.
_NOBODY = "2147483647"
_SCOPE_PROBES = {
    "execution:list": ("GET", "/executions?limit=1"),
    "execution:read": ("GET", f"/executions/{_NOBODY}"),
    "execution:stop": ("POST", f"/executions/{_NOBODY}/stop"),
    "workflow:list": ("GET", "/workflows?limit=1"),
    "workflow:read": ("GET", f"/workflows/{_NOBODY}"),
}


class N8n:
    """One n8n, as its API key shows it."""

    def __init__(
        self,
        http: httpx.Client,
        url: str,
        api_key: Callable[[], str],
        now: Callable[[], int],
        on_refusal: Callable[[], None] = lambda: None,
    ) -> None:
        self._http, self._url, self._api_key, self._now = http, url, api_key, now
        self._on_refusal = on_refusal
        self._time_left: int | None = None

    def within(self, span: int) -> Self:
        """A client whose calls, added up, take no longer than `span`."""
        hurried = copy.copy(self)
        hurried._time_left = span
        return hurried

    def find(self, execution_id: str) -> ExecutionSnapshot | None:
        """None for n8n's own 404, which alone proves nothing: see `read`."""
        reply = self._call("GET", f"/executions/{execution_id}")
        return None if is_not_found(reply) else snapshot_of(body_of(reply, "execution:read"))

    def read(self, execution_id: str, workflow: str | None) -> ExecutionSnapshot:
        """n8n's answer about an execution, which is `gone` only when its workflow can be seen."""
        snapshot = self.find(execution_id)
        if snapshot:
            return snapshot
        if workflow is None:
            raise N8nUnknown(
                f"n8n has no execution {execution_id}, or its API key cannot see that workflow. Check in n8n."
            )
        # n8n also says 404 of a running execution that the key may not see. Its workflow then gives 403.
        self.workflow(workflow)
        return ExecutionSnapshot(execution_id, "gone", workflow)

    def origin(self, execution_id: str) -> Origin | None:
        """The execution's parent and launch, from its data. None for n8n's own 404."""
        reply = self._call("GET", f"/executions/{execution_id}", includeData="true")
        return None if is_not_found(reply) else origin_of(body_of(reply, "execution:read"))

    def stop(self, execution_id: str) -> bool:
        """Whether n8n accepted it. That is no proof that the execution has stopped."""
        reply = self._call("POST", f"/executions/{execution_id}/stop")
        if reply.status_code == 409 or (reply.status_code == 404 and "execution to stop" in reply.text):
            return False
        return not is_not_found(reply) and body_of(reply, "execution:stop") is not None

    def live(self) -> dict[str, ExecutionSnapshot]:
        """Every execution that is queued, running or waiting."""
        return {found.id: found for status in LISTING_ORDER for found in self.executions(status=status)}

    def executions(self, **filters: str) -> Iterator[ExecutionSnapshot]:
        """Newest first. Without `status`, n8n leaves out the running ones."""
        return map(snapshot_of, self._rows("/executions", "execution:list", **filters))

    def workflow(self, workflow_id: str) -> dict[str, Any] | None:
        """The workflow's definition. None for n8n's own 404."""
        reply = self._call("GET", f"/workflows/{quote(workflow_id, safe='')}", excludePinnedData="true")
        return None if is_not_found(reply) else body_of(reply, "workflow:read")

    def outlines(self) -> list[WorkflowOutline]:
        """Every workflow that is not archived."""
        rows = self._rows("/workflows", "workflow:list", excludePinnedData="true")
        return [outline_of(workflow) for workflow in rows if not workflow.get("isArchived")]

    def missing_scopes(self) -> list[str]:
        """Those that runcap needs and the key lacks."""
        replies = {scope: self._call(*probe) for scope, probe in _SCOPE_PROBES.items()}
        listing = replies["execution:list"]
        if listing.status_code != 403:
            body_of(listing, "execution:list")
        return [scope for scope, reply in replies.items() if reply.status_code == 403]

    def call_webhook(self, path: str, body: bytes, token: str | None) -> str | None:
        """Why it was refused, or None when it was accepted or may have been."""
        headers = {"Content-Type": "application/json"} | (
            {"Authorization": f"Bearer {token}"} if token else {}
        )
        url = f"{self._url}/webhook/{path.lstrip('/').removeprefix('webhook/')}"
        try:
            reply = self._http.post(url, content=body, headers=headers, timeout=WEBHOOK_TIMEOUT / SECOND)
        except (httpx.ConnectError, httpx.ConnectTimeout):
            return "n8n could not be reached."
        except httpx.HTTPError:
            return None
        if 300 <= reply.status_code < 500 and reply.status_code != 408:
            return f"n8n answered the webhook {path} with {reply.status_code}: {clip(reply.text, 300)}"
        return None

    def _rows(self, path: str, scope: str, **filters: str) -> Iterator[Any]:
        cursor: dict[str, str] = {}
        for _ in range(MAX_PAGES):
            body = body_of(self._call("GET", path, limit=str(PAGE_SIZE), **filters, **cursor), scope)
            if not isinstance(body.get("data"), list):
                raise N8nUnknown(f"n8n's reply is not a list. {NOT_THE_API}")
            yield from body["data"]
            if not body.get("nextCursor"):
                return
            cursor = {"cursor": body["nextCursor"]}
        raise N8nUnknown(
            f"n8n lists more than {MAX_PAGES * PAGE_SIZE:,} items, so the listing is incomplete."
        )

    def _call(self, method: str, path: str, **query: str) -> httpx.Response:
        key = self._api_key()
        if not key:
            raise N8nUnknown("runcap has no API key for n8n. Store one with `runcap setup`.")
        began_at, timeout = self._now(), TIMEOUT if self._time_left is None else min(TIMEOUT, self._time_left)
        try:
            if timeout <= 0:
                raise httpx.ReadTimeout("no time left")
            reply = self._http.request(
                method,
                f"{self._url}/api/v1{path}",
                params=query or None,
                headers={"X-N8N-API-KEY": key},
                timeout=timeout / SECOND,
            )
        except httpx.TimeoutException:
            raise N8nUnknown("n8n did not answer in time. Check n8n's health and load.") from None
        except httpx.HTTPError as error:
            raise N8nUnknown(
                f"n8n cannot be reached ({type(error).__name__}). Check that it is up, and open to runcap."
            ) from None
        finally:
            if self._time_left is not None:
                self._time_left -= self._now() - began_at
        if reply.status_code in (401, 403):
            self._on_refusal()
        return reply
