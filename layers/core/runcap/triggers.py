"""AWS's events that are not HTTP: the schedule, the delay queue and the ledger's stream."""

import json
from collections.abc import Mapping
from typing import Any

from runcap import telemetry
from runcap.aws import timers
from runcap.aws.expressions import decode
from runcap.aws_services import AwsServices
from runcap.domain.units import SECOND
from runcap.store import probes
from runcap.usecases import alerts, follow_up, ledger_changes, reconciler, sweep

LambdaEvent = Mapping[str, Any]


def reconcile(app: AwsServices, event: LambdaEvent) -> None:
    """Sweep on the schedule, or reconcile the run that a timer names."""
    if "Records" not in event:
        timers.chain.set(timers.Chain(until=app.now() + timers.SWEEPS_CHAIN_LASTS))
        report = sweep.sweep(app)
        # A metric is billed for the hours in which it has a value, so these two are sent only when not 0.
        rare = {"UnconfirmedStops": report.unconfirmed_stops, "SweepFailures": report.failures}
        telemetry.count(app.env.stack_name, Sweeps=1, **{name: n for name, n in rare.items() if n})
        return
    for record in event["Records"]:
        _answer_timer(app, json.loads(record["body"]))


def _answer_timer(app: AwsServices, timer: Mapping[str, Any]) -> None:
    if timer["run"].startswith(probes.PREFIX):
        app.probes.mark(timer["run"], "timer", app.now())
        return
    timers.chain.set(timers.Chain(timer["hops"], timer.get("until")))
    is_early, is_spare = timer["due"] > app.now(), bool(timer.get("spare"))
    # Most runs end long before their deadline's timer comes, and are not worth a sleep.
    if (is_early or is_spare) and not follow_up.needs_timer(app, timer["run"], spare=is_spare):
        return
    if is_early:
        app.sleep(min(timer["due"] - app.now(), timers.LEAD + SECOND))
    reconciler.reconcile(app, timer["run"])


def roll_up(app: AwsServices, event: LambdaEvent) -> None:
    """Take in a batch of the ledger's changes."""
    images = (record["dynamodb"].get("NewImage") for record in event["Records"])
    ledger_changes.take_in(app, [decode(image) for image in images if image])


def alert(app: AwsServices, event: LambdaEvent) -> None:
    """Deliver the alerts that are waiting."""
    keys = (decode(record["dynamodb"]["Keys"]) for record in event.get("Records", ()))
    alerts.deliver(app, [(key["pk"], key["sk"]) for key in keys])
