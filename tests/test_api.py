"""The operator API, over HTTP."""

import re

import pytest

from runcap.usecases import configuration
from runcap_cli.standin import nodes
from runcap_cli.standin.api import reply
from runcap_cli.standin.engine import Engine
from tests.support.local import client, eventually, with_stand_in

CONFIG = """
workflows:
  line: {webhook: line, concurrency: 1}
  steps: {webhook: steps}
prices: {services: {search: {per_call: 0.05}}}
"""


@pytest.fixture(scope="module")
def local():
    engine = Engine()
    engine.add("line", nodes.charge("search"), nodes.wait(60_000))
    engine.add("steps", *[nodes.charge("search")] * 5, nodes.wait(60_000))
    with with_stand_in(CONFIG, engine) as running:
        yield running


@pytest.fixture(scope="module")
def api(local):
    return local.operator


@pytest.fixture(scope="module")
def routes(api):
    paths = api.get("/openapi.json").json()["paths"]
    found = [(method.upper(), re.sub(r"\{\w+\}", "x", path)) for path in paths for method in paths[path]]
    assert {("GET", "/api/v1/doctor"), ("DELETE", "/api/v1/keys/x")} < set(found)
    return found


def data(response, status=200):
    assert response.status_code == status, response.text
    return response.json()["data"]


def error(response):
    return response.status_code, response.json()["error"]["message"]


def new_key(api, name, scope):
    return data(api.post("/keys", json={"name": name, "scope": scope}), 201)["key"]


def pages(api, path, **query):
    cursor = ""
    while cursor is not None:
        page = api.get(path, params={**query, "cursor": cursor}).json()
        yield page["data"]
        cursor = page["next_cursor"]


@pytest.mark.parametrize("authorization", [None, "Bearer rco_wrong", "Basic {key}"])
def test_no_route_answers_without_a_key(local, routes, authorization):
    with client(local.stack.url, "") as stranger:
        del stranger.headers["authorization"]
        if authorization:
            stranger.headers["authorization"] = authorization.format(key=local.stack.operator_key)
        assert {stranger.request(*route).status_code for route in [*routes, ("GET", "/api/v1/x")]} == {401}


@pytest.mark.parametrize("scope", ["machine", "gate", "viewer"])
def test_only_an_operator_key_writes_and_only_a_viewer_key_also_reads(local, api, routes, scope):
    with client(local.stack.url, new_key(api, f"a {scope}", scope)) as caller:
        allowed = {route for route in routes if caller.request(*route).status_code != 403}
    assert allowed == {route for route in routes if scope == "viewer" and route[0] == "GET"}


def test_a_key_is_shown_once_and_the_last_operator_key_stays(local, api):
    secret = new_key(api, "dana@example.com", "operator")
    assert secret not in api.get("/keys").text
    assert api.post("/keys", json={"name": "dana@example.com", "scope": "viewer"}).status_code == 409
    with client(f"{local.stack.url}/api/v1", secret) as dana:
        assert dana.delete("/keys/dana%40example.com").status_code == 200
        assert dana.get("/keys").status_code == 401
    assert api.delete("/keys/dana%40example.com").status_code == 404
    assert api.delete("/keys/operator").status_code == 409


@pytest.mark.parametrize(
    ("body", "words"),
    [
        (b"{", "The body is not JSON"),
        (b"\xff\xfe\x00", "The body is not JSON"),
        (b"[]", "must be a JSON object"),
        pytest.param(b"[" * 100_000, "nested too deeply", id="deep"),
        (b'{"client": "\\ud83d"}', "half of a character"),
        (b'{"reason": NaN}', "NaN or Infinity"),
        ('{"reason": 1}'.encode("utf-16"), "reason: should be a valid string."),
        (b'{"workflo": "a"}', "workflo: is not a known field."),
        (b'{"workflow": "a", "client": "b"}', "choose one"),
    ],
)
def test_a_bad_body_is_refused_with_its_cause(api, body, words):
    status, message = error(api.post("/pause", content=body))
    assert status == 400
    assert words in message
    assert data(api.get("/pauses")) == []


@pytest.mark.parametrize(
    ("path", "message"),
    [
        ("/runs?state=x", "state: should be 'queued', 'running', 'stopping', 'terminated', 'completed', "),
        ("/runs?limit=many", "limit: should be a whole number."),
        ("/runs?limit=0", "limit: should be greater than or equal to 1."),
        ("/runs?execution=abc", "execution: should be an n8n execution id, which is a number."),
        ("/runs?cursor=!", "cursor: should be the `next_cursor` of the page before."),
        ("/runs?workflow=My flow", "workflow: should be an n8n workflow id"),
        ("/reports?by=colour", "by: should be some of workflow, client, model, node, source and day"),
        ("/reports?from=May", "from: should be a date, such as 2027-01-31."),
        ("/reports?to=0", "to: should be a date, such as 2027-01-31."),
        ("/reports?from=2027-02-01&to=2027-01-01", "The range begins on 2027-02-01, after its end"),
    ],
)
def test_a_bad_parameter_is_named_once_and_in_words(api, path, message):
    status, said = error(api.get(path))
    assert status == 400
    assert said.startswith(message)
    assert said.count("should be") <= 1


def test_runs_are_filtered_and_paged_newest_first(local, api):
    ids = [data(api.post("/workflows/line/runs"), 201)["id"] for _ in range(5)]
    listed = [[run["id"] for run in page] for page in pages(api, "/runs", workflow="line", limit=2)]
    assert listed == [[ids[4], ids[3]], [ids[2], ids[1]], [ids[0]]]

    def matching(**query):
        return {run["id"] for run in data(api.get("/runs", params={"workflow": "line", **query}))}

    api.post(f"/runs/{ids[4]}/terminate")
    execution = eventually(lambda: data(api.get(f"/runs/{ids[0]}"))["executions"])[0]["id"]
    assert matching(state="terminated") == {ids[4]}
    assert matching(state="live") == set(ids[:4])
    assert matching(execution=execution) == {ids[0]}
    assert matching(execution=execution, state="failed") == matching(workflow="other") == set()


def test_a_launch_is_safe_to_repeat_and_its_steps_and_events_are_paged(api):
    def launch(lead):
        return api.post("/workflows/steps/runs", json={"input": lead}, headers={"Idempotency-Key": "once"})

    run = f"/runs/{data(launch(1), 201)['id']}"
    assert run.endswith(data(launch(1), 200)["id"])
    assert launch(2).status_code == 409
    eventually(lambda: data(api.get(run))["steps"] == 5)
    steps = list(pages(api, f"{run}/steps", limit=2))
    assert [len(page) for page in steps] == [2, 2, 1]
    assert len({step["id"] for page in steps for step in page}) == 5
    events = [event for page in pages(api, f"{run}/events", limit=1) for event in page]
    assert (events[0]["kind"], events[0]["actor"]) == ("launched", "operator")
    assert events == data(api.get(f"{run}/events"))[: len(events)]


def test_a_configuration_is_not_stored_over_a_newer_one_or_a_console_edit(local, api):
    def put(**options):
        return api.put("/config", json={"config": stored["config"], **options})

    stored = data(api.get("/config"))
    configuration.set_limits(local.stack.app, "line", {"max_cost": "3"}, "dana")
    edit = {"place": "workflows.line.max_cost", "before": "3.00", "after": "(not set)", "edited_by": "dana"}
    assert data(put(dry_run=True)) == {"changes": [edit], "revision": stored["revision"] + 1, "warnings": []}
    assert put(revision=stored["revision"], on_console_edit="overwrite").status_code == 409
    assert error(put()) == (409, "This would undo what was set in the console: workflows.line.max_cost.")
    assert data(put(on_console_edit="keep"))["changes"] == []
    assert data(api.get("/config"))["console_edits"] == {"workflows.line.max_cost": "dana"}
    assert data(put(on_console_edit="overwrite"))["changes"] == [edit]
    assert data(api.get("/config")) == {**stored, "revision": stored["revision"] + 2}


def test_a_bad_configuration_is_refused_with_each_place(api):
    status, message = error(api.put("/config", json={"config": {"defaults": {"max_cost": -1, "max_tim": 5}}}))
    assert status == 400
    assert "config.defaults.max_cost: '-1' is not an amount" in message
    assert "config.defaults.max_tim: is not a known setting." in message


def test_errors_from_routing_and_from_n8n_have_the_same_shape(local, api, monkeypatch):
    assert error(api.get("/nothing")) == (404, "There is no such route.")
    assert error(api.post("/config")) == (405, "This route takes GET, PUT.")
    monkeypatch.setattr(local.n8n, "fault", lambda _: reply(503, {}))
    assert error(api.get("/workflows")) == (502, "n8n answered 503. Check n8n's health and its log.")


@pytest.mark.parametrize(
    ("path", "body", "field"),
    [
        ("/keys", {"name": "n8n", "scope": "gate", "provider": "OpenAI"}, "provider"),
        ("/connections", {"credential_id": "", "changed_at": 0, "key": "n8n"}, "credential_id"),
    ],
)
def test_a_field_that_does_not_fit_its_pattern_is_named(rig, path, body, field):
    reply = rig.operator.post(path, json=body)
    assert (reply.status_code, reply.json()["error"]["message"].partition(":")[0]) == (400, field)
