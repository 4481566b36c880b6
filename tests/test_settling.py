"""How long a run waits after `canceled`, which follows from what its nodes can still do."""

import pytest

from runcap.domain.units import HOUR, MINUTE
from runcap_cli.standin import nodes

DIME = nodes.charge("dime")
HTTP = "n8n-nodes-base.httpRequest"
AI = "@n8n/n8n-nodes-langchain"
GATED_URL = "=http://gate.test/rcg_key/{{ $execution.id }}/openai/v1/responses"


def settles_in(rig, execution):
    """In seconds from its stop."""
    began_at = rig.world.now()
    rig.terminate(execution, force=True)
    while rig.run(execution)["state"] == "stopping":
        rig.advance(1)
    return (rig.world.now() - began_at) // 1000


@pytest.mark.parametrize("saves", [True, False])
def test_no_request_of_a_node_with_many_items_follows_the_runs_end(rig, saves):
    states = []

    def sixty_items(execution):
        for _ in range(60):
            states.append(rig.run(execution)["state"])
            execution.work(500)

    execution = rig.start("flow", DIME, nodes.described(sixty_items, "Enrich", HTTP), saves=saves)
    rig.advance(3)
    rig.terminate(execution)
    rig.advance(290)
    run = rig.run(execution)
    assert (len(states), set(states), run["lingering_nodes"]) == (60, {"running", "stopping"}, ["Enrich"])
    assert "Enrich" in run["waiting_for"]
    rig.advance(12)
    assert rig.run(execution)["state"] == "terminated"


@pytest.mark.parametrize(
    ("node", "lingers"),
    [
        ({"type": "n8n-nodes-base.set"}, False),
        ({"type": "n8n-nodes-base.code"}, False),
        ({"type": f"{AI}.agent"}, False),
        ({"type": f"{AI}.lmChatOpenAi"}, False),
        ({"type": "n8n-nodes-base.scheduleTrigger"}, False),
        ({"type": "n8n-nodes-base.executeWorkflow"}, False),
        ({"type": HTTP, "disabled": True}, False),
        ({"type": HTTP, "parameters": {"url": GATED_URL}}, False),
        ({"type": HTTP, "parameters": {"url": GATED_URL}, "retryOnFail": True}, True),
        ({"type": HTTP, "parameters": {"url": "https://api.example.com"}}, True),
        ({"type": "n8n-nodes-base.executeWorkflow", "parameters": {"mode": "each"}}, True),
        ({"type": "n8n-nodes-base.slack"}, True),
        ({"type": f"{AI}.openAi"}, True),
        ({"type": "n8n-nodes-anyone.anything"}, True),
    ],
)
def test_the_long_wait_is_for_nodes_that_can_make_requests_unseen(rig, node, lingers):
    execution = rig.start("flow", DIME, nodes.wait(MINUTE), definition=[{"name": "It", **node}])
    assert settles_in(rig, execution) == pytest.approx(300 if lingers else 5, abs=1)


def test_an_execution_that_was_asleep_has_no_node_to_wait_out(rig):
    execution = rig.start("flow", DIME, nodes.request(1), nodes.wait(HOUR))
    rig.advance(1)
    assert settles_in(rig, execution) == pytest.approx(5, abs=1)


def test_a_launchs_place_is_freed_after_the_short_wait(make_rig):
    rig = make_rig("workflows: {flow: {webhook: flow, concurrency: 1}}")
    rig.engine.add("flow", nodes.request(HOUR))
    first, _ = rig.launch("flow"), rig.launch("flow")
    rig.advance(6)
    rig.terminate(first)
    rig.advance(4)
    assert len(rig.engine.history) == 1
    rig.advance(3)
    assert (rig.run(first)["state"], len(rig.engine.history)) == ("stopping", 2)


def test_a_refused_gate_call_shows_that_a_node_still_runs_and_begins_the_wait_again(rig):
    execution = rig.start("flow", DIME, nodes.wait(MINUTE))
    rig.terminate(execution)
    for _ in range(5):
        rig.advance(4)
        assert (rig.run(execution)["state"], rig.chat(execution).status_code) == ("stopping", 402)
    rig.advance(45)
    assert (rig.run(execution)["state"], rig.alerts) == ("terminated", ["Run stopped"])
