"""The plans of `connect` and `disconnect`, as the terminal shows them."""

from collections.abc import Iterator, Sequence

from rich.text import Text

from runcap_cli.commands.terminal import say, say_table, styled, to_stderr_if
from runcap_cli.connect.disconnecting import Item
from runcap_cli.connect.plan import CredentialPlan, NodePlan, Outlook
from runcap_cli.connect.record import FILE

_STATES = {
    "planned": ("to change", "cyan"),
    "connected": ("connected", "green"),
    "unproven": ("connected, unproven", "yellow"),
    "restored": ("restored", "green"),
    "gone": ("nothing to do", "dim"),
    "left": ("left alone", "yellow"),
    "to_check": ("for you to check", "yellow"),
    "failed": ("failed", "red"),
}
_ABOUT_NODES = (
    "A rewritten node has its gate key in its URL, so an export of the workflow has the key too."
    " If the node's credential allows only some domains, add the gate's."
)
_ABOUT_SETTING = (
    "n8n hides the URL of its OpenRouter, DeepSeek and xAI credentials. On a self-hosted n8n, put this in the"
    " environment of each n8n process, and restart. In a Compose file, write each $ as $$."
)


def say_plan(
    credentials: list[CredentialPlan],
    nodes: list[NodePlan],
    outlooks: list[Outlook],
    setting: str | None,
    *,
    to_stderr: bool,
) -> None:
    """All of it, before the question."""
    with to_stderr_if(to_stderr):
        _say_changes(credentials, nodes)
        if any(each.state == "planned" for each in nodes):
            say(styled(_ABOUT_NODES, "yellow"))
        capped = [each.name for each in outlooks if each.capped]
        say(
            "",
            styled(f"Workflows that would be capped: {len(capped):,}", "bold"),
            *(f"  {name}" for name in capped),
        )
        uncapped = [each for each in outlooks if not each.capped]
        if uncapped:
            say("", styled(f"Workflows that would not: {len(uncapped):,}", "bold"))
            say_table(["Workflow", "Why", "What to do"], [row for each in uncapped for row in _rows(each)])
        if setting:
            say("", _ABOUT_SETTING, setting)


def say_result(
    credentials: list[CredentialPlan], nodes: list[NodePlan], outlooks: list[Outlook], setting: str | None
) -> None:
    """What came of it."""
    say("")
    _say_changes(credentials, nodes)
    if setting:
        say("", _ABOUT_SETTING, setting)
    capped = sum(each.capped for each in outlooks)
    say("", styled(f"Capped: {capped:,} of the {len(outlooks):,} workflows that spend.", "bold"))
    if any(each.state == "unproven" for each in credentials):
        say("One with an unproven credential reads as protected after its first call.")
    say(f"Keep {FILE}, and out of git. `runcap disconnect` undoes all this from it.")


def _say_changes(credentials: list[CredentialPlan], nodes: list[NodePlan]) -> None:
    rows = [
        [each.name, each.id, len(each.workflows), each.provider, _state(each.state), _notes(each)]
        for each in credentials
    ]
    say_table(
        ["Credential", "=Id", ">Workflows", "=Provider", "=", ""],
        rows,
        "n8n has no credential with a URL to set.",
    )
    if nodes:
        say("")
        rows = [
            [each.workflow_name, each.name, each.provider, _state(each.state), _notes(each)] for each in nodes
        ]
        say_table(["Workflow", "Node with a URL", "=Provider", "=", ""], rows)


def _state(state: str) -> Text:
    return styled(*_STATES[state])


def _notes(plan: CredentialPlan | NodePlan) -> str:
    return " ".join([plan.reason, *plan.warnings]).strip()


def _rows(outlook: Outlook) -> Iterator[Sequence[object]]:
    reasons: list[tuple[str | None, str | None]] = [(outlook.reason, outlook.fix)] if outlook.fix else []
    reasons += [(f"{node.name}: {node.reason}", node.fix) for node in outlook.unmetered_nodes]
    for position, (reason, fix) in enumerate(reasons):
        yield [outlook.name if position == 0 else "", reason, fix]


def say_items(items: list[Item], *, to_stderr: bool = False) -> None:
    """What `disconnect` would do, or has done."""
    rows = [[each.kind.capitalize(), each.name, _state(each.state), each.reason] for each in items]
    with to_stderr_if(to_stderr):
        say_table(["=", "", "=", ""], rows, f"Nothing to undo: this folder has no changes in {FILE}.")
