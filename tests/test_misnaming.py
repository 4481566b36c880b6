"""A name or an address that is slightly wrong, and a configuration that is only partly stored."""

import pytest

from runcap.environment import AwsEnvironment
from runcap.errors import Invalid
from runcap_cli.standin.api import reply
from tests.support import rig as rig_module
from tests.support.memory_dynamodb import error
from tests.support.rig import ENV


def put_config(rig, **config):
    stored = rig.operator.put("/config", json={"config": config})
    assert stored.status_code == 200, stored.text
    return stored.json()["data"]["warnings"]


def test_names_that_match_nothing_are_warned_of_with_the_nearest(rig):
    rig.engine.add("wXyZ123", name="Research")
    assert put_config(rig, workflows={"wXyZ123": {"client": "acme"}}) == []
    client, by_name, misspelt = put_config(
        rig,
        workflows={"Research": {"client": "acme"}},
        budgets=[
            {"period": "day", "max_cost": 1} | target
            for target in ({"client": "acmee"}, {"workflow": "wXyZ124"})
        ],
    )
    assert client == "No workflow has the client 'acmee'. The nearest is 'acme'."
    for warning in (by_name, misspelt):
        assert warning.endswith('The nearest is "Research", whose id is wXyZ123.')


def test_a_misspelt_workflow_cannot_be_paused_unless_n8n_does_not_tell(rig):
    rig.engine.add("wXyZ123", name="Research")
    refusal = rig.operator.post("/pause", json={"workflow": "wXyZ12"})
    assert (refusal.status_code, "whose id is wXyZ123" in refusal.text, rig.get("/pauses")) == (404, True, [])
    rig.n8n.fault = lambda request: reply(503, {})
    assert rig.operator.post("/pause", json={"workflow": "wXyZ12"}).status_code == 200


def test_a_workflow_that_was_deleted_under_a_live_run_can_be_paused(rig):
    rig.log_step(rig.start())
    del rig.engine.workflows["flow"]
    assert rig.operator.post("/pause", json={"workflow": "flow"}).status_code == 200


@pytest.mark.parametrize(("fails", "warning"), [("sns", "is not subscribed"), ("CONTROLS", "next sweep")])
def test_a_failure_after_the_configuration_is_stored_says_what_was_done(rig, fails, warning):
    def io(service, operation, request, do):
        if fails == service or (operation == "put_item" and request["Item"]["pk"]["S"] == fails):
            raise error("InternalError")
        return do()

    plain_io, rig.io = rig.io, io
    (said,) = put_config(rig, defaults={"max_cost": 7}, alerts={"email": "ops@example.test"})
    assert said.startswith("The configuration is stored, but") and warning in said
    rig.io = plain_io
    rig.advance(63)
    assert rig.log_step(rig.start())["max_cost"] == 7
    assert put_config(rig, defaults={"max_cost": 7}, alerts={"email": "ops@example.test"}) == []
    assert rig.subscribed == ["ops@example.test"]


@pytest.mark.parametrize("ending", ["/api/v1", "/api/v1/", "/ "])
def test_n8ns_url_may_be_given_as_its_own_credential_shows_it(make_rig, monkeypatch, ending):
    monkeypatch.setattr(rig_module, "ENV", ENV | {"N8N_URL": ENV["N8N_URL"] + ending})
    rig = make_rig()
    execution = rig.start()
    rig.log_step(execution)
    assert rig.run(execution)["workflow_id"] == "flow"


def test_a_wrong_environment_names_each_variable():
    variables = {name: value for name, value in ENV.items() if name != "LEDGER_TABLE"}
    with pytest.raises(Invalid, match=r"N8N_URL: 'n8n.test' is not a base URL.* LEDGER_TABLE: is missing"):
        AwsEnvironment.read(variables | {"N8N_URL": "n8n.test"})
