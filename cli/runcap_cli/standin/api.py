"""The stand-in's public API and webhooks, with n8n's own status codes and messages."""

import json
import re
import zlib
from collections.abc import Callable
from datetime import UTC, datetime
from email.utils import formatdate
from itertools import pairwise
from typing import Any
from urllib.parse import parse_qsl

from runcap_cli.local.server import Request, Response
from runcap_cli.standin.engine import LIVE, Engine, Execution, Workflow

API_KEY = "stand-in-key"
MAX_PAGE = 250


def reply(status: int, body: Any) -> Response:
    """A JSON reply."""
    return Response(status, [("content-type", "application/json")], json.dumps(body).encode())


NOT_FOUND = reply(404, {"message": "Not Found"})
STARTING = Response(200, [("content-type", "text/html")], b"n8n is starting up. Please wait")


class Api:
    """Answers HTTP requests as n8n does, from the engine's state."""

    def __init__(self, engine: Engine) -> None:
        self.engine = engine
        # Tests set this to answer some requests in the API's place.
        self.fault: Callable[[Request], Response | None] = lambda request: None
        self.version = (2, 41)
        self.api_key = API_KEY
        self.credentials: (
            dict[str, int] | None
        ) = {}  # when each was last changed. None if the key may not ask
        # Whether a listing catches an execution in the moment before its process holds it.
        self.flickers: Callable[[Execution], bool] = lambda execution: False

    def __call__(self, request: Request) -> Response:
        """Answer one request."""
        response = self._answer(request)
        date = formatdate((self.engine.world.now() + self.engine.clock_error) // 1000, usegmt=True)
        return response._replace(headers=[*response.headers, ("date", date)])

    def _answer(self, request: Request) -> Response:
        if faulty := self.fault(request):
            return faulty
        if not self.engine.up:
            return STARTING
        if request.path.startswith("/webhook/"):
            return self._webhook(request)
        route = re.fullmatch(
            r"/api/v1/(executions|workflows|credentials)(?:/([^/]+))?(/stop|/retry)?", request.path
        )
        if route is None or (route[3] == "/stop" and self.version < (2, 10)):
            return reply(404, {"message": "not found"})
        if request.headers.get("x-n8n-api-key") != self.api_key:
            return reply(401, {"message": "Unauthorized"})
        kind, name, action = route.groups()
        query = dict(parse_qsl(request.query))
        if kind == "credentials":
            return self._credentials()
        if kind == "workflows":
            return self._workflows(name)
        return self._execution(name, action, query) if name else self._list(query)

    def _webhook(self, request: Request) -> Response:
        """A workflow's webhook path is its id."""
        path = request.path.removeprefix("/webhook/")
        if path not in self.engine.workflows:
            return reply(
                404, {"code": 404, "message": f'The requested webhook "POST {path}" is not registered.'}
            )
        execution = self.engine.start(path, json.loads(request.body or "{}"))
        # While n8n has the execution queued, the call hangs. Its caller gives up long before this does.
        for _ in range(30):
            if execution.starting:
                break
            self.engine.world.sleep(100)
        return reply(200, {"message": "Workflow was started"})

    def _credentials(self) -> Response:
        if self.credentials is None:
            return reply(403, {"message": "Forbidden"})
        rows = [
            {"id": name, "name": name, "type": "openAiApi", "updatedAt": _instant(self.engine, changed_at)}
            for name, changed_at in self.credentials.items()
        ]
        return reply(200, {"data": rows, "nextCursor": None})

    def _workflows(self, name: str | None) -> Response:
        workflows = self.engine.workflows
        if name is None:
            return reply(
                200, {"data": [_workflow(w) for w in workflows.values() if not w.hidden], "nextCursor": None}
            )
        if name not in workflows:
            return NOT_FOUND
        return (
            reply(403, {"message": "Forbidden"})
            if workflows[name].hidden
            else reply(200, _workflow(workflows[name]))
        )

    def _execution(self, name: str, action: str | None, query: dict[str, str]) -> Response:
        execution = self.engine.executions.get(name)
        if execution is None or execution.workflow.hidden:
            return (
                reply(404, {"message": "Failed to find execution to stop"})
                if action == "/stop"
                else NOT_FOUND
            )
        if action == "/retry":
            return reply(200, _row(self.engine.retry(execution)))
        if action == "/stop":
            if execution.status not in LIVE:
                message = f"Only running or waiting executions can be stopped and {name} is currently"
                return reply(409, {"message": f"{message} {execution.status}"})
            self.engine.stop(execution)
            return reply(200, {"mode": execution.mode, "finished": False, "status": "canceled"})
        row = _row(execution) | {"createdAt": _instant(execution.engine, execution.created_at)}
        row["workflowVersionId"] = _version(execution.workflow)  # which a listing lacks too
        if query.get("includeData") != "true":
            return reply(200, row)
        if execution.workflow.is_large and query.get("ignoreDataSizeLimit") != "true":
            return reply(200, row | {"dataTooLargeToDisplay": True})
        return reply(200, row | {"data": _data(execution), "workflowData": _workflow(execution.workflow)})

    def _list(self, query: dict[str, str]) -> Response:
        status, limit = query.get("status"), min(int(query.get("limit", 100)), MAX_PAGE)
        if status == "new" and self.version < (2, 13):
            return reply(400, {"message": "request/query/status must be equal to one of the allowed values"})
        if status == "new" and self.version < (2, 30):
            status = None
        rows = [
            e
            for e in reversed(list(self.engine.executions.values()))
            if (self.engine.is_listed(e, status) or (not status and self.flickers(e)))
            and query.get("workflowId") in (None, e.workflow.id)
            and not e.workflow.hidden
            and ("cursor" not in query or int(e.id) < int(query["cursor"]))
        ]
        following = rows[limit - 1].id if len(rows) > limit else None
        return reply(200, {"data": [_row(e) for e in rows[:limit]], "nextCursor": following})


def _instant(engine: Engine, at: int | None) -> str | None:
    if at is None:
        return None
    by_its_clock = datetime.fromtimestamp((at + engine.clock_error) / 1000, UTC)
    return by_its_clock.isoformat(timespec="milliseconds")


def _row(execution: Execution) -> dict[str, Any]:
    return {
        "id": execution.id,
        "mode": execution.mode,
        "status": execution.status,
        "workflowId": execution.workflow.id,
        "retryOf": execution.retry_of.id if execution.retry_of else None,
        "retrySuccessId": execution.retried_as,
        "startedAt": _instant(execution.engine, execution.started_at),
        "stoppedAt": _instant(execution.engine, execution.stopped_at),
        "waitTill": _instant(execution.engine, execution.wakes_at),
    }


def _data(execution: Execution) -> dict[str, Any]:
    output = {"data": {"main": [[{"json": {"body": execution.body}}]]}}
    data: dict[str, Any] = {"executionData": {"nodeExecutionStack": [output]}}
    if execution.status not in ("new", "running"):
        data = {"resultData": {"runData": {"Webhook": [output]}}}
    if execution.called_by:
        data["parentExecution"] = {"executionId": "__UNKNOWN__", "workflowId": execution.called_by}
    if parent := execution.parent:
        context = {"source": parent.mode, "parentExecutionId": parent.parent.id if parent.parent else None}
        names = {"executionId": parent.id, "workflowId": parent.workflow.id}
        data["parentExecution"] = names | {"executionContext": context}
    return data


def _version(workflow: Workflow) -> str:
    return f"{zlib.crc32(repr(workflow.definition).encode()):x}"


def _workflow(workflow: Workflow) -> dict[str, Any]:
    """Its nodes are in a row, after a Webhook node."""
    webhook = {"httpMethod": "POST", "path": workflow.id}
    nodes = [
        {"name": "Webhook", "type": "n8n-nodes-base.webhook", "parameters": webhook},
        *workflow.definition,
    ]
    names = [node["name"] for node in nodes]
    return {
        "id": workflow.id,
        "name": workflow.name or workflow.id,
        "active": True,
        "tags": [{"name": tag} for tag in workflow.tags],
        "versionId": _version(workflow),
        "nodes": nodes,
        "connections": {source: {"main": [[{"node": target}]]} for source, target in pairwise(names)},
        "settings": {} if workflow.saves else {"saveDataSuccessExecution": "none"},
    }
