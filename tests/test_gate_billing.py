"""What the gate charges for each kind of work, beyond the tokens of a plain chat."""

import json
import re
from pathlib import Path

import pytest

from runcap_cli.local.server import Response
from tests.support.provider_routes import json_response, sound

CONFIG = """
defaults: {max_cost: 100}
providers:
  azure: {url: 'https://a.test'}
  voyage: {url: 'https://v.test', api: openai}
  ollama: {url: 'http://o.test', api: openai, free: true}
  speech: {url: 'https://s.test', api: http}
  search: {url: 'https://q.test/api', api: http}
prices:
  services:
    speech/v1/text-to-speech/*: {price: 0.30, per: 1000, size: request.text}
    search/find: {price: 0.008, size: reply.usage.credits}
    search/suggest: {per_call: 0.001, price: 0.01, per: 10, size: request.q}
    search/jobs/*: {per_call: 0}
    search/*: {per_call: 0.02}
"""
GEMINI = "google/v1beta/models"


@pytest.fixture
def rig(make_rig):
    return make_rig(CONFIG)


def stream(*events):
    return Response(200, [], "".join(f"data: {json.dumps(event)}\n\n" for event in events).encode())


@pytest.fixture
def call(rig):
    """The step that a call leads to."""

    def call(path, reply, body=None, method="POST", **request):
        response = reply if isinstance(reply, Response) else json_response(reply)
        execution, rig.providers.override = rig.start(), lambda request: response
        sent = request or {"json": body or {}}
        answer = rig.gate.request(method, f"/{execution.id}/{path}", **sent)
        assert (answer.status_code, answer.content) == (200, response.body)
        (step,) = rig.steps(execution)
        return step

    return call


def cost_of(step):
    return step["cost"], step["basis"]


def form(**fields):
    return {"data": fields, "files": {"file": ("a.wav", sound(90))}}


IMAGES = "openai/v1/images/generations"
IMAGE_USAGE = {"input_tokens": 10, "input_tokens_details": {"text_tokens": 10, "image_tokens": 0}}


@pytest.mark.parametrize(
    ("path", "body", "reply", "cost", "basis"),
    [
        (IMAGES, {"model": "dall-e-3", "quality": "hd", "size": "1792x1024"}, {"data": [{}]}, 0.12, "priced"),
        (IMAGES, {"n": 4, "size": "512x512"}, {"data": [{}] * 3}, 0.054, "priced"),
        (
            IMAGES,
            {"model": "gpt-image-1"},
            {"usage": IMAGE_USAGE | {"output_tokens": 20_800}},
            0.83205,
            "priced",
        ),
        (
            IMAGES,
            {"model": "gpt-image-1.5"},
            {"usage": IMAGE_USAGE | {"output_tokens": 1000}},
            0.03205,
            "priced",
        ),
        (
            IMAGES,
            {"model": "gpt-image-1", "n": 5, "size": "1024x1024"},
            {"data": [{}] * 5},
            0.835,
            "estimated",
        ),
        (IMAGES, {"model": "new-painter"}, {"data": [{}]}, 0.25, "estimated"),
        (
            "xai/v1/images/generations",
            {"model": "grok"},
            {"usage": {"cost_in_usd_ticks": 2 * 10**8}},
            0.02,
            "priced",
        ),
        (
            f"{GEMINI}/imagen-4.0-generate-001:predict",
            {"instances": [], "parameters": {"sampleCount": 3}},
            {"predictions": [{}, {}, {"raiFilteredReason": "no"}]},
            0.08,
            "priced",
        ),
        ("openai/v1/audio/speech", {"model": "tts-1-hd", "input": "é" * 1000}, {}, 0.03, "priced"),
        (
            "openai/v1/audio/speech",
            {"model": "gpt-4o-mini-tts", "input": "a" * 999},
            {},
            0.016938,
            "estimated",
        ),
        (
            "voyage/v1/embeddings",
            {"model": "voyage-3.5"},
            {"usage": {"total_tokens": 1000}},
            0.00006,
            "priced",
        ),
        (
            f"{GEMINI}/gemini-embedding-001:embedContent",
            {"content": {"parts": [{"text": "a" * 2960}]}},
            {"embedding": {}},
            0.00015,
            "estimated",
        ),
        (
            "azure/models/chat/completions",
            {"model": "prod"},
            {"model": "gpt-4o", "usage": {"prompt_tokens": 1200, "completion_tokens": 340}},
            0.0064,
            "priced",
        ),
        (
            "openai/v1/responses/compact",
            {"model": "gpt-4o"},
            {"usage": {"input_tokens": 1200, "input_tokens_details": {}, "output_tokens": 340}},
            0.0064,
            "priced",
        ),
        (
            "mistral/v1/ocr",
            {"model": "mistral-ocr-2512"},
            {"usage_info": {"pages_processed": 5}},
            0.01,
            "priced",
        ),
        ("perplexity/search", {"query": "a"}, {"results": []}, 0.005, "priced"),
        ("openai/v1/containers", {"memory_limit": "4g"}, {"id": "cntr_1"}, 0.12, "priced"),
    ],
)
def test_each_kind_of_work_has_a_price_with_no_setting(call, path, body, reply, cost, basis):
    assert cost_of(call(path, reply, body)) == (pytest.approx(cost, abs=2e-7), basis)


TOKENS = {
    "type": "tokens",
    "input_tokens": 1000,
    "input_token_details": {"audio_tokens": 1000},
    "output_tokens": 100,
}


@pytest.mark.parametrize(
    ("request_", "reply", "cost", "basis"),
    [
        (form(model="whisper-1"), {"usage": {"type": "duration", "seconds": 60}}, 0.006, "priced"),
        (form(model="whisper-1"), Response(200, [], b"Plain text"), 0.009, "priced"),
        (form(model="my-deployment"), {"usage": {"type": "duration", "seconds": 60}}, 0.006, "estimated"),
        (form(model="gpt-4o-transcribe"), {"usage": TOKENS}, 0.007, "priced"),
        ({"data": {"model": "whisper-1"}, "files": {"file": ("a", b"?" * 120_000)}}, {}, 0.006, "estimated"),
    ],
)
def test_a_transcript_is_priced_by_its_usage_or_else_by_its_audio(call, request_, reply, cost, basis):
    assert cost_of(call("openai/v1/audio/transcriptions", reply, **request_)) == (cost, basis)


@pytest.mark.parametrize(
    ("method", "path"),
    [
        ("POST", "openai/v1/files"),
        ("POST", "openai/v1/conversations/conv_1/items"),
        ("POST", "openai/v1/vector_stores/vs_1/files"),
        ("POST", "openai/v1/responses/resp_1/cancel"),
        ("DELETE", "openai/v1/assistants/asst_1"),
        ("GET", "openai/v1/videos/video_1/content"),
        ("POST", "azure/openai/files"),
        ("POST", "anthropic/v1/files"),
        ("POST", "google/upload/v1beta/files"),
        ("DELETE", "google/v1beta/cachedContents/c1"),
        ("GET", "deepseek/user/balance"),
        ("GET", "search/jobs/1"),
    ],
)
def test_a_free_route_passes_whole_even_for_a_run_that_must_stop(make_rig, method, path):
    rig = make_rig(CONFIG.replace("max_cost: 100", "max_cost: 0"))
    rig.providers.override = lambda request: json_response({})
    assert rig.gate.request(method, f"/{rig.start().id}/{path}", content=b"\xff").status_code == 200
    assert (rig.get("/runs"), rig.providers.requests[0].body == b"\xff") == (
        [],
        method == "POST" or "search" in path,
    )


START = {"type": "message_start", "message": {"usage": {"input_tokens": 1000, "output_tokens": 1}}}
WORD = {"type": "content_block_delta", "delta": {"text": "a"}}
OVERLOADED = {"type": "error", "error": {"type": "overloaded_error", "message": "private"}}
CHOICE = {"choices": [{"delta": {"content": "a"}}]}


@pytest.mark.parametrize(
    ("path", "reply", "cost", "code"),
    [
        ("openrouter/v1/chat/completions", {"error": {"code": 429, "message": "private"}}, 0, "429"),
        ("anthropic/v1/messages", stream(START, *[WORD] * 100, OVERLOADED), 0.0045, "overloaded_error"),
        ("anthropic/v1/messages", stream(OVERLOADED), 0, "overloaded_error"),
        ("groq/v1/chat/completions", stream(*[CHOICE] * 100, {"error": {"code": "x"}}), 0.00155, "x"),
    ],
)
def test_an_error_inside_a_200_is_a_failed_step_at_what_arrived(call, path, reply, cost, code):
    step = call(path, reply, {"model": "claude-sonnet-4-5", "stream": True})
    assert (step["status"], step["cost"]) == ("error", pytest.approx(cost, abs=2e-5))
    assert step["error_message"] == f"The provider's reply was an error ({code})."


def test_a_streams_usage_and_searches_are_found_wherever_they_come(call):
    usage = {"prompt_tokens": 10**6, "completion_tokens": 0}
    step = call("groq/v1/chat/completions", stream(CHOICE, {"x_groq": {"usage": usage}}), {"model": "gpt-4o"})
    assert cost_of(step) == (2.5, "priced")
    counts = {"usageMetadata": {"promptTokenCount": 1000, "candidatesTokenCount": 250}}
    searched = counts | {"candidates": [{"groundingMetadata": {"webSearchQueries": list("abcdefghij")}}]}
    reply = stream(searched, counts | {"candidates": [{"finishReason": "STOP"}]})
    assert cost_of(call(f"{GEMINI}/gemini-3-flash-preview:streamGenerateContent", reply)) == (
        0.14125,
        "priced",
    )


def test_a_provider_that_refuses_stream_options_gets_the_request_as_it_was(rig):
    rig.providers.override = lambda request: (
        json_response({}, 422) if b"stream_options" in request.body else None
    )
    assert rig.chat(rig.start(), "deepseek", stream=True).status_code == 200
    assert rig.chat(rig.start(), "mistral", stream=True).status_code == 200
    assert [b"stream_options" in request.body for request in rig.providers.requests] == [True, False, False]


@pytest.mark.parametrize(
    ("provider", "url"),
    [
        ("deepseek/v1", "api.deepseek.com/v1"),
        ("groq/v1", "api.groq.com/openai/v1"),
        ("mistral/v1", "api.mistral.ai/v1"),
        ("perplexity", "api.perplexity.ai"),
    ],
)
def test_a_built_in_provider_needs_no_entry(rig, provider, url):
    rig.gate.post(f"/{rig.start().id}/{provider}/chat/completions", json={}).raise_for_status()
    (sent,) = rig.providers.requests
    assert sent.headers["host"] + sent.path == f"{url}/chat/completions"


def test_one_setting_makes_a_provider_free_and_doctor_names_it(rig, call):
    reply = {"model": "llama3", "usage": {"prompt_tokens": 5000, "completion_tokens": 1500}}
    assert cost_of(call("voyage/v1/chat/completions", reply, {"model": "llama3"})) == (0.125, "estimated")
    rig.advance(2)
    assert "free: true" in rig.doctor("prices")[0]["mend"]
    step = call("ollama/v1/chat/completions", reply, {"model": "llama3"})
    assert (cost_of(step), step["counts"]["input_tokens"]) == ((0, "free"), 5000)
    assert cost_of(call("ollama/api/chat", {})) == (0, "free")
    logged = rig.log_step(rig.start(), worker_type="agent", model="a", model_provider="ollama", input_size=9)
    assert logged["cost_consumed"] == 0


@pytest.mark.parametrize(
    ("path", "request_", "reply", "cost", "basis"),
    [
        ("speech/v1/text-to-speech/Rachel%20B", {"json": {"text": "é" * 500}}, {}, 0.15, "priced"),
        ("speech/v1/text-to-speech/a", {"data": {"text": "a" * 100}}, {}, 0.03, "priced"),
        ("speech/v1/text-to-speech/a", {"json": {"words": "a"}}, {}, 0, "unpriced"),
        ("speech/v1/text-to-speech/a", {"json": [1]}, {}, 0, "unpriced"),
        ("search/find", {"json": {}}, {"usage": {"credits": 2}}, 0.016, "priced"),
        ("search/suggest", {"method": "GET", "params": {"q": "a" * 20}}, {}, 0.021, "priced"),
        (
            "search/other/",
            {"method": "PUT", "content": b"\xff"},
            {"error": "theirs to judge"},
            0.02,
            "priced",
        ),
    ],
)
def test_any_paid_api_is_priced_by_the_call_or_by_a_field(rig, call, path, request_, reply, cost, basis):
    assert cost_of(call(path, reply, **request_)) == (cost, basis)
    assert rig.providers.requests[0].path.removeprefix("/api") == path[path.index("/") :]


@pytest.mark.parametrize(
    ("path", "status"),
    [("speech/v1/models", 402), ("search/jobs/%2e%2e/find", 400), ("search/jobs/..%5Cfind", 400)],
)
def test_such_an_api_has_no_free_route_but_those_that_are_named(rig, path, status):
    assert (rig.gate.get(f"/{rig.start().id}/{path}").status_code, rig.providers.requests) == (status, [])


USAGE = {"input_tokens": 1200, "input_tokens_details": {}, "output_tokens": 340}
BACKGROUND = "openai/v1/responses", {"model": "gpt-4o", "background": True}, {"id": "j1", "status": "queued"}
SORA = "openai/v1/videos", {"model": "sora-2", "seconds": "8"}, {"id": "j1", "status": "queued"}
VEO = (
    f"{GEMINI}/veo-3.1-generate-001:predictLongRunning",
    {"instances": [], "parameters": {"sampleCount": 2}},
    {"name": "models/veo/operations/j1"},
)
ONE_FILM = {"done": True, "response": {"generateVideoResponse": {"generatedSamples": [{}]}}}


@pytest.mark.parametrize(
    ("job", "poll", "result", "cost", "basis"),
    [
        (BACKGROUND, "openai/v1/responses/j1", {"status": "completed", "usage": USAGE}, 0.0064, "priced"),
        (BACKGROUND, "openai/v1/responses/j1", {"status": "cancelled"}, 0, "free"),
        (BACKGROUND, "openai/v1/responses/other", {"status": "completed"}, 0.163875, "estimated"),
        (SORA, "openai/v1/videos/j1", {"status": "completed"}, 0.8, "priced"),
        (SORA, "openai/v1/videos/j1", {"status": "failed", "error": {"code": "moderation"}}, 0, "free"),
        (VEO, f"{GEMINI}/veo/operations/j1", ONE_FILM, 3.2, "priced"),
    ],
)
def test_a_job_is_held_until_a_poll_shows_its_end_or_is_charged_its_estimate(
    rig, job, poll, result, cost, basis
):
    path, body, started = job
    execution, replies = rig.start(), iter([started, started, result, result])
    rig.providers.override = lambda request: json_response(next(replies))
    rig.gate.post(f"/{execution.id}/{path}", json=body).raise_for_status()
    rig.gate.get(f"/{execution.id}/{poll}").raise_for_status()
    rig.finish(execution)
    rig.advance(20 * 60)
    assert (rig.run(execution)["state"], rig.run(execution)["calls_in_flight"]) == ("running", 1)
    rig.go_cold()
    for _ in range(2):
        rig.gate.get(f"/__UNKNOWN__/{poll}").raise_for_status()
    rig.advance(15 * 60)
    (step,) = rig.steps(execution)
    assert (cost_of(step), rig.run(execution)["state"]) == (
        (pytest.approx(cost, abs=1e-5), basis),
        "completed",
    )


def test_the_docs_example_prices_a_search_and_speech(make_rig):
    docs = (Path(__file__).parents[1] / "docs/gate.md").read_text()
    rig = make_rig(re.search(r"## Other paid APIs.*?```yaml\n(.*?)```", docs, re.DOTALL)[1])
    execution = rig.start()
    rig.providers.override = lambda request: json_response({"costDollars": {"total": 0.007}})
    rig.gate.post(f"/{execution.id}/exa/search", json={"query": "n8n"}).raise_for_status()
    rig.advance(1)
    speech = f"/{execution.id}/elevenlabs/v1/text-to-speech/a-voice"
    rig.gate.post(speech, json={"text": "word " * 100}).raise_for_status()
    rig.gate.get(f"/{execution.id}/elevenlabs/v1/voices").raise_for_status()
    rig.advance(3)
    assert [cost_of(step) for step in rig.steps(execution)] == [(0.007, "priced"), (0.15, "priced")]
