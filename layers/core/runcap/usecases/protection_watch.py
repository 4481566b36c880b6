"""Checks every workflow's protection on a schedule, and alerts when one begins to spend without it."""

from collections.abc import Mapping
from functools import partial

from runcap.domain.audit import RUNCAP, AuditEvent
from runcap.domain.text import clip, digest
from runcap.domain.units import MINUTE, SECOND
from runcap.domain.workflow_status import WorkflowStatus, in_use
from runcap.services import Services
from runcap.store.protection import CheckedWorkflow, ProtectionCheck, Standing
from runcap.usecases import workflows

EVERY = 5 * MINUTE
# Listing thousands of workflows keeps n8n busy, so the check takes no more than this share of its time.
LONGEST_SHARE = 1 / 100
PATIENCE = 40 * SECOND
MAX_NAMED = 10


def check_if_due(app: Services) -> None:
    """The first check only takes stock: `runcap doctor` and the console show what was unprotected before."""
    began_at, last = app.now(), app.protection.check()
    if began_at < last.next_at:
        return
    app.protection.change_check(lambda check: setattr(check, "next_at", began_at + EVERY))
    statuses, before = workflows.survey(app, PATIENCE).statuses(), app.protection.workflows()
    listed_in, used = app.now() - began_at, in_use(statuses)
    now = {
        workflow: CheckedWorkflow(clip(status.outline.name, 200), _standing(status, workflow in used))
        for workflow, status in statuses.items()
    }
    changed = {workflow: each for workflow, each in now.items() if each != before.get(workflow)}
    # The alerts come first, and have the same names if a crash has this repeated.
    if last.finished_at is not None:
        was = {workflow: each.standing for workflow, each in before.items()}
        exposed = [statuses[workflow] for workflow, each in changed.items() if each.standing == "exposed"]
        _alert(app, exposed, was, last.finished_at)
    app.in_parallel(partial(app.protection.save_workflow, *each) for each in changed.items())

    def finish(check: ProtectionCheck) -> None:
        check.finished_at, check.next_at = app.now(), began_at + max(EVERY, round(listed_in / LONGEST_SHARE))

    app.protection.change_check(finish)


def _standing(status: WorkflowStatus, is_in_use: bool) -> Standing:
    if not is_in_use or not status.spends:
        return "idle"
    return "protected" if status.is_protected_in_cost else "exposed"


def _alert(app: Services, exposed: list[WorkflowStatus], was: Mapping[str, Standing], since: int) -> None:
    """One edit to a credential can expose many workflows, so each kind is one alert."""
    by_kind = {
        "protection_lost": [each for each in exposed if was.get(each.outline.id) == "protected"],
        "unprotected_workflow": [each for each in exposed if was.get(each.outline.id, "idle") == "idle"],
    }
    for kind, affected in by_kind.items():
        if affected:
            sentences = [f"{each.title} {each.exposure[0]}." for each in affected[:MAX_NAMED]]
            more = [f"And {len(affected) - MAX_NAMED:,} more workflows."] if len(affected) > MAX_NAMED else []
            text = " ".join([*sentences, *more, affected[0].exposure[1]])
            name = f"{kind}.{since}.{digest(' '.join(each.outline.id for each in affected))}"
            event = AuditEvent(at=app.now(), kind=kind, actor=RUNCAP, text=clip(text, 4000), alert=True)
            app.outbox.add(name, event)
