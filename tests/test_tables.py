"""The storage contract, which SQLite, moto and the tests' in-memory DynamoDB must all keep."""

import pytest
from botocore.exceptions import ClientError

from runcap.aws.dynamodb import DynamoDBTable
from runcap.errors import Unavailable, Unstorable
from runcap.store.table import FORMAT
from runcap.store.writes import (
    ABSENT,
    PRESENT,
    Change,
    Put,
    Update,
    all_of,
    any_of,
    at_most,
    below,
    equals,
    exists,
    lacks,
    missing,
)
from runcap_cli.local import folder
from runcap_cli.local.sqlite_table import SqliteTable
from tests.support.memory_dynamodb import MemoryDynamoDB

KEY, OTHER = ("a", "b"), ("a", "c")


@pytest.fixture(params=["memory", "moto"])
def dynamodb(request):
    return MemoryDynamoDB() if request.param == "memory" else request.getfixturevalue("moto_dynamodb")


@pytest.fixture(params=["sqlite", "memory", "moto"])
def table(request, tmp_path):
    if request.param == "sqlite":
        with folder.opened(tmp_path) as database:
            yield SqliteTable(database, "ledger", lambda span: None)
    else:
        client = MemoryDynamoDB() if request.param == "memory" else request.getfixturevalue("moto_dynamodb")
        yield DynamoDBTable(client, "LedgerTable", lambda span: None)


def own(item):
    """Its own attributes, with each set in order."""
    attributes = {name: value for name, value in item.items() if name not in ("pk", "sk", "fmt")}
    return {name: sorted(value) if isinstance(value, list) else value for name, value in attributes.items()}


def test_an_item_comes_back_as_it_was_put_until_it_is_deleted(table):
    item = {"text": "Ünï\0语🙂", "empty": "", "big": -(10**30) - 1, "flag": True, "status": {"y", "x"}}
    assert table.put(KEY, item | {"nothing": None}) == (True, {})
    assert table.get(KEY) | {"status": item["status"]} == item | {"pk": "a", "sk": "b", "fmt": FORMAT}
    assert [own(each)["status"] for each in table.get_many([KEY, OTHER, KEY])] == [["x", "y"]]
    table.delete(KEY)
    table.delete(KEY)
    assert table.get(KEY) == {}


def test_an_update_makes_the_item_and_sets_adds_removes_and_discards(table):
    made = table.update(KEY, Change(set={"a b:#1": "x", "gone": 1}, add={"n": 2, "s": {"p"}, "t": {"p"}}))
    assert (made.applied, own(made.item)) == (
        True,
        {"a b:#1": "x", "gone": 1, "n": 2, "s": ["p"], "t": ["p"]},
    )
    change = Change(add={"n": -5, "s": {"p", "q"}}, remove=["gone", "never"], discard={"t": {"p", "z"}})
    assert (
        own(table.update(KEY, change).item)
        == own(table.get(KEY))
        == {"a b:#1": "x", "n": -3, "s": ["p", "q"]}
    )


@pytest.mark.parametrize(
    ("condition", "holds"),
    [
        (PRESENT, True),
        (ABSENT, False),
        (exists("n"), True),
        (exists("other"), False),
        (missing("other"), True),
        (equals("n", 5), True),
        (equals("n", "5"), False),
        (equals("other", 5), False),
        (below("n", 5), False),
        (below("n", 10), True),
        (below("other", 10), False),
        (at_most("n", 5), True),
        (at_most("n", 4), False),
        (lacks("s", "ab"), False),
        (lacks("s", "a"), True),
        (lacks("other", "a"), True),
        (all_of(ABSENT, any_of(PRESENT, PRESENT)), False),
        (any_of(all_of(ABSENT, ABSENT), PRESENT), True),
        (all_of(any_of(PRESENT, ABSENT), ABSENT), False),
    ],
)
def test_a_write_is_made_just_when_its_condition_holds(table, condition, holds):
    before = {"n": 5, "s": ["ab"]}
    table.put(KEY, before)
    applied, item = table.update(KEY, Change(set={"x": 1}), condition)
    assert (applied, own(item), own(table.get(KEY))) == (holds, *[before | {"x": 1} if holds else before] * 2)


def test_a_failed_condition_makes_no_item(table):
    assert (table.update(KEY, Change(add={"n": 1}), PRESENT), table.get(KEY)) == ((False, {}), {})


def test_a_transaction_is_all_or_nothing_and_names_what_failed(table):
    writes = [Update(OTHER, Change(add={"n": 1})), Put(KEY, {"x": 1}, ABSENT)]
    assert [table.transact(writes), table.transact(writes)] == [[], [1]]
    assert own(table.get(OTHER)) == {"n": 1}


def test_a_partition_pages_in_the_order_of_its_keys_bytes(table):
    keys = ["A", "B#", "B#1", "B#10", "B#2", "B#Z", "B#a", "B#é", "C"]
    for key in reversed(keys):
        table.put(("p", key), {})
    table.put(("q", "B#3"), {})
    assert [item["sk"] for item in table.all("p")] == keys
    first = table.page("p", prefix="B#", limit=4)
    rest = table.page("p", prefix="B#", after=first.last, limit=4)
    assert ([item["sk"] for item in first.items + rest.items], rest.last) == (keys[1:-1], None)
    assert [item["sk"] for item in table.last_items("p", prefix="B#", limit=2)] == keys[-3:-1]


def test_an_index_has_keys_alone_newest_first_and_follows_each_change(table):
    for name in "132":
        table.put((name, "RUN"), {"phase": "running", "born": name, "doc": "x"})
    table.update(("2", "RUN"), Change(set={"phase": "ended", "workflow_phase": "w#ended"}))
    first = table.index_page("phase", "running", limit=1)
    assert first == ([{"pk": "3", "sk": "RUN", "born": "3", "phase": "running"}], "3")
    assert [item["pk"] for item in table.index_page("phase", "running", before="3").items] == ["1"]
    assert [item["pk"] for item in table.all_in_index("workflow_phase", "w#ended")] == ["2"]
    table.update(("2", "RUN"), Change(remove=["phase"]))
    assert list(table.all_in_index("phase", "ended")) == []


def test_the_largest_keys_and_a_large_item_are_taken(table):
    key = "é" * 1024, "é" * 512
    table.put(key, {"doc": "语" * 130_000})
    assert len(table.get(key)["doc"]) == 130_000


REFUSED = {
    "a long partition key": lambda table: table.put(("é" * 1025, "b"), {}),
    "a long sort key": lambda table: table.put(("a", "é" * 513), {}),
    "an empty key": lambda table: table.put(("a", ""), {}),
    "reading by an empty key": lambda table: table.get(("", "b")),
    "an empty index key": lambda table: table.put(OTHER, {"phase": "", "born": "1"}),
    "a large item": lambda table: table.put(OTHER, {"doc": "语" * 137_000}),
    "an item grown too large": lambda table: table.update(KEY, Change(set={"more": "x" * 200_000})),
    "an empty set": lambda table: table.put(OTHER, {"s": set()}),
    "adding an empty set": lambda table: table.update(KEY, Change(add={"s": set()})),
    "adding to a text": lambda table: table.update(KEY, Change(add={"doc": 1})),
    "an attribute twice": lambda table: table.update(KEY, Change(set={"n": 1}, remove=["n"])),
    "changing a key": lambda table: table.update(KEY, Change(set={"sk": "z"})),
    "an item twice": lambda table: table.transact([Put(OTHER, {}), Update(OTHER, Change(add={"n": 1}))]),
    "101 writes": lambda table: table.transact([Put(("a", f"c{n or ''}"), {}) for n in range(101)]),
    "one bad write of two": lambda table: table.transact([Put(OTHER, {}), Put(KEY, {"doc": "x" * 410_000})]),
}


@pytest.mark.parametrize("what", REFUSED)
def test_what_dynamodb_refuses_is_refused_and_changes_nothing(table, what):
    table.put(KEY, {"doc": "x" * 300_000})
    with pytest.raises(Unstorable):
        REFUSED[what](table)
    assert [own(item) for item in table.all("a")] == [{"doc": "x" * 300_000}]


def test_an_item_of_a_later_format_is_refused(table):
    with pytest.raises(Unavailable, match="later release"):
        table.update(KEY, Change(set={"fmt": FORMAT + 1}))
    with pytest.raises(Unavailable, match="later release"):
        table.get(KEY)


def update(dynamodb, change, condition, **values):
    return dynamodb.update_item(
        TableName="LedgerTable",
        Key={"pk": {"S": "a"}, "sk": {"S": "b"}},
        UpdateExpression=change,
        ConditionExpression=condition,
        ExpressionAttributeValues={f":{name}": {"N": str(value)} for name, value in values.items()},
    )


@pytest.mark.parametrize(
    ("operator", "holds"), [(">=", True), (">", True), ("<>", True), ("=", False), ("<=", False)]
)
def test_the_emulators_read_every_comparison(dynamodb, operator, holds):
    update(dynamodb, "SET n = :n", "attribute_not_exists(n)", n=5)
    try:
        update(dynamodb, "SET n = :n", f"n {operator} :n", n=4)
    except ClientError as error:
        assert (error.response["Error"]["Code"], holds) == ("ConditionalCheckFailedException", False)
    else:
        assert holds


@pytest.mark.parametrize(
    ("change", "condition", "values"),
    [
        ("SET status = :n", "attribute_not_exists(n)", {}),
        ("SET n = :n", "data = :n", {}),
        ("SET n = :n", "n = :n", {"unused": 1}),
    ],
)
def test_the_emulators_refuse_a_reserved_word_and_an_unused_value(dynamodb, change, condition, values):
    with pytest.raises(ClientError, match="ValidationException"):
        update(dynamodb, change, condition, n=1, **values)
