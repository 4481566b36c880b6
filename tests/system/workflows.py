"""Builds workflows of stock n8n nodes."""

import json
import uuid
from itertools import pairwise

SUBJECT = "{{ $execution.id }}~{{ $nodeId }}~{{ $nodeId ? $workflow.id : '' }}"
STEP_KEY = "{{ $execution.id }}-{{ $runIndex }}-{{ $itemIndex }}-{{ Math.random() }}"


def node(name, kind, version, credentials=None, options=None, **parameters):
    made = {"id": str(uuid.uuid4()), "name": name, "typeVersion": version, "position": [0, 0]}
    made |= {"type": kind if "." in kind else f"n8n-nodes-base.{kind}", "parameters": parameters}
    return made | ({"credentials": credentials} if credentials else {}) | (options or {})


def webhook(path, credentials=None):
    made = node(
        "Webhook", "webhook", 2.1, credentials, {"webhookId": str(uuid.uuid4())}, httpMethod="POST", path=path
    )
    made["parameters"]["options"] = {"responseData": "={{ JSON.stringify({executionId: $execution.id}) }}"}
    if credentials:
        made["parameters"]["authentication"] = "jwtAuth"
    return made


def sub_trigger():
    return node("Start", "executeWorkflowTrigger", 1.1, inputSource="passthrough")


def post(name, url, body=None, key=None):
    """`body` may hold {{ }} expressions."""
    made = node(name, "httpRequest", 4.2, method="POST", url=url, sendBody=True, specifyBody="json")
    made["parameters"]["jsonBody"] = "=" + json.dumps(body or {}, indent=1)
    if key:
        header = {"name": "Authorization", "value": f"Bearer {key}"}
        made["parameters"] |= {"sendHeaders": True, "headerParameters": {"parameters": [header]}}
    return made


def machine_call(name, url, key, action, **fields):
    body = {"external_execution_id": "{{ $execution.id }}", **fields}
    return post(name, f"{url}/api/machine/workflow-executions/none/{action}", body, key)


def charge(url, key, service, name="Charge"):
    fields = {"node_name": name, "worker_type": "service", "worker_slug": service, "status": "success"}
    return machine_call(name, url, key, "logs", idempotency_key=STEP_KEY, **fields)


def wait(seconds, name="Wait"):
    return node(name, "wait", 1.1, options={"webhookId": str(uuid.uuid4())}, amount=seconds, unit="seconds")


def fail(name="Fail"):
    return node(name, "stopAndError", 1, errorMessage="It went wrong")


def call_workflow(workflow_id, *, waits=True, name="Call"):
    made = node(name, "executeWorkflow", 1.2, workflowId={"__rl": True, "mode": "id", "value": workflow_id})
    made["parameters"]["options"] = {"waitForSubWorkflow": waits}
    return made


def connect(workflow, source, target, kind="main"):
    outputs = workflow["connections"].setdefault(source, {}).setdefault(kind, [[]])
    outputs[0].append({"node": target, "type": kind, "index": 0})


def chain(*nodes, loop_to=None, name=None, **settings):
    """The nodes in a row. With `loop_to`, the last leads back to the node of that name."""
    made = {"name": name or f"test-{uuid.uuid4().hex[:8]}", "nodes": list(nodes), "connections": {}}
    made["settings"] = {"executionOrder": "v1", **settings}
    for source, target in pairwise([each["name"] for each in nodes] + ([loop_to] if loop_to else [])):
        connect(made, source, target)
    return made


def items(count, name="Items"):
    """Two nodes that turn one item into `count`."""
    assignment = {"id": "n", "name": "n", "type": "array", "value": f"={{{{ {list(range(count))} }}}}"}
    listed = node(
        f"{name} list", "set", 3.4, options={"executeOnce": True}, assignments={"assignments": [assignment]}
    )
    return listed, node(name, "splitOut", 1, fieldToSplitOut="n")


def _loop(trigger, nodes, condition):
    test = {"leftValue": f"={{{{ {condition} }}}}", "rightValue": ""}
    test["operator"] = {"type": "boolean", "operation": "true", "singleValue": True}
    again = node("Again?", "if", 2.2, conditions={"combinator": "and", "conditions": [test], "options": {}})
    return chain(trigger, *nodes, again, loop_to=nodes[0]["name"])


def paid_loop(trigger, charging, turns):
    """Charges `turns` times, unless it is told to abort."""
    return _loop(trigger, [charging], f"!$json.data.abort && $runIndex < {turns - 1}")


def until_done(trigger, *nodes):
    """Repeats the nodes until the last one's reply has `done`."""
    return _loop(trigger, nodes, "!$json.done")
