"""Pausing and resuming. A pause is a block in the controls, which every function reads."""

from runcap.domain.config import Target
from runcap.domain.controls import Controls, SpendingBlock
from runcap.errors import N8nUnknown, NotFound
from runcap.services import Services
from runcap.usecases import known_names, workflows

MAX_NAMED = 10


def pause(app: Services, target: Target, actor: str, reason: str | None) -> list[SpendingBlock]:
    """Refuse the target's spending, and return every pause."""
    # A kill switch with a misspelt name must not pass for one that works.
    mistake = known_names.unknown_target(app, target)
    if mistake:
        raise NotFound(mistake)
    text = f"{actor} paused {target.label}. {reason or ''}".strip()
    block = SpendingBlock(
        reason="pause", workflow=target.workflow, client=target.client, text=text, since=app.now()
    )
    paused = _replace_pause(app, target, [block])
    # After the pause is stored, so that a slow n8n cannot delay it.
    out_of_reach = _out_of_reach(app, target)
    if not out_of_reach:
        return paused

    def note(controls: Controls) -> None:
        for each in controls.pauses:
            if each == block:
                each.out_of_reach = out_of_reach

    return app.status.change_controls(note).pauses


def _out_of_reach(app: Services, target: Target) -> list[str]:
    """The workflows under the target that spend without calling runcap, as far as n8n says."""
    try:
        if target.workflow:
            found = workflows.status_of(app, target.workflow, known_names.PATIENCE)
            return [target.workflow] if found and found.spends_past_runcap else []
        listed = workflows.survey(app, known_names.PATIENCE).statuses().values()
    except N8nUnknown:
        return []
    covered = (each for each in listed if target.covers([each.outline.id], each.entry.client))
    return [
        each.outline.id for each in covered if each.outline.active and each.spends and each.spends_past_runcap
    ][:MAX_NAMED]


def resume(app: Services, target: Target) -> list[SpendingBlock]:
    """Lift the pause on exactly this target, and return those that remain."""
    return _replace_pause(app, target, [])


def _replace_pause(app: Services, target: Target, blocks: list[SpendingBlock]) -> list[SpendingBlock]:
    def replace(controls: Controls) -> None:
        others = [pause for pause in controls.pauses if pause.target.label != target.label]
        controls.pauses = others + blocks

    pauses = app.status.change_controls(replace).pauses
    app.cache.forget_controls()
    return pauses
