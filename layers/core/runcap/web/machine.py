"""The machine API, as the Circus nodes speak it. `/logs` is the hot path, so there is no framework here."""

import re
from typing import Any

from runcap.domain.executions import parse_execution_id
from runcap.domain.log import MAX_ERROR, read_log
from runcap.domain.text import clip, redact
from runcap.errors import Invalid, NotFound
from runcap.services import Services
from runcap.usecases import access, metering, workflow_requests
from runcap.web.http import LambdaEvent, LambdaReply, Problem, bearer, json_object, json_reply, method_of
from runcap.web.tally import tally_of

# A base URL with a trailing slash doubles the first one. The label is any text from a webhook's body.
_ROUTE = re.compile(r"/+api/machine/(?:health|workflow-executions/(.*)/(logs|terminate|complete))/?")


def handle(app: Services, event: LambdaEvent) -> LambdaReply:
    """Answer one call."""
    try:
        route = _ROUTE.fullmatch(event["rawPath"])
        if route is None or method_of(event) != "POST":
            raise NotFound("No such route. Workflows POST to /api/machine/, and people go to /console.")
        access.authenticate(app, bearer(event), ("machine",))
        label, action = route.groups()
        if action is None:
            return json_reply(200, {"data": {"status": "ok"}})
        body = json_object(event)
        if action == "logs":
            log = read_log(body, _execution_id(body), app.now(), spare_key=str(app.random.random()))
            return json_reply(201, {"data": tally_of(metering.record(app, log, label), app.now())})
        return _terminate_or_complete(app, action, label, body)
    except Exception as error:
        problem = Problem.of(error)
        return json_reply(problem.status, problem.body)


def _execution_id(body: dict[str, Any]) -> str:
    execution_id = parse_execution_id(body.get("external_execution_id"))
    if execution_id is None:
        raise Invalid("external_execution_id must be n8n's execution id, a number: {{ $execution.id }}.")
    return execution_id


def _terminate_or_complete(app: Services, action: str, label: str, body: dict[str, Any]) -> LambdaReply:
    if action == "terminate":
        reason = redact(clip(str(body.get("reason") or "The workflow asked to stop."), MAX_ERROR))
        run = workflow_requests.terminate(app, _execution_id(body), label, reason)
    else:
        run = workflow_requests.complete(app, _execution_id(body), label, body.get("result_payload"))
    message = "The run has ended." if run.outcome else "Noted. The run ends when n8n says that it has."
    return json_reply(200, {"data": {"message": message, "state": run.state}})
