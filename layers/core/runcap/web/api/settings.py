"""Routes for the configuration and keys."""

from urllib.parse import unquote

from aws_lambda_powertools.event_handler import Response
from pydantic import Field

from runcap.domain.config import PROVIDER_NAME, Config
from runcap.domain.keys import KEY_NAME, Scope
from runcap.usecases import access, configuration
from runcap.usecases.configuration import OnEdit
from runcap.web.api.shared import Body, app, replies, router
from runcap.web.views.settings import Applied, ChangeView, ConfigView, KeyView, NewKey
from runcap.web.views.shared import One, Page


class ConfigRequest(Body):
    """A configuration to store."""

    config: Config
    revision: int | None = Field(None, description="Refuse if the stored revision is another")
    on_console_edit: OnEdit = "refuse"
    dry_run: bool = False


class KeyRequest(Body):
    """A key to make."""

    name: str = Field(pattern=f"^{KEY_NAME}$")
    scope: Scope
    provider: str | None = Field(
        None, pattern=f"^{PROVIDER_NAME}$", description="The only provider that a gate key is good for"
    )


@router.get("/config", summary="The stored configuration", responses=replies(One[ConfigView]))
def get_config() -> One[ConfigView]:
    config, revision, edited = app().settings.config()
    return One(data=ConfigView(config=config.written(), revision=revision, console_edits=edited))


@router.put(
    "/config", summary="Store a configuration, or show what would change", responses=replies(One[Applied])
)
def put_config(body: ConfigRequest) -> One[Applied]:
    changes, revision, warnings = configuration.apply(
        app(), body.config, revision=body.revision, on_edit=body.on_console_edit, dry_run=body.dry_run
    )
    views = [ChangeView(**each._asdict()) for each in changes]
    return One(data=Applied(changes=views, revision=revision, warnings=warnings))


@router.get("/keys", summary="The keys, without their secrets", responses=replies(Page[KeyView]))
def list_keys() -> Page[KeyView]:
    uses, keys = app().status.key_uses(), sorted(app().settings.all_keys(), key=lambda key: key.name)
    return Page(data=[KeyView.of(key, uses.get(key.id)) for key in keys])


@router.post(
    "/keys", summary="Make a key. Its secret is shown this once", responses=replies(One[NewKey], 201)
)
def create_key(body: KeyRequest) -> Response[One[NewKey]]:
    key, secret = access.create_key(app(), body.name, body.scope, body.provider)
    return Response(201, "application/json", One(data=NewKey(**dict(KeyView.of(key)), key=secret)))


@router.delete("/keys/<name_or_id>", summary="Revoke a key", responses=replies(One[KeyView]))
def revoke_key(name_or_id: str) -> One[KeyView]:
    return One(data=KeyView.of(access.revoke_key(app(), unquote(name_or_id))))
