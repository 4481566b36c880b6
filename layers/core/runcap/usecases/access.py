"""Keys and console sessions."""

from contextlib import suppress

from runcap.domain.keys import AccessKey, Scope, hash_of, mint
from runcap.domain.units import HOUR, MINUTE, SECOND
from runcap.errors import Conflict, Forbidden, Invalid, NotFound, Unauthorized, Unavailable
from runcap.services import Services

SESSION_LIFETIME = 12 * HOUR
DOUBLE_CLICK = 5 * SECOND
LAST_USE_PRECISION = 5 * MINUTE


def authenticate(app: Services, secret: str, scopes: tuple[Scope, ...]) -> AccessKey:
    """The key behind this secret, which must have one of the scopes."""
    if not secret:
        raise Unauthorized("This needs a key. Send it as `Authorization: Bearer <key>`.")
    return _check(app, hash_of(secret), scopes)


def _check(app: Services, key_hash: str, scopes: tuple[Scope, ...]) -> AccessKey:
    key = app.cache.key(key_hash) or _read_key(app, key_hash)
    if key.scope not in scopes:
        raise Forbidden(f"This needs a key of scope {' or '.join(scopes)}, and this one's is {key.scope}.")
    now = app.now()

    def note_use() -> None:
        with suppress(Unavailable):  # a step must not be lost over a date in `keys list`
            app.status.key_used(key.id, now)

    app.cache.write_once(("used", key.id, now // LAST_USE_PRECISION), note_use)
    return key


def _read_key(app: Services, key_hash: str) -> AccessKey:
    key = app.settings.key(key_hash)
    if key is None:
        app.cache.forget_key(key_hash)
        raise Unauthorized("The key is wrong, or has been revoked.")
    app.cache.remember_key(key)
    return key


def create_key(
    app: Services, name: str, scope: Scope, provider: str | None = None, form: str | None = None
) -> tuple[AccessKey, str]:
    """The key's record, and the secret, which is shown this once."""
    if provider and scope != "gate":
        raise Invalid("Only a gate key can be for one provider.")
    for namesake in (key for key in app.settings.all_keys() if key.name == name):
        # After a double click the browser shows only the second reply, so nobody has seen the first key.
        if form is None or namesake.form != form or app.now() - namesake.created_at > DOUBLE_CLICK:
            raise Conflict(f"There is a key named {name!r} already.")
        app.settings.remove_key(namesake)
    secret = mint(scope, app.random)
    key = AccessKey(
        hash=hash_of(secret), name=name, scope=scope, created_at=app.now(), provider=provider, form=form
    )
    app.settings.add_key(key)
    return key, secret


def revoke_key(app: Services, name_or_id: str) -> AccessKey:
    """Remove a key, unless that would lock every operator out."""
    keys = app.settings.all_keys()
    key = next((key for key in keys if name_or_id in (key.id, key.name)), None)
    if key is None:
        raise NotFound(f"No key has the name or id {name_or_id!r}.")
    if key.scope == "operator" and sum(other.scope == "operator" for other in keys) == 1:
        raise Conflict("This is the last operator key. Create another before you revoke it.")
    app.settings.remove_key(key)
    app.cache.forget_key(key.hash)
    return key


def sign_in(app: Services, secret: str) -> str:
    """A session token, so that the key itself is not kept in the browser."""
    key = authenticate(app, secret, ("operator", "viewer"))
    token = mint("session", app.random)
    app.settings.add_session(hash_of(token), key, app.now() + SESSION_LIFETIME)
    return token


def signed_in(app: Services, token: str, scopes: tuple[Scope, ...]) -> AccessKey:
    """The key behind a session, which must have one of the scopes."""
    key_hash = app.settings.session_key_hash(hash_of(token), app.now())
    if key_hash is None:
        raise Unauthorized("Sign in again.")
    return _check(app, key_hash, scopes)


def sign_out(app: Services, token: str) -> None:
    """End a session."""
    app.settings.remove_session(hash_of(token))
