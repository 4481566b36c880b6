"""`runcap connect` and `disconnect` on a real n8n, and whether what reads as protected is."""

import json
import uuid
from decimal import Decimal
from itertools import count
from pathlib import Path

import httpx
import pytest

from runcap.web.views.connections import Connections
from runcap_cli.client import OperatorClient
from runcap_cli.connect.editor import N8nEditor
from runcap_cli.local.server import Server
from tests.support.cli import command_for
from tests.support.local import eventually
from tests.support.provider_routes import json_response
from tests.system import workflows as w
from tests.system.cache import free_port
from tests.system.test_operations import AI, CASES, finished, new_credential, own_node, workflow_for

RECORD = Path(".runcap-connect.json")
CHAT = {"model": "gpt-4o-mini", "messages": [{"role": "user", "content": "Hi"}]}


@pytest.fixture
def runcap(site, monkeypatch, capsys, tmp_path):
    """n8n is emptied afterwards, since each command acts on all of it."""
    run = command_for(site.stack, monkeypatch, capsys, tmp_path)
    monkeypatch.setenv("N8N_URL", site.n8n.url)
    monkeypatch.setenv("N8N_API_KEY", site.n8n.api_key)
    providers = site.config["providers"]
    yield run
    site.configure(providers=providers, workflows={})
    for workflow in site.get("/workflows"):
        site.n8n.api.post(f"/workflows/{workflow['id']}/archive").raise_for_status()
    for credential in site.n8n.api.get("/credentials").json()["data"]:
        site.n8n.api.delete(f"/credentials/{credential['id']}").raise_for_status()
    for key in gate_keys(site):
        site.operator.delete(f"/keys/{key['id']}")


def gate_keys(site):
    return [key for key in site.get("/keys") if key["provider"]]


def id_of(credential):
    return next(iter(credential.values()))["id"]


def changed_at(site, credential):
    return site.n8n.api.get(f"/credentials/{id_of(credential)}").json()["updatedAt"]


def using(site, case, credential, **changes):
    workflow = workflow_for(site, CASES[case]._replace(**changes), credential)
    for node in workflow["nodes"]:
        if node["name"] == "Sample":  # it fetches a file from the provider's mock
            node["notes"] = "runcap: free"
    return site.publish_whole(workflow)


def http_node(url, credential=None, name="Ask"):
    made = w.post(name, url, CHAT)
    if credential:
        made["credentials"] = credential
        made["parameters"] |= {
            "authentication": "predefinedCredentialType",
            "nodeCredentialType": "openAiApi",
        }
    return made


def sub_workflow(site, credential):
    return site.publish(own_node(CASES["openai text"], credential), trigger=w.sub_trigger())


def nodes_of(site, workflow):
    definition = site.n8n.api.get(f"/workflows/{workflow}").json()
    return definition["nodes"], definition["activeVersion"]["nodes"], definition["settings"]


def edit(site, workflow, change, **query):
    definition = site.n8n.api.get(f"/workflows/{workflow}").json()
    change(definition["nodes"][-1])
    new = {name: definition[name] for name in ("name", "nodes", "connections")} | {"settings": {}}
    site.n8n.api.put(f"/workflows/{workflow}", json=new, params=query).raise_for_status()


def spend(site, workflow):
    """Run it, and return the execution's id, the provider's bill for it, and runcap's tally."""
    before = site.providers.bill
    execution, result = finished(site, workflow)
    assert "error" not in result, (workflow, result["error"])
    tally = sum(run["cost_consumed"] or 0 for run in site.get("/runs", execution=execution))
    return execution, site.providers.bill - before, Decimal(str(tally))


def goes_through_the_gate(site, workflow):
    _, bill, tally = spend(site, workflow)
    assert bill > 0 and tally in (0, bill)
    return tally == bill


def protected(site):
    return {each["id"] for each in site.get("/workflows") if each["protection"] == "cost_only"}


def an_agency(site, groq_url, unknown_url):
    """Ten credentials, the workflows that can be capped with no setting in n8n, and those that cannot."""
    url = site.upstream.url
    c = {name: new_credential(site, name, url) for name in ("openai", "anthropic", "google", "azure")}
    c |= {"shown": new_credential(site, "openai", url), "unsaid": new_credential(site, "openai", url)}
    c |= {
        "groq": new_credential(site, "openai", groq_url),
        "unknown": new_credential(site, "openai", unknown_url),
    }
    c["foundry"] = site.n8n.credential(
        "azureOpenAiApi", apiKey="provider-key", endpointType="foundry", foundryEndpoint=f"{url}/openai/v1"
    )
    c["openrouter"] = site.n8n.credential("openRouterApi", apiKey="provider-key", url=f"{url}/v1")
    openai, chat_url = c["openai"], f"{url}/v1/chat/completions"
    old_base_url = {"model": "gpt-4o-mini", "options": {"baseURL": f"{url}/v1"}}
    first_node = w.node("Old", "openAi", 1.1, openai, resource="chat", chatModel="gpt-4o-mini")
    first_node["parameters"]["prompt"] = {"messages": [{"role": "user", "content": "Hi"}]}
    cases = {
        "openai": (
            "openai chat model",
            "openai text",
            "openai generate image",
            "openai transcribe",
            "openai embeddings",
        ),
        "anthropic": ("anthropic chat model", "anthropic text"),
        "google": ("gemini chat model", "gemini analyze document", "gemini embeddings"),
        "azure": ("azure chat model",),
        "shown": ("openai chat model, completions",),
        "groq": ("openai chat model, completions",),
    }
    cappable = {
        f"{case} by {name}": using(site, case, c[name]) for name, each in cases.items() for case in each
    }
    cappable |= {
        "foundry": using(site, "azure chat model", c["foundry"], parameters={"model": "gpt-4o-mini"}),
        "base URL option": using(site, "openai chat model", c["unsaid"], version=1, parameters=old_base_url),
        "stale base URL option": using(
            site, "openai chat model", openai, version=1.1, parameters=old_base_url
        ),
        "n8n's first OpenAI node": site.publish(first_node),
        "HTTP with a credential": site.publish(http_node(chat_url, openai), saveManualExecutions=False),
        "HTTP with an expression": site.publish(http_node(f"={chat_url}?turn={{{{ $runIndex }}}}")),
        "parent": site.publish(w.call_workflow(sub_workflow(site, openai))),
    }
    gated = own_node(CASES["openai text"], openai, "Gated")
    code = f"await this.helpers.httpRequest({{method: 'POST', url: '{chat_url}', body: {json.dumps(CHAT)}}});"
    exposed = {
        "unknown provider": using(site, "openai chat model", c["unknown"]),
        "unsaid provider": using(site, "openai text", c["unsaid"]),
        "one of two": site.publish(gated, own_node(CASES["openai text"], c["unsaid"], "Direct")),
        "ungated child": site.publish(gated, w.call_workflow(sub_workflow(site, c["unsaid"]))),
        "computed URL": site.publish(gated, http_node(f"={{{{ '{chat_url}' }}}}")),
        "code": site.publish(gated, w.node("Code", "code", 2, jsCode=f"{code} return [{{}}]")),
        "draft differs": site.publish(gated, http_node(chat_url)),
        "hidden URL": using(
            site,
            "openai chat model",
            c["openrouter"],
            kind="lmChatOpenRouter",
            version=1,
            parameters={"model": "gpt-4o-mini"},
        ),
    }
    edit(site, exposed["draft differs"], lambda node: node.update(disabled=True), publishIfActive=False)
    return c, cappable, exposed


def test_one_connect_caps_all_that_can_be_and_disconnect_undoes_it(site, runcap):
    with Server(site.providers) as groq, Server(site.providers) as unknown:
        site.configure(providers=site.config["providers"] | {"groq": {"url": groq.url}})
        credentials, cappable, exposed = an_agency(site, groq.url, unknown.url)
        every = cappable | exposed
        assert (len(site.get("/workflows")), len(credentials), protected(site)) == (30, 10, set())
        assert not any(goes_through_the_gate(site, workflow) for workflow in every.values())
        definitions = {workflow: nodes_of(site, workflow) for workflow in every.values()}
        untouched = {
            name: changed_at(site, credentials[name]) for name in ("unsaid", "unknown", "openrouter")
        }

        # The others have shown their URL in an execution, or have not and are left alone.
        words = [f"--credential={id_of(credentials[name])}=azure" for name in ("azure", "foundry")]
        plan = runcap("connect", "--dry-run", "--json", *words).json
        assert "Workflows that would be capped: 21" in runcap("connect", "--dry-run", *words).out
        assert (RECORD.exists(), gate_keys(site), runcap("connect", *words).code) == (False, [], 5)
        done = runcap("connect", "--yes", "--json", *words)
        assert done.code == 0, done
        by_id = {each["id"]: (each["state"], each["provider"]) for each in done.json["credentials"]}
        assert {name: by_id.get(id_of(each)) for name, each in credentials.items()} == {
            **{name: ("connected", name) for name in ("openai", "anthropic", "google", "groq")},
            **dict.fromkeys(("azure", "foundry"), ("unproven", "azure")),
            **dict.fromkeys(("unsaid", "unknown"), ("left", None)),
            "shown": ("connected", "openai"),
            "openrouter": None,
        }
        for result in (plan, done.json):
            capped = {each["id"] for each in result["workflows"] if each["capped"]}
            assert {name for name, workflow in every.items() if workflow in capped} == set(cappable)
        assert untouched == {name: changed_at(site, credentials[name]) for name in untouched}
        assert len(site.n8n.api.get("/credentials").json()["data"]) == 10

        shown = protected(site)
        awaiting_proof = {name for name, workflow in cappable.items() if workflow not in shown}
        assert (awaiting_proof, shown & set(exposed.values())) == (
            {"azure chat model by azure", "foundry"},
            set(),
        )
        spent = {name: spend(site, workflow) for name, workflow in every.items()}
        assert {name for name, (_, bill, tally) in spent.items() if 0 < bill == tally} == set(cappable)
        bases = {
            name: site.ended(execution)["cost_basis"]
            for name, (execution, _, tally) in spent.items()
            if tally
        }
        assert bases == {name: "exact" if name in cappable else "at_least" for name in bases}
        assert set(cappable.values()) <= protected(site) and not protected(site) & set(exposed.values())

        keys, again = gate_keys(site), runcap("connect", "--yes", "--json", *words).json
        assert "planned" not in json.dumps(again) and again["setting"] == done.json["setting"]
        assert [key["id"] for key in gate_keys(site)] == [key["id"] for key in keys]

        undone = runcap("disconnect", "--yes", "--json")
        left = [each["kind"] for each in undone.json["items"] if each["state"] != "restored"]
        assert (undone.code, left) == (0, ["setting"])
        assert not any(goes_through_the_gate(site, workflow) for workflow in every.values())
        assert definitions == {workflow: nodes_of(site, workflow) for workflow in every.values()}
        assert (protected(site), {key["provider"] for key in gate_keys(site)}) == (
            set(),
            {"openrouter", "deepseek", "xai"},
        )
        for key in gate_keys(site):
            runcap("keys", "revoke", key["id"])
        assert (runcap("disconnect", "--yes").code, RECORD.exists()) == (0, False)


@pytest.fixture
def small(site, runcap):
    """A credential, the option that names its provider, a workflow that has it, and one with a URL."""
    credential = new_credential(site, "openai", site.upstream.url)
    by_url = site.publish(http_node(f"{site.upstream.url}/v1/chat/completions?key=providers-secret"))
    return (
        credential,
        f"--credential={id_of(credential)}=openai",
        using(site, "openai text", credential),
        by_url,
    )


class Interrupted(BaseException):
    pass


def interrupt_after(changes, monkeypatch):
    """The process dies once that many of its changes, in n8n or the stack, have been made."""
    made = []

    def dying(real):
        def call(self, method, *arguments):
            if len(made) < changes:
                reply = real(self, method, *arguments)
                made.extend([method] if method != "GET" else [])
            if len(made) == changes:
                raise Interrupted
            return reply

        return call

    monkeypatch.setattr(N8nEditor, "_call", dying(N8nEditor._call))
    monkeypatch.setattr(OperatorClient, "_request", dying(OperatorClient._request))


@pytest.mark.parametrize(
    "cut_off, then", [("connect", "connect"), ("connect", "disconnect"), ("disconnect", "disconnect")]
)
def test_either_command_can_be_cut_off_after_any_change(site, runcap, small, monkeypatch, cut_off, then):
    _, word, *workflows = small
    options = {"connect": ("--yes", word), "disconnect": ("--yes",)}
    for changes in count(1):
        if cut_off == "disconnect":
            runcap("connect", *options["connect"])
        with monkeypatch.context() as patches:
            interrupt_after(changes, patches)
            try:
                runcap(cut_off, *options[cut_off])
                break
            except Interrupted:
                pass
        assert not RECORD.exists() or "providers-secret" not in RECORD.read_text()
        # Whatever was left half done, each workflow still works.
        for workflow in workflows:
            goes_through_the_gate(site, workflow)
        assert runcap(then, *options[then]).code == 0
        assert [goes_through_the_gate(site, workflow) for workflow in workflows] == [then == "connect"] * 2
        assert len(site.n8n.api.get("/credentials").json()["data"]) == 1
        if then == "connect":
            assert (protected(site), len(gate_keys(site))) == (set(workflows), 2)
            assert runcap("disconnect", "--yes").code == 0
        assert (gate_keys(site), RECORD.exists()) == ([], False)
    assert changes > (4 if cut_off == "disconnect" else 10)


def test_at_a_terminal_it_asks_for_each_provider_and_before_it_publishes(site, runcap, small):
    credential, _, by_credential, by_url = small
    before = changed_at(site, credential)
    assert runcap("connect", typed="\nn\n").code == 1
    assert (changed_at(site, credential), gate_keys(site)) == (before, [])
    result = runcap("connect", typed="anthropic\nOpenAI\ny\nn\n")
    assert ("cannot call anthropic" in result.err, "an export of the workflow has the key" in result.out) == (
        True,
        True,
    )
    assert [goes_through_the_gate(site, each) for each in (by_credential, by_url)] == [True, False]


def test_a_word_that_cannot_be_right_changes_nothing(site, runcap, small):
    credential, _, *_ = small
    spend(site, using(site, "openai chat model", credential))
    name = credential["openAiApi"]["name"]
    for word, code, words in (
        (f"{id_of(credential)}=groq", 2, "last called openai, and not groq"),
        (f"{id_of(credential)}=google", 2, "cannot call google"),
        (id_of(credential), 2, "is not an id and a provider"),
        (f"{name}=openai", 4, f"whose id is {id_of(credential)}"),
    ):
        result = runcap("connect", "--yes", "--credential", word)
        assert (result.code, words in result.err, gate_keys(site)) == (code, True, []), result


def test_an_execution_from_before_the_credentials_last_change_says_nothing_of_its_provider(
    site, runcap, small
):
    credential, *_ = small
    spend(site, using(site, "openai chat model", credential))
    assert runcap("connect", "--dry-run", "--json").json["credentials"][0]["provider"] == "openai"
    site.n8n.change_credential(credential, url="http://127.0.0.1:1/v1")
    assert runcap("connect", "--yes", "--json").json["credentials"][0]["needs"] == "provider"


def with_stack_saying(monkeypatch, **changes):
    real = OperatorClient.connections
    monkeypatch.setattr(OperatorClient, "connections", lambda self: Connections(**dict(real(self)) | changes))


def test_nothing_is_changed_if_n8n_does_not_reach_the_gate(site, runcap, small, monkeypatch):
    credential, word, _, by_url = small
    before = changed_at(site, credential), nodes_of(site, by_url)
    with Server(lambda request: json_response({"data": []})) as impostor:
        with_stack_saying(monkeypatch, gate_url=impostor.url)
        result = runcap("connect", "--yes", word)
    assert (result.code, "does not reach the gate" in result.err) == (6, True)
    assert (before, gate_keys(site), RECORD.exists()) == (
        (changed_at(site, credential), nodes_of(site, by_url)),
        [],
        False,
    )


def test_a_credential_whose_test_fails_through_the_gate_is_put_back(site, runcap, small):
    _, word, by_credential, _ = small
    answers = iter([None, json_response({"error": {"message": "Wrong region"}}, 403)])
    site.providers.override = lambda request: next(answers, None)
    result = runcap("connect", "--yes", "--json", word)
    assert (result.code, result.json["credentials"][0]["state"], len(gate_keys(site))) == (1, "failed", 1)
    assert (goes_through_the_gate(site, by_credential), by_credential in protected(site)) == (False, False)


def test_on_aws_it_names_large_uploads_and_wants_a_yes_for_geminis_embeddings(site, runcap, monkeypatch):
    credential = new_credential(site, "google", site.upstream.url)
    for case in ("gemini embeddings", "gemini analyze document"):
        using(site, case, credential)
    with_stack_saying(monkeypatch, on_aws=True)
    options = ("connect", "--yes", "--json", f"--credential={id_of(credential)}=google")
    assert runcap(*options).json["credentials"][0]["needs"] == "embeddings"
    (done,) = runcap(*options, "--accept-empty-embeddings", id_of(credential)).json["credentials"]
    assert (done["state"], "4 MB" in done["warnings"][0]) == ("connected", True)


def test_a_route_that_the_gate_would_refuse_is_not_rewritten(site, runcap):
    workflow = site.publish(http_node(f"{site.upstream.url}/v1/batches"))
    before, (node,) = nodes_of(site, workflow), runcap("connect", "--yes", "--json").json["nodes"]
    assert (node["state"], "has no price" in node["reason"], nodes_of(site, workflow)) == (
        "left",
        True,
        before,
    )


def test_a_workflow_that_cannot_be_published_is_left_as_it_was(site, runcap, small, monkeypatch):
    *_, by_url = small
    scopes = site.n8n.web.get("/rest/api-keys/scopes").json()["data"]
    monkeypatch.setenv(
        "N8N_API_KEY", site.n8n.create_api_key([each for each in scopes if each != "workflow:activate"])
    )
    before, result = nodes_of(site, by_url), runcap("connect", "--yes", "--json")
    assert (result.code, "n8n refused" in result.json["nodes"][0]["reason"]) == (1, True), result
    assert nodes_of(site, by_url) == before


def test_disconnect_leaves_what_was_edited_or_copied_since_and_keeps_its_key(site, runcap, small):
    credential, word, by_credential, by_url = small
    other = site.publish(http_node(f"{site.upstream.url}/v1/chat/completions"))
    runcap("connect", "--yes", word)
    site.n8n.change_credential(credential, apiKey="rotated")
    assert by_credential not in protected(site)
    edit(site, by_url, lambda node: node["parameters"].update(url=node["parameters"]["url"] + "&more=1"))
    copy = site.publish(nodes_of(site, other)[0][-1] | {"id": str(uuid.uuid4())})
    result = runcap("disconnect", "--yes", "--json")
    states = {each["id"]: each["state"] for each in result.json["items"]}
    assert (result.code, states) == (
        1,
        {id_of(credential): "left", by_url: "left", other: "restored", copy: "left"},
    )
    assert [goes_through_the_gate(site, each) for each in (by_credential, by_url, copy, other)] == [
        True
    ] * 3 + [False]
    runcap("disconnect", "--yes", word)
    assert (goes_through_the_gate(site, by_credential), len(gate_keys(site))) == (False, 2)


def test_disconnect_works_when_the_stack_is_gone(site, runcap, small, monkeypatch):
    _, word, *workflows = small
    runcap("connect", "--yes", word)
    with monkeypatch.context() as patches:
        patches.setenv("RUNCAP_URL", f"http://127.0.0.1:{free_port()}")
        assert runcap("disconnect", "--dry-run").code == 0
        assert protected(site) == set(workflows)
        result = runcap("disconnect", "--yes")
    assert (result.code, "were not revoked" in result.err) == (0, True)
    assert not any(goes_through_the_gate(site, workflow) for workflow in workflows)
    assert (runcap("disconnect", "--yes").code, gate_keys(site)) == (0, [])


def test_disconnect_in_another_folder_says_what_it_has_no_record_of(site, runcap, small):
    _, word, by_credential, _ = small
    runcap("connect", "--yes", word)
    RECORD.unlink()
    result = runcap("disconnect", "--yes")
    assert (result.code, result.out.count("Run this where `connect` ran")) == (1, 2)
    runcap("disconnect", "--yes", word)
    assert not goes_through_the_gate(site, by_credential)


@pytest.mark.parametrize("subject", [w.SUBJECT, "{{ $execution.id }}"])
def test_a_credential_edited_by_hand_is_recognised_until_it_is_pointed_back(site, runcap, subject):
    credential = new_credential(site, "openai", f"={site.stack.gate_url}/{subject}/openai")
    workflow = using(site, "openai chat model", credential)
    assert protected(site) == set()
    assert site.ended(spend(site, workflow)[0])["cost_basis"] == "exact"
    assert (protected(site), runcap("connect", "--json").json["credentials"][0]["state"]) == (
        {workflow},
        "connected",
    )
    site.n8n.change_credential(credential, url=f"{site.upstream.url}/v1")
    assert protected(site) == set()


def test_a_sub_workflow_under_an_mcp_trigger_spends_for_its_callers_client(site, runcap):
    credential = new_credential(site, "openai", f"={site.stack.gate_url}/{w.SUBJECT}/openai")
    path = uuid.uuid4().hex
    workflow = w.chain(w.node("MCP", f"{AI}.mcpTrigger", 2, options={"webhookId": path}, path=path))
    child = {"__rl": True, "mode": "id", "value": sub_workflow(site, credential)}
    workflow["nodes"].append(w.node("Ask", f"{AI}.toolWorkflow", 2.2, workflowId=child, description="Asks"))
    w.connect(workflow, "Ask", "MCP", "ai_tool")
    site.publish_whole(workflow, {"client": "acme"})
    with httpx.Client(base_url=site.n8n.url, trust_env=False, timeout=60) as mcp:
        mcp.headers["accept"] = "application/json, text/event-stream"

        def call(method, **params):
            return mcp.post(
                f"/mcp/{path}", json={"jsonrpc": "2.0", "id": 1, "method": method, "params": params}
            )

        hello = {
            "protocolVersion": "2025-03-26",
            "capabilities": {},
            "clientInfo": {"name": "a", "version": "1"},
        }
        mcp.headers["mcp-session-id"] = eventually(
            lambda: call("initialize", **hello).headers.get("mcp-session-id")
        )
        assert "Hello" in call("tools/call", name="Ask", arguments={"input": "Hi"}).text
    run = site.get("/runs", limit=1)[0]
    assert (run["client"], run["cost_consumed"]) == ("acme", float(site.providers.bill))


def test_the_printed_setting_routes_the_credentials_whose_url_n8n_hides(site, runcap):
    kinds = {
        "openrouter": ("openRouterApi", "lmChatOpenRouter"),
        "deepseek": ("deepSeekApi", "lmChatDeepSeek"),
        "xai": ("xAiApi", "lmChatXAiGrok"),
    }
    site.configure(providers=site.config["providers"] | {name: {"url": site.upstream.url} for name in kinds})
    workflows = [
        using(
            site,
            "openai chat model",
            site.n8n.credential(credential, apiKey="provider-key"),
            kind=kind,
            version=1,
            parameters={"model": "gpt-4o-mini"},
        )
        for credential, kind in kinds.values()
    ]
    name, _, value = runcap("connect", "--yes", "--json").json["setting"].partition("=")
    site.n8n.restart_with(**{name: value})
    assert protected(site) == set()
    for workflow in workflows:
        eventually(
            lambda workflow=workflow: "POST" in site.n8n.web.get(f"/webhook/{site.paths[workflow]}").text
        )
        assert spend(site, workflow)[2] > 0
    eventually(lambda: protected(site) == set(workflows))
    assert runcap("connect", "--json").json["setting"] is None
    assert (runcap("disconnect", "--yes").code, len(gate_keys(site))) == (1, 3)
