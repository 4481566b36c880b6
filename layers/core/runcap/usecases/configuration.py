"""Stores the configuration, from a file or from the console, without one silently undoing the other."""

from collections.abc import Iterator
from typing import Any, Literal, NamedTuple

from runcap.domain.budgets import without_a_ceiling
from runcap.domain.config import Budget, Config, Entry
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
    return Applied(
        changes,
        stored.revision,
        [*warnings, *without_a_ceiling(config, config.budgets), *known_names.warnings_about(app, config)],
    )


def _with_console_edits(config: Config, stored: StoredConfig) -> tuple[Config, dict[str, str]]:
    old, new = _flat(stored.config), _flat(config)
    kept = {p: actor for p, actor in stored.edited.items() if old.get(p, UNSET) != new.get(p, UNSET)}
    for place in kept:
        if place.startswith("budgets."):
            config = _with_budget(config, place, budgets_by_place(stored.config).get(place))
        else:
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
        # Subscribing again sends a new link to an address that never confirmed, or that SNS has suspended.
        if email and not app.topic.subscribers().get(email):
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


def set_budget(app: Services, place: str | None, budget: Budget | None, actor: str) -> list[str]:
    """Put a budget in place of the one at `place`. With no place it is new, and with no budget that goes."""
    stored = app.settings.config()
    present = budgets_by_place(stored.config)
    if place and place not in present:
        raise Conflict("That budget has been changed or removed meanwhile.")
    if budget and budget.place in present and budget.place != (place or "").rstrip("+"):
        raise Conflict("There is such a budget already. Change that one.")
    config = _with_budget(stored.config, place, budget)
    edited = {change.place: actor for change in _changes(stored, config)}
    warnings = _save(app, StoredConfig(config, stored.revision + 1, stored.edited | edited))
    return warnings + list(without_a_ceiling(config, [budget] if budget else []))


def budgets_by_place(config: Config) -> dict[str, Budget]:
    """Of two that differ only in amount, the later has a `+` after its place."""
    found: dict[str, Budget] = {}
    for budget in config.budgets:
        place = budget.place
        while place in found:
            place += "+"
        found[place] = budget
    return found


def _with_budget(config: Config, place: str | None, budget: Budget | None) -> Config:
    changed = (budgets_by_place(config) | {place or "": budget}).values()
    written = [each.model_dump(mode="json", exclude_unset=True) for each in changed if each]
    return Config.model_validate(config.written() | {"budgets": written})


def _with_entry(config: Config, workflow: str, fields: dict[str, Any]) -> Config:
    written = config.written()
    written.setdefault("workflows", {}).setdefault(workflow, {}).update(fields)
    return Config.model_validate(written)


def _save(app: Services, stored: StoredConfig) -> list[str]:
    """Store it, and tell the functions. Returns a warning if only the first could be done."""
    app.settings.save_config(stored)
    try:
        budgets.refresh(app)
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
    return flat | {
        place: each.model_dump(mode="json")["max_cost"] for place, each in budgets_by_place(config).items()
    }
