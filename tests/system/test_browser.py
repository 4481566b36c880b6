"""The console in headless Chromium, against the local stack and the stand-in engine."""

import re
from unittest.mock import patch

import pytest
from playwright.sync_api import expect

from runcap.domain.units import MINUTE
from runcap.errors import Unavailable
from runcap.usecases import access
from runcap_cli.standin import nodes
from runcap_cli.standin.api import reply
from runcap_cli.standin.engine import Engine
from tests.support.local import eventually, with_stand_in
from tests.system.browser import sign_in
from tests.system.workflows import SUBJECT

CONFIG = """
defaults: {max_cost: 5, settle: 1s, long_settle: 1s}
workflows:
  enrich: {webhook: enrich, concurrency: 1}
  research: {webhook: research, max_time: 1h, client: acme}
prices:
  services: {lookup: {per_call: 0.25}}
budgets:
  - {period: day, max_cost: 100}
"""


@pytest.fixture(scope="module")
def local():
    engine = Engine()
    engine.add("enrich", *[nodes.wait(MINUTE)] * 10, name="Enrich every lead")
    engine.add("research", *[nodes.wait(MINUTE)] * 10, name="Research" + "x" * 80)
    with with_stand_in(CONFIG, engine) as started:
        yield started


def launch(local, workflow):
    return local.operator.post(f"/workflows/{workflow}/runs").json()["data"]["id"]


def spend(local, run):
    execution = next(e for e in local.engine.history if e.body["workflow_execution_id"] == run)
    eventually(lambda: execution.started_at)
    nodes.charge("lookup")(execution)
    return execution


def test_an_operator_watches_a_tally_rise_and_terminates_a_queued_and_a_running_run(local, page):
    running, queued = launch(local, "enrich"), launch(local, "enrich")
    sign_in(page, local.stack.operator_key)
    row = page.locator(f"#run-{running}")
    row.get_by_role("button", name="Terminate").focus()
    for total, percent in (("$0.25", 5), ("$0.50", 10)):
        execution = spend(local, running)
        expect(row).to_contain_text(total)
        expect(row.get_by_label("Cost against its limit")).to_have_js_property("value", percent)
    expect(row.get_by_role("button", name="Terminate")).to_be_focused()

    page.locator(f"#run-{queued}").get_by_role("button", name="Terminate").click()
    page.get_by_role("button", name="Terminate run").click()
    expect(page.locator("#state")).to_have_text("terminated")
    expect(page.locator("#standing")).to_contain_text("It was never sent to n8n.")

    page.goto(f"/console/runs/{running}")
    # n8n takes the stop and runs on, so that `stopping` lasts for as long as the test needs.
    with patch.object(
        local.n8n, "fault", lambda request: reply(200, {}) if "/stop" in request.path else None
    ):
        page.get_by_role("button", name="Terminate").press("Enter")
        page.keyboard.type("It has the wrong list.")
        page.keyboard.press("Enter")
        expect(page.locator("#state")).to_have_text("stopping")
        expect(page.locator("#standing")).to_contain_text("Waiting for n8n to confirm the stop.")
        assert execution.status == "running"
    expect(page.locator("#state")).to_have_text("terminated")
    assert execution.status == "canceled"
    expect(page).to_have_title(re.compile("^Terminated"))
    expect(page.locator("#trail")).to_contain_text("It has the wrong list.")
    assert [e for e in local.engine.history if e.workflow.id == "enrich"] == [execution]


def test_a_viewer_cannot_terminate(local, page):
    run = launch(local, "research")
    spend(local, run)
    sign_in(page, access.create_key(local.stack.app, "viewer", "viewer")[1])
    page.locator(f"#run-{run}").get_by_role("link").click()
    expect(page.locator("#state")).to_have_text("running")
    expect(page.get_by_role("button", name="Terminate")).to_have_count(0)
    form = {"csrf": page.locator("[name=csrf]").first.input_value()}
    assert page.request.post(f"/console/runs/{run}/terminate", form=form).status == 403
    assert local.stack.app.runs.get(run).state == "running"


def test_a_half_written_reason_survives_refreshes(local, page):
    run = launch(local, "research")
    sign_in(page, local.stack.operator_key)
    page.locator(f"#run-{run}").get_by_role("button", name="Terminate").click()
    page.keyboard.type("Half a rea")
    newer = launch(local, "research")
    for _ in range(2):
        page.wait_for_event("requestfinished", lambda request: request.url.endswith("/latest"))
    expect(page.get_by_role("dialog").get_by_label("Reason")).to_have_value("Half a rea")
    page.keyboard.press("Escape")
    expect(page.locator(f"#run-{newer}")).to_be_visible()


def test_a_page_that_cannot_refresh_says_so_and_one_without_a_session_signs_in_again(local, page):
    key, secret = access.create_key(local.stack.app, "leaver", "viewer")
    sign_in(page, secret)
    page.goto("/console/runs")
    warning = page.get_by_text("This page is out of date.")
    with patch.object(local.stack.app.runs, "page", side_effect=Unavailable("DynamoDB failed.")):
        expect(warning).to_be_visible()
    expect(warning).to_be_hidden()
    access.revoke_key(local.stack.app, key.id)
    expect(page.get_by_role("heading", name="Sign in")).to_be_visible()


def test_the_text_for_n8n_is_copied_exactly(local, page):
    page.context.grant_permissions(["clipboard-read", "clipboard-write"])
    sign_in(page, local.stack.operator_key)
    page.goto("/console/setup")
    page.get_by_label("Name of the new gate key").fill("n8n")
    page.get_by_role("button", name="Make a gate key").click()
    page.get_by_label("Copy: openai").click()
    expect(page.get_by_label("Copy: openai")).to_have_text("Copied")
    copied = page.evaluate("navigator.clipboard.readText()")
    assert re.fullmatch(rf"http://[\d.:]+/gate/rcg_[\w-]{{43}}/{re.escape(SUBJECT)}/openai/v1", copied)


@pytest.mark.parametrize("width", [320, 800, 1100])
def test_every_page_fits_the_screen(local, page, width):
    run = launch(local, "research")
    spend(local, run)
    sign_in(page, local.stack.operator_key)
    page.set_viewport_size({"width": width, "height": 700})
    for path in ("", "runs", f"runs/{run}", "workflows", "workflows/research", "budgets", "reports", "setup"):
        assert page.goto(f"/console/{path}".rstrip("/")).ok
        assert page.evaluate("document.documentElement.scrollWidth") <= width, path
