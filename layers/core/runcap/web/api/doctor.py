"""The route behind `runcap doctor`."""

from runcap.environment import AwsEnvironment
from runcap.usecases.doctor import diagnose
from runcap.web.api.shared import app, replies, router
from runcap.web.views.doctor import Diagnosis, FindingView, StackView
from runcap.web.views.shared import One


@router.get(
    "/doctor", summary="Check n8n, the reconciler and the configuration", responses=replies(One[Diagnosis])
)
def doctor() -> One[Diagnosis]:
    env, stack = app().env, None
    if isinstance(env, AwsEnvironment) and env.aws_lambda_function_name:
        stack = StackView(name=env.stack_name, region=env.aws_region, gate_url=env.gate_url)
    return One(data=Diagnosis(findings=[FindingView.of(each) for each in diagnose(app())], stack=stack))
