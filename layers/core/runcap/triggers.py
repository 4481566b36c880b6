"""The events that are not HTTP: the schedule, the delay queue and the ledger's stream."""

import json
from collections.abc import Mapping
from typing import Any

from runcap import telemetry
from runcap.aws import timers
from runcap.domain.steps import Step
from runcap.services import Services
from runcap.store.runs import parse_run
from runcap.store.table import decode
from runcap.usecases import alerts, follow_up, reconciler, rollup, sweep

LambdaEvent = Mapping[str, Any]


def reconcile(app: Services, event: LambdaEvent) -> None:
    """Sweep on the schedule, or reconcile the run that a timer names."""
    if "Records" not in event:
        timers.chain.set(timers.Chain(until=app.now() + timers.SWEEPS_CHAIN_LASTS))
        report = sweep.sweep(app)
        # A metric is billed for the hours in which it has a value, so these two are sent only when not 0.
        rare = {"UnconfirmedStops": report.unconfirmed_stops, "SweepFailures": report.failures}
        telemetry.count(app.env.stack_name, Sweeps=1, **{name: n for name, n in rare.items() if n})
        return
    for record in event["Records"]:
        timer = json.loads(record["body"])
        timers.chain.set(timers.Chain(timer["hops"], timer.get("until")))
        app.sleep(min(timer["due"] - app.now(), 2 * timers.LEAD))
        if not timer.get("spare") or follow_up.is_spare_timer_needed(app, timer["run"]):
            reconciler.reconcile(app, timer["run"])


def roll_up(app: Services, event: LambdaEvent) -> None:
    """Take in a batch of new steps, new events and ended runs."""
    steps, ended, with_events = [], [], set()
    for record in event["Records"]:
        item = decode(record["dynamodb"].get("NewImage", {}))
        try:
            if item.get("sk", "").startswith("STEP#"):
                run_id, step = item["pk"].removeprefix("PARTS#"), Step.model_validate_json(item["doc"])
                steps.append(rollup.StoredStep(run_id, step, item["expires"]))
            if item.get("unfiled"):
                with_events.add(item["pk"].removeprefix("RUN#"))
            if item.get("closed"):
                ended.append(parse_run(item))
        except (ValueError, KeyError):
            # Failing would have Lambda retry it for a day, and hold up every budget behind it.
            telemetry.logger().error("A record cannot be read", pk=item["pk"], sk=item["sk"])
    follow_up.file_events(app, sorted(with_events))
    rollup.roll_up(app, steps, ended)


def alert(app: Services, event: LambdaEvent) -> None:
    """Deliver the alerts that are waiting."""
    keys = (decode(record["dynamodb"]["Keys"]) for record in event.get("Records", ()))
    alerts.deliver(app, [(key["pk"], key["sk"]) for key in keys])
