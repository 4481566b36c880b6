"""Assigns an execution to its run, and begins the run if there is none.

The link from a root execution is the one conditional write that decides which run that is.
Every other write here can be repeated, so whoever comes next finishes what a crash left.
"""

import re
from functools import partial
from typing import TYPE_CHECKING, NamedTuple

from runcap.domain import lifecycle
from runcap.domain.executions import Ancestor, ExecutionLink, ExecutionSnapshot, Origin, Role
from runcap.domain.limits import provisional_terms
from runcap.domain.run import Run
from runcap.domain.terms import Terms
from runcap.domain.timing import Timer
from runcap.errors import N8nChanged, N8nUnknown, Unavailable
from runcap.services import Services
from runcap.store.layout import expiry
from runcap.usecases import clients, run_coverage
from runcap.usecases.timers import set_timer, tell_reconciler

if TYPE_CHECKING:
    from runcap.n8n.client import N8n

_RUN_ID = re.compile(r"r[0-9a-f]{16}")
MAX_RACES = 5
MAX_DEPTH = 1000
MAX_WITHIN = 10  # the nearest sub-workflows above a step, whose budgets and pauses cover it
# The reconciler drops ended children from the record. A loop of them has it do so this often.
CHILDREN_PER_LOOK = 25


class _Member(NamedTuple):
    """An execution of the family that is being assigned, with whatever is stored under its id."""

    snapshot: ExecutionSnapshot
    link: ExecutionLink | None
    is_untraceable: bool = False  # n8n did not save it, and nothing shows whether it had a parent
    has_anothers_link: bool = False
    called_by: str | None = None  # a workflow that had no execution then, as under an MCP trigger

    @property
    def workflows(self) -> list[str]:
        """Its own, after any that called it."""
        return [*filter(None, [self.called_by]), self.snapshot.workflow or ""]

    @property
    def own_link(self) -> ExecutionLink | None:
        """Its link, unless that was left by another execution before n8n's database was reset."""
        is_own = self.link and self.link.is_same(self.snapshot) and not self.has_anothers_link
        return self.link if is_own else None

    @property
    def was_never_described(self) -> bool:
        """It was taken for a root without n8n's word, and n8n no longer has it."""
        is_root_by_default = self.link is not None and self.link.role == "root" and not self.link.started_at
        return self.snapshot.status == "unknown" and is_root_by_default

    def is_linked_to(self, run: Run) -> bool:
        return self.link is not None and self.link.run == run.id


class Assignment(NamedTuple):
    """An execution's link, and the run that it leads to."""

    link: ExecutionLink
    run: Run


def new_run_id(app: Services) -> str:
    """A random id."""
    return f"r{app.random.getrandbits(64):016x}"


def assign(
    app: Services,
    n8n: "N8n",
    snapshot: ExecutionSnapshot,
    *,
    label: str | None = None,
    only_if_watched: bool = False,
) -> Run | None:
    """Put an execution that n8n has described into its run, with any ancestors that are not there yet.

    `label` is the run id that a launched workflow sends. With `only_if_watched`, a family that has
    no run and no configured workflow is left alone, and the result is None. So it is for a
    sub-workflow that n8n stops showing before it has named its parent.
    """
    assigned = _assign(app, n8n, snapshot, app.links.get(snapshot.id), label, only_if_watched=only_if_watched)
    return assigned.run if assigned else None


def assign_caller(
    app: Services, n8n: "N8n", snapshot: ExecutionSnapshot, link: ExecutionLink | None, label: str | None
) -> Assignment | None:
    """As `assign`, for an execution that is calling runcap, and whose link has just been looked for."""
    return _assign(app, n8n, snapshot, link and app.links.get(snapshot.id), label, only_if_watched=False)


def _assign(
    app: Services,
    n8n: "N8n",
    snapshot: ExecutionSnapshot,
    stored_link: ExecutionLink | None,
    label: str | None,
    *,
    only_if_watched: bool,
) -> Assignment | None:
    for attempt in range(MAX_RACES):
        lineage, run = _trace(app, n8n, snapshot, app.links.get(snapshot.id) if attempt else stored_link)
        top = lineage[0]
        if run is None and len(lineage) == 1 and top.is_untraceable:
            return None
        role: Role = top.link.role if run and top.link else "root"
        if run is None:
            launched = _launched_run(app, n8n, top.snapshot, label)
            if only_if_watched and not launched and not _is_watched(app, lineage):
                ancestors = [Ancestor(each.snapshot.id, each.snapshot.workflow) for each in lineage]
                app.cache.remember_unwatched(snapshot, ancestors)
                return None
            run = launched or _new_run(app, n8n, lineage)
            link = _link_root(app, top, run)
            if link is None:
                continue
            lineage[0] = top._replace(link=link)
            run = launched or _begin(app, run, top.snapshot, link)
        joined = None if run.merged_into else _join(app, run, lineage, role)
        if joined:
            return joined
    raise Unavailable(f"The run of execution {snapshot.id} keeps changing. Try again.")


def assign_listed(
    app: Services, listed: ExecutionSnapshot, *, is_linked: bool, only_if_watched: bool
) -> Run | None:
    """As `assign`, for a row of a listing."""
    # Against what a run has recorded, a listing is too old, and it lacks `createdAt`.
    snapshot = app.n8n.find(listed.id) if is_linked else listed
    return assign(app, app.n8n, snapshot, only_if_watched=only_if_watched) if snapshot else None


def origin_of(app: Services, n8n: "N8n", snapshot: ExecutionSnapshot) -> Origin | None:
    """The execution's parent, and the launch that it answers. None if n8n no longer shows it."""
    return app.cache.origin(snapshot, fetch=lambda: n8n.origin(snapshot.id))


def _trace(
    app: Services, n8n: "N8n", snapshot: ExecutionSnapshot, link: ExecutionLink | None
) -> tuple[list[_Member], Run | None]:
    """Walk up to the first execution that has a run, or to the root. The lineage is from the top down."""
    lineage: list[_Member] = []
    above: list[Ancestor] = []
    is_untraceable = False
    for _ in range(MAX_DEPTH):
        member, run = _with_its_run(app, _Member(snapshot, link))
        lineage.insert(0, member._replace(is_untraceable=is_untraceable))
        # One that became a root for want of knowing better joins the family that its child knows of.
        is_misplaced = run and above and member.was_never_described and len(run.executions) == 1
        if run and not run.provisional and not is_misplaced:
            return lineage, run
        if snapshot.status != "unknown":
            named = _known_ancestors(app, n8n, snapshot)
            origin = origin_of(app, n8n, snapshot) if named == [] and snapshot.is_sub_workflow else None
            called_by = origin.parent_workflow if origin else None
            lineage[0] = member._replace(is_untraceable=named is None, called_by=called_by)
            above = above if named is None else named
        if not above:
            return lineage, None
        nearest = above.pop(0)
        found = n8n.find(nearest.id)
        if found is None:
            # n8n says the same while the key sees nothing, and then this raises.
            n8n.workflow(lineage[-1].snapshot.workflow or "")
            found = n8n.find(nearest.id)
        is_untraceable = found is None and nearest.workflow is None
        snapshot = found or _stand_in_for(app, nearest, below=snapshot)
        link = app.links.get(snapshot.id)
    raise N8nUnknown(f"Execution {snapshot.id} is nested over {MAX_DEPTH} deep. Stop it in n8n.")


def _with_its_run(app: Services, member: _Member) -> tuple[_Member, Run | None]:
    snapshot, link = member.snapshot, member.own_link
    run = app.runs.get(link.run) if link else None
    if link is None or run is None:
        return member, None
    recorded = run.execution(snapshot.id)
    # A link written from a listing lacks the date that tells two apart, and so does a deleted parent.
    is_deleted_namesake = recorded and recorded.id_reused and snapshot.status == "unknown"
    if is_deleted_namesake or (recorded and not recorded.is_same(snapshot)):
        return member._replace(has_anothers_link=True), None
    return member, app.runs.get(run.merged_into) if run.merged_into else run


def _known_ancestors(app: Services, n8n: "N8n", snapshot: ExecutionSnapshot) -> list[Ancestor] | None:
    """Those that the execution names, nearest first. None if n8n no longer shows it."""
    if snapshot.retry_of:
        return [Ancestor(snapshot.retry_of, snapshot.workflow)]
    origin = origin_of(app, n8n, snapshot) if snapshot.is_sub_workflow else Origin()
    if origin is None:
        return None
    if origin.parent is None:
        return []
    parent = Ancestor(origin.parent, origin.parent_workflow or "unsaved")
    return [parent, Ancestor(origin.grandparent, None)] if origin.grandparent else [parent]


def _stand_in_for(app: Services, ancestor: Ancestor, below: ExecutionSnapshot) -> ExecutionSnapshot:
    """A parent that n8n did not save can end before its child. The reconciler learns what became of it."""
    link = None if ancestor.workflow else app.links.get(ancestor.id)
    workflow = ancestor.workflow or (link.workflow if link else None) or below.workflow
    return ExecutionSnapshot(ancestor.id, "unknown", workflow)


def _workflows(lineage: list[_Member]) -> list[str]:
    return [workflow for member in lineage for workflow in member.workflows]


def _is_watched(app: Services, lineage: list[_Member]) -> bool:
    has_called_runcap = any(member.own_link for member in lineage)
    return has_called_runcap or app.cache.config().first_configured(_workflows(lineage)) is not None


def _launched_run(app: Services, n8n: "N8n", root: ExecutionSnapshot, label: str | None) -> Run | None:
    """The run that runcap launched, and that this execution answers."""
    if root.mode == "error":
        return None
    run = _run_awaiting(app, root, label)
    is_launchable = root.mode == "webhook" and app.cache.config().entry(root.workflow).webhook
    if run is not None or not is_launchable:
        return run
    origin = origin_of(app, n8n, root)
    if origin is None:
        raise N8nChanged(f"n8n stopped showing execution {root.id} while runcap was reading it.")
    return _run_awaiting(app, root, origin.launched_run)


def _run_awaiting(app: Services, root: ExecutionSnapshot, run_id: str | None) -> Run | None:
    run = app.runs.get(run_id) if run_id and _RUN_ID.fullmatch(run_id) else None
    if run is None or run.launch is None or run.unsent or run.workflow != root.workflow:
        return None
    recorded = run.execution(root.id)
    has_this_one = recorded is not None and recorded.is_same(root)
    return run if has_this_one or not run.executions else None


def _new_run(app: Services, n8n: "N8n", lineage: list[_Member]) -> Run:
    config = app.cache.config()
    terms = Terms.of(clients.entry_of_family(app, n8n, config, _workflows(lineage)), config.retention)
    root = lineage[0]
    return Run(
        id=new_run_id(app),
        created_at=app.now(),
        terms=terms,
        workflow=root.snapshot.workflow,
        is_test=root.snapshot.runs_drafts,
        untraced=root.is_untraceable,
        coverage=run_coverage.at_first(app, n8n, root.snapshot),
    )


def _link_root(app: Services, root: _Member, run: Run) -> ExecutionLink | None:
    """Write the root's link, before anything else. None when another caller linked it first."""
    if root.own_link:
        return root.own_link
    link = _new_link(root.snapshot, "root", run, app.now())
    link.within = root.workflows if root.called_by else []  # so that the caller's budgets and pause cover it
    return link if app.links.replace(root.link, link, expiry(run, app.now())) else None


def _begin(app: Services, new: Run, root: ExecutionSnapshot, link: ExecutionLink) -> Run:
    """Store the run under the id that its link has. A provisional run may be there, and then becomes it."""
    now, workflow = app.now(), root.workflow
    assert workflow
    new.id = link.run
    lifecycle.begin(new, now, root)
    run = app.runs.create(new)

    def identify(run: Run) -> None:
        lifecycle.identify(run, now, workflow, new.terms, untraced=new.untraced, is_test=new.is_test)
        lifecycle.record_answer(run, now, root)

    if run.provisional and not run.merged_into:
        run = app.runs.change(run, identify)
    tell_reconciler(app, run)
    return run


def _roles(lineage: list[_Member], top_role: Role) -> list[Role]:
    """Everything below a sub-workflow is a child, its retries too."""
    roles = [top_role]
    for member in lineage[1:]:
        is_top_level_retry = member.snapshot.retry_of and roles[-1] != "child"
        roles.append("retry" if is_top_level_retry else "child")
    return roles


def _join(app: Services, before: Run, lineage: list[_Member], top_role: Role) -> Assignment | None:
    """Add the lineage to the run, and link each member to it. None when a link changed meanwhile."""
    now, members = app.now(), list(zip(lineage, _roles(lineage, top_role), strict=True))
    # A provisional run may not have been written yet, and must not begin on its own afterwards.
    provisional_runs = [
        app.runs.create(_provisional_run(app, member.own_link.run, member.snapshot.id))
        for member in lineage
        if member.own_link and not member.is_linked_to(before)
    ]

    def join(run: Run) -> None:
        for member, role in members:
            was_forgotten = member.is_linked_to(run) and run.execution(member.snapshot.id) is None
            may_be_live = member.snapshot.live or member.snapshot.status == "crashed"
            if may_be_live or role != "child" or not was_forgotten:
                lifecycle.join(run, now, member.snapshot, role)
        for provisional in provisional_runs:
            has_been_absorbed = provisional.merged_into and provisional.ended_at
            if not has_been_absorbed:
                lifecycle.start_absorbing(run, now, provisional.id)

    run = app.runs.change(before, join)
    for provisional in provisional_runs:
        app.runs.change(provisional, partial(lifecycle.merge, now=now, home_id=run.id))
    top_link = lineage[0].own_link
    within = top_link.within if top_link else []
    for member, role in members:
        if role == "child" and member.snapshot.workflow and member.snapshot.workflow not in within:
            within = [*within, member.snapshot.workflow][-MAX_WITHIN:]
        link = member.link
        if link is None or _is_outdated(link, member.snapshot, run):
            link = _new_link(member.snapshot, role, run, now).model_copy(update={"within": within})
            if not app.links.replace(member.link, link, expiry(run, now)):
                return None
    _tell_reconciler_of_news(app, before, run)
    assert link  # of the last member, which is the execution that was asked about
    return Assignment(link, run)


def _is_outdated(link: ExecutionLink, snapshot: ExecutionSnapshot, run: Run) -> bool:
    return link.run != run.id or (snapshot.status != "unknown" and not link.is_listed_as(snapshot))


def _tell_reconciler_of_news(app: Services, before: Run, run: Run) -> None:
    """A loop of sub-workflows must not set a timer for each one."""
    if (before.absorbing, before.state) != (run.absorbing, run.state):
        tell_reconciler(app, run)
        return
    now, known = app.now(), {each.id for each in before.executions}
    joined = [each for each in run.executions if each.id not in known]
    was_retried = any(each.role == "retry" for each in joined)
    unread_children = sum(each.is_child and not each.final for each in run.executions)
    if joined and (run.is_forced(now) or was_retried or unread_children % CHILDREN_PER_LOOK == 0):
        set_timer(app, run, Timer(now))


def _new_link(snapshot: ExecutionSnapshot, role: Role, run: Run, now: int) -> ExecutionLink:
    return ExecutionLink(
        id=snapshot.id,
        run=run.id,
        role=role,
        seen_at=now,
        workflow=snapshot.workflow,
        created_at=snapshot.created_at,
        started_at=snapshot.started_at,
    )


def begin_provisional(app: Services, execution_id: str, link: ExecutionLink | None) -> Run | None:
    """Begin a run for an execution that n8n has not described. None when another caller linked it first."""
    run = _provisional_run(app, link.run if link else new_run_id(app), execution_id)
    if link is None:
        link = ExecutionLink(id=execution_id, run=run.id, seen_at=run.created_at)
        if not app.links.replace(None, link, expiry(run, run.created_at)):
            return None
    return app.runs.create(run)


def _provisional_run(app: Services, run_id: str, execution_id: str) -> Run:
    terms = provisional_terms(app.cache.config())
    return lifecycle.new_provisional_run(run_id, app.now(), terms, execution_id)
