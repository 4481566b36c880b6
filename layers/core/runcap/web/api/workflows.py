"""Routes for workflows."""

from typing import Annotated, Any

from aws_lambda_powertools.event_handler import Response
from aws_lambda_powertools.event_handler.openapi.params import Header
from pydantic import Field

from runcap.errors import NotFound
from runcap.usecases import launches, terminate_all, workflows
from runcap.web.api.runs import Termination, one_run
from runcap.web.api.shared import Body, WorkflowPath, actor, app, replies, router
from runcap.web.views.runs import RunView
from runcap.web.views.shared import One, Page
from runcap.web.views.workflows import PaidNodeView, Terminated, WorkflowDetail, WorkflowView


class LaunchRequest(Body):
    """A run to launch."""

    input: Any = Field(default_factory=dict)
    idempotency_key: str | None = Field(None, min_length=1, max_length=255)


class BulkTermination(Termination):
    """A request that all of a workflow's runs stop."""

    include_waiting: bool = False
    include_parents: bool = False


@router.get(
    "/workflows",
    summary="n8n's workflows, with their limits and their usual and worst figures",
    responses=replies(Page[WorkflowView]),
)
def list_workflows() -> Page[WorkflowView]:
    return Page(data=[WorkflowView.of(each) for each in workflows.survey(app()).statuses().values()])


@router.get(
    "/workflows/<workflow_id>",
    summary="A workflow, with a verdict on each paid node that it can reach",
    responses=replies(One[WorkflowDetail]),
)
def get_workflow(workflow_id: WorkflowPath) -> One[WorkflowDetail]:
    status = workflows.status_of(app(), workflow_id)
    if status is None:
        raise NotFound("n8n has no such workflow.")
    paid_nodes = [PaidNodeView.of(each) for each in status.paid_nodes]
    return One(data=WorkflowDetail(**dict(WorkflowView.of(status)), paid_nodes=paid_nodes))


@router.post(
    "/workflows/<workflow_id>/runs", summary="Launch a run", responses=replies(One[RunView], 200, 201)
)
def launch(
    workflow_id: WorkflowPath,
    body: LaunchRequest,
    idempotency_key: Annotated[str | None, Header(max_length=255)] = None,
) -> Response[One[RunView]]:
    run, begun = launches.launch(
        app(), workflow_id, body.input, idempotency_key or body.idempotency_key, actor()
    )
    return Response(201 if begun else 200, "application/json", one_run(run))


@router.post(
    "/workflows/<workflow_id>/terminate",
    summary="Ask for all of a workflow's live runs to stop",
    responses=replies(One[Terminated]),
)
def terminate_all_runs(workflow_id: WorkflowPath, body: BulkTermination) -> One[Terminated]:
    asked = terminate_all.Request(actor=actor(), **dict(body))
    return One(data=Terminated.of(terminate_all.terminate_all(app(), workflow_id, asked)))
