"""`runcap.yaml`, as people write it."""

import random

import pytest

from runcap.domain.config import Config
from runcap.domain.money import DOLLAR
from runcap.errors import Invalid
from runcap_cli.config_file import load_config, parse_config
from tests.support.template import APP_ROOT

EXAMPLE = APP_ROOT / "examples/runcap.yaml"


def defaults(text):
    return parse_config(f"defaults:\n  {text}\n".encode()).defaults


@pytest.mark.parametrize(
    "written", ["$5", "5", '"5.00"', "5.", "'$ 5'", "5 USD", "5$", "05", "5e0", "5  # a comment"]
)
def test_five_dollars(written):
    assert defaults(f"max_cost: {written}").max_cost == 5 * DOLLAR


@pytest.mark.parametrize(
    ("written", "seconds"),
    [
        ("90", 90),
        ("90s", 90),
        ("1h30m", 5400),
        ("1h 30m", 5400),
        ("1.5H", 5400),
        ("5 min", 300),
        ("010", 10),
        ("0", 0),
    ],
)
def test_durations(written, seconds):
    assert defaults(f"max_time: {written}").max_time == seconds * 1000


@pytest.mark.parametrize(
    ("typed", "clean"),
    [
        ("defaults: {mode: Observe}", "defaults: {mode: observe}"),
        ("defaults: {mode: Enforce}", "defaults: {mode: enforce}"),
        ("budgets: [{period: daily, max_cost: 1}]", "budgets: [{period: day, max_cost: 1}]"),
        ("budgets: [{period: Monthly, max_cost: 1}]", "budgets: [{period: month, max_cost: 1}]"),
        ("time_zone: europe/berlin", "time_zone: Europe/Berlin"),
        ("time_zone: america/new york", "time_zone: America/New_York"),
        ("time_zone: utc", "time_zone: UTC"),
        ("defaults: {max_cost: none, max_time: None}", "defaults: {max_cost: null, max_time: null}"),
        ("gate: {on_outage: Forward}", "gate: {on_outage: forward}"),
        (
            "providers: {a: {url: 'http://a.test', api: OpenAI}}",
            "providers: {a: {url: 'http://a.test', api: openai}}",
        ),
        ("workflows:\n  https://n8n.test/workflow/wXyZ123: {}", "workflows: {wXyZ123: {}}"),
        (
            "workflows:\n  https://a.test/n8n/workflow/wXyZ123/executions/5?x=1: {}",
            "workflows: {wXyZ123: {}}",
        ),
        (
            "defaults:\t\n  max_cost:\t5\t \t# five\n\t\n  mode: observe\t",
            "defaults: {max_cost: 5, mode: observe}",
        ),
    ],
)
def test_what_people_type_is_read_as_meant(typed, clean):
    assert parse_config(typed.encode()).written() == parse_config(clean.encode()).written()


@pytest.mark.parametrize(
    ("typed", "message"),
    [
        ("defaults:\n\tmax_cost: 5", "line 2: is indented with a tab"),
        ("workflows:\n  a: {}\n  https://n8n.test/workflow/a: {}", "2 entries for the workflow a"),
        ("budgets: [{period: yearly, max_cost: 1}]", "period: should be 'hour', 'day', 'week' or 'month'"),
        ("budgets: [{period: day, max_cost: none}]", "not an amount of dollars"),
    ],
)
def test_what_cannot_be_read_as_meant_gets_a_plain_message(typed, message):
    with pytest.raises(Invalid, match=message):
        parse_config(typed.encode())


def test_no_amount_passes_through_a_float():
    assert defaults("max_cost: 123456789.000000000001").max_cost == 123456789 * DOLLAR + 1


@pytest.mark.parametrize(
    "save",
    [
        lambda text: text.replace("\n", "\r\n").encode(),
        lambda text: text.encode("utf-8-sig"),
        lambda text: text.replace("\n", "\r\n").encode("utf-16"),
        lambda text: f"---\n{text.rstrip()}".encode(),
    ],
)
def test_however_it_was_saved_it_reads_the_same(save):
    assert parse_config(save(EXAMPLE.read_text())) == load_config(EXAMPLE)


def test_an_entry_takes_what_it_lacks_from_the_defaults_and_null_is_no_limit():
    config = parse_config(
        b"defaults: {max_cost: 5, max_time: 9}\nworkflows:\n  1e5: {max_cost: null}\n  NO:\nbudgets:"
    )
    assert (config.entry("1e5").max_cost, config.entry("1e5").max_time) == (None, 9000)
    assert config.entry("NO").max_cost == config.entry("unlisted").max_cost == 5 * DOLLAR
    assert Config.model_validate(config.written()).entry("1e5") == config.entry("1e5")


def test_anchors_and_merges_work():
    config = parse_config(
        b"workflows:\n  a: &tight {max_cost: 1, max_time: 2}\n  b: {<<: *tight, max_time: 3}"
    )
    assert (config.entry("b").max_cost, config.entry("b").max_time) == (DOLLAR, 3000)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (
            "defaults:\n  max_cots: 5",
            "line 2: defaults.max_cots: is not a known setting. The nearest is max_cost",
        ),
        ("default:\n  max_cost: 5", "line 1: default: is not a known setting. The nearest is defaults"),
        ("defaults:\nmax_cost: 5", "line 2: max_cost: is not a known setting here. Check its indentation"),
        ("workflows:\n  a:\n  max_cost: 5", "line 3: workflows.max_cost: must be a mapping"),
        ("workflows:\n  a:\n  max_cost:", "workflows.max_cost"),
        ("defaults:\n  max_cost:", "line 2: defaults.max_cost: has no value"),
        ("defaults:\n  max_cost: five", "line 2: defaults.max_cost: 'five' is not an amount of dollars"),
        ("defaults:\n  max_cost: 1,000", "Use a point for decimals"),
        ("defaults: {max_cost: 0,50}", "A comma inside { } splits a number"),
        ("defaults: {max_cost:5}", "is not a known setting"),
        ("defaults:\n  max_cost: -5", "is not an amount"),
        ("defaults:\n  max_cost: €5", "is not an amount"),
        ("defaults:\n  max_cost: .inf", "is not an amount"),
        ("defaults:\n  max_cost: off", "is not an amount"),
        ("defaults:\n  max_time: 1:30", "line 2: defaults.max_time: '1:30' is not a duration"),
        ("defaults:\n  max_time: 500ms", "is not a duration"),
        ("defaults:\n  max_time: 1h30", "is not a duration"),
        ("defaults:\n  mode: observer", "should be 'enforce' or 'observe'"),
        ("defaults:\n  max_cost: 5\n  max_cost: 50", "line 3: defaults.max_cost: is set twice"),
        ("defaults:\n\tmax_cost: 5", "line 2"),
        (
            "workflows:\n  My workflow: {}",
            "line 2: workflows.My workflow: 'My workflow' is not an n8n workflow id",
        ),
        ("budgets:\n- {period: day}", "line 2: budgets.0.max_cost: is missing"),
        ("budgets:\n- {period: day, max_cost: 1, client: a, workflow: b}", "choose one"),
        ("prices:\n  services:\n    tts: {per: 1000}", "line 3: prices.services.tts: needs `price`"),
        ("\nproviders:\n  acme: {url: 'https://a.test'}", "line 3: providers.acme: is not built in"),
        (
            "defaults:\n  agents:\n    a: {provider: opnai, model: m}",
            "line 3: defaults.agents.a.provider: 'opnai'",
        ),
        ("defaults:\n  max_cost:\xa05", "no-break space"),
        ("defaults:\n  client:", "line 2: defaults.client: has no value"),
        (
            "defaults: {client: acme}\nbudgets:\n- {client: Acme, period: day, max_cost: 1}",
            "line 3: budgets.0.client",
        ),
        ("time_zone: CEST", "is not a time zone"),
        ("retention: 30", "at least a day"),
        ("# nothing", "is empty"),
        ("- a list", "must be a mapping"),
        ("defaults: &a {agents: *a}", "nested too deeply"),
    ],
)
def test_a_mistake_gets_its_line_its_key_and_its_cause(text, message):
    with pytest.raises(Invalid) as caught:
        parse_config(text.encode())
    assert message in str(caught.value)


def test_no_slip_of_one_letter_in_a_key_becomes_no_limit():
    chance, text = random.Random(1), "defaults: {max_cost: 5}\nworkflows:\n  a:\n    max_time: 9\n"
    for _ in range(300):
        key = chance.choice(["defaults", "max_cost", "workflows", "max_time"])
        at = chance.randrange(len(key))
        slip = key[:at] + chance.choice(["", "x", "-", key[at].upper(), key[at] * 2]) + key[at + 1 :]
        if slip != key:
            with pytest.raises(Invalid):
                parse_config(text.replace(key, slip).encode())


def test_a_file_that_cannot_be_read_says_why(tmp_path):
    with pytest.raises(Invalid, match="No such file"):
        load_config(tmp_path / "runcap.yaml")
    (tmp_path / "runcap.yaml").write_bytes(b"#" * 2_000_000)
    with pytest.raises(Invalid, match="over 1,000,000 bytes"):
        load_config(tmp_path / "runcap.yaml")
    with pytest.raises(Invalid, match="UTF-8"):
        parse_config("defaults: {client: Müller}".encode("cp1252"))
