"""n8n's live executions at one moment, and which runs they belong to."""

from collections.abc import Iterable, Mapping

from runcap.domain import lifecycle
from runcap.domain.executions import Ancestor, ExecutionLink, ExecutionSnapshot
from runcap.domain.run import Run
from runcap.errors import N8nUnknown
from runcap.n8n.client import SHORT_PAGE_SIZE
from runcap.services import Services
from runcap.usecases import run_assignment

Links = Mapping[str, ExecutionLink]


class LiveExecutions:
    """One complete listing, or the trouble that prevented it. The sweep shares it between runs.

    One that is `only_for` a run leaves out the waiting executions from before it, which can be thousands.
    One that is `only_to_stop` leaves out what n8n says is over, and so cannot show that a run has ended.
    """

    def __init__(self, app: Services, only_for: Run | None = None, *, only_to_stop: bool = False) -> None:
        self._app = app
        self.began_at = app.now()
        self.trouble: str | None = None
        self.has_lost_track = False  # of a sub-workflow that n8n deleted before it could be traced
        self.by_id: dict[str, ExecutionSnapshot] = {}
        self._crashed_before: list[ExecutionSnapshot] = []
        self._cut_short: dict[str, list[ExecutionSnapshot]] = {}
        cut_short = () if only_to_stop else ("crashed", "canceled")
        try:
            # A `crashed` one may be live, and be marked so or end meanwhile. So those are listed twice.
            self._crashed_before = app.n8n.with_status("crashed") if cut_short else []
            live = app.n8n.live(min(int(each.id) for each in only_for.executions) if only_for else 0)
            self._cut_short = {status: app.n8n.with_status(status) for status in cut_short}
            self.by_id = live
        except N8nUnknown as error:
            self.trouble = str(error)
        self._relatives = [listed for listed in self.by_id.values() if listed.has_relative]
        self._run_ids: dict[str, str | None] = {}  # of those traced so far

    def family(self, run: Run) -> list[ExecutionSnapshot]:
        """The run's live executions, whether or not its record has them."""
        if self.trouble:
            raise N8nUnknown(self.trouble)
        recorded = {
            each.id: self.by_id[each.id]
            for each in run.executions
            if each.id in self.by_id and each.is_listed_as(self.by_id[each.id])
        }
        # One that started before the root is not its child, so trouble with it cannot hold this run up.
        since = run.executions[0].started_at or 0
        late_enough = (each for each in self._relatives if (each.started_at or since) >= since)
        candidates = [each for each in late_enough if each.id not in recorded]
        self._trace([each for each in candidates if each.id not in self._run_ids])
        return [*recorded.values(), *(each for each in candidates if self._run_ids[each.id] == run.id)]

    def unrecorded_doubts(self, run: Run) -> list[ExecutionSnapshot]:
        """Its relatives that its record lacks, and that may be running though n8n says that they are over."""
        if not lifecycle.has_room_for_children(run):
            return []
        crashed = [each for each in self._unrecorded(run, "crashed") if each.is_sub_workflow]
        lately = self.began_at - run.terms.long_settle
        canceled = [
            each
            for each in self._unrecorded(run, "canceled")
            if (each.stopped_at or 0) + each.clock_offset > lately
        ]
        # One that has a link has been waited out already, and then dropped from its run's record.
        links = self._app.links.get_many(each.id for each in canceled)
        unmet = [each for each in canceled if each.id not in links or not links[each.id].is_listed_as(each)]
        self._trace([each for each in (*crashed, *unmet) if each.id not in self._run_ids])
        return [each for each in (*crashed, *unmet) if self._run_ids[each.id] == run.id]

    def _unrecorded(self, run: Run, status: str) -> list[ExecutionSnapshot]:
        root, listed = run.executions[0].id, self._cut_short[status]
        if len(listed) >= SHORT_PAGE_SIZE and int(listed[-1].id) > int(root):
            listed = self._app.n8n.with_status(status, back_to=root)
        if status == "crashed":
            listed = list({each.id: each for each in (*self._crashed_before, *listed)}.values())
        later = (each for each in listed if int(each.id) > int(root))
        return [each for each in later if each.has_relative and run.execution(each.id) is None]

    def _trace(self, untraced: list[ExecutionSnapshot]) -> None:
        cache = self._app.cache
        known = {each.id: run_id for each in untraced if (run_id := cache.run_of_child(each))}
        self._run_ids |= known
        untraced = [each for each in untraced if each.id not in known]
        links = self.links_of(untraced)
        for listed in untraced:
            link = links.get(listed.id)
            if link and link.is_listed_as(listed):
                self._run_ids[listed.id] = link.run
                if link.role == "child":
                    cache.remember_child(listed, link.run)
            else:
                run = self.adopt(listed, links)
                self._run_ids[listed.id] = run.id if run else None
                self.has_lost_track |= run is None and self._app.cache.unwatched_lineage(listed) is None

    def links_of(self, listed: Iterable[ExecutionSnapshot]) -> Links:
        """Read their links, and those of the ancestors that they are known to have."""
        return self._app.links.get_many(member.id for each in listed for member in self._lineage(each))

    def _lineage(self, listed: ExecutionSnapshot) -> list[Ancestor]:
        return self._app.cache.unwatched_lineage(listed) or [Ancestor(listed.id, listed.workflow)]

    def may_be_watched(self, listed: ExecutionSnapshot, links: Links) -> bool:
        """Whether it could have a run or an entry. This costs n8n no call."""
        if listed.has_relative and self._app.cache.unwatched_lineage(listed) is None:
            return True
        configured = self._app.cache.config().workflows

        def is_watched(member: Ancestor) -> bool:
            link = links.get(member.id)
            has_called_runcap = link is not None and link.workflow in (None, member.workflow)
            return has_called_runcap or member.workflow in configured

        return any(map(is_watched, self._lineage(listed)))

    def adopt(self, listed: ExecutionSnapshot, links: Links) -> Run | None:
        """Assign a listed execution to its run. Other people's workflows are left alone."""
        if not self.may_be_watched(listed, links):
            return None
        return run_assignment.assign_listed(
            self._app, listed, is_linked=listed.id in links, only_if_watched=True
        )
