"""Stores the configuration, from a file or from the console, without one silently undoing the other."""

from collections.abc import Iterator
from typing import Any, Literal, NamedTuple

from runcap.domain.config import Config, Entry
from runcap.errors import Conflict, Unavailable
from runcap.services import Services
from runcap.store.settings import StoredConfig
from runcap.usecases import budgets, known_names

OnEdit = Literal["refuse", "keep", "overwrite"]
UNSET = "(not set)"


class Change(NamedTuple):
    """One setting that differs between what is stored and a file."""

    place: str
    before: Any
    after: Any
    edited_by: str | None  # who set `before` in the console


class Applied(NamedTuple):
    """What applying a file changed, or would change."""

    changes: list[Change]
    revision: int  # the stored one
    warnings: list[str]  # what in it does nothing, and what could not be done


def apply(app: Services, config: Config, *, revision: int | None, on_edit: OnEdit, dry_run: bool) -> Applied:
    """Store a configuration. `on_edit` decides where it differs from what was set in the console."""
    stored = app.settings.config()
    if revision not in (None, stored.revision):
        raise Conflict("The configuration has changed since it was read. Read it again.")
    kept_edits: dict[str, str] = {}
    if on_edit == "keep":
        config, kept_edits = _with_console_edits(config, stored)
    changes = _changes(stored, config)
    undone = [change.place for change in changes if change.edited_by]
    if undone and on_edit == "refuse" and not dry_run:
        raise Conflict(f"This would undo what was set in the console: {', '.join(undone)}.")
    warnings: list[str] = []
    if not dry_run:
        if changes or kept_edits != stored.edited:
            stored = StoredConfig(config, stored.revision + 1, kept_edits)
            warnings += _save(app, stored)
        warnings += _subscribe(app, config.alerts.email)
    # Last, so that a slow n8n cannot delay a new limit.
    return Applied(changes, stored.revision, warnings + known_names.warnings_about(app, config))


def _with_console_edits(config: Config, stored: StoredConfig) -> tuple[Config, dict[str, str]]:
    old, new = _flat(stored.config), _flat(config)
    kept = {place: actor for place, actor in stored.edited.items() if old.get(place) != new.get(place, UNSET)}
    for place in kept:
        _, workflow, field = place.split(".")
        config = _with_entry(config, workflow, {field: old[place]})
    return config, kept


def _changes(stored: StoredConfig, config: Config) -> list[Change]:
    old, new = _flat(stored.config), _flat(config)
    compared = (
        Change(place, old.get(place, UNSET), new.get(place, UNSET), stored.edited.get(place))
        for place in old | new
    )
    return [change for change in compared if change.before != change.after]


def _subscribe(app: Services, email: str | None) -> list[str]:
    if app.topic is None:
        return (
            [f"`runcap local` sends no email, so {email} gets no alerts. Use RUNCAP_ALERT_WEBHOOK."]
            if email
            else []
        )
    try:
        if email and email not in app.topic.subscribers():
            app.topic.subscribe(email)
    except Unavailable as error:
        return [
            f"The configuration is stored, but {email} is not subscribed to alerts. Apply it again. {error}"
        ]
    return []


def set_limits(app: Services, workflow: str, fields: dict[str, Any], actor: str) -> Entry:
    """Change some fields of one workflow's entry, written as in the file."""
    stored = app.settings.config()
    config = _with_entry(stored.config, workflow, fields)
    old, new = _flat(stored.config), _flat(config)
    places = (f"workflows.{workflow}.{field}" for field in fields)
    edited = {place: actor for place in places if old.get(place, UNSET) != new[place]}
    _save(app, StoredConfig(config, stored.revision + 1, stored.edited | edited))
    return config.entry(workflow)


def _with_entry(config: Config, workflow: str, fields: dict[str, Any]) -> Config:
    written = config.written()
    written.setdefault("workflows", {}).setdefault(workflow, {}).update(fields)
    return Config.model_validate(written)


def _save(app: Services, stored: StoredConfig) -> list[str]:
    """Store it, and tell the functions. Returns a warning if only the first could be done."""
    app.settings.save_config(stored)
    try:
        budgets.refresh(app, announce_config=True)
    except Unavailable as error:
        return [f"The configuration is stored, but takes effect only at the next sweep. {error}"]
    return []


def _flat(config: Config) -> dict[str, Any]:
    def walk(place: str, value: Any) -> Iterator[tuple[str, Any]]:
        is_empty_entry = value == {} and place.count(".") == 1  # which is not the same as no entry
        if isinstance(value, dict) and not is_empty_entry:
            for name, inner in value.items():
                yield from walk(f"{place}.{name}" if place else name, inner)
        else:
            yield place, value

    flat = dict(walk("", config.written() | {"budgets": {}}))
    for budget in config.budgets:
        place = f"budgets.{budget.label}.{budget.period}" + (".observe" if budget.mode == "observe" else "")
        while place in flat:
            place += "+"
        flat[place] = budget.model_dump(mode="json")["max_cost"]
    return flat
