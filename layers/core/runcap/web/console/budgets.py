"""Pages for budgets and pauses."""

from pydantic import ValidationError

from runcap.domain.config import Budget, Target
from runcap.domain.mistakes import explain
from runcap.errors import Conflict, Invalid, NotFound
from runcap.usecases import budget_views, configuration, pauses
from runcap.web.console import filters
from runcap.web.console.directory import Names
from runcap.web.console.replies import HtmlReply, page, redirect
from runcap.web.console.request import HOME, request, router


@router.get("/budgets")
def list_budgets() -> HtmlReply:
    """Where each budget stands, and what is paused."""
    config = request().config
    overviews = budget_views.overviews(request().app, config)
    places = configuration.budgets_by_place(config)
    return page("budgets.html", budgets=dict(zip(places, overviews, strict=True)), clients=filters.clients())


@router.get("/pauses")
def list_pauses() -> HtmlReply:
    """The part of every page that says what is paused."""
    return page("pauses.html")


@router.get("/budgets/edit")
def edit_budget() -> HtmlReply:
    """The form for a new budget, or for the one that the query names."""
    place = request().query.get("budget", "")
    if not place:
        return _form_page("", {"period": "day"}, {})
    budget = configuration.budgets_by_place(request().config).get(place)
    if budget is None:
        raise NotFound("That budget has been changed or removed.")
    typed = budget.model_dump(mode="json", exclude_none=True) | {"target": _target_text(budget)}
    return _form_page(place, typed, {})


def _target_text(target: Target) -> str:
    if target.workflow:
        return f"workflow:{target.workflow}"
    return f"client:{target.client}" if target.client else "everything"


def _form_page(place: str, typed: dict[str, str], mistakes: dict[str, str], status: int = 200) -> HtmlReply:
    targets = {"everything": "Everything"} | {
        f"client:{client}": f"Client {client}" for client in filters.clients()
    }
    targets |= {f"workflow:{id_}": name for id_, name in Names(request().app).known.items()}
    chosen = typed.get("target", "everything")
    targets.setdefault(chosen, chosen)
    return page(
        "budget_form.html", status, was=place, typed=typed, mistakes=mistakes, targets=targets.items()
    )


@router.post("/budgets/edit")
def save_budget() -> HtmlReply:
    """Store a new budget, or a changed one."""
    current = request()
    form, place = current.form, current.form.get("was", "")
    fields = {name: form[name] for name in ("period", "max_cost", "per") if form.get(name)}
    fields |= {"mode": form["mode"]} if form.get("mode", "enforce") != "enforce" else {}
    try:
        budget = Budget.model_validate(fields | _target().model_dump(exclude_unset=True))
        warnings = configuration.set_budget(current.app, place or None, budget, current.actor)
    except ValidationError as error:
        found = {str(each.path[0]) if each.path else "": each.cause for each in map(explain, error.errors())}
        mistakes = {
            name if name in Budget.model_fields else "target": f"{cause}." for name, cause in found.items()
        }
        return _form_page(place, form, mistakes, 400)
    except Conflict as error:
        return _form_page(place, form, {"target": str(error)}, 409)
    return redirect(f"{HOME}/budgets", " ".join(["Saved.", *warnings]))


@router.post("/budgets/remove")
def remove_budget() -> HtmlReply:
    """Remove the budget that the form names."""
    current = request()
    warnings = configuration.set_budget(current.app, current.form.get("was") or "?", None, current.actor)
    return redirect(f"{HOME}/budgets", " ".join(["Removed.", *warnings]))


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
