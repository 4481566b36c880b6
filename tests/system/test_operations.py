"""Each operation of n8n's OpenAI, Anthropic and Gemini nodes: directly, through the gate, and refused."""

import json
import re
import time
import uuid
from typing import NamedTuple

import pytest

from tests.support.local import eventually
from tests.support.provider_routes import json_response
from tests.system import workflows as w

AI = "@n8n/n8n-nodes-langchain"
# The credential's type, its field for the URL, and that URL's ending.
CREDENTIALS = {
    "openai": ("openAiApi", "url", "/v1"),
    "anthropic": ("anthropicApi", "url", ""),
    "google": ("googlePalmApi", "host", ""),
    "azure": ("azureOpenAiApi", "endpoint", ""),
}


class Case(NamedTuple):
    provider: str
    kind: str
    version: float
    parameters: dict
    is_paid: bool
    sample: str | None = None  # the file that it is given
    after: dict | None = None  # the parameters of a node of the same kind that comes first


def chosen(value):
    return {"__rl": True, "mode": "id", "value": value}


def operations(provider, kind, version):
    def case(operation, is_paid=False, sample=None, after=None, **parameters):
        resource, _, name = operation.partition(".")
        given = {"resource": resource, "operation": name, **parameters}
        return Case(provider, kind, version, given, is_paid, sample, after)

    return case


openai, old_openai = operations("openai", "openAi", 2.3), operations("openai", "openAi", 1.8)
anthropic, gemini = operations("anthropic", "anthropic", 1), operations("google", "googleGemini", 1.2)
GPT, CLAUDE = {"modelId": chosen("gpt-4o-mini")}, {"modelId": chosen("claude-sonnet-4-5")}
FLASH, PAINTER = {"modelId": chosen("models/gemini-2.5-flash")}, chosen("models/gemini-2.5-flash-image")
VEO = {"modelId": chosen("models/veo-3.1-generate-001"), "prompt": "A cat"}
HI = {"values": [{"content": "Hi"}]}
BINARY = {"inputType": "binary"}
BACKGROUND = {"backgroundMode": {"values": {"enabled": True}}}
PICTURE, SOUND = "picture.png", "sound.wav"
CASES = {
    "openai text": openai("text.response", True, **GPT, responses=HI),
    "openai text in the background": openai("text.response", True, **GPT, responses=HI, options=BACKGROUND),
    "openai text, version 1": old_openai("text.message", True, **GPT, messages=HI),
    "openai classify": openai("text.classify", input="Hi"),
    "openai analyze image": openai("image.analyze", True, PICTURE, **GPT, inputType="base64"),
    "openai analyze image, version 1": old_openai("image.analyze", True, PICTURE, **GPT, inputType="base64"),
    "openai generate image": openai("image.generate", True, modelId=chosen("gpt-image-1"), prompt="A cat"),
    "openai generate image, DALL-E": old_openai("image.generate", True, model="dall-e-3", prompt="A cat"),
    "openai edit image": openai("image.edit", True, PICTURE, modelId=chosen("gpt-image-1"), prompt="Bluer"),
    "openai generate audio": openai("audio.generate", True, input="Grüße, world"),
    "openai transcribe": openai("audio.transcribe", True, SOUND),
    "openai translate": openai("audio.translate", True, SOUND),
    "openai generate video": openai("video.generate", True, modelId=chosen("sora-2"), prompt="A cat"),
    "openai upload file": openai("file.upload", sample=PICTURE),
    "openai list files": openai("file.list"),
    "openai delete file": openai("file.deleteFile", fileId=chosen("file-1")),
    "openai create conversation": openai("conversation.create", messages=HI),
    "openai get conversation": openai("conversation.get", conversationId="conv_1"),
    "openai update conversation": openai(
        "conversation.update", conversationId="conv_1", metadata='{"a":"b"}'
    ),
    "openai remove conversation": openai("conversation.remove", conversationId="conv_1"),
    "openai create assistant": old_openai("assistant.create", **GPT, name="Helper"),
    "openai update assistant": old_openai("assistant.update", assistantId=chosen("asst_1")),
    "openai list assistants": old_openai("assistant.list"),
    "openai delete assistant": old_openai("assistant.deleteAssistant", assistantId=chosen("asst_1")),
    "openai message assistant": old_openai(
        "assistant.message", True, assistantId=chosen("asst_1"), prompt="define", text="Hi"
    ),
    "anthropic text": anthropic("text.message", True, **CLAUDE, messages=HI),
    "anthropic analyze image": anthropic("image.analyze", True, PICTURE, **CLAUDE, **BINARY),
    "anthropic analyze document": anthropic("document.analyze", True, PICTURE, **CLAUDE, **BINARY),
    "anthropic analyze an upload": anthropic(
        "image.analyze",
        True,
        PICTURE,
        after=anthropic("file.upload", **BINARY).parameters,
        **CLAUDE,
        imageUrls="={{ $json.url }}",
    ),
    "anthropic upload file": anthropic("file.upload", sample=PICTURE, **BINARY),
    "anthropic get file": anthropic("file.get", fileId="file_1"),
    "anthropic list files": anthropic("file.list"),
    "anthropic delete file": anthropic("file.deleteFile", fileId="file_1"),
    "anthropic generate prompt": anthropic("prompt.generate", True, task="A poet"),
    "anthropic improve prompt": anthropic("prompt.improve", True, messages=HI),
    "anthropic templatize prompt": anthropic("prompt.templatize", True, messages=HI),
    "gemini text": gemini("text.message", True, **FLASH, messages=HI),
    "gemini analyze image": gemini("image.analyze", True, PICTURE, **FLASH, **BINARY),
    "gemini analyze document": gemini("document.analyze", True, PICTURE, **FLASH, **BINARY),
    "gemini analyze audio": gemini("audio.analyze", True, SOUND, **FLASH, **BINARY),
    "gemini transcribe": gemini("audio.transcribe", True, SOUND, **FLASH, **BINARY),
    "gemini analyze video": gemini("video.analyze", True, PICTURE, **FLASH, **BINARY),
    "gemini generate image": gemini("image.generate", True, modelId=PAINTER, prompt="A cat"),
    "gemini generate image, Imagen": gemini(
        "image.generate", True, modelId=chosen("models/imagen-4.0-generate-001"), prompt="A cat"
    ),
    "gemini edit image": gemini("image.edit", True, PICTURE, modelId=PAINTER, prompt="Bluer"),
    "gemini generate video": gemini("video.generate", True, **VEO),
    "gemini download video": gemini(
        "video.download",
        True,
        after=gemini("video.generate", **VEO, returnAs="url").parameters,
        url="={{ $json.url }}",
    ),
    "gemini upload file": gemini("file.upload", sample=PICTURE, **BINARY),
    "gemini create store": gemini("fileSearch.createStore", displayName="Notes"),
    "gemini upload to store": gemini(
        "fileSearch.uploadToStore",
        sample=PICTURE,
        fileSearchStoreName="fileSearchStores/s1",
        displayName="A",
        **BINARY,
    ),
    "gemini list stores": gemini("fileSearch.listStores"),
    "gemini delete store": gemini("fileSearch.deleteStore", fileSearchStoreName="fileSearchStores/s1"),
    "openai chat model": Case("openai", "lmChatOpenAi", 1.3, {"model": chosen("gpt-4o-mini")}, True),
    "openai chat model, completions": Case(
        "openai", "lmChatOpenAi", 1.2, {"model": chosen("gpt-4o-mini")}, True
    ),
    "anthropic chat model": Case("anthropic", "lmChatAnthropic", 1.3, {"model": CLAUDE["modelId"]}, True),
    "gemini chat model": Case(
        "google", "lmChatGoogleGemini", 1, {"modelName": "models/gemini-2.5-flash"}, True
    ),
    "azure chat model": Case("azure", "lmChatAzureOpenAi", 1, {"model": "my-deployment"}, True),
    "openai embeddings": Case("openai", "embeddingsOpenAi", 1.2, {"model": "text-embedding-3-small"}, True),
    "gemini embeddings": Case("google", "embeddingsGoogleGemini", 1, {}, True),
    "azure embeddings": Case("azure", "embeddingsAzureOpenAi", 1, {"model": "text-embedding-3-small"}, True),
}
CHAT_MODELS = [name for name in CASES if "chat model" in name]


def new_credential(site, provider, base):
    kind, field, ending = CREDENTIALS[provider]
    azure = {"resourceName": "mine", "apiVersion": "2025-03-01-preview"} if provider == "azure" else {}
    return site.n8n.credential(kind, apiKey="provider-key", **azure, **{field: base + ending})


def gate_base(site, provider):
    return f"={site.stack.gate_url}/{w.SUBJECT}/{provider}"


def own_node(case, credential, name="Node", parameters=None):
    made = w.node(name, f"{AI}.{case.kind}", case.version, credential)
    return made | {"parameters": parameters or case.parameters}


def agent(**options):
    made = w.node("Last", f"{AI}.agent", 3.1, promptType="define", text="Say hello")
    made["parameters"]["options"] = options
    return made


def workflow_for(site, case, credential):
    trigger = w.webhook(uuid.uuid4().hex)
    if case.kind.startswith("lm"):
        workflow = w.chain(trigger, agent())
        workflow["nodes"].append(own_node(case, credential))
        w.connect(workflow, "Node", "Last", "ai_languageModel")
        return workflow
    if case.kind.startswith("embeddings"):
        return _store_and_search(trigger, own_node(case, credential))
    nodes = [own_node(case, credential, "Last")]
    if case.after:
        nodes.insert(0, own_node(case, credential, "First", case.after))
    if case.sample:
        fetch = w.node("Sample", "httpRequest", 4.2, url=f"{site.upstream.url}/samples/{case.sample}")
        fetch["parameters"]["options"] = {"response": {"response": {"responseFormat": "file"}}}
        nodes.insert(0, fetch)
    return w.chain(trigger, *nodes)


def _store_and_search(trigger, embeddings):
    """An empty vector would score as null."""
    store, key = f"{AI}.vectorStoreInMemory", chosen(uuid.uuid4().hex)
    insert = w.node("Insert", store, 1.3, mode="insert", memoryKey=key, clearStore=True)
    workflow = w.chain(trigger, insert, w.node("Last", store, 1.3, mode="load", memoryKey=key, prompt="Hi"))
    loader = w.node(
        "Loader", f"{AI}.documentDefaultDataLoader", 1.1, jsonMode="expressionData", jsonData="Hello"
    )
    workflow["nodes"] += [embeddings, loader]
    w.connect(workflow, "Loader", "Insert", "ai_document")
    for root in ("Insert", "Last"):
        w.connect(workflow, "Node", root, "ai_embedding")
    return workflow


def finished(site, workflow):
    """The execution's id, and n8n's result."""
    execution = site.trigger(workflow)
    eventually(lambda: site.n8n.execution(execution)["status"] not in ("new", "running"), 60, pause=0.1)
    return execution, site.n8n.execution(execution, data=True)["data"]["resultData"]


def output_of(site, result):
    """Without what differs between any two runs, or names the credential's own URL."""
    assert "error" not in result, result["error"]
    items = result["runData"]["Last"][0]["data"]["main"][0]
    for item in items:
        for file in (item["json"], *item.get("binary", {}).values()):
            file.pop("id", None) if "mimeType" in file else None
    bases = rf"{site.upstream.url}|{site.stack.gate_url}/[^/]+/\w+"
    return re.sub(r"mock\d+", "", re.sub(bases, "", json.dumps(items)))


@pytest.mark.parametrize("name", CASES)
def test_what_works_against_the_provider_works_through_the_gate(site, name):
    case = CASES[name]
    credential = new_credential(site, case.provider, site.upstream.url)
    workflow = site.publish_whole(workflow_for(site, case, credential), {"max_cost": 20})
    direct = output_of(site, finished(site, workflow)[1])
    bill = site.providers.bill
    assert (bill > 0, "null" in re.findall(r'"score": (\w+)', direct)) == (case.is_paid, False)

    _, field, ending = CREDENTIALS[case.provider]
    site.n8n.change_credential(credential, **{field: gate_base(site, case.provider) + ending})
    execution, result = finished(site, workflow)
    assert (output_of(site, result), site.providers.bill) == (direct, 2 * bill)
    runs = site.get("/runs", execution=execution)
    assert sum(run["cost_consumed"] for run in runs) == float(bill)
    if not case.is_paid:
        return
    assert (runs[0]["calls_in_flight"], runs[0]["estimated"]) == (0, "prompt" in name)
    steps = eventually(lambda: site.get(f"/runs/{runs[0]['id']}/steps"))
    assert {step["node_name"] for step in steps} <= {"First", "Last", "Node"}

    site.configure(workflows=site.config["workflows"] | {workflow: {"max_cost": 0}})
    execution, result = finished(site, workflow)
    assert (site.n8n.execution(execution)["status"], site.providers.bill) == ("error", 2 * bill)
    assert site.run(execution)["calls_refused"] > 0
    shown = f"{result['error'].get('message')} {result['error'].get('description')}"
    assert site.stack.gate_key not in shown
    assert "runcap has stopped" in shown or name == "gemini embeddings"


def public_chat(site, case, mode, entry=None):
    """The URL that visitors post to."""
    trigger = w.node("Chat", f"{AI}.chatTrigger", 1.4, options={"webhookId": str(uuid.uuid4())}, public=True)
    trigger["parameters"]["options"] = {"responseMode": mode}
    workflow = w.chain(trigger, agent(enableStreaming=True))
    workflow["nodes"].append(
        own_node(case, new_credential(site, case.provider, gate_base(site, case.provider)))
    )
    w.connect(workflow, "Node", "Last", "ai_languageModel")
    site.publish_whole(workflow, entry)
    url = f"/webhook/{trigger['webhookId']}/chat"
    eventually(lambda: site.n8n.web.get(url).status_code != 404)
    return url


MESSAGE = {"action": "sendMessage", "sessionId": "visitor", "chatInput": "Hi"}


@pytest.mark.parametrize("name", CHAT_MODELS)
def test_a_streaming_chat_shows_its_first_words_before_the_provider_has_finished(site, name):
    site.providers.pace, url = 400, public_chat(site, CASES[name], "streaming")
    with site.n8n.web.stream("POST", url, json=MESSAGE) as reply:
        heard_at = [time.time() for line in reply.iter_lines() if '"content":"Hello"' in line]
    assert heard_at[0] < site.providers.streams_ended_at[0] - 0.4
    assert site.get("/runs", limit=1)[0]["cost_consumed"] == float(site.providers.bill)


@pytest.mark.parametrize("mode", ["streaming", "lastNode"])
@pytest.mark.parametrize("name", CHAT_MODELS)
def test_a_refused_visitor_is_shown_no_key_and_no_amount(site, name, mode):
    url = public_chat(site, CASES[name], mode, {"max_cost": 0})
    reply = site.n8n.web.post(url, json=MESSAGE)
    print(reply.text)
    assert reply.status_code == 500 or '"type":"error"' in reply.text
    assert (site.stack.gate_key in reply.text, "$" in reply.text, site.providers.bill) == (False, False, 0)


def test_geminis_own_error_does_not_show_a_visitor_the_key_either(site):
    site.providers.override = lambda request: json_response({"error": {"message": "Overloaded"}}, 503)
    reply = site.n8n.web.post(public_chat(site, CASES["gemini chat model"], "streaming"), json=MESSAGE)
    print(reply.text)
    assert ('"type":"error"' in reply.text, site.stack.gate_key in reply.text) == (True, False)


def test_a_stream_may_outlast_its_nodes_timeout_as_it_may_directly(site):
    case = CASES["openai chat model"]
    site.providers.pace = 1200
    url = public_chat(
        site, case._replace(parameters=case.parameters | {"options": {"timeout": 3000}}), "streaming"
    )
    reply = site.n8n.web.post(url, json=MESSAGE)
    assert ('"content":"Hello"' in reply.text, '"type":"error"' in reply.text) == (True, False)
