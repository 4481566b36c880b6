"""Every change to a run, by name. Each is safe to repeat, and notes itself for the audit trail.

Use cases pass these to `Runs.change`, and never set a field of a run themselves.
"""

from runcap.domain.lifecycle.answers import (
    begin,
    first_event,
    has_room_for_children,
    join,
    record_answer,
    record_trouble,
)
from runcap.domain.lifecycle.doubts import count_doubt, judge_endings, restart_doubt
from runcap.domain.lifecycle.endings import (
    correct_attested,
    end,
    end_on_n8ns_word,
    record_coverage,
    renew,
    workflow_completes,
)
from runcap.domain.lifecycle.forced_stops import (
    Prospect,
    StopAttempt,
    check_confirmation,
    is_stop_unconfirmed,
    record_holding,
    record_lingering_nodes,
    stop_called,
    stop_unanswered,
)
from runcap.domain.lifecycle.launches import (
    fail_unsent,
    give_up_launch,
    mark_sent,
    new_launched_run,
    record_webhook_refusal,
)
from runcap.domain.lifecycle.operators import attest, give_client, operator_stops_anyway, operator_terminates
from runcap.domain.lifecycle.provisional import (
    end_collecting,
    finish_merge,
    identify,
    inherit,
    merge,
    name_workflow,
    new_collecting_run,
    new_provisional_run,
    record_missing,
    start_absorbing,
)
from runcap.domain.lifecycle.stops import (
    acts_after_end,
    call_refused,
    check_block,
    check_limits,
    note_refusal,
    workflow_terminates,
)

__all__ = [
    "Prospect",
    "StopAttempt",
    "acts_after_end",
    "attest",
    "begin",
    "call_refused",
    "check_block",
    "check_confirmation",
    "check_limits",
    "correct_attested",
    "count_doubt",
    "end",
    "end_collecting",
    "end_on_n8ns_word",
    "fail_unsent",
    "finish_merge",
    "first_event",
    "give_client",
    "give_up_launch",
    "has_room_for_children",
    "identify",
    "inherit",
    "is_stop_unconfirmed",
    "join",
    "judge_endings",
    "mark_sent",
    "merge",
    "name_workflow",
    "new_collecting_run",
    "new_launched_run",
    "new_provisional_run",
    "note_refusal",
    "operator_stops_anyway",
    "operator_terminates",
    "record_answer",
    "record_coverage",
    "record_holding",
    "record_lingering_nodes",
    "record_missing",
    "record_trouble",
    "record_webhook_refusal",
    "renew",
    "restart_doubt",
    "start_absorbing",
    "stop_called",
    "stop_unanswered",
    "workflow_completes",
    "workflow_terminates",
]
