"""The rules for what needs attention in n8n itself: its age, its mode, its API key and what it saves."""

from collections.abc import Iterator, Mapping
from datetime import UTC, datetime

from runcap.domain.findings import Finding
from runcap.domain.n8n_traits import OLDEST_SUPPORTED, TOO_OLD, N8nTraits
from runcap.domain.units import DAY, SECOND
from runcap.domain.wording import STORE_N8N_KEY
from runcap.domain.workflow_status import WorkflowStatus

KEY_NOTICE = 14 * DAY
_WHAT_HELPS = (
    "Send each paid call through the gate, which refuses a run that n8n cannot stop. Set Timeout Workflow in"
    " the workflow's settings, which the worker enforces. Or have n8n's main process take its webhook."
)


def age(traits: N8nTraits) -> Iterator[Finding]:
    """Whether n8n is older than runcap needs."""
    fix = f"Upgrade n8n to {OLDEST_SUPPORTED} or later."
    if traits.age == "too_old":
        text = (
            f"{TOO_OLD} Until then no time limit or terminate can act, except through the gate and `abort`."
        )
        yield Finding("version", "failed", text, fix, "n8n is too old")
    elif traits.age == "old":
        text = (
            f"n8n is older than {OLDEST_SUPPORTED}, so runcap sees only the newest of its queued executions."
        )
        yield Finding("version", "warning", text, fix, "n8n is older than runcap supports")


def lost_stops(traits: N8nTraits, now: int) -> Iterator[Finding]:
    """Whether n8n has executions that it cannot stop."""
    if traits.loses_stops(now):
        text = (
            "n8n is in queue mode, and has lately run executions that it cannot stop: those that came"
            " through a webhook processor, or that began before its main process restarted."
            " Their sub-workflows can be stopped."
        )
        yield Finding("queue_mode", "warning", text, _WHAT_HELPS, "n8n cannot stop some executions")


def mode_text(traits: N8nTraits, now: int) -> str:
    """What is known of n8n's mode, while it has lost no stop."""
    if not traits.in_queue_mode(now):
        return "n8n has shown no sign of queue mode in the last week."
    return (
        "n8n is in queue mode. It could not stop an execution from a webhook processor, or from before"
        f" its main process restarts, and none has been seen in the last week. {_WHAT_HELPS}"
    )


def key_expiry(expires_at: int | None, now: int) -> Iterator[Finding]:
    """Whether n8n's API key is near its end."""
    if expires_at is not None and expires_at - now <= KEY_NOTICE:
        day = datetime.fromtimestamp(max(0, expires_at) / SECOND, UTC).date()
        tense = "expires" if expires_at > now else "expired"
        text = f"n8n's API key {tense} on {day}. Without it, no run can end or be force-stopped."
        fix = f"Make another in n8n, and store it {STORE_N8N_KEY}."
        yield Finding(
            "key_expiry", "warning" if expires_at > now else "failed", text, fix, "n8n's API key is expiring"
        )


def unsaved_callers(workflows: Mapping[str, WorkflowStatus]) -> Iterator[Finding]:
    """An execution names its parent and grandparent, so the trace breaks at two unsaved ones in a row."""
    called = {child for workflow in workflows.values() for child in workflow.outline.children}
    unsaved = {
        id_: each for id_, each in workflows.items() if each.outline.children and not each.outline.saves
    }
    for outer in (each for id_, each in unsaved.items() if id_ in called):
        for inner in (unsaved[id_] for id_ in dict.fromkeys(outer.outline.children) if id_ in unsaved):
            text = (
                f"{outer.title} calls {inner.title}, and neither saves its executions. A sub-workflow"
                " that outlives both cannot be traced to its run, so its gate calls use a shared allowance."
            )
            fix = "Have one of the two save successful executions, in its settings in n8n."
            yield Finding(
                "children",
                "warning",
                text,
                fix,
                "Sub-workflow cannot be traced",
                f"workflows/{inner.outline.id}",
            )
