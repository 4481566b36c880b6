"""Stored records: the same on moto as in the simulator's DynamoDB, and readable by every later release."""

import json
import shutil
from pathlib import Path

import pytest

from runcap.domain.steps import Owner, Step
from runcap.store.table import FORMAT
from runcap.usecases import access
from runcap_cli.connect import record
from runcap_cli.local import folder
from runcap_cli.standin import nodes
from tests.support.rig import ENV
from tests.support.runs import running

TABLES = (ENV["LEDGER_TABLE"], ENV["SETTINGS_TABLE"])
RECORDINGS = Path(__file__).parent / "recordings"
FIRST_SQLITE_FIXTURE = 4
CONFIG = """
defaults: {max_cost: 20}
workflows: {flow: {webhook: flow, concurrency: 1, client: acme}}
budgets: [{period: month, max_cost: 100}]
"""


def use_every_kind_of_record(rig):
    rig.engine.add("flow", *[nodes.charge("dime")] * 131, rig.chat, nodes.complete, nodes.request(10**9))
    ids = [rig.advance(0.1) or rig.launch("flow", input={"n": n}) for n in range(3)]
    rig.terminate(ids[2])
    rig.operator.post("/pause", json={"client": "acme"}).raise_for_status()
    rig.sweep()


def contents(dynamodb):
    if hasattr(dynamodb, "tables"):
        items = [(t, item) for t in TABLES for part in dynamodb.tables[t].values() for item in part.values()]
    else:
        items = [(t, item) for t in TABLES for item in dynamodb.scan(TableName=t)["Items"]]
    plain = [
        (t, {k: {"SS": sorted(v["SS"])} if "SS" in v else v for k, v in item.items()}) for t, item in items
    ]
    return {(table, item["pk"]["S"], item["sk"]["S"]): item for table, item in plain}


def test_the_simulators_dynamodb_ends_up_as_moto_does(make_rig, moto_dynamodb):
    rigs = make_rig(CONFIG), make_rig(CONFIG, dynamodb=moto_dynamodb)
    for rig in rigs:
        rig.deliver_batch = lambda function, batch: True
        use_every_kind_of_record(rig)
    assert contents(rigs[0].dynamodb) == contents(moto_dynamodb)
    assert rigs[0].get("/runs") == rigs[1].get("/runs")
    assert {item["fmt"]["N"] for item in contents(moto_dynamodb).values()} == {str(FORMAT)}


@pytest.mark.parametrize("number", range(1, FORMAT + 1))
def test_records_of_every_format_open_whole(make_rig, number):
    """A file is never written again. A new format gets a file of its own."""
    stored, rig = json.loads((RECORDINGS / f"format_{number}.json").read_text()), make_rig()
    for table, item in stored["items"]:
        rig.dynamodb.put_item(TableName=table, Item=item)
    rig.go_cold()
    assert len(stored["replies"]) > 5
    for path, expected in stored["replies"].items():
        assert covers(rig.operator.get(path).json()["data"], expected), path


@pytest.mark.parametrize("number", range(FIRST_SQLITE_FIXTURE, FORMAT + 1))
def test_a_sqlite_file_of_every_format_opens_whole(make_rig, tmp_path, number):
    replies = json.loads((RECORDINGS / f"format_{number}_sqlite.json").read_text())["replies"]
    shutil.copy(RECORDINGS / f"format_{number}.db", tmp_path / folder.DATABASE)
    with folder.opened(tmp_path) as database:
        rig = make_rig()
        rig.sqlite = database
        rig.go_cold()
        key = access.create_key(rig.services_for("functions/operator"), "reader", "viewer")[1]
        reader = rig.client(str(rig.operator.base_url), key)
        assert len(replies) > 5
        for path, expected in replies.items():
            assert covers(reader.get(path).json()["data"], expected), path


def test_connects_record_of_its_changes_opens_whole(tmp_path, monkeypatch):
    stored = json.loads((RECORDINGS / "connect_record_1.json").read_text())
    monkeypatch.chdir(tmp_path)
    record.FILE.write_text(json.dumps(stored))
    assert covers(record.Record.load(stored["n8n_url"]).model_dump(), stored)


def covers(actual, expected):
    """A later release may show more."""
    if isinstance(expected, dict):
        return all(
            covers(actual[k], v) for k, v in expected.items() if k not in ("time_consumed", "waiting_for")
        )
    if isinstance(expected, list):
        return len(actual) == len(expected) and all(map(covers, actual, expected))
    return actual == expected


def test_a_record_of_a_later_format_is_refused_and_left_alone(rig):
    execution = rig.start()
    rig.log_step(execution)
    run_id = rig.run(execution)["id"]
    rig.dynamodb.tables[TABLES[0]][f"RUN#{run_id}"]["RUN"]["fmt"] = {"N": str(FORMAT + 1)}
    assert "later release" in rig.operator.post(f"/runs/{run_id}/terminate").json()["error"]["message"]


def test_a_step_keeps_the_first_owner_that_it_is_given(rig):
    """The stream can bring the ownerless step again, after its run has learned its end user."""
    run, ledger = rig.app.runs.create(running()), rig.app.ledger
    step = ledger.store(run, Step(id="step", at=run.created_at))
    for owner in (Owner(workflow="flow"), Owner(workflow="flow", end_users={"body.user": "late"})):
        ledger.attribute(run.id, step, owner)
    assert [each.owner for each in ledger.steps(run.id)] == [Owner(workflow="flow")]
