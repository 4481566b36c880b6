"""The routes behind `runcap doctor`."""

from runcap.environment import AwsEnvironment
from runcap.usecases import probes
from runcap.usecases.doctor import diagnose
from runcap.web.api.shared import app, replies, router
from runcap.web.views.doctor import Diagnosis, FindingView, StackView
from runcap.web.views.shared import One


@router.get(
    "/doctor", summary="Check n8n, the reconciler and the configuration", responses=replies(One[Diagnosis])
)
def doctor() -> One[Diagnosis]:
    return One(data=Diagnosis(findings=[FindingView.of(each) for each in diagnose(app())], stack=_stack()))


@router.post(
    "/doctor/probes",
    summary="On AWS, try the gate, the timer queue and the stream",
    responses=replies(One[list[FindingView]]),
)
def probe() -> One[list[FindingView]]:
    return One(data=[FindingView.of(each) for each in probes.probe(app())] if _stack() else [])


def _stack() -> StackView | None:
    env = app().env
    if isinstance(env, AwsEnvironment) and env.aws_lambda_function_name:
        return StackView(name=env.stack_name, region=env.aws_region, gate_url=env.gate_url)
    return None
