"""Each route and trigger of the template has a sample in events/, and its function's handler takes it."""

import json
import runpy

import pytest

from runcap import aws_services
from runcap.domain.audit import AuditEvent
from tests.support import streams, template

KINDS = ("HttpApi", "Url", "Schedule", "SQS", "DynamoDB")
TRIGGERS = {
    f"{t.function.partition('/')[2]}-{t.name.lower()}": t for kind in KINDS for t in template.triggers(kind)
}
EVENTS = template.APP_ROOT / "events"


def data(reply):
    return json.loads(reply["body"])["data"]


OUTCOMES = {
    "logs-logs": lambda rig, reply: data(reply)["cost_consumed"] == 0.1064,
    "logs-health": lambda rig, reply: data(reply) == {"status": "ok"},
    "terminate-terminate": lambda rig, reply: data(reply)["state"] == "stopping",
    "terminate-complete": lambda rig, reply: data(reply)["state"] == "running",
    "terminate-default": lambda rig, reply: data(reply)["cost_consumed"] == 0.1064,
    "gate-url": lambda rig, reply: reply["statusCode"] == 200 and rig.get("/runs")[0]["steps"] == 2,
    "operator-api": lambda rig, reply: [run["workflow_id"] for run in data(reply)] == ["flow"],
    "operator-root": lambda rig, reply: reply["statusCode"] in (302, 303),
    "operator-overview": lambda rig, reply: reply["statusCode"] in (302, 303),
    "operator-console": lambda rig, reply: reply["statusCode"] == 200 and "<form" in reply["body"],
    "reconciler-sweep": lambda rig, reply: rig.get("/runs")[0]["state"] == "completed",
    "reconciler-timer": lambda rig, reply: rig.get("/runs")[0]["state"] == "completed",
    "rollup-changes": lambda rig, reply: rig.get("/reports")[0]["cost"] == 0.25,
    "alerts-retry": lambda rig, reply: len(rig.published) == 1,
    "alerts-raised": lambda rig, reply: len(rig.published) == 1,
}


def test_there_is_one_sample_for_each_trigger():
    assert {path.stem for path in EVENTS.glob("*.json")} == TRIGGERS.keys()


@pytest.mark.parametrize("name", TRIGGERS)
def test_sample(rig, monkeypatch, name):
    execution, trigger = rig.start(), TRIGGERS[name]
    rig.log_step(execution)
    if name.startswith("reconciler"):
        rig.finish(execution)
    rig.app.outbox.add(
        "sample", AuditEvent(at=rig.world.now(), kind="test", actor="runcap", text="A sample alert.")
    )
    text = (EVENTS / f"{name}.json").read_text().replace("RUN_ID", rig.run(execution)["id"])
    for scope, key in rig.keys.items():
        text = text.replace(f"{scope.upper()}_KEY", key)
    event = json.loads(text)
    if "FilterCriteria" in trigger.properties:
        assert streams.wanted(trigger, event["Records"]) == event["Records"]
    monkeypatch.setenv("API_URL", "")
    monkeypatch.setattr(aws_services, "services", lambda: rig.app)
    handler = runpy.run_path(str(template.APP_ROOT / trigger.function / "handler.py"))["handler"]
    assert OUTCOMES[name](rig, handler(event, None))
