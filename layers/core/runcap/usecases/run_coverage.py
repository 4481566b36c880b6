"""Whether all of a run's paid nodes are metered, so that its cost is exact. Its calls are evidence too."""

from collections.abc import Iterator
from contextlib import suppress
from functools import partial
from typing import TYPE_CHECKING

from runcap.domain.evidence import Evidence, credential_subject, proving_marks, subject_of
from runcap.domain.executions import ExecutionSnapshot
from runcap.domain.outline import WorkflowOutline
from runcap.domain.protection import Analysis
from runcap.domain.run import Coverage, Run
from runcap.domain.units import SECOND
from runcap.errors import N8nUnknown
from runcap.services import Services
from runcap.usecases import workflow_labels
from runcap.usecases.workflows import with_sub_workflows

if TYPE_CHECKING:
    from runcap.n8n.client import N8n

PATIENCE = 10 * SECOND
MAX_NAMED = 5
# With no execution, nothing says when n8n read the credential. It is just before the call.
BEFORE_A_FIRST_CALL = 2 * SECOND


def at_first(app: Services, n8n: "N8n", root: ExecutionSnapshot) -> Coverage:
    """Before any check, a run is covered once each of its paid nodes has come to the gate."""
    outline = None
    with suppress(N8nUnknown):
        outline = workflow_labels.of(app, n8n, root.workflow or "").outline
    if outline is None or outline.version != root.version or root.runs_drafts:
        return Coverage()
    analysis = Analysis([outline], app.cache.config(), app.env.gate_url, Evidence())
    proofs = proving_marks(outline)
    in_doubt = (each.node for each in analysis.own_nodes(outline.id) if not each.is_metered)
    subjects = {subject_of(outline.id, node) or "" for node in in_doubt}
    if len(subjects) > MAX_NAMED or not subjects <= proofs.keys():
        return Coverage()
    return Coverage(awaited=sorted(sorted(proofs[subject]) for subject in subjects))


def check(app: Services, run: Run, newest: ExecutionSnapshot | None) -> Coverage | None:
    """Judge the nodes of the versions that ran, as of now. None if n8n does not show those."""
    with suppress(N8nUnknown):
        n8n = app.n8n.within(PATIENCE)
        family = _family_that_ran(app, n8n, run, newest)
        if family:
            analysis = Analysis(
                family, app.cache.config(), app.env.gate_url, _evidence(app, n8n, run, family)
            )
            unmetered = [each.node.name for each in analysis.paid_nodes(family[0].id) if not each.is_metered]
            return Coverage(marks_checked=len(run.tally.marks), unmetered=unmetered[:MAX_NAMED])
    return None


def _began_at(run: Run) -> int:
    """By n8n's clock. Its nodes read their credentials after this."""
    starts = [each.started_at for each in run.executions if each.started_at]
    return min(starts, default=run.created_at - run.clock_offset - BEFORE_A_FIRST_CALL)


def _last_activity(app: Services, run: Run) -> int:
    """An answer that n8n gave after this is as good as a new one."""
    return max(each.over_since or 0 for each in run.executions) if run.all_over else app.now()


def _family_that_ran(
    app: Services, n8n: "N8n", run: Run, newest: ExecutionSnapshot | None
) -> list[WorkflowOutline]:
    is_test = newest is not None and newest.runs_drafts

    def unchanged(workflow: str) -> WorkflowOutline | None:
        fetch = partial(n8n.outline_if_shown, workflow, draft=is_test)
        outline = app.cache.answer_since(("outline", workflow, is_test), _last_activity(app, run), fetch)
        return outline if outline and (outline.changed_at or 0) <= _began_at(run) else None

    top = None
    if newest and newest.status != "gone":
        top = app.cache.outline_that_ran(newest, partial(n8n.outline_that_ran, newest))
    top = top or (unchanged(run.workflow) if run.workflow else None)
    return with_sub_workflows(app, top, unchanged) if top else []


def _evidence(app: Services, n8n: "N8n", run: Run, family: list[WorkflowOutline]) -> Evidence:
    """What is known of the family's subjects. Whatever the run adds to that is stored."""
    credential_of = dict(_subjects(family))
    if not credential_of:
        return Evidence()
    credentials = app.cache.answer_since("credentials", _last_activity(app, run), n8n.credential_changes)
    known = Evidence(app.cache.evidence(credential_of), credentials)
    if not all(known.holds(*each) for each in credential_of.items()):
        known = known._replace(proven_at=app.cache.remember_evidence(app.protection.evidence(credential_of)))
    seen = frozenset(_proven_by(run, family))
    for subject in seen:
        could_only_repeat_itself = credentials is None and subject in known.proven_at
        if not known.holds(subject, credential_of[subject]) and not could_only_repeat_itself:
            app.protection.add_evidence(subject, _began_at(run))
    return known._replace(seen=seen)


def _subjects(family: list[WorkflowOutline]) -> Iterator[tuple[str, str | None]]:
    """Each with the credential that it lapses with."""
    for outline in family:
        yield from ((credential_subject(each), each) for each in outline.circus_credentials if each)
        for node in outline.request_nodes:
            subject = subject_of(outline.id, node)
            if subject:
                yield subject, node.deciding_credential


def _proven_by(run: Run, family: list[WorkflowOutline]) -> Iterator[str]:
    if any(each.role == "retry" for each in run.executions):
        return  # a retry can run a newer version, in which a node has another credential
    marks = run.tally.marks
    for outline in family:
        yield from (subject for subject, proofs in proving_marks(outline).items() if proofs & marks)
    circus_credentials = {each for outline in family for each in outline.circus_credentials}
    if "circus" in marks and len(circus_credentials) == 1:
        yield from map(credential_subject, filter(None, circus_credentials))
