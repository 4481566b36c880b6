"""The operator API at RUNCAP_URL, with typed replies. An error is raised as the exception behind it."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, TypeVar
from urllib.parse import quote

import httpx
from pydantic import BaseModel

from runcap import errors
from runcap.domain.config import Config
from runcap.web.views.breakdown import BreakdownView
from runcap.web.views.connections import Connections
from runcap.web.views.doctor import Diagnosis, FindingView
from runcap.web.views.recalculation import Recalculated
from runcap.web.views.runs import EventView, RunDetail, RunView, StepView
from runcap.web.views.settings import Applied, ConfigView, KeyView, NewKey
from runcap.web.views.shared import One, Page
from runcap.web.views.spend import BudgetView, PauseView, ReportView
from runcap.web.views.workflows import Terminated, WorkflowView

Reply = TypeVar("Reply", bound=BaseModel)
Row = TypeVar("Row")

TIMEOUT_SECONDS = 35  # API Gateway gives up at 30
PAGE_SIZE = 200
_LOOPBACK = ("127.0.0.1", "localhost", "::1")
_ERRORS = {
    400: errors.Invalid,
    401: errors.Unauthorized,
    402: errors.Refused,
    403: errors.Forbidden,
    404: errors.NotFound,
    409: errors.Conflict,
    413: errors.TooLarge,
}


class OperatorClient:
    """One method for each route that a command uses. An option that is None is not sent."""

    def __init__(self, url: str, key: str) -> None:
        if not (key.isascii() and key.isprintable()):
            raise errors.Unauthorized("RUNCAP_OPERATOR_KEY has a character that no key has. Copy it again.")
        self._url = url
        with self._translated():
            self._http = httpx.Client(
                base_url=f"{url.rstrip('/')}/api/v1",
                headers={"Authorization": f"Bearer {key}"},
                timeout=TIMEOUT_SECONDS,
                trust_env=httpx.URL(url).host not in _LOOPBACK,  # a proxy cannot reach `runcap local`
            )

    def runs(self, most: int, **filters: str | None) -> list[RunView]:
        """Runs, the newest or the dearest first."""
        return self._pages(Page[RunView], "/runs", most, **filters)

    def run(self, run_id: str) -> RunDetail:
        """One run, with its result."""
        return self._call(One[RunDetail], "GET", _run_path(run_id)).data

    def breakdown(self, run_id: str) -> BreakdownView:
        """Where a run's money went."""
        return self._call(One[BreakdownView], "GET", f"{_run_path(run_id)}/breakdown").data

    def steps(self, run_id: str, most: int, order: str) -> list[StepView]:
        """A run's steps, the oldest or the dearest first."""
        return self._pages(Page[StepView], f"{_run_path(run_id)}/steps", most, order=order)

    def recalculate(self, **request: Any) -> Recalculated:
        """Do one part of a recalculation."""
        return self._call(One[Recalculated], "POST", "/recalculate", **request).data

    def events(self, run_id: str) -> list[EventView]:
        """A run's whole audit trail."""
        return self._pages(Page[EventView], f"{_run_path(run_id)}/events", sys.maxsize)

    def act_on_run(self, run_id: str, action: str, **options: Any) -> RunView:
        """Post an operator's action, such as `terminate` or `attest`."""
        return self._call(One[RunView], "POST", f"{_run_path(run_id)}/{action}", **options).data

    def workflows(self) -> list[WorkflowView]:
        """n8n's workflows, with their limits and figures."""
        return self._call(Page[WorkflowView], "GET", "/workflows").data

    def launch(self, workflow: str, **options: Any) -> RunView:
        """Launch a run of the workflow."""
        return self._call(One[RunView], "POST", f"/workflows/{_segment(workflow)}/runs", **options).data

    def terminate_all(self, workflow: str, **options: Any) -> Terminated:
        """Ask for the workflow's live runs to stop, or as many as one request takes."""
        path = f"/workflows/{_segment(workflow)}/terminate"
        return self._call(One[Terminated], "POST", path, **options).data

    def config(self) -> Config:
        """The stored configuration."""
        return Config.model_validate(self._call(One[ConfigView], "GET", "/config").data.config)

    def put_config(self, **request: Any) -> Applied:
        """Store a configuration, or show what that would change."""
        return self._call(One[Applied], "PUT", "/config", **request).data

    def keys(self) -> list[KeyView]:
        """The keys, without their secrets."""
        return self._call(Page[KeyView], "GET", "/keys").data

    def create_key(self, name: str, scope: str, provider: str | None = None) -> NewKey:
        """Make a key."""
        return self._call(One[NewKey], "POST", "/keys", name=name, scope=scope, provider=provider).data

    def connections(self) -> Connections:
        """The gate's URL, and what is known to reach it."""
        return self._call(One[Connections], "GET", "/connections").data

    def add_connection(self, credential: str, changed_at: int, key: str) -> bool:
        """Tell the stack of a credential's edit, and return whether that is proven."""
        connection = {"credential_id": credential, "changed_at": changed_at, "key": key}
        return self._call(One[bool], "POST", "/connections", **connection).data

    def revoke_key(self, name_or_id: str) -> KeyView:
        """Revoke a key."""
        return self._call(One[KeyView], "DELETE", f"/keys/{_segment(name_or_id)}").data

    def budgets(self) -> list[BudgetView]:
        """Where each budget stands."""
        return self._call(Page[BudgetView], "GET", "/budgets").data

    def pause(self, **target_and_reason: str | None) -> list[PauseView]:
        """Pause, and return every pause."""
        return self._call(Page[PauseView], "POST", "/pause", **target_and_reason).data

    def resume(self, **target: str | None) -> list[PauseView]:
        """Resume, and return the pauses that remain."""
        return self._call(Page[PauseView], "POST", "/resume", **target).data

    def report(self, **query: str | None) -> ReportView:
        """Spend over a range of days."""
        return self._call(ReportView, "GET", "/reports", **query)

    def report_as_csv(self, **query: str | None) -> str:
        """The same report, as the server writes it for a spreadsheet."""
        reply = self._request("GET", "/reports", {**query, "format": "csv"})
        if not reply.headers.get("content-type", "").startswith("text/csv"):
            raise self._not_runcap(reply)
        return reply.text

    def send_test_alert(self) -> dict[str, bool]:
        """Whether each channel took a test alert."""
        return self._call(One[dict[str, bool]], "POST", "/alerts/test").data

    def diagnose(self) -> Diagnosis:
        """The findings of the checks that the functions make."""
        return self._call(One[Diagnosis], "GET", "/doctor").data

    def probe(self) -> list[FindingView]:
        """The findings of a try of the gate, the queue and the stream."""
        return self._call(One[list[FindingView]], "POST", "/doctor/probes").data

    def _pages(self, page_type: type[Page[Row]], path: str, most: int, **query: Any) -> list[Row]:
        rows: list[Row] = []
        cursor: str | None = ""
        while cursor is not None and len(rows) < most:
            limit = min(PAGE_SIZE, most - len(rows))
            page = self._call(page_type, "GET", path, **query, cursor=cursor, limit=limit)
            rows += page.data
            cursor = page.next_cursor
        return rows

    def _call(self, reply_type: type[Reply], method: str, path: str, /, **options: Any) -> Reply:
        reply = self._request(method, path, options)
        try:
            return reply_type.model_validate(reply.json())
        except ValueError:
            raise self._not_runcap(reply) from None

    def _request(self, method: str, path: str, options: dict[str, Any]) -> httpx.Response:
        given = {name: value for name, value in options.items() if value is not None}
        with self._translated():
            if method == "GET":
                reply = self._http.get(path, params=given)
            else:
                reply = self._http.request(method, path, json=given or None)
        if reply.is_success:
            return reply
        try:
            message = reply.json()["error"]["message"]
        except (ValueError, KeyError, TypeError):
            raise self._not_runcap(reply) from None
        raise _ERRORS.get(reply.status_code, errors.Unavailable)(message)

    def _not_runcap(self, reply: httpx.Response) -> errors.Unavailable:
        may_pass = reply.status_code == 429 or reply.status_code >= 500
        advice = "Try again." if may_pass else "Check RUNCAP_URL, and that it runs this release."
        return errors.Unavailable(
            f"{self._url} answered {reply.status_code}, but not as runcap does. {advice}"
        )

    @contextmanager
    def _translated(self) -> Iterator[None]:
        try:
            yield
        except (httpx.InvalidURL, httpx.UnsupportedProtocol):
            raise errors.Invalid(f"RUNCAP_URL is {self._url!r}, which is not an http or https URL.") from None
        except UnicodeError:
            raise errors.Invalid("An argument or RUNCAP_URL is not valid text.") from None
        except httpx.HTTPError as error:
            raise errors.Unavailable(f"No answer from {self._url}: {error}. Check RUNCAP_URL.") from None


def _run_path(run_id: str) -> str:
    return f"/runs/{_segment(run_id)}"


def _segment(name: str) -> str:
    """A name as one part of a path. An empty one, or `..`, would lead to another route."""
    if not name.strip("."):
        raise errors.Invalid(f"{name!r} is not an id or a name.")
    return quote(name, safe="", errors="replace")
