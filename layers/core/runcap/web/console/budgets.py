"""Pages for budgets and pauses."""

from pydantic import ValidationError

from runcap.domain.config import Target
from runcap.domain.mistakes import explain
from runcap.errors import Invalid
from runcap.usecases import budgets, pauses
from runcap.web.console.replies import HtmlReply, page, redirect
from runcap.web.console.request import request, router


@router.get("/budgets")
def list_budgets() -> HtmlReply:
    """Where each budget stands, and what is paused."""
    config = request().config
    return page(
        "budgets.html", budgets=budgets.statuses(request().app, config), clients=sorted(config.clients)
    )


@router.post("/pause")
def pause() -> HtmlReply:
    """Pause what the form names."""
    current = request()
    pauses.pause(current.app, _target(), current.actor, current.note("reason"))
    return redirect(current.came_from)


@router.post("/resume")
def resume() -> HtmlReply:
    """Resume what the form names."""
    pauses.resume(request().app, _target())
    return redirect(request().came_from, "Resumed.")


def _target() -> Target:
    """From `everything`, `workflow:<id>` or `client:<name>`. A form that names nothing pauses nothing."""
    kind, _, name = request().form.get("target", "").partition(":")
    if kind not in ("everything", *Target.model_fields):
        raise Invalid("Choose everything, a workflow or a client.")
    try:
        return Target.model_validate({} if kind == "everything" else {kind: name})
    except ValidationError as error:
        raise Invalid(f"{explain(error.errors()[0]).cause}.") from None
