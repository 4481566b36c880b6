"""What the console says in the awkward cases, in virtual time."""

import re

import httpx
import pytest

from runcap.domain.money import DOLLAR
from runcap.domain.units import HOUR, MINUTE, SECOND
from runcap.web.console import formats
from runcap.web.console.guard import SESSION_COOKIE
from runcap_cli.standin import nodes
from tests.support.console import signed_in

CONFIG = """
defaults: {max_cost: 50}
workflows:
  hook: {webhook: hook, concurrency: 1, client: acme, keep_payloads: true}
  tight: {max_cost: 0.25}
"""
DIME = nodes.charge("dime", obey=False)
WAIT = {"name": "W", "type": "n8n-nodes-base.wait"}


@pytest.fixture
def rig(make_rig):
    return make_rig(CONFIG)


@pytest.fixture
def console(rig):
    return signed_in(rig)


def page_of(rig, console, execution):
    return console.get(f"/runs/{rig.run(execution)['id']}")


def heights(page):
    return [float(y.rstrip("%")) for y in page.all("circle", "cy")]


def test_a_runs_chart_is_scaled_to_its_cost_and_marks_the_breach_and_the_stop(rig, console):
    small = rig.start("flow", *[DIME, nodes.wait(SECOND)] * 7, nodes.wait(MINUTE))
    over = rig.start("tight", *[DIME, nodes.wait(SECOND)] * 100)
    rig.advance(30)
    page = page_of(rig, console, small)
    assert "$0.70" in page.text
    assert max(heights(page)) - min(heights(page)) > 50
    assert "Breach" not in page.text
    assert {"limit", "breach", "stop"} <= set(page_of(rig, console, over).all("line", "class"))


def test_a_workflows_page_says_how_many_runs_its_limit_would_have_stopped(rig, console):
    for dimes in (1, 1, 2, 5, 9):
        rig.start("flow", *[DIME] * dimes)
        rig.advance(5)
    rig.advance(120)
    page = console.post("/workflows/flow/limits", max_cost="0.50", was_max_cost="50.00")
    assert "A limit of $0.50 would have stopped 2 of its last 5 runs." in page.text
    assert "Cost by node, over 30 days $1.80" in page.text
    assert "Charge: $1.80" in page.text


def test_each_bar_of_a_report_leads_to_its_costliest_runs_and_no_client_opens(rig, console):
    cheap, dear = rig.start("flow", DIME), rig.start("other", DIME, DIME)
    rig.advance(120)
    report = console.get("/reports?by=client")
    links = [link.removeprefix("/console") for link in report.all("a", "href")]
    bars = [link for link in links if "order=cost" in link]
    assert len(bars) == 3
    for link in bars:
        assert console.get(link).rows("run") == [rig.run(dear)["id"], rig.run(cheap)["id"]]
    opened = console.get(next(link for link in links if link.startswith("/reports?") and "client=" in link))
    assert "$0.30" in opened.text


def test_a_request_that_the_end_of_a_session_cut_off_is_said_not_to_have_been_sent(rig, console):
    execution = rig.start("flow", DIME, nodes.request(HOUR))
    console.http.cookies.delete(SESSION_COOKIE)
    form = console.post(f"/runs/{rig.run(execution)['id']}/terminate")
    assert "was not sent" in form.text
    console.csrf = form.value("csrf")
    fields = {name: form.value(name) for name in ("next", "unsent")}
    assert "was not sent" in console.sign_in(rig.keys["operator"], **fields).text
    assert rig.run(execution)["state"] == "running"


def test_a_stop_that_came_too_late_is_said_to_have_been_missed(rig, console):
    execution = rig.start("flow", DIME, nodes.request(HOUR))
    rig.finish(execution)
    rig.terminate(execution)
    rig.advance(120)
    assert "Completed, and the stop was missed." in page_of(rig, console, execution).text
    assert "The stop came too late" in console.get("/runs").text


def test_the_stop_of_a_run_with_thirty_sub_workflows_is_on_the_first_page(rig, console):
    rig.engine.add("child", DIME, nodes.wait(SECOND))
    execution = rig.start("flow", *[nodes.sub_workflow("child")] * 30, nodes.request(HOUR))
    rig.advance(120)
    rig.terminate(execution, reason="Enough.")
    rig.advance(120)
    decisions, _, _ = page_of(rig, console, execution).text.partition("The whole trail")
    assert "Stop requested: " in decisions.partition("Audit trail")[2]
    assert decisions.partition("Audit trail")[2].count("execution") < 10


def test_an_execution_is_found_whatever_the_tab_and_a_sub_workflows_is_explained(rig, console):
    rig.engine.add("child", DIME)
    root = rig.start("flow", nodes.sub_workflow("child"))
    rig.advance(120)
    found = [console.get(f"/runs?state=live&execution={each.id}") for each in rig.engine.history]
    assert [page.rows("run") for page in found] == [[rig.run(root)["id"]]] * 2
    assert ["It is a sub-workflow" in page.text for page in found] == [False, True]


def test_an_old_run_that_ends_after_newer_ones_shows_as_just_ended(rig, console):
    old = rig.start("old", DIME, nodes.request(10 * MINUTE))
    for _ in range(6):
        rig.start("flow", DIME)
        rig.advance(30)
    rig.advance(10 * 60)
    assert console.get("").rows("run")[0] == rig.run(old)["id"]


def test_signing_out_in_a_tab_from_before_a_second_sign_in_ends_both_sessions(rig, console):
    first_tab, sessions = console.get(""), [httpx.Cookies(console.http.cookies)]
    console.csrf = console.get("/sign-in").value("csrf")
    console.sign_in(rig.keys["operator"])
    sessions.append(httpx.Cookies(console.http.cookies))
    assert sessions[0][SESSION_COOKIE] != sessions[1][SESSION_COOKIE]
    assert console.post("/sign-out", csrf=first_tab.value("csrf"), browser="x").status == 403
    assert console.post("/sign-out", **{n: first_tab.value(n) for n in ("csrf", "browser")}).status == 200
    for console.http.cookies in sessions:
        assert console.get("/budgets").url.path == "/console/sign-in"


def test_a_form_for_a_key_that_is_sent_twice_leaves_one_key_which_was_shown_and_can_be_revoked(rig, console):
    form = {"scope": "machine", "name": "n8n", "form": console.get("/setup").value("form")}
    console.post("/setup", **form)
    shown = console.post("/setup", **form)
    [key] = [each for each in rig.get("/keys") if each["name"] == "n8n"]
    rig.machine = rig.client("http://api.test", re.search(r"rcm_[\w-]+", shown.text)[0])
    execution = rig.start()
    rig.log_step(execution)
    assert key["id"] in shown.rows("key")
    assert key["id"] not in console.post(f"/keys/{key['id']}/revoke").rows("key")
    rig.advance(30)
    assert rig.post(execution, "complete").status_code == 401


def test_a_run_that_never_spent_says_zero_and_why(rig, console):
    rig.engine.add("hook", nodes.request(HOUR))
    _, queued = rig.launch("hook"), rig.launch("hook")
    rig.terminate(queued)
    rig.operator.post("/pause", json={"reason": "Unpaid."})
    refused = rig.start()
    assert rig.chat(refused).status_code == 402
    rig.finish(refused, "error")
    rig.advance(120)
    for run, cause in ((queued, "It was never sent to n8n."), (refused, "Unpaid.")):
        text = page_of(rig, console, run).text
        assert ("Cost $0.00" in text, cause in text) == (True, True), text
        assert not re.search("(?i)not metered|through the gate|may have run on", text)


def test_a_mistake_is_said_where_it_was_made_and_what_was_typed_is_kept(rig, console):
    for path in ("/reports", "/runs"):
        page = console.get(f"{path}?from=2027-02-02&to=2027-02-01")
        assert (page.value("from"), page.value("to")) == ("2027-02-02", "2027-02-01")
        assert "days-mistake" in page.all("p", "id")

    rig.engine.add("hook", definition=[WAIT])
    console.post("/pause", target="client:acme")
    refused = console.post("/workflows/hook/runs", input='{"lead": 7}')
    assert ("Not launched." in refused.text, '{"lead": 7}' in refused.text) == (True, True)
    assert not refused.all("textarea", "aria-invalid")

    typed = {"max_cost": "7", "max_time": "5m"}
    assert "has a Wait or approval node" in console.post("/workflows/hook/limits", **typed).text
    assert console.post("/workflows/hook/limits", canceled="yes", **typed).value("max_cost") == "7"
    assert "max_cost" not in rig.get("/config")["config"]["workflows"]["hook"]


def test_steps_read_plainly_and_link_only_to_payloads_that_were_kept(rig, console):
    execution = rig.start("hook")
    rig.log_step(execution, "tts", input_size=237, duration_seconds=1234.5)
    rig.log_step(execution, request_payload="Hi")
    page = page_of(rig, console, execution)
    assert ("took 20m 34s" in page.text, "237.0" in page.text) == (True, False), page.text
    [link] = [link for link in page.all("a", "href") if "/steps/" in link]
    assert console.get(link.removeprefix("/console")).status == 200


def test_a_column_of_amounts_has_the_same_decimals_throughout():
    amounts = [12 * DOLLAR, DOLLAR // 2, 6 * DOLLAR // 1000]
    assert list(map(formats.column(amounts), amounts)) == ["$12.000", "$0.500", "$0.006"]


def test_a_run_that_was_canceled_by_hand_in_n8n_says_so(rig, console):
    execution = rig.start("flow", DIME, nodes.request(HOUR))
    rig.engine.stop(execution)
    rig.advance(120)
    assert "canceled in n8n" in page_of(rig, console, execution).text
