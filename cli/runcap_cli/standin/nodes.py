"""The stand-in's nodes. Those that call runcap behave as the Circus nodes do."""

from typing import Any

import httpx

from runcap_cli.standin.engine import LIVE, LONG_WAIT, Execution, Node, NodeFailed


def described(node: Node, name: str, kind: str, **parameters: Any) -> Node:
    """The node, with what n8n's API would show of it."""

    def same(execution: Execution) -> object:
        return node(execution)

    vars(same)["definition"] = {"name": name, "type": kind, "parameters": parameters}
    return same


def call(execution: Execution, action: str, **body: Any) -> dict[str, Any]:
    """The reply's `data`. Like the Circus Agent, it ignores a failure."""
    execution.check_alive()
    runcap, sent = execution.engine.runcap, execution.body
    assert runcap
    label = sent.get("workflow_execution_id", "none") if isinstance(sent, dict) else "none"
    try:
        reply = runcap.post(
            f"/api/machine/workflow-executions/{label}/{action}",
            json={"external_execution_id": execution.reported_id, **body},
        )
        data: dict[str, Any] = reply.json().get("data", {})
    except (httpx.HTTPError, ValueError):
        data = {}
    execution.check_alive()
    return data


def report(execution: Execution, **fields: Any) -> bool:
    """Log a step. True if the reply says to abort."""
    execution.logged += 1
    key = f"{execution.created_at}-{execution.id}-{execution.logged}"
    return bool(call(execution, "logs", idempotency_key=key, status="success", **fields).get("abort"))


def abort(execution: Execution) -> None:
    """What a Circus node does on hearing `abort`."""
    call(execution, "terminate", reason="runcap said to abort")
    raise NodeFailed


def init(execution: Execution) -> None:
    """Circus Init."""
    report(execution, node_name="circus-init", worker_type="internal", worker_slug="system")


def complete(execution: Execution) -> None:
    """Circus Complete."""
    call(execution, "complete", result_payload={"done": True})


def terminate(execution: Execution) -> None:
    """Like the Circus Terminate node, it does not stop the workflow."""
    call(execution, "terminate", reason="The workflow gave up")


def fail_once(execution: Execution) -> None:
    """Fails, except in a retry."""
    if execution.retry_of is None:
        raise NodeFailed


def charge(service: str, *, obey: bool = True) -> Node:
    """Logs one call of a paid service. With `obey`, it takes the abort flag."""

    def node(execution: Execution) -> None:
        if report(execution, node_name="Charge", worker_type="service", worker_slug=service) and obey:
            abort(execution)

    return node


def request(span: int) -> Node:
    """An HTTP Request node. It works through all its items after `canceled`."""
    return described(lambda execution: execution.work(span), "HTTP Request", "n8n-nodes-base.httpRequest")


def wait(span: int) -> Node:
    """A Wait node."""

    def node(execution: Execution) -> None:
        execution.in_short_wait = span <= LONG_WAIT
        execution.wait(span)
        execution.in_short_wait = False

    return node


def sub_workflow(workflow_id: str, *, waits: bool = True) -> Node:
    """An Execute Workflow node."""

    def node(execution: Execution) -> None:
        child = execution.engine.start(workflow_id, execution.body, "integrated", parent=execution)
        pause = 20
        while waits and (child.status in LIVE or child.is_falsely_crashed) and not execution.halted:
            execution.wait(pause)
            pause = min(2 * pause, 5000)
        if waits and child.status != "success" and not execution.halted:
            raise NodeFailed

    return node
