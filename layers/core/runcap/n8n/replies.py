"""Reads n8n's replies. Whatever is not plainly understood is `N8nUnknown`."""

from collections.abc import Iterable
from datetime import datetime
from typing import Any, NamedTuple

import httpx

from runcap.domain.executions import LIVE_STATUSES, ExecutionSnapshot, Origin, parse_execution_id
from runcap.domain.fields import text_at, value_at
from runcap.domain.wording import STORE_N8N_KEY
from runcap.errors import N8nUnknown, N8nUnreachable

_STATUSES = (*LIVE_STATUSES, "success", "error", "crashed", "canceled")
NOT_THE_API = "It may be starting. If this lasts, check that the stack's N8nUrl is n8n's base URL."


class Credential(NamedTuple):
    """All that n8n's API shows of one."""

    id: str
    name: str
    type: str
    changed_at: int  # by n8n's clock


def credential_of(row: Any) -> Credential:
    """Read one credential's row."""
    try:
        return Credential(str(row["id"]), str(row["name"]), row["type"], instant(row["updatedAt"]) or 0)
    except (KeyError, TypeError, ValueError):
        raise N8nUnknown(f"n8n's reply is not a credential. {NOT_THE_API}") from None


def is_not_found(reply: httpx.Response) -> bool:
    """n8n's own 404. A wrong path gives HTML, or `not found` in lower case."""
    return reply.status_code == 404 and (_json(reply) or {}).get("message") == "Not Found"


def lacks_route(reply: httpx.Response) -> bool:
    """n8n's API has no such route, as in a release from before the route was added."""
    message = (_json(reply) or {}).get("message")
    return (reply.status_code, message) == (404, "not found") or (reply.status_code == 405 and bool(message))


def lacks_scope(reply: httpx.Response) -> bool:
    """n8n's own 403."""
    return reply.status_code == 403 and _is_from_n8n(reply)


def refusal_in(reply: httpx.Response) -> str | None:
    """n8n's own words for why it will not make a change."""
    is_explained = reply.status_code in (400, 403, 404, 409, 422) and not lacks_scope(reply)
    return text_at(_json(reply), "message") if is_explained else None


def has_nothing_to_stop(reply: httpx.Response) -> bool:
    """n8n's answer to a stop, when the execution has ended or is not there."""
    is_unknown = reply.status_code == 404 and "execution to stop" in reply.text
    return reply.status_code == 409 or is_unknown or is_not_found(reply)


def _is_from_n8n(reply: httpx.Response) -> bool:
    """Its refusals are JSON with a message, and nothing else. A proxy's are pages, or other JSON."""
    return (_json(reply) or {}).keys() == {"message"}


def body_of(reply: httpx.Response, scope: str) -> dict[str, Any]:
    """The JSON of a reply that succeeded. `scope` is what the call needs, for the error."""
    status, body = reply.status_code, _json(reply)
    if status == 200 and body is not None:
        return body
    is_turned_away = status in (401, 403, 407) or reply.is_redirect
    if is_turned_away and not _is_from_n8n(reply):
        raise N8nUnknown(
            f"Something other than n8n answered {status}, such as a proxy in front of it. Let runcap through,"
            " or give it the proxy's headers in N8N_HEADERS. Also check that n8n's URL has the right scheme."
        )
    if status == 401:
        raise N8nUnknown(f"n8n refused the API key (401). Store a valid one {STORE_N8N_KEY}.")
    if status == 403:
        raise N8nUnknown(f"n8n refused access (403). Its API key needs the scope {scope}, and the workflow.")
    if status >= 500 or status == 429:
        raise N8nUnreachable(f"n8n answered {status}. Check n8n's health and its log.")
    raise N8nUnknown(f"n8n answered {status}, but not as its API does. {NOT_THE_API}")


def _json(reply: httpx.Response) -> dict[str, Any] | None:
    try:
        body = reply.json()
    except (ValueError, RecursionError):
        return None
    return body if isinstance(body, dict) else None


def snapshot_of(row: Any, clock_offset: int) -> ExecutionSnapshot:
    """Read one execution's row."""
    try:
        status = row["status"]
        snapshot = ExecutionSnapshot(
            id=str(int(row["id"])),
            status=status,
            workflow=str(row.get("workflowId") or "unsaved"),
            mode=row.get("mode") or "",
            created_at=instant(row.get("createdAt")),
            started_at=instant(row.get("startedAt")),
            stopped_at=instant(row.get("stoppedAt")),
            wakes_at=instant(row.get("waitTill")),
            retry_of=parse_execution_id(row.get("retryOf")),
            retried_as=parse_execution_id(row.get("retrySuccessId")),
            version=row.get("workflowVersionId"),
            clock_offset=clock_offset,
        )
    except (KeyError, TypeError, ValueError):
        raise N8nUnknown(f"n8n's reply is not an execution. {NOT_THE_API}") from None
    if status not in _STATUSES:
        raise N8nUnknown(f"n8n gives execution {snapshot.id} the status {status!r:.40}. Look at it in n8n.")
    return snapshot


def instant(text: str | None) -> int | None:
    """One of n8n's times, in milliseconds since 1970."""
    # A queued execution that was stopped can show a start in 1970.
    return (round(datetime.fromisoformat(text).timestamp() * 1000) or None) if text else None


def origin_of(row: dict[str, Any]) -> Origin:
    """`data` holds prompts and Authorization headers. Only these ids leave this function."""
    data = row.get("data")
    # The webhook's item waits on the stack until progress is saved, and is then its first node's output.
    ran = value_at(data, "resultData.runData")
    outputs = [value_at(data, "executionData.nodeExecutionStack.0")]
    outputs += [value_at(runs, "0") for runs in ran.values()] if isinstance(ran, dict) else []
    labels = (value_at(o, "data.main.0.0.json.body.workflow_execution_id") for o in outputs)
    # An error workflow's context names a parent too, and that is no family of its sub-workflows.
    context = value_at(data, "parentExecution.executionContext")
    grandparent = (
        value_at(context, "parentExecutionId") if value_at(context, "source") == "integrated" else None
    )
    return Origin(
        grandparent=parse_execution_id(grandparent),
        parent=parse_execution_id(value_at(data, "parentExecution.executionId")),
        parent_workflow=value_at(data, "parentExecution.workflowId"),
        launched_run=next((label[:64] for label in labels if isinstance(label, str)), None),
    )


def trigger_values(row: dict[str, Any], paths: Iterable[str]) -> dict[str, str | None]:
    """Only these fields of the trigger's item leave this function."""
    ran = value_at(row, "data.resultData.runData")
    first_runs = [value_at(runs, "0") for runs in ran.values()] if isinstance(ran, dict) else []
    # The trigger is the first node that had no source. Until progress is saved, it waits on the stack.
    sourceless = [each for each in first_runs if isinstance(each, dict) and not any(each.get("source") or ())]
    waiting = value_at(row, "data.executionData.nodeExecutionStack.0")
    trigger = min(sourceless, key=lambda each: each.get("executionIndex") or 0, default=waiting)
    values = {path: value_at(value_at(trigger, "data.main.0.0.json"), path) for path in paths}
    return {
        path: str(value) if isinstance(value, str | int | float) and value != "" else None
        for path, value in values.items()
    }
