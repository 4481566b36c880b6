"""What a step costs, through `/logs`."""

from random import Random

import pytest

PRICES = """
defaults: {}
prices:
  models:
    cachey: {input: 2.5, cached: 1.25, output: 10}
    writey: {input: 3, cache_write: 3.75, cached: 0.3, output: 15}
    thinky: {input: 2, output: 12}
    gratis: {input: 0, output: 0}
    gpt-4.1: {input: 1, output: 1}
  services:
    tts: {price: 0.30, per: 1000}
    thirds: {price: 1, per: 3}
"""


@pytest.fixture
def charge(make_rig):
    rig = make_rig(PRICES)

    def charge(model, provider="openai", reply=None, sizes=(1200, 340), **fields):
        execution = rig.start()
        step = {"worker_type": "agent", "model": model, "model_provider": provider, "response_payload": reply}
        rig.log_step(execution, **step | {"input_size": sizes[0], "output_size": sizes[1]} | fields)
        return rig.steps(execution)[0]

    return charge


def chat(prompt, completion, **more):
    return {"usage": {"prompt_tokens": prompt, "completion_tokens": completion, **more}}


CLAUDE = {"input_tokens": 10, "cache_creation_input_tokens": 1000, "cache_read_input_tokens": 10000}
GEMINI = {"promptTokenCount": 324, "candidatesTokenCount": 1364, "thoughtsTokenCount": 495}
SEARCHED = {"object": "response", "output": [{"type": "web_search_call"}] * 2}


@pytest.mark.parametrize(
    ("model", "provider", "reply", "cost"),
    [
        ("cachey", "openai", chat(2006, 300, prompt_tokens_details={"cached_tokens": 1920}), 0.005615),
        ("writey", "anthropic", {"usage": CLAUDE | {"output_tokens": 100}}, 0.00828),
        ("thinky", "google", {"usageMetadata": GEMINI}, 0.022956),
        ("grok-3-mini", "xai", chat(500, 100, completion_tokens_details={"reasoning_tokens": 4000}), 0.0022),
        ("o3", "openai", chat(1200, 8340, completion_tokens_details={"reasoning_tokens": 8000}), 0.06912),
        ("gpt-5", "openai", chat(10**6, 0) | {"service_tier": "priority"}, 2.5),
        ("gpt-5", "openai", SEARCHED | {"usage": {"input_tokens": 10**6, "output_tokens": 0}}, 1.27),
        ("my-deployment", "azure", chat(1200, 340) | {"model": "gpt-4o-2024-08-06"}, 0.0064),
        ("any/model", "openrouter", chat(1200, 340, cost=0.0123), 0.0123),
        (
            "any/model",
            "openrouter",
            chat(1, 1, cost=0.001, is_byok=True, cost_details={"upstream_inference_cost": 0.02}),
            0.021,
        ),
    ],
)
def test_a_model_is_priced_from_the_providers_own_usage(charge, model, provider, reply, cost):
    step = charge(model, provider, reply)
    assert (step["cost"], step["basis"]) == (cost, "priced")


@pytest.mark.parametrize(
    ("model", "provider", "cost"),
    [
        ("GPT-4o", "OpenAI", 0.0064),
        (" gpt-4o ", "openai", 0.0064),
        ("openai/gpt-4o", "openai", 0.0064),
        ("gpt-4o-2024-08-06", "openai", 0.0064),
        ("gpt-4o-2099-01-01", "openai", 0.0064),
        ("gpt-4o", None, 0.0064),
        ("gpt-4o", "acme", 0.0064),
        ("gpt-4o-2024-05-13", "openai", 0.0111),
        ("gpt-4o-mini", "openai", 0.000384),
        ("models/gemini-2.5-flash", "google", 0.00121),
        ("OpenAI/GPT-4.1-2025-04-14", "openai", 0.00154),  # the operator's price comes first
        ("gpt-4.1-mini", "openai", 0.001024),  # and is not its sibling's
        ("gratis", "openai", 0),
    ],
)
def test_a_name_takes_the_bare_names_price(charge, model, provider, cost):
    step = charge(model, provider)
    assert (step["cost"], step["basis"]) == (cost, "priced")


@pytest.mark.parametrize("model", ["nobody-lists-this", "whisper-1", "gpt-5-nonesuch", None])
def test_a_model_with_no_token_rate_is_charged_at_the_fallback_and_marked(charge, model):
    step = charge(model, sizes=(10**6, 0))
    assert (step["cost"], step["basis"]) == (10, "estimated")


@pytest.mark.parametrize(
    "reply",
    [
        "text",
        [1],
        {"usage": None},
        {"usage": {}},
        {"usageMetadata": 5},
        chat(-5, 3),
        chat("9", "9"),
        chat(1e300, 1),
        chat(0, 0),
        chat(10, 1, prompt_tokens_details={"cached_tokens": 99}),
    ],
)
def test_usage_that_makes_no_sense_gives_way_to_the_sizes(charge, reply):
    assert charge("gpt-4o", reply=reply)["cost"] == 0.0064


def test_a_step_keeps_its_counts_and_rates(charge):
    step = charge("cachey", reply=chat(2006, 300, prompt_tokens_details={"cached_tokens": 1920}))
    assert step["counts"] == {"input_tokens": 2006, "cache_read_tokens": 1920, "output_tokens": 300}
    assert step["rates"] == {"input_mtok": "2.5", "output_mtok": "10", "cache_read_mtok": "1.25"}


@pytest.mark.parametrize(
    ("fields", "cost", "basis"),
    [
        ({"worker_type": "service", "slug": "nobody", "sizes": (5, 0)}, 0, "unpriced"),
        ({"worker_type": "service", "slug": "tts", "sizes": (0, 0)}, 0, "unpriced"),
        ({"worker_type": "service", "slug": "thirds", "sizes": (1, 0)}, 0.333333333334, "priced"),
        ({"worker_type": "agent", "slug": "writer", "sizes": (0, 0)}, 0, "unpriced"),
        ({"worker_type": "agent", "slug": "writer", "sizes": (0, 0), "status": "error"}, 0, "free"),
        ({"worker_type": "internal", "slug": "system"}, 0, "free"),
    ],
)
def test_a_paid_call_never_silently_costs_nothing(charge, fields, cost, basis):
    step = charge(None, **fields)
    assert (step["cost"], step["basis"]) == (cost, basis)


def response(*output, **more):
    usage = {"input_tokens": 0, "input_tokens_details": {}, "output_tokens": 1000}  # a cent, on gpt-5
    return {"object": "response", "model": "gpt-5", "output": list(output), "usage": usage, **more}


def claude(**more):
    return {"usage": {"input_tokens": 1000, "output_tokens": 100, **more}}


def grounded(model, **metadata):
    counts = {"promptTokenCount": 1000, "candidatesTokenCount": 250}
    return {"modelVersion": model, "usageMetadata": counts, "candidates": [{"groundingMetadata": metadata}]}


SEARCH, OPEN = ({"type": "web_search_call", "action": {"type": kind}} for kind in ("search", "open_page"))
CODE = {"type": "code_interpreter_call", "container_id": "cntr_new"}
IMAGE = {"type": "image_generation_call", "quality": "high", "size": "1024x1536"}
PASS = {"input_tokens": 1000, "output_tokens": 100}
COMPACTED = [{"type": "compaction", "input_tokens": 50_000, "output_tokens": 200}, PASS]
ADVISED = [PASS, {"type": "advisor_message", "model": "claude-opus-4-8", **PASS}]
MANY_TURNS = {"input_tokens": 400_000, "server_tool_use": {"web_search_requests": 10}}
FLEX = {"usageMetadata": {"promptTokenCount": 10**5, "serviceTier": "flex"}}
GROQ_TOOLS = {"choices": [{"message": {"executed_tools": [{}]}}]}


@pytest.mark.parametrize(
    ("model", "provider", "reply", "cost", "basis"),
    [
        ("sonar", "perplexity", chat(10, 10, cost={"total_cost": 0.5302}), 0.5302, "priced"),
        ("grok-4", "xai", chat(10, 10, cost_in_usd_ticks=37_756_000), 0.0037756, "priced"),
        ("gpt-4o", "openrouter", chat(1200, 340), 0.0064, "estimated"),
        ("a/b:free", "openrouter", chat(1200, 340) | {"model": "a/b:free"}, 0, "priced"),
        ("gpt-5", "openai", response(SEARCH, OPEN, SEARCH), 0.03, "priced"),
        ("gpt-4.1", "openai", response(SEARCH, model="gpt-4.1"), 0.011, "priced"),  # the operator's tokens
        ("gpt-5", "openai", response(CODE, CODE), 0.04, "priced"),
        ("gpt-5", "openai", response(CODE | {"container_id": "cntr_old"}), 0.01, "priced"),
        ("gpt-5", "openai", response(CODE, previous_response_id="r"), 0.04, "estimated"),
        ("gpt-5", "openai", response(IMAGE), 0.26, "priced"),
        (
            "gpt-5",
            "openai",
            response(IMAGE, tool_usage={"image_gen": {"output_tokens": 1000}}),
            0.05,
            "priced",
        ),
        ("gpt-5", "openai", response({"type": "teleport_call"}), 0.01, "estimated"),
        ("gpt-5", "openai", response(service_tier="scale"), 0.01, "estimated"),
        ("", "openai", chat(0, 1000) | {"model": "gpt-4o-search-preview", "choices": []}, 0.035, "priced"),
        (
            "gpt-4o-audio-preview",
            "openai",
            chat(100, 0, prompt_tokens_details={"audio_tokens": 100}),
            0.004,
            "priced",
        ),
        ("claude-sonnet-4-5", "anthropic", claude(iterations=COMPACTED), 0.1575, "priced"),
        ("claude-sonnet-4-5", "anthropic", claude(iterations=ADVISED), 0.012, "priced"),
        ("claude-sonnet-4-5", "anthropic", claude(**MANY_TURNS), 1.3015, "estimated"),
        ("claude-opus-4-8", "anthropic", claude(speed="fast"), 0.015, "priced"),
        ("claude-opus-4-8", "anthropic", claude(inference_geo="us"), 0.00825, "priced"),
        (
            "",
            "google",
            grounded("gemini-3-flash-preview", webSearchQueries=list("abcdefghij")),
            0.14125,
            "priced",
        ),
        ("", "google", grounded("gemini-2.5-flash", webSearchQueries=["a", "b"]), 0.035925, "priced"),
        ("", "google", grounded("gemini-2.5-flash", groundingChunks=[{"maps": {}}]), 0.025925, "priced"),
        ("gemini-4-hydrogen", "google", FLEX, 0.075, "priced"),
        ("gemini-3-flash-preview", "google", chat(1000, 10, total_tokens=2000), 0.0035, "priced"),
        ("cachey", "mistral", chat(2006, 300, num_cached_tokens=1920), 0.005615, "priced"),
        ("gpt-4o", "groq", chat(1200, 340) | GROQ_TOOLS, 0.0064, "estimated"),
    ],
)
def test_everything_that_is_billed_is_charged_or_is_said_to_be_an_estimate(
    charge, model, provider, reply, cost, basis
):
    step = charge(model or "alias", provider, reply, request_payload={"container": "cntr_old"})
    assert (step["cost"], step["basis"], bool(step["notes"])) == (cost, basis, basis == "estimated")


def test_a_reply_of_any_shape_is_priced_somehow(charge):
    random = Random(0)
    whole = [response(SEARCH, CODE, IMAGE), claude(iterations=ADVISED, **MANY_TURNS), chat(1, 1) | GROQ_TOOLS]
    whole.append(grounded("gemini-2.5-flash", webSearchQueries=["a"], groundingChunks=[{}]))

    def damaged(value):
        if random.random() < 0.08:
            return random.choice([None, True, -1, 1e300, 0.5, "text", [], [[]], {}, {"a": {}}])
        if isinstance(value, dict):
            return {name: damaged(each) for name, each in value.items()}
        return [damaged(each) for each in value] if isinstance(value, list) else value

    for _ in range(300):
        assert charge("gpt-5", reply=damaged(random.choice(whole)))["cost"] >= 0
