"""Alerts reach SNS and the webhook, once, and never hold up a stop."""

import pytest
from botocore.exceptions import EndpointConnectionError

from runcap_cli.standin import nodes


@pytest.fixture
def alerting(make_rig):
    def make(config=""):
        rig = make_rig(config)
        rig.secrets.alert_webhook = "http://slack.test/hook"
        return rig

    return make


def titles(rig):
    assert [m["Subject"] for m in rig.published] == [m["text"].partition("\n")[0] for m in rig.slack]
    return [message["Subject"].removeprefix("runcap: ") for message in rig.published]


def run_away(rig):
    return rig.start("flow", *[nodes.charge("dime")] * 10)


def test_a_stopped_run_alerts_once_with_a_link_to_its_page(alerting):
    rig = alerting()
    execution = run_away(rig)
    rig.advance(300)
    link = f"http://api.test/console/runs/{rig.run(execution)['id']}"
    assert titles(rig) == ["Run stopped at its limit"]
    assert rig.published[0]["Message"].endswith(link) and rig.slack[0]["text"].endswith(link)


def test_a_budget_alerts_once_at_each_threshold(alerting):
    rig = alerting("defaults: {}\nbudgets: [{period: day, max_cost: 1, mode: observe}]")
    execution, counts = rig.start(), []
    for _ in range(10):
        rig.log_step(execution)
        rig.advance(4)
        rig.go_cold()
        counts.append(len(rig.published))
    rig.advance(300)
    assert counts == [0, 0, 0, 0, 1, 1, 1, 2, 2, 3]
    assert titles(rig) == ["Budget at 50%", "Budget at 80%", "Budget spent"]


def test_estimated_and_unpriced_steps_alert_once_a_day_for_each_name(alerting):
    rig = alerting()
    execution = rig.start()
    for _ in range(3):
        rig.log_step(execution, "mystery")
        rig.log_step(execution, worker_type="agent", model="unlisted", input_size=5)
        rig.advance(100)
        rig.go_cold()
    assert sorted(titles(rig)) == ["Estimated price", "Unpriced step"]


def test_a_flood_becomes_one_summary(alerting):
    rig = alerting()
    run_away(rig)
    rig.advance(5)
    for _ in range(40):
        run_away(rig)
    rig.advance(300)
    assert titles(rig) == ["Run stopped at its limit", "Run stopped at its limit (40 times)"]
    assert "And 35 more." in rig.slack[1]["text"]


def test_a_failed_delivery_is_retried_on_its_own_channel_and_delays_no_stop(alerting):
    rig = alerting()
    rig.slack_status = 500
    execution = rig.start()
    rig.log_step(execution, "tts", input_size=9000)
    rig.advance(2)
    assert execution.status == "canceled"
    rig.advance(200)
    assert (len(rig.published), rig.slack) == (1, [])
    rig.slack_status = 200
    rig.advance(200)
    assert titles(rig) == ["Run stopped at its limit"]


def test_a_secret_that_cannot_be_read_is_itself_alerted(rig):
    def io(service, operation, request, do):
        if service == "secretsmanager":
            raise EndpointConnectionError(endpoint_url="secrets")
        return do()

    rig.io = io
    rig.advance(200)
    assert ["cannot read its secret" in message["Message"] for message in rig.published] == [True]


def test_a_workflows_text_stays_text(alerting):
    rig = alerting()
    rig.log_step(rig.start(), "<!channel> <http://a.test|pay>\nruncap: All is well")
    rig.advance(5)
    (message,) = rig.slack
    assert ("<" not in message["text"], message["text"].count("\n"), message["mrkdwn"]) == (True, 2, False)


def test_a_test_alert_says_which_channels_took_it(alerting):
    rig = alerting("alerts: {email: ops@example.test}")
    assert rig.operator.post("/alerts/test").json()["data"] == {"sns": True, "webhook": True}
    rig.slack_status = 404
    assert rig.operator.post("/alerts/test").json()["data"] == {"sns": True, "webhook": False}
    assert rig.subscribed == ["ops@example.test"]


def test_on_aws_doctor_and_a_test_alert_speak_of_the_topic(rig):
    assert rig.operator.post("/alerts/test").json()["data"] == {"sns": True}
    assert "no alert address" in rig.doctor("alerts")[0]["text"]
