"""Pausing and resuming. A pause is a block in the controls, which every function reads."""

from runcap.domain.config import Target
from runcap.domain.controls import Controls, SpendingBlock
from runcap.errors import NotFound
from runcap.services import Services
from runcap.usecases import known_names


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
    return _replace_pause(app, target, [block])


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
