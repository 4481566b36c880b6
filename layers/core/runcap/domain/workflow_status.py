"""A workflow with its limits and its paid nodes, and so how well it is protected."""

from collections.abc import Mapping
from typing import NamedTuple

from runcap.domain.config import Config, Entry
from runcap.domain.findings import Protection
from runcap.domain.limits import LIMIT_SETTINGS
from runcap.domain.outline import WorkflowOutline
from runcap.domain.protection import Analysis, PaidNode, with_those_called
from runcap.domain.spend import History

NODES_NAMED = 3
_NO_HISTORY = History()


class Source(NamedTuple):
    """An entry that a workflow's runs can take."""

    workflow: str | None  # whose entry it is. None for `defaults`
    entry: Entry


class WorkflowStatus(NamedTuple):
    """One workflow, as n8n defines it and as runcap has seen it run."""

    outline: WorkflowOutline
    # More than one only if it has no entry: a run then takes that of the part which first calls runcap.
    sources: list[Source]
    paid_nodes: list[PaidNode]
    history: History
    can_be_stopped: bool = True  # False on an n8n that is too old

    @property
    def title(self) -> str:
        """Its name and id, for a sentence."""
        return f'"{self.outline.name}" ({self.outline.id})'

    @property
    def entry(self) -> Entry:
        """The settings to show for it."""
        return self.sources[0].entry

    @property
    def configured(self) -> bool:
        """It has an entry of its own."""
        return self.sources[0].workflow == self.outline.id

    @property
    def takes_limits_from(self) -> str | None:
        """The sub-workflow whose entry its runs take."""
        return None if self.configured else self.sources[0].workflow

    @property
    def has_paid_nodes(self) -> bool:
        """It has a node that is known to buy something, or logs what it buys."""
        return self.outline.logs_steps or any(node.is_known_to_spend for node in self.paid_nodes)

    @property
    def spends(self) -> bool:
        """It has paid nodes, or a run of it has bought something."""
        return self.has_paid_nodes or bool(self.history.worst_cost)

    @property
    def is_of_interest(self) -> bool:
        """Most of an n8n's workflows buy nothing, and have no entry and no runs."""
        return (self.outline.active and self.has_paid_nodes) or self.configured or bool(self.history.recent)

    @property
    def unmetered_nodes(self) -> list[PaidNode]:
        """Those that are not known to pass the gate or to log."""
        return [node for node in self.paid_nodes if not node.is_metered]

    @property
    def unmetered_summary(self) -> str:
        """The first few of them, each with its verdict."""
        named = [f"{each.node.name} ({each.verdict_words})" for each in self.unmetered_nodes]
        more = [f"and {len(named) - NODES_NAMED} more"] if len(named) > NODES_NAMED else []
        return ", ".join([*named[:NODES_NAMED], *more])

    @property
    def _reports_spend(self) -> bool:
        has_metered_nodes = self.outline.logs_steps or any(node.is_metered for node in self.paid_nodes)
        return has_metered_nodes or (not self.paid_nodes and bool(self.history.worst_cost))

    @property
    def spends_past_runcap(self) -> bool:
        """No pause or budget reaches some of its spending, for all that runcap can show."""
        return bool(self.unmetered_nodes) or not self._reports_spend

    @property
    def is_watched(self) -> bool:
        """Its runs become known to runcap. The sweep finds one that never calls only if it has an entry."""
        return self._reports_spend or self.configured

    @property
    def is_observed(self) -> bool:
        """Its runs can be in observe mode."""
        return any(source.entry.mode == "observe" for source in self.sources)

    @property
    def has_cost_limit(self) -> bool:
        """Whichever entry a run takes has one."""
        return all(source.entry.max_cost is not None for source in self.sources)

    @property
    def protection(self) -> Protection:
        """Which of its limits can act."""
        if self.is_observed:
            return "none"
        has_time_limit = all(source.entry.max_time is not None for source in self.sources)
        in_time = has_time_limit and self.is_watched and self.can_be_stopped
        if self.has_cost_limit and not self.spends_past_runcap:
            return "cost_and_time" if in_time else "cost_only"
        return "time_only" if in_time else "none"

    @property
    def is_protected_in_cost(self) -> bool:
        """It has a cost limit, and all that it can spend counts against that."""
        return self.protection in ("cost_and_time", "cost_only")

    @property
    def exposure(self) -> tuple[str, str]:
        """Why it is not protected in cost, to follow its title in a sentence, and how to fix that."""
        if self.is_observed:
            return "is only observed", "Set `mode: enforce` once its figures look right."
        if not self.has_cost_limit:
            return "has no cost limit", "Set `max_cost` in its entry, or under `defaults`."
        if self.unmetered_nodes:
            fix = self.unmetered_nodes[0].fix or ""
            return f"has nodes that are not metered: {self.unmetered_summary}", fix
        return (
            "never reports any spend, so its cost limit does nothing",
            "Send its paid calls through the gate, log its steps, or give it a `max_time`.",
        )


def statuses_in(
    analysis: Analysis, histories: Mapping[str, History], *, can_be_stopped: bool = True
) -> dict[str, WorkflowStatus]:
    """Each workflow's status by its id, in order of name."""
    outlines = sorted(analysis.outlines.values(), key=lambda each: (each.name.casefold(), each.id))
    return {
        outline.id: WorkflowStatus(
            outline=outline,
            sources=_sources(analysis, outline.id),
            paid_nodes=analysis.paid_nodes(outline.id),
            history=histories.get(outline.id) or _NO_HISTORY,
            can_be_stopped=can_be_stopped,
        )
        for outline in outlines
    }


def in_use(statuses: Mapping[str, WorkflowStatus]) -> set[str]:
    """The workflows that are published, and those that they call."""
    outlines = {workflow: status.outline for workflow, status in statuses.items()}
    published = [workflow for workflow, outline in outlines.items() if outline.active]
    return {outline.id for outline in with_those_called(published, outlines)}


def limits_lost(config: Config, child: str, parent: str) -> list[str]:
    """The limits in a sub-workflow's own entry that give way to those in its parent's."""
    if child not in config.workflows or parent not in config.workflows:
        return []
    own = config.workflows[child].model_fields_set.intersection(LIMIT_SETTINGS)
    return sorted(
        each for each in own if getattr(config.entry(child), each) != getattr(config.entry(parent), each)
    )


def _sources(analysis: Analysis, workflow: str) -> list[Source]:
    """A run takes the first entry on the way down to whatever calls runcap first."""
    config, outlines = analysis.config, analysis.outlines
    configured, of_defaults = [], []
    paths, met = [[workflow]], {workflow}
    for path in paths:  # it grows as it is walked
        last = outlines[path[-1]]
        entry = config.entry_of_family(path, tag_of=lambda each: outlines[each].client)
        if last.id in config.workflows:
            configured.append(Source(last.id, entry))
            continue
        if last.logs_steps or analysis.own_nodes(last.id):
            of_defaults.append(Source(None, entry))
        new = [child for child in last.children if child in outlines and child not in met]
        paths += [[*path, child] for child in new]
        met.update(new)
    return [*configured, *of_defaults[:1]] or [
        Source(None, config.entry_with_tag(workflow, outlines[workflow].client))
    ]
