"""The console over HTTP. tests/system/test_browser.py covers its script and its layout."""

import re
import threading
from contextlib import ExitStack, closing, contextmanager
from datetime import date
from html import unescape
from itertools import count
from unittest.mock import patch

import httpx
import pytest

from runcap.domain.money import DOLLAR
from runcap.domain.n8n_traits import N8nTraits
from runcap.domain.periods import local_day
from runcap.domain.run import Run
from runcap.domain.steps import Owner, Step
from runcap.domain.terms import Terms
from runcap.domain.units import DAY, MINUTE
from runcap.errors import Unavailable
from runcap.store.rollups import Posting
from runcap.store.status import Sweep
from runcap.usecases import access
from runcap.usecases.reconciler import reconcile
from runcap.web.console import directory, formats
from runcap_cli.local.server import Request, Server
from runcap_cli.local.sqlite_table import SqliteTable
from runcap_cli.standin import nodes
from runcap_cli.standin.api import reply
from runcap_cli.standin.engine import Engine
from tests.support.console import Browser
from tests.support.definitions import calls, logs
from tests.support.local import eventually, with_stand_in

SUBJECT = "{{ $execution.id }}~{{ $nodeId }}~{{ $nodeId ? $workflow.id : '' }}"

CONFIG = """
defaults: {max_cost: 5, settle: 0s, long_settle: 0s}
workflows:
  research: {max_cost: 1, max_time: 1h, client: acme, webhook: research, keep_payloads: true}
  single: {webhook: single, concurrency: 1}
  watched: {max_cost: 0.05, mode: observe}
  free: {max_cost: null}
  deleted: {}
prices:
  services: {search: {per_call: 0.05}}
budgets:
  - {period: month, max_cost: 1000}
  - {client: thrifty, period: month, max_cost: 0}
"""
MARKUP = """<img src=x onerror="alert(1)">'{{ 7*7 }}"""
PAGES = ("", "/runs", "/workflows", "/workflows/research", "/budgets", "/reports", "/setup")
_numbers = count()


@pytest.fixture(scope="module")
def local():
    engine = Engine()
    chat = {"name": "Chat Model", "type": "@n8n/n8n-nodes-langchain.lmChatOpenAi"}
    engine.add("research", nodes.wait(MINUTE), name="Lead research", definition=[logs()])
    engine.add("approval", name="Approval", definition=[chat, {"name": "W", "type": "n8n-nodes-base.wait"}])
    engine.add("odd", nodes.wait(MINUTE), name=f"{MARKUP}\ud83d")
    engine.add("sleeper", nodes.wait(DAY))
    for workflow in ("single", "watched", "free", "plain"):
        engine.add(workflow, nodes.wait(MINUTE), definition=[logs()])
    with with_stand_in(CONFIG, engine) as started:
        eventually(lambda: started.stack.app.status.last_sweep().at)
        yield started


@pytest.fixture(scope="module")
def new_browser(local):
    def open_(key=None):
        browser = Browser(local.stack.url)
        opened.callback(browser.http.close)
        if key:
            browser.sign_in(key)
        return browser

    with ExitStack() as opened:
        yield open_


@pytest.fixture(scope="module")
def operator(local, new_browser):
    return new_browser(local.stack.operator_key)


def new_key(local, scope):
    return access.create_key(local.stack.app, f"{scope}-{next(_numbers)}", scope)


def start(local, workflow, *steps):
    """The id of a run that has logged these steps."""
    execution = local.engine.start(workflow)
    eventually(lambda: execution.started_at, pause=0.01)
    for step in steps or ({},):
        nodes.report(
            execution, **{"node_name": "Search", "worker_type": "service", "worker_slug": "search"} | step
        )
    return local.stack.app.links.get(execution.id).run


def stored(local, run_id):
    return local.stack.app.runs.get(run_id)


def reconciled(local, run_id):
    """Sooner than its timer would have it."""
    reconcile(local.stack.app, run_id)
    return stored(local, run_id)


def entry(local, workflow):
    return local.operator.get("/config").json()["data"]["config"]["workflows"].get(workflow)


def ended_run(local, workflow, **fields):
    app, terms = local.stack.app, Terms(grace=0, settle=0, long_settle=0, retention=DAY)
    times = {"created_at": app.now() - MINUTE, "started_at": app.now() - MINUTE, "ended_at": app.now()}
    run = Run(id=f"r{next(_numbers)}", workflow=workflow, terms=terms, outcome="completed", **times, **fields)
    return app.runs.create(run)


def post_spend(local, run_id, steps, day):
    app = local.stack.app
    app.rollups.post((Posting(run_id, step, day, 2**31) for step in steps), app.cache.config())


@contextmanager
def n8n_down(local):
    with patch.object(local.n8n, "fault", lambda request: reply(503, {})):
        yield


# Signing in


def test_a_link_from_an_alert_opens_its_page_after_signing_in(local, new_browser):
    browser = new_browser()
    form = browser.get("/runs?state=stopping")
    assert form.url.path == "/console/sign-in"
    page = browser.sign_in(local.stack.operator_key, next=form.value("next"))
    assert page.url.raw_path == b"/console/runs?state=stopping"


def test_the_root_leads_to_the_console(operator):
    assert operator.http.get("/").url.path == "/console"


def test_the_first_sign_in_leads_to_setup_and_never_to_another_site(local, new_browser):
    with patch.object(local.stack.app.runs, "page", return_value=([], None)):
        page = new_browser().sign_in(local.stack.operator_key, next="//elsewhere.invalid/console")
    assert str(page.url) == f"{local.stack.url}/console/setup"


def test_only_an_operator_or_viewer_key_signs_in(local, new_browser):
    browser = new_browser()
    for key, status in (("", 401), ("rco_wrong", 401), (local.stack.machine_key, 403)):
        assert browser.sign_in(key).status == status
    assert browser.get("").url.path == "/console/sign-in"


@pytest.mark.parametrize(("address", "secure"), [("http://127.0.0.1", False), ("https://a.invalid", True)])
def test_the_cookie_is_hidden_from_scripts_and_is_not_the_key(local, new_browser, address, secure):
    browser, key = new_browser(), local.stack.operator_key
    with patch.object(local.stack.app, "env", local.stack.app.env.model_copy(update={"api_url": address})):
        form = {"csrf": browser.csrf, "key": key}
        cookie = browser.http.post("/console/sign-in", data=form, follow_redirects=False).headers[
            "set-cookie"
        ]
    assert "; HttpOnly; SameSite=Lax" in cookie
    assert cookie.endswith("; Secure") == secure
    assert key not in cookie


def test_signing_out_or_revoking_the_key_ends_a_session(local, new_browser):
    key, secret = new_key(local, "viewer")
    leaving, staying = new_browser(secret), new_browser(secret)
    cookies = httpx.Cookies(leaving.http.cookies)
    leaving.post("/sign-out")
    leaving.http.cookies = cookies
    assert leaving.get("/budgets").url.path == "/console/sign-in"
    assert staying.get("/budgets").url.path == "/console/budgets"
    access.revoke_key(local.stack.app, key.id)
    assert staying.get("/budgets").url.path == "/console/sign-in"


def test_a_form_needs_its_own_token_and_our_origin(local, operator, new_browser):
    stranger, key = new_browser(), local.stack.operator_key
    for bad in ({"csrf": ""}, {"csrf": "é"}, {"origin": "https://elsewhere.invalid"}, {"origin": "null"}):
        assert operator.post("/pause", target="everything", **bad).status == 403
        assert stranger.post("/sign-in", key=key, **bad).status == 403
    assert operator.post("/pause", target="everything", csrf=stranger.csrf).status == 403
    assert local.stack.app.status.controls().pauses == []


def test_a_viewer_sees_every_page_and_changes_nothing(local, new_browser):
    viewer, run = new_browser(new_key(local, "viewer")[1]), start(local, "research")
    for path in (*PAGES, f"/runs/{run}"):
        page = viewer.get(path)
        assert page.status == 200
        assert not {"Terminate", "Pause", "Save", "Make"} & set(page.text.split())
    actions = [f"/runs/{run}/{action}" for action in ("terminate", "attest")]
    actions += [f"/workflows/research/{action}" for action in ("limits", "runs", "terminate")]
    for path in (*actions, "/pause", "/resume", "/setup", "/alerts/test"):
        assert viewer.post(path, target="everything").status == 403
    assert stored(local, run).state == "running"


# Every page


def test_pages_keep_to_the_content_security_policy_and_text_stays_text(local, operator):
    odd = {"node_name": MARKUP, "worker_slug": MARKUP, "error_message": MARKUP}
    run = start(local, "odd", odd)
    shown = operator.post(f"/runs/{run}/terminate", reason=MARKUP)
    assert shown.text.count(MARKUP) >= 5
    for page in (shown, operator.get("/workflows/odd"), operator.get("/nowhere"), *map(operator.get, PAGES)):
        assert "default-src 'none'" in page.headers["content-security-policy"]
        assert "unsafe" not in page.headers["content-security-policy"]
        assert page.headers["cache-control"] == "no-store"
        for tag, attributes in page.tags:
            assert not any(name == "style" or name.startswith("on") for name in attributes)
            if tag in ("script", "style", "img", "link"):
                assert (attributes.get("src") or attributes["href"]).startswith("/console/static/")


def test_the_static_files_need_no_session(new_browser):
    browser = new_browser()
    page = browser.get("/sign-in")
    files = [browser.http.get(address) for address in page.all("link", "href") + page.all("script", "src")]
    types = {each.headers["content-type"].partition(";")[0] for each in files}
    assert types == {"text/css", "text/javascript", "image/svg+xml"}
    assert all("immutable" in each.headers["cache-control"] for each in files)
    assert browser.get("/static/guard.py").status == 404


@pytest.mark.parametrize(
    ("path", "status"),
    [
        ("/runs/nothing", 404),
        ("/workflows/nothing", 404),
        ("/workflows/a.b", 404),
        ("/runs?state=asleep", 400),
        ("/runs?execution=abc", 400),
        ("/runs?cursor=%00", 400),
        ("/reports?from=yesterday", 400),
        ("/reports?from=2027-02-02&to=2027-02-01", 400),
        ("/reports/csv?by=colour", 400),
        ("/reports?to=0001-01-01", 200),
        ("/reports?from=9999-12-01&to=9999-12-31", 200),
    ],
)
def test_an_odd_address_gets_a_page(operator, path, status):
    page = operator.get(path)
    assert (page.status, page.headers["content-type"]) == (status, "text/html; charset=utf-8")


def test_a_failure_of_the_store_is_said_on_a_page(local, operator):
    with patch.object(local.stack.app.status, "controls", side_effect=Unavailable("DynamoDB failed.")):
        page = operator.get("/budgets")
    assert page.status == 503
    assert "DynamoDB failed." in page.text


def test_pages_are_useful_while_n8n_is_down(local, operator):
    operator.get("/workflows")
    with n8n_down(local):
        pages = {path: operator.get(path) for path in reversed(PAGES)}
    assert {page.status for page in pages.values()} == {200}
    for path in ("", "/workflows", "/workflows/research"):
        assert "n8n answered 503" in pages[path].text
    assert "Lead research" in pages["/workflows"].text
    assert pages["/workflows/research"].value("max_cost") == "1.00"


def test_a_page_does_not_wait_on_an_n8n_that_the_sweep_found_down(local, operator):
    app, run = local.stack.app, ended_run(local, "research")
    with (
        patch.object(app.status, "last_sweep", return_value=Sweep(at=app.now(), n8n_trouble="It timed out.")),
        patch.object(directory, "_remembered", {}),  # as after a cold start
        patch.object(app.n8n, "outlines", side_effect=AssertionError),
    ):
        page = operator.get(f"/runs/{run.id}")
    assert "research completed" in page.text


@pytest.mark.parametrize(
    ("amount", "text"),
    [
        (0, "$0.00"),
        (1, "$0.000000000001"),
        (384 * 10**6, "$0.00038"),
        (DOLLAR // 2, "$0.50"),
        (1234 * DOLLAR + DOLLAR // 3, "$1,234.33"),
    ],
)
def test_a_paid_call_never_reads_as_free(amount, text):
    assert formats.dollars(amount) == text


# Overview


def test_the_overview_shows_live_runs_against_their_limits(local, operator):
    run = start(local, "research", {}, {}, {})
    for page in (operator.get(""), operator.get("/latest")):
        assert page.rows("run")[0] == run
        assert "$0.15 of $1.00" in page.text
        assert "15.0" in page.all("progress", "value")


def test_the_overview_says_what_needs_attention(local, operator):
    app, owner = local.stack.app, Owner(workflow="research")
    guess = Step(id="guess", at=app.now(), model="house-model", cost=DOLLAR, basis="estimated", owner=owner)
    post_spend(local, "spent", [guess], local_day(app.now(), "UTC"))
    operator.get("/workflows")
    calm = operator.get("").text
    sweep = Sweep(at=app.now() - 10 * MINUTE, unconfirmed_stops=2, n8n_trouble="It timed out.")
    with patch.object(app.status, "last_sweep", return_value=sweep):
        troubled = operator.get("").text
    for concern in ("The reconciler is silent", "n8n is unreachable", "Stops that n8n has not confirmed: 2"):
        assert concern in troubled
        assert concern not in calm
    assert "house-model has no price, so it is charged at the fallback rate: $1.00" in calm
    assert "(free) has no cost limit" in calm
    assert "(approval) has nodes that are not metered" in calm
    assert "Budget spent" in calm


def test_the_overview_and_doctor_find_the_same(local, operator):
    def agree():  # spend from earlier tests may still be rolling up
        operator.get("/workflows")
        shown, findings = operator.get("").text, local.operator.get("/doctor").json()["data"]["findings"]
        shared = [each for each in findings if each["check"] in ("protection", "prices", "budget")]
        faults = [each["text"] for each in shared if each["status"] != "ok"]
        return len(faults) > 1 and all(text in shown for text in faults)

    assert eventually(agree, seconds=5, pause=0.5)


# Runs


def test_runs_are_filtered_and_paged(local, operator):
    made = [ended_run(local, "many").id for _ in range(30)]
    first = operator.get("/runs?workflow=many&state=completed")
    second = operator.get(first.next_page())
    assert sorted(first.rows("run") + second.rows("run")) == sorted(made)
    assert not second.next_page()
    assert "No run matches" in operator.get("/runs?workflow=many&state=live").text


def test_a_run_is_found_by_its_execution_and_shows_each_price(local, operator):
    model = {"worker_type": "agent", "model": "gpt-4o", "model_provider": "openai"}
    run = start(
        local, "research", model | {"input_size": 2000, "output_size": 100, "request_payload": "Hi"}, {}
    )
    execution = stored(local, run).newest.id
    assert operator.get(f"/runs?execution=%23{execution}").rows("run") == [run]
    page = operator.get(f"/runs/{run}")
    assert "2,000 input, 100 output $2.50/M input, $10.00/M output $0.006" in page.text
    assert "$0.05 per call" in page.text
    assert "Its limit of $1.00 is far above" in page.text
    assert f"The run began, as execution {execution}." in page.text
    assert f"{local.stack.app.env.n8n_url}/workflow/research/executions/{execution}" in page.all("a", "href")
    assert '"request": "Hi"' in operator.get(f"/runs/{run}/steps/{page.rows('step')[0]}").text


def test_a_terminated_run_is_stopping_until_n8n_confirms(local, operator):
    run = start(local, "plain")
    with patch.object(
        local.n8n, "fault", lambda request: reply(200, {}) if "/stop" in request.path else None
    ):
        page = operator.post(f"/runs/{run}/terminate", reason="Wrong list.")
        assert "Stopping. operator asked: Wrong list. Waiting for n8n to confirm the stop." in page.text
        local.engine.stop(local.engine.executions[stored(local, run).newest.id])
    eventually(lambda: reconciled(local, run).outcome)
    page = operator.get(f"/runs/{run}")
    assert "Terminated. operator asked: Wrong list." in page.text
    assert "Its last node may have run on" in page.text
    assert "at least $0.05" in page.text
    assert "already ended" in operator.post(f"/runs/{run}/terminate").text


def test_a_run_in_its_grace_can_be_forced(local, operator):
    run = start(local, "plain", {"node_name": "circus-init", "worker_type": "internal"})
    assert "Force now" in operator.post(f"/runs/{run}/terminate").text
    page = operator.post(f"/runs/{run}/terminate", force="on")
    assert "Forced without waiting" in page.text
    assert "Force now" not in page.text


def test_a_run_that_n8n_gives_no_answer_about_can_be_attested(local, operator):
    run = start(local, "plain")
    assert "Attest" not in operator.get(f"/runs/{run}").text
    assert operator.post(f"/runs/{run}/attest", checked="on").status == 409
    with n8n_down(local):
        operator.post(f"/runs/{run}/terminate")
        eventually(lambda: reconciled(local, run).trouble)
        assert "cannot end it. n8n answered 503" in operator.get(f"/runs/{run}").text
        assert operator.post(f"/runs/{run}/attest").status == 400
        page = operator.post(f"/runs/{run}/attest", checked="on", note="The server is gone.")
    assert "Ended unknown." in page.text
    assert "operator attested that n8n is not running it. The server is gone." in page.text


def test_an_observed_breach_shows_its_overshoot(local, operator):
    page = operator.get(f"/runs/{start(local, 'watched', {}, {}, {})}")
    assert "In enforce mode, the cost limit would have stopped this run." in page.text
    assert "Overshoot $0.10 beyond its cost limit" in page.text


def test_a_run_that_reported_nothing_does_not_look_free(local, operator):
    page = operator.get(f"/runs/{ended_run(local, 'plain').id}")
    assert "Cost not metered" in page.text
    assert "$0.00" not in page.text


def test_a_run_that_n8n_has_not_identified_is_shown_as_provisional(local, operator):
    with n8n_down(local):
        run = start(local, "plain")
        assert "Provisional. n8n has not said which workflow" in operator.get(f"/runs/{run}").text
        assert "Not identified yet" in operator.get("/runs?state=live").text


def test_a_completed_run_shows_its_result(local, operator):
    run = start(local, "plain")
    nodes.complete(local.engine.executions[stored(local, run).newest.id])
    assert 'Result{ "done": true }' in operator.get(f"/runs/{run}").text


def reads_for(local, operator, path):
    """The page, and how many items each of its reads returned."""
    counts, me, depth = [], threading.current_thread(), []

    def counted(name):
        def read(table, *arguments, **options):
            if threading.current_thread() is not me or depth:
                return real(table, *arguments, **options)
            depth.append(name)
            found = real(table, *arguments, **options)
            depth.clear()
            counts.append(1 if name == "get" else len(found if name == "get_many" else found.items))
            return found

        real = getattr(SqliteTable, name)
        return read

    cookie = "; ".join(f"{name}={value}" for name, value in operator.http.cookies.items())
    request = Request("GET", f"/console{path}", "", {"cookie": cookie}, b"")
    with patch.multiple(
        SqliteTable, **{name: counted(name) for name in ("get", "get_many", "page", "index_page")}
    ):
        return unescape(local.stack.routes.respond(request).body.decode()), counts


@pytest.mark.parametrize("path", ["/latest", "/runs", "/workflows/research/latest"])
def test_a_list_that_refreshes_makes_few_calls_and_none_to_n8n(local, operator, path):
    operator.get("/workflows")
    with patch.object(local.stack.app.n8n, "outlines", side_effect=AssertionError):
        html, reads = reads_for(local, operator, path)
    assert "Something went wrong" not in html
    assert len(reads) <= 15


# Workflows


def test_workflows_show_their_protection(operator):
    text = operator.get("/workflows").text
    assert "Lead research research · acme Cost and time" in text
    assert "Approval approval Not protectedNot metered: Chat Model (not connected)." in text
    assert "Lead research" not in operator.get("/workflows?search=APPROV").text


def test_a_configured_workflow_that_n8n_lacks_is_pointed_out(operator):
    assert "It is configured, but n8n does not list it." in operator.get("/workflows").text
    assert "n8n has no such workflow." in operator.get("/workflows/deleted").text


def test_only_the_fields_that_were_edited_are_stored(local, operator):
    form = {"max_cost": "5.00", "was_max_cost": "5.00", "max_time": "90", "was_max_time": ""}
    assert "Saved." in operator.post("/workflows/plain/limits", **form).text
    assert entry(local, "plain") == {"max_time": "1m30s"}
    assert "Saved." not in operator.get("/workflows/plain").text
    operator.post("/workflows/plain/limits", max_time="", was_max_time="1m30s")
    assert entry(local, "plain") == {"max_time": None}


def test_a_workflows_page_has_a_verdict_on_each_paid_node(operator):
    assert (
        "Chat Model OpenAI Not connected It has no credential of your own."
        in operator.get("/workflows/approval").text
    )


@contextmanager
def own_console(config, **definitions):
    engine = Engine()
    for workflow, definition in definitions.items():
        engine.add(workflow, nodes.wait(MINUTE), definition=definition)
    with with_stand_in(config, engine) as local, closing((browser := Browser(local.stack.url)).http):
        browser.sign_in(local.stack.operator_key)
        yield local, browser


def test_a_default_time_limit_says_that_it_does_not_reach_a_silent_workflow_until_it_is_saved():
    with own_console("defaults: {max_time: 5m}", silent=[]) as (local, operator):
        assert "The default does not reach it" in operator.get("/workflows").text
        assert "Save gives it one" in operator.get("/workflows/silent").text
        saved = operator.post("/workflows/silent/limits", max_time="5m", was_max_time="5m").text
        assert ("Saved." in saved, "Time only" in saved, entry(local, "silent")) == (True, True, {})


FAMILY = "defaults: {max_cost: 5}\nworkflows: {child: {max_cost: 0.5, client: acme, webhook: child}}"


def test_a_parents_first_entry_keeps_the_limit_and_client_that_it_took_from_its_sub_workflow():
    with own_console(FAMILY, parent=[calls("child")], child=[logs()]) as (local, operator):
        page = operator.get("/workflows/parent")
        assert (page.value("max_cost"), page.value("webhook"), "the client acme" in page.text) == (
            "0.50",
            "",
            True,
        )
        operator.post("/workflows/parent/limits", max_time="1h", max_cost="0.50", was_max_cost="0.50")
        assert entry(local, "parent") == {"max_cost": "0.50", "client": "acme", "max_time": "1h"}
        assert "do not always apply" not in operator.get("/workflows/child").text
        operator.post("/workflows/parent/limits", max_cost="9")
        assert "do not always apply. As a sub-workflow of parent," in operator.get("/workflows/child").text


def test_without_n8n_a_parents_last_run_shows_what_its_first_entry_must_keep():
    with own_console(FAMILY, parent=[calls("child")], child=[logs()]) as (local, operator):
        child = local.engine.start("child", mode="integrated", parent=local.engine.start("parent"))
        eventually(lambda: child.started_at)
        nodes.init(child)
        with n8n_down(local):
            operator.post("/workflows/parent/limits", max_time="1h", confirmed="yes")
        assert entry(local, "parent") == {"max_cost": "0.50", "client": "acme", "max_time": "1h"}


def test_another_workflows_webhook_path_is_refused(local, operator):
    page = operator.post("/workflows/free/limits", webhook="research")
    assert (page.status, "is not a webhook of workflow free" in page.text) == (400, True)
    assert "webhook" not in entry(local, "free")


def test_a_mistyped_limit_is_shown_again_with_its_cause(local, operator):
    page = operator.post("/workflows/research/limits", max_cost="1,50", was_max_cost="1.00")
    assert (page.status, page.value("max_cost")) == (400, "1,50")
    assert "Use a point for decimals" in page.text
    assert entry(local, "research")["max_cost"] == "1.00"


def test_a_time_limit_on_a_workflow_that_may_wait_asks_first(local, operator):
    assert "has a Wait or approval node" in operator.post("/workflows/approval/limits", max_time="5m").text
    with n8n_down(local):
        assert "cannot be asked whether" in operator.post("/workflows/approval/limits", max_time="5m").text
    assert entry(local, "approval") is None
    operator.post("/workflows/approval/limits", max_time="5m", confirmed="yes")
    assert entry(local, "approval") == {"max_time": "5m"}


def test_a_launch_happens_once_and_a_queued_run_is_terminated_at_once(local, operator):
    for bad in ("{", "NaN"):
        assert "The input is not JSON" in operator.post("/workflows/single/runs", input=bad).text
    form = {"input": '{"lead": 7}', "launch_key": operator.get("/workflows/single").value("launch_key")}
    assert (
        operator.post("/workflows/single/runs", **form).url
        == operator.post("/workflows/single/runs", **form).url
    )
    sent = [e.body["workspace_snapshot"] for e in local.engine.history if e.workflow.id == "single"]
    assert sent == [{"lead": 7}]
    queued = operator.post("/workflows/single/runs")
    assert "Queued. Waiting for its turn in runcap's queue." in queued.text
    page = operator.post(f"{queued.url.path.removeprefix('/console')}/terminate")
    assert "It was never sent to n8n." in page.text


def test_terminating_all_leaves_out_waiting_runs_unless_asked(local, operator):
    run = start(local, "sleeper")
    assert (
        "Asked 0 runs to stop. Left 1 waiting run alone."
        in operator.post("/workflows/sleeper/terminate").text
    )
    with n8n_down(local):
        assert "Nothing was terminated" in operator.post("/workflows/sleeper/terminate").text
    assert stored(local, run).stop is None
    assert "Asked 1 run to stop." in operator.post("/workflows/sleeper/terminate", include_waiting="on").text
    assert stored(local, run).stop_reason == "operator"


# Budgets, reports and setup


def test_a_pause_shows_on_every_page_until_it_is_lifted(operator):
    assert operator.post("/pause").status == operator.post("/pause", target="client:").status == 400
    operator.post("/pause", target="client:acme", reason="Unpaid.")
    assert "Client acme is paused." in operator.get("/budgets").text
    refused = operator.post("/workflows/research/runs")
    assert (refused.status, refused.value("target")) == (402, "client:acme")
    assert "is paused" not in operator.post("/resume", target="client:acme").text


def test_budgets_are_bars(operator):
    page = operator.get("/budgets")
    assert "of $1,000.00" in page.text
    assert "Spent, refusing" in page.text
    assert page.all("progress", "class") == ["fine", "bad"]


def test_an_empty_page_says_what_to_do(local, operator):
    with with_stand_in("{}") as empty, closing((browser := Browser(empty.stack.url)).http):
        browser.sign_in(empty.stack.operator_key)
        assert "No budgets yet" in browser.get("/budgets").text
    assert "No spend in this range" in operator.get("/reports?workflow=nothing").text
    with patch.object(local.stack.app.runs, "page", return_value=([], None)):
        assert "Connect n8n" in operator.get("/runs").text


def test_a_report_has_a_chart_and_the_same_figures_as_csv(local, operator):
    for day, client, dollars in ((2, "acme", 3), (3, "acme", 1), (3, "=globex", 2)):
        owner = Owner(workflow="research", client=client)
        step = Step(id=f"{client}{day}", at=day, cost=dollars * DOLLAR, basis="priced", owner=owner)
        post_spend(local, "spent", [step], date(2026, 3, day))
    page = operator.get("/reports?by=client&from=2026-03-01&to=2026-03-31")
    assert "3 Mar: $3.00 =globex: $2.00 acme: $1.00" in page.text
    assert [each for each in page.all("rect", "height") if each != "100%"] == ["75.0%", "25.0%", "50.0%"]
    download = operator.http.get(next(link for link in page.all("a", "href") if "/csv" in link))
    assert download.text.splitlines()[1:] == ["acme,4.00,0.00,2,0,0,0", "'=globex,2.00,0.00,1,0,0,0"]
    assert download.headers["content-disposition"].startswith("attachment")
    assert "Mar 2026: $6.00" in operator.get("/reports?by=day&from=2026-01-01&to=2026-06-30").text


def test_setup_shows_a_new_key_once_in_the_text_to_paste(local, operator):
    gate = f"{local.stack.url}/gate"
    made = operator.post("/setup", scope="gate", name="n8n")
    secret = re.search(r"rcg_[\w-]+", made.text)[0]
    assert f"{gate}/{secret}/{SUBJECT}/openai/v1" in made.text
    assert access.authenticate(local.stack.app, secret, ("gate",)).name == "n8n"
    again = operator.post("/setup", scope="gate", name="n8n")
    assert again.status == 409
    assert secret not in again.text
    assert f"{gate}/<gate key>/{SUBJECT}/anthropic " in again.text
    assert operator.post("/setup", scope="operator", name="more").status == 400
    assert operator.post("/setup", scope="machine", name="<b>").status == 400


def test_a_test_alert_says_which_channel_took_it(local, operator):
    assert "There is no channel for alerts" in operator.post("/alerts/test").text
    statuses = iter([200, 500])
    with (
        Server(lambda request: reply(next(statuses), {})) as slack,
        patch.object(local.stack.app.cache.secrets(), "alert_webhook", slack.url),
    ):
        assert "Webhook set" in operator.get("/setup").text
        for outcome in ("took", "did not take"):
            text = operator.post("/alerts/test").text
            assert (f"The alert webhook {outcome} the test alert." in text, "SNS" in text) == (True, False)


def test_a_withheld_stop_is_explained_and_is_sent_only_once_confirmed(local, operator, monkeypatch):
    run = start(local, "plain")
    execution = local.engine.executions[stored(local, run).newest.id]
    monkeypatch.setattr(execution, "held", False)
    operator.post(f"/runs/{run}/terminate")
    eventually(lambda: stored(local, run).cannot_be_stopped)
    assert "No stop has been sent, since n8n would lose it." in operator.get(f"/runs/{run}").text
    assert eventually(lambda: "n8n cannot stop some executions" in operator.get("").text)
    assert (operator.post(f"/runs/{run}/stop-anyway").status, execution.status) == (400, "running")
    operator.post(f"/runs/{run}/stop-anyway", understood="on")
    eventually(lambda: stored(local, run).doubts)
    assert "n8n cannot confirm this run's end." in operator.get(f"/runs/{run}").text
    assert "Ended unknown." in operator.post(f"/runs/{run}/attest", checked="on").text
    local.stack.app.status.change_controls(lambda controls: setattr(controls, "n8n", N8nTraits()))
    local.stack.app.cache.forget_controls()


def test_a_second_operator_is_told_who_came_first(local, operator, new_browser, monkeypatch):
    run, second = start(local, "plain"), new_browser(new_key(local, "operator")[1])
    monkeypatch.setattr(local.n8n, "fault", lambda request: reply(503, {}))
    operator.post(f"/runs/{run}/terminate")
    assert "operator had already terminated this run." in second.post(f"/runs/{run}/terminate").text
    eventually(lambda: stored(local, run).trouble)
    operator.post(f"/runs/{run}/attest", checked="on")
    assert "operator had already attested this run." in second.post(f"/runs/{run}/attest", checked="on").text


def test_terminating_all_of_a_sub_workflow_offers_its_parents(local, operator):
    local.engine.add("inner", nodes.charge("search"), nodes.wait(MINUTE))
    local.engine.add("outer", nodes.sub_workflow("inner"))
    root = local.engine.start("outer")
    run = eventually(lambda: local.stack.app.links.get(root.id)).run
    offer = operator.post("/workflows/inner/terminate", reason="Wrong list")
    assert (f"/console/runs/{run}" in offer.all("a", "href"), stored(local, run).stop) == (True, None)
    form = {name: offer.value(name) for name in ("include_parents", "reason")}
    assert "Asked 1 run to stop." in operator.post("/workflows/inner/terminate", **form).text
    assert stored(local, run).stop.text == "Wrong list"


def stored_budgets(local):
    return local.operator.get("/config").json()["data"]["config"]["budgets"]


def test_a_budget_is_made_raised_and_removed_and_apply_never_undoes_that_silently(local, operator):
    def apply(on_edit):
        return local.operator.put("/config", json={"config": from_the_file, "on_console_edit": on_edit})

    def is_refused():
        return stored(local, start(local, "single")).stop_reason == "budget"

    from_the_file, place = (
        local.operator.get("/config").json()["data"]["config"],
        "budgets.workflow single.hour",
    )
    form = {"target": "workflow:single", "period": "hour", "mode": "enforce"}
    assert "Hourly · workflow" in operator.post("/budgets/edit", **form, max_cost="$0").text
    assert (is_refused(), place in apply("refuse").text) == (True, True)
    assert operator.get("/budgets/edit", params={"budget": place}).value("max_cost") == "0.00"
    operator.post("/budgets/edit", **form, was=place, max_cost="7")
    apply("keep").raise_for_status()
    assert (stored_budgets(local)[-1]["max_cost"], is_refused()) == ("7.00", False)

    from_the_file = local.operator.get("/config").json()["data"]["config"]
    apply("refuse").raise_for_status()
    assert "Removed." in operator.post("/budgets/remove", was=place).text
    assert (apply("refuse").status_code, apply("keep").status_code) == (409, 200)
    assert stored_budgets(local) == from_the_file["budgets"][:-1]


@pytest.mark.parametrize(
    ("fields", "status", "cause"),
    [
        ({"max_cost": "1,000"}, 400, "1,000"),
        ({"max_cost": "5", "per": "a b"}, 400, "such as sessionId"),
        ({"max_cost": "5", "period": "month"}, 409, "such a budget already"),
        ({"max_cost": "5", "was": "budgets.gone.day"}, 409, "changed or removed meanwhile"),
    ],
)
def test_a_mistake_in_a_budget_is_shown_with_what_was_typed(local, operator, fields, status, cause):
    before = stored_budgets(local)
    page = operator.post("/budgets/edit", **{"target": "everything", "period": "week"} | fields)
    assert (page.status, cause in page.text, page.value("max_cost")) == (status, True, fields["max_cost"])
    assert stored_budgets(local) == before


def test_the_budgets_page_shows_who_has_spent_most_as_text(local, operator):
    form = {"target": "workflow:plain", "period": "day", "max_cost": "0.01", "per": "body.user"}
    operator.post("/budgets/edit", **form)
    execution = local.engine.start("plain", {"user": MARKUP})
    eventually(lambda: execution.started_at, pause=0.01)
    nodes.report(execution, worker_type="service", worker_slug="search")
    page = eventually(lambda: "1 of 1 refused" in (found := operator.get("/budgets")).text and found)
    assert MARKUP in page.text
    operator.post("/budgets/remove", was="budgets.workflow plain.day.per body.user")


def test_a_pause_that_cannot_reach_its_workflow_says_so_and_offers_to_terminate(operator):
    page = operator.post("/pause", target="workflow:approval")
    operator.post("/resume", target="workflow:approval")
    assert "A pause cannot reach all of Approval" in page.text
    assert "/console/workflows/approval#open-terminate-all" in page.all("a", "href")
