"""Every change to a run, by name. Each is safe to repeat, and notes itself for the audit trail.

Use cases pass these to `Runs.change`, and never set a field of a run themselves.
"""

from runcap.domain.lifecycle.answers import join, record_answer, record_trouble
from runcap.domain.lifecycle.endings import attest, end, end_on_n8ns_word, renew, workflow_completes
from runcap.domain.lifecycle.launches import (
    fail_unsent,
    give_up_launch,
    mark_sent,
    new_launched_run,
    record_webhook_refusal,
)
from runcap.domain.lifecycle.provisional import (
    finish_merge,
    identify,
    inherit,
    merge,
    new_provisional_run,
    start_absorbing,
)
from runcap.domain.lifecycle.stops import (
    acts_after_end,
    call_refused,
    check_block,
    check_confirmation,
    check_limits,
    is_stop_unconfirmed,
    operator_terminates,
    stop_called,
    workflow_terminates,
)

__all__ = [
    "acts_after_end",
    "attest",
    "call_refused",
    "check_block",
    "check_confirmation",
    "check_limits",
    "end",
    "end_on_n8ns_word",
    "fail_unsent",
    "finish_merge",
    "give_up_launch",
    "identify",
    "inherit",
    "is_stop_unconfirmed",
    "join",
    "mark_sent",
    "merge",
    "new_launched_run",
    "new_provisional_run",
    "operator_terminates",
    "record_answer",
    "record_trouble",
    "record_webhook_refusal",
    "renew",
    "start_absorbing",
    "stop_called",
    "workflow_completes",
    "workflow_terminates",
]
