"""`python -m tests.record_format` writes the fixtures of a new stored format. It never replaces one."""

import json
import sqlite3
from contextlib import closing
from pathlib import Path
from tempfile import TemporaryDirectory

from runcap.store.table import FORMAT
from runcap_cli.local import folder
from runcap_cli.standin import nodes
from tests.conftest import CONFIG
from tests.support.definitions import model
from tests.support.rig import Rig

RECORDINGS = Path(__file__).parent / "recordings"
MORE = """
workflows: {flow: {client: acme, keep_payloads: true, max_cost: 100}}
budgets: [{period: month, max_cost: 500}, {client: acme, period: hour, max_cost: 400}]
"""
OF_ALL = ("/runs", "/config", "/pauses", "/budgets", "/reports?by=day,client,model,node,source")
OF_EACH_RUN = ("events", "steps?limit=2", "steps?order=cost&limit=2", "breakdown")


def _use(rig):
    """Leave records of many kinds, and return what the API says of them."""
    long_run = rig.start("flow", definition=[model("Writer", "credential")])
    rig.engine.add("child", nodes.request(10**7))
    child = rig.engine.start("child", mode="integrated", parent=long_run)
    test_run = rig.engine.start("flow", mode="manual")
    rig.advance(1)
    for number in range(135):
        rig.log_step(long_run if number % 9 else child, node_name=f"Node {number % 2}")
    rig.chat(f"{long_run.id}~Writer~flow")
    rig.log_step(long_run, "tts", input_size=100, request_payload="Hi")
    rig.log_step(test_run)
    rig.finish(test_run)
    rig.start("uneventful", rig.chat)
    rig.log_step(unwanted := rig.start("unwanted"))
    rig.terminate(unwanted, reason="Enough.")
    rig.advance(130)
    rig.configure(CONFIG.replace("0.10", "0.05") + MORE)
    day = {"from": "2027-01-12", "to": "2027-01-12"}
    assert rig.operator.post("/recalculate", json=day | {"prices": True}).json()["data"]["changes"]
    rig.operator.post("/pause", json={"workflow": "unwanted"}).raise_for_status()
    rig.advance(70)
    paths = [*OF_ALL, *(f"/runs/{run['id']}/{part}" for run in rig.get("/runs") for part in OF_EACH_RUN)]
    replies = {path: rig.operator.get(path).json()["data"] for path in paths}
    for budget in replies["/budgets"]:
        del budget["runs_out_at"]  # which depends on the time
    return replies


def _write(name, replies, items=()):
    lines = ",\n".join(f"{json.dumps(path)}: {json.dumps(reply)}" for path, reply in replies.items())
    rows = ",\n".join(map(json.dumps, items))
    with (RECORDINGS / name).open("x") as file:
        file.write(f'{{"replies": {{\n{lines}\n}}, "items": [\n{rows}\n]}}\n')


def main():
    with Rig(CONFIG + MORE) as rig:
        replies, tables = _use(rig), rig.dynamodb.tables
        items = [[name, item] for name in tables for part in tables[name].values() for item in part.values()]
        _write(f"format_{FORMAT}.json", replies, items)
    with TemporaryDirectory() as data:
        with folder.opened(Path(data)) as database, Rig(CONFIG + MORE, sqlite=database) as rig:
            _write(f"format_{FORMAT}_sqlite.json", _use(rig))
        with closing(sqlite3.connect(Path(data, folder.DATABASE))) as connection:
            connection.execute("VACUUM INTO ?", [str(RECORDINGS / f"format_{FORMAT}.db")])


if __name__ == "__main__":
    main()
