"""The routes behind `runcap connect`."""

from pydantic import Field

from runcap.environment import AwsEnvironment
from runcap.usecases import connections
from runcap.web.api.shared import Body, app, replies, router
from runcap.web.views.connections import Connections
from runcap.web.views.shared import One


class Connection(Body):
    """A credential that has been given the gate's URL."""

    credential_id: str = Field(pattern=r"^[\w-]{1,64}$")
    changed_at: int = Field(ge=0, lt=10**15, description="Its `updatedAt` after the edit, in milliseconds")
    key: str = Field(max_length=60, description="The name of the gate key that it alone has")


@router.get(
    "/connections",
    summary="The gate's URL, and what is known to reach it",
    responses=replies(One[Connections]),
)
def get_connections() -> One[Connections]:
    env, evidence = app().env, app().protection.evidence()
    return One(
        data=Connections(gate_url=env.gate_url, on_aws=isinstance(env, AwsEnvironment), evidence=evidence)
    )


@router.post(
    "/connections",
    summary="Record a credential's edit. It is proven if its key has come to the gate",
    responses=replies(One[bool]),
)
def add_connection(body: Connection) -> One[bool]:
    return One(data=connections.record(app(), body.credential_id, body.changed_at, body.key))
