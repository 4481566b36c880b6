"""Where the money went, in headless Chromium. Each test restarts the local stack in the middle."""

import csv
import re
from contextlib import ExitStack
from pathlib import Path

import httpx
import pytest
from playwright.sync_api import expect

from runcap.domain.secrets import Secrets
from runcap.domain.units import MINUTE
from runcap_cli.config_file import parse_config
from runcap_cli.local.server import Server
from runcap_cli.local.stack import Address, LocalStack
from runcap_cli.standin import nodes
from runcap_cli.standin.api import API_KEY, Api
from runcap_cli.standin.engine import Engine
from tests.support.cli import command_for
from tests.support.local import client, eventually
from tests.system.browser import sign_in

CONFIG = """
defaults: {max_cost: 50, settle: 0s, long_settle: 0s}
workflows:
  research: {max_cost: 1, client: Müller, webhook: research, concurrency: 1}
prices:
  services: {cent: {price: PRICE, per: 1}}
budgets:
  - {period: month, max_cost: 100}
"""


class Restartable(ExitStack):
    """The local stack on one folder and one port, beside a stand-in that outlives it."""

    def __init__(self, folder, n8n_url, engine):
        super().__init__()
        self._folder, self._n8n_url, self._port, self.engine = folder, n8n_url, 0, engine

    def restart(self):
        self.close()
        secrets, address = Secrets(n8n_api_key=API_KEY), Address(port=self._port)
        self.stack = self.enter_context(LocalStack(self._folder, self._n8n_url, secrets, address))
        self._port = httpx.URL(self.stack.url).port
        self.engine.runcap = self.enter_context(client(self.stack.url, self.stack.machine_key))
        self.operator = self.enter_context(client(f"{self.stack.url}/api/v1", self.stack.operator_key))

    def set_price(self, price):
        self.stack.apply(parse_config(CONFIG.replace("PRICE", price).encode()))

    def start(self, workflow, **options):
        execution = self.engine.start(workflow, **options)
        eventually(lambda: execution.started_at, pause=0.01)
        return execution

    def run_of(self, execution):
        return self.stack.app.links.get(execution.id).run

    def ended_run(self, workflow, cents, **options):
        execution = self.start(workflow, **options)
        spend(execution, "Write", cents)
        nodes.complete(execution)
        execution.status, execution.stopped_at = "success", self.stack.app.now()
        eventually(lambda: self.stack.app.runs.get(self.run_of(execution)).outcome, seconds=90)
        return self.run_of(execution)

    def await_reports(self, total):
        eventually(lambda: self.operator.get("/reports").json()["total"]["cost"] == total)


def spend(execution, node, cents):
    nodes.report(execution, node_name=node, worker_type="service", worker_slug="cent", input_size=cents)


@pytest.fixture
def local(tmp_path):
    engine = Engine()
    for workflow, name in (
        ("research", "Lead research"),
        ("digest", "Daily digest"),
        ("child", "Fact check"),
    ):
        engine.add(workflow, nodes.request(10 * MINUTE), name=name)
    with Server(Api(engine)) as n8n, Restartable(tmp_path / "data", n8n.url, engine) as started:
        started.restart()
        started.set_price("0.01")
        yield started
        engine.kill()


def test_a_runs_page_says_why_it_was_expensive(local, page):
    root = local.start("research")
    child = local.start("child", mode="integrated", parent=root)
    spend(root, "Plan", 5)
    spend(child, "Check", 30)
    sign_in(page, local.stack.operator_key)
    page.goto(f"/console/runs/{local.run_of(root)}")
    expect(page.locator("#by-node tbody tr").first).to_contain_text(re.compile(r"Check.*\$0\.30", re.DOTALL))

    local.restart()
    spend(root, "Write", 70)
    expect(page.locator("#by-node tbody td:last-child")).to_have_text(["$0.70", "$0.30", "$0.05"])
    expect(page.locator("#by-model tbody td:last-child")).to_have_text(["$1.05"])
    expect(page.locator("#by-workflow .name")).to_have_text(["Lead research", "Fact check"])
    expect(page.locator("#state")).to_have_text("terminated")
    expect(page.locator("#curve text.breach, #curve text.stop")).to_have_text(["Breach", "Stop requested"])

    readouts = page.locator("#curve .readout:visible")
    expect(readouts).to_have_count(0)
    page.locator("#curve .point").last.focus()
    expect(readouts).to_contain_text(["$1.05"])
    page.keyboard.press("ArrowLeft")
    expect(readouts).not_to_contain_text(["$1.05"])
    page.locator("#curve .point:focus").blur()
    page.locator("#curve .point").last.hover()
    expect(readouts).to_contain_text(["$1.05"])

    page.get_by_role("link", name="Dearest first").click()
    expect(page.locator("#steps tbody td:last-child")).to_have_text(["$0.70", "$0.30", "$0.05"])


def test_a_report_leads_to_its_costliest_runs_and_a_workflow_shows_its_spread(local, page):
    cheap, other = local.ended_run("research", 20), local.ended_run("digest", 60)
    sign_in(page, local.stack.operator_key)
    local.restart()
    dear, test = local.ended_run("research", 90), local.ended_run("research", 40, mode="manual")
    local.await_reports(2.1)
    eventually(lambda: len(local.operator.get("/runs?order=cost").json()["data"]) == 4)

    def expect_runs(*runs):
        expect(page.locator("tr[id^=run-]")).to_have_count(len(runs))
        assert page.locator("tr[id^=run-]").evaluate_all("all => all.map(e => e.id.slice(4))") == list(runs)

    page.goto("/console/reports?by=workflow")
    page.locator(".chart .bar rect").last.click()
    expect_runs(dear, other, test, cheap)
    page.get_by_label("Client").select_option("Müller")
    page.get_by_label("Source").select_option("Production")
    page.get_by_role("button", name="Filter").click()
    expect_runs(dear, cheap)
    page.get_by_label("First day").fill("2099-01-01")
    page.get_by_role("button", name="Filter").click()
    expect(page.get_by_role("alert").filter(visible=True)).to_be_visible()
    expect(page.get_by_label("First day")).to_have_value("2099-01-01")

    page.goto("/console/reports?by=workflow&source=production")
    with page.expect_download() as download:
        page.get_by_role("link", name="Download CSV").click()
    rows = csv.DictReader(Path(download.value.path()).read_text("utf-8-sig").splitlines())
    assert {row["workflow_name"]: row["cost"] for row in rows} == {
        "Lead research": "1.10",
        "Daily digest": "0.60",
    }
    page.get_by_label("Costliest runs of Daily digest").click()
    expect_runs(other)

    page.goto("/console/workflows/research")
    expect(page.locator("#by-node .legend")).to_have_text("Write")
    page.locator("[name=max_cost]").fill("0.30")
    page.get_by_role("button", name="Save").click()
    expect(page.locator("#spread")).to_contain_text("would have stopped 2 of its last 3 runs")
    expect(page.locator("#spread text.limit")).to_have_text("Limit $0.30")


def test_a_recalculation_frees_the_budget_on_an_open_page(local, page, monkeypatch, capsys, tmp_path):
    local.set_price("10")
    run = local.ended_run("digest", 22)
    local.await_reports(220)
    sign_in(page, local.stack.operator_key)
    page.goto("/console/budgets")
    expect(page.get_by_text("Spent, refusing")).to_be_visible()

    local.restart()
    local.set_price("0.01")
    runcap = command_for(local.stack, monkeypatch, capsys, tmp_path)
    assert runcap("recalculate", "--from", "2026-01-01", "--to", "2099-01-01", "--yes").code == 0
    expect(page.get_by_text("Spent, refusing")).to_have_count(0)
    local.operator.post("/pause", json={"client": "Müller"})
    expect(page.get_by_text("Client Müller is paused.")).to_be_visible()
    page.goto(f"/console/runs/{run}")
    expect(page.locator("#cost")).to_contain_text("$0.22")
    expect(page.locator("#decisions")).to_contain_text("Recalculated the prices")
    expect(page.locator("#steps")).to_contain_text("It first cost $220.00.")


def test_dialogs_and_forms_leave_nothing_behind(local, page):
    local.operator.post("/workflows/research/runs")
    queued = local.operator.post("/workflows/research/runs").json()["data"]["id"]
    sign_in(page, local.stack.operator_key)
    page.goto(f"/console/runs/{queued}")
    page.get_by_role("button", name="Terminate").click()
    expect(page.get_by_role("dialog")).not_to_contain_text("never will be")
    page.keyboard.type("Second thoughts")
    page.get_by_role("button", name="Cancel").click()
    page.get_by_role("button", name="Terminate").click()
    expect(page.get_by_role("dialog").get_by_label("Reason")).to_have_value("")

    page.goto("/console/setup")
    page.get_by_label("Name of the new gate key").fill("n8n")
    local.restart()
    page.get_by_role("button", name="Make a gate key").dblclick()
    expect(page.get_by_text(re.compile("rcg_")).first).to_be_visible()
    assert local.stack.is_valid(secret := re.search(r"rcg_[\w-]{43}", page.content())[0])
    page.locator("#keys tr", has_text="n8n").get_by_role("button", name="Revoke").click()
    page.get_by_role("button", name="Revoke the key").click()
    expect(page.get_by_text("Revoked n8n.")).to_be_visible()
    assert not local.stack.is_valid(secret)
