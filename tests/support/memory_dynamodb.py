"""A DynamoDB client in memory, some hundred times quicker than moto, for the simulator.

It refuses what DynamoDB would. tests/test_tables.py holds it, moto and SQLite to the same behaviour.
"""

import operator
import re
from collections import defaultdict
from functools import cache
from importlib.util import find_spec
from pathlib import Path

from botocore.exceptions import ClientError

MAX_ITEM_BYTES = 400 * 1024
INDEXED = ("phase", "workflow_phase")
_COMPARISONS = {
    "=": operator.eq,
    "<": operator.lt,
    "<=": operator.le,
    ">": operator.gt,
    ">=": operator.ge,
    "<>": operator.ne,
}
_KEY_BYTES = {"pk": 2048, "sk": 1024, "phase": 2048, "workflow_phase": 2048, "born": 1024}
_SYNTAX = {"AND", "OR", "NOT", "SET", "ADD", "REMOVE", "DELETE", "contains", "size"}


def error(code, **fields):
    return ClientError({"Error": {"Code": code, "Message": code}, **fields}, "DynamoDB")


def _require(holds):
    if not holds:
        raise error("ValidationException")


@cache
def _reserved_words():
    moto = Path(find_spec("moto").origin).parent  # which is slow to import
    return frozenset((moto / "dynamodb/parsing/reserved_keywords.txt").read_text().split())


def _tokens(text):
    tokens = re.findall(r"[:#]?\w+|<=|>=|<>|\S", text)
    _require(not any(token.upper() in _reserved_words() for token in set(tokens) - _SYNTAX))
    return tokens


def _check_values(values):
    for typed in values.values():
        if "SS" in typed:
            _require(0 < len(typed["SS"]) == len(set(typed["SS"])))
        elif "N" in typed:
            _require(len(typed["N"].strip("-0")) <= 38)


def _check_keys(item):
    for name in _KEY_BYTES.keys() & item.keys():
        _require(0 < len(item[name].get("S", "").encode()) <= _KEY_BYTES[name])


def _plain(typed):
    return int(typed["N"]) if "N" in typed else next(iter(typed.values()))


@cache
def _condition(text):
    """As a function of the item and the values."""
    tokens = _tokens(text)[::-1]

    def joined(word, combine, operand):
        parts = [operand()]
        while tokens and tokens[-1] == word:
            tokens.pop()
            parts.append(operand())
        return parts[0] if len(parts) == 1 else lambda item, values: combine(p(item, values) for p in parts)

    def any_of():
        return joined("OR", any, lambda: joined("AND", all, term))

    def term():
        first = tokens.pop()
        if first == "NOT":
            inner = term()
            return lambda item, values: not inner(item, values)
        if first == "(":
            inner = any_of()
            tokens.pop()
            return inner
        second, third = tokens.pop(), tokens.pop()
        if second != "(":
            compare = _COMPARISONS[second]

            def compared(item, values):
                if first not in item or item[first].keys() != values[third].keys():
                    return second == "<>"
                return compare(_plain(item[first]), _plain(values[third]))

            return compared
        if first == "size":
            _, compare, bound = tokens.pop(), _COMPARISONS[tokens.pop()], tokens.pop()
            return lambda item, values: (
                third in item and compare(len(_plain(item[third])), _plain(values[bound]))
            )
        if tokens.pop() == ")":
            wanted = {"attribute_exists": True, "attribute_not_exists": False}[first]
            return lambda item, values: (third in item) == wanted
        value, _ = tokens.pop(), tokens.pop()
        test = {"contains": operator.contains, "begins_with": str.startswith}[first]
        return lambda item, values: third in item and test(_plain(item[third]), _plain(values[value]))

    condition = any_of()
    _require(not tokens)
    return condition


@cache
def _changes(text):
    _require(_tokens(text))
    parts = re.split(r"\b(SET|ADD|REMOVE|DELETE)\b", text)[1:]
    clauses = zip(parts[::2], parts[1::2], strict=True)
    return [
        (verb, *change.replace("=", " ").split())
        for verb, changes in clauses
        for change in changes.split(",")
    ]


@cache
def _placeholders(*texts):
    return frozenset(re.findall(r"[:#]\w+", " ".join(texts)))


def item_bytes(item):
    def size(typed):
        value = next(iter(typed.values()))
        if "SS" in typed:
            return len("".join(value).encode())
        return (
            len(value.strip("-0")) // 2 + 2 if "N" in typed else 1 if "BOOL" in typed else len(value.encode())
        )

    return sum(len(name.encode()) + size(typed) for name, typed in item.items())


class MemoryDynamoDB:
    def __init__(self):
        self.tables = defaultdict(lambda: defaultdict(dict))  # by table, partition key and sort key
        self._indexes = defaultdict(dict)
        self._before_last_write = {}  # what a read that is not consistent gets
        self.on_write = lambda table, old, new: None

    def _get(self, table, key):
        _check_keys({"pk": key["pk"], "sk": key["sk"]})
        return self.tables[table].get(key["pk"]["S"], {}).get(key["sk"]["S"])

    def _store(self, table, key, new):
        old, (pk, sk) = self._get(table, key), (key["pk"]["S"], key["sk"]["S"])
        for name in INDEXED:
            if old and name in old:
                del self._indexes[table, name, old[name]["S"]][old["born"]["S"]]
            if new and name in new:
                keys = {each: new[each] for each in ("pk", "sk", "born", name)}
                self._indexes[table, name, new[name]["S"]][new["born"]["S"]] = keys
        if new:
            self.tables[table][pk][sk] = new
        elif old:
            del self.tables[table][pk][sk]
        if old != new:
            self._before_last_write[table, pk, sk] = old
            self.on_write(table, old, new)

    def _holds(self, request):
        given = {*request.get("ExpressionAttributeValues", ()), *request.get("ExpressionAttributeNames", ())}
        condition = request.get("ConditionExpression", "")
        _require(given == _placeholders(condition, request.get("UpdateExpression", "")))
        _check_values(request.get("ExpressionAttributeValues", {}))
        item = self._get(request["TableName"], request.get("Key") or request["Item"])
        names = request.get("ExpressionAttributeNames", {})
        item = (item or {}) | {alias: item[name] for alias, name in names.items() if item and name in item}
        return not condition or _condition(condition)(item, request.get("ExpressionAttributeValues"))

    def _check(self, request):
        if not self._holds(request):
            old = self._get(request["TableName"], request.get("Key") or request["Item"])
            raise error("ConditionalCheckFailedException", **({"Item": old} if old else {}))

    def _read(self, table, key, consistent):
        """As stale as DynamoDB may be, so that a read which must be consistent has to say so."""
        if consistent:
            return self._get(table, key)
        return self._before_last_write.get((table, key["pk"]["S"], key["sk"]["S"]))

    def get_item(self, TableName, Key, ConsistentRead=False):
        item = self._read(TableName, Key, ConsistentRead)
        return {"Item": item} if item else {}

    def batch_get_item(self, RequestItems):
        ((table, request),) = RequestItems.items()
        _require(0 < len(request["Keys"]) == len({str(key) for key in request["Keys"]}) <= 100)
        items = (self._read(table, key, request.get("ConsistentRead")) for key in request["Keys"])
        return {"Responses": {table: [item for item in items if item]}}

    def _after(self, request):
        """The item that a put or an update would leave."""
        item = request.get("Item") or self._updated(request)
        _check_keys(item)
        _check_values(item)
        _require(item_bytes(item) <= MAX_ITEM_BYTES)
        return item

    def _updated(self, request):
        key, names = request["Key"], request.get("ExpressionAttributeNames", {})
        item, touched = dict(self._get(request["TableName"], key) or key), set(key)
        for verb, name, *placeholder in _changes(request["UpdateExpression"]):
            name = names.get(name, name)
            _require(name not in touched)
            touched.add(name)
            present = item.pop(name, None)
            if verb == "REMOVE":
                continue
            value = request["ExpressionAttributeValues"][placeholder[0]]
            _require(verb == "SET" or present is None or present.keys() == value.keys())
            if verb == "DELETE":
                left = [each for each in (present or {"SS": []})["SS"] if each not in value["SS"]]
                value = {"SS": left} if left else None
            elif verb == "ADD" and present and "N" in value:
                value = {"N": str(int(present["N"]) + int(value["N"]))}
            elif verb == "ADD" and present:
                value = {"SS": list(dict.fromkeys(present["SS"] + value["SS"]))}
            if value:
                item[name] = value
        return item

    def put_item(self, **request):
        self.update_item(**request)
        return {}

    def update_item(self, **request):
        self._check(request)
        item = self._after(request)
        self._store(request["TableName"], item, item)
        return {"Attributes": item}

    def delete_item(self, TableName, Key):
        self._store(TableName, Key, None)
        return {}

    def transact_write_items(self, TransactItems, **_):
        requests = [next(iter(each.values())) for each in TransactItems]
        keys = {
            (r["TableName"], *((r.get("Key") or r["Item"])[n]["S"] for n in ("pk", "sk"))) for r in requests
        }
        _require(0 < len(requests) == len(keys) <= 100)
        reasons = [{"Code": "None" if self._holds(r) else "ConditionalCheckFailed"} for r in requests]
        if any(reason["Code"] != "None" for reason in reasons):
            raise error("TransactionCanceledException", CancellationReasons=reasons)
        items = [self._after(request) for request in requests]
        _require(sum(map(item_bytes, items)) <= 4 * 1024 * 1024)
        for request, item in zip(requests, items, strict=True):
            self._store(request["TableName"], item, item)
        return {}

    def query(self, TableName, KeyConditionExpression, ExpressionAttributeValues, Limit, **request):
        partition, index = (
            ExpressionAttributeValues[":p"]["S"],
            request.get("IndexName", "").removeprefix("by_"),
        )
        _check_keys(
            {"pk": ExpressionAttributeValues[":p"], "sk": ExpressionAttributeValues.get(":s", {"S": "any"})}
        )
        items = (
            self._indexes[TableName, index, partition] if index else self.tables[TableName].get(partition, {})
        )
        after = request["ExclusiveStartKey"]["sk"]["S"] if "ExclusiveStartKey" in request else ""
        matches, found = _condition(KeyConditionExpression), []
        for name in sorted(items, reverse=not request.get("ScanIndexForward", True)):
            item = items[name] if index else self._read(TableName, items[name], request.get("ConsistentRead"))
            if item and name > after and matches(item, ExpressionAttributeValues):
                found.append(item)
                if len(found) == Limit:
                    return {"Items": found, "LastEvaluatedKey": found[-1]}
        return {"Items": found}
