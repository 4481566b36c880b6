"""An n8n that is old, has a wrong clock, limits its API's rate, or sits behind a proxy."""

import json
from base64 import urlsafe_b64encode

import pytest

from runcap.domain.units import DAY, HOUR, MINUTE, SECOND
from runcap_cli.local.server import Response
from runcap_cli.standin import nodes
from runcap_cli.standin.api import reply

DIME = nodes.charge("dime")


@pytest.mark.parametrize("error", [-MINUTE, MINUTE, -HOUR, HOUR])
def test_a_time_limit_does_not_depend_on_n8ns_clock(make_rig, error):
    rig = make_rig("defaults: {max_time: 5m}")
    rig.engine.clock_error = error
    rig.advance(0.6)
    execution = rig.start("flow", DIME, nodes.wait(HOUR))
    rig.advance(299.9)
    assert execution.status == "waiting"
    rig.advance(1.1)
    assert execution.status == "canceled"
    rig.advance(10)
    assert rig.run(execution)["time_consumed"] == pytest.approx(300, abs=1)


@pytest.mark.parametrize("version", [(2, 10), (2, 13), (2, 27)])
def test_an_old_n8n_works_and_doctor_says_that_it_is_old(make_rig, version):
    rig = make_rig("defaults: {max_time: 30}")
    rig.n8n.version = version
    rig.engine.add("history")
    for _ in range(800):
        done = rig.start("history")
        assert done.status == "success"
    rig.calls.clear()
    execution = rig.start("flow", DIME, nodes.wait(HOUR))
    rig.advance(60)
    assert (rig.run(execution)["state"], len(rig.n8n_calls()) < 80) == ("terminated", True)
    assert rig.doctor("version")[0]["status"] == "warning"


def test_on_an_n8n_that_cannot_stop_runs_end_and_nothing_reads_as_protected_in_time(make_rig):
    rig = make_rig("workflows: {flow: {max_time: 30}}\ndefaults: {}")
    rig.n8n.version = (2, 8)
    execution = rig.start("flow", DIME, nodes.wait(90 * SECOND))
    rig.advance(70)
    assert "n8n is too old" in rig.run(execution)["waiting_for"]
    (finding,) = rig.doctor("version")
    assert (finding["status"], "n8n is too old" in finding["text"]) == ("failed", True)
    assert rig.get("/workflows")[0]["protection"] == "none"
    rig.advance(60)
    assert rig.run(execution)["state"] == "completed"
    rig.n8n.version = (2, 41)
    assert (rig.doctor("version")[0]["status"], rig.get("/workflows")[0]["protection"]) == ("ok", "time_only")


@pytest.mark.parametrize("seconds", [2, 20])
def test_retry_after_is_honoured(rig, seconds):
    execution = rig.start("flow", DIME, nodes.wait(MINUTE))
    rig.advance(6)
    asked_at = []

    def limited(request):
        asked_at.append(rig.world.now())
        if len(asked_at) == 1:
            return Response(429, [("retry-after", str(seconds))], b'{"message": "Too many requests"}')
        return None

    rig.n8n.fault = limited
    rig.terminate(execution)
    rig.advance(seconds + 0.1)
    assert (asked_at[1] - asked_at[0], execution.status) == (seconds * SECOND, "canceled")


def test_there_is_one_alert_two_weeks_before_the_key_expires(make_rig):
    rig = make_rig(sweeps=False)
    claims = json.dumps({"exp": (rig.world.now() + 15 * DAY) // SECOND}).encode()
    rig.n8n.api_key = rig.secrets.n8n_api_key = (
        f"head.{urlsafe_b64encode(claims).decode().rstrip('=')}.signature"
    )
    for status, alerts in (("ok", 0), ("warning", 1), ("warning", 1)):
        rig.sweep()
        assert rig.doctor("key_expiry")[0]["status"] == status
        rig.world.sleep(DAY)
        assert rig.alerts == ["n8n's API key is about to expire"] * alerts
    assert "2027-01-27" in rig.published[0]["Message"]


@pytest.mark.parametrize(
    "refusal",
    [
        Response(403, [("content-type", "text/html")], b"<h1>Access denied</h1>"),
        Response(302, [("location", "https://login.example.com")], b""),
        reply(401, {"error": "no token"}),
    ],
)
def test_a_proxy_is_told_from_n8n_and_takes_the_stored_headers(make_rig, refusal):
    rig = make_rig("workflows: {flow: {webhook: flow}}")
    rig.engine.add("flow", DIME)
    rig.n8n.fault = lambda request: None if request.headers.get("x-token") == "hush" else refusal
    (finding,) = rig.doctor("n8n")
    assert (finding["status"], "Something other than n8n answered" in finding["mend"]) == ("failed", True)
    assert rig.doctor("scopes")[0]["status"] == "not_checked"
    rig.secrets.n8n_headers = {"X-Token": "hush"}
    rig.go_cold()
    run = rig.launch("flow")
    rig.advance(10)
    assert (rig.run(run)["state"], "hush" in rig.stored_text()) == ("completed", False)
