"""A DynamoDB client in memory, some hundred times quicker than moto, for the simulator.

It knows only the expressions that runcap writes. tests/test_store.py holds it and moto to the same results.
"""

import operator
import re
from collections import defaultdict
from functools import cache

from botocore.exceptions import ClientError

MAX_ITEM_BYTES = 400 * 1024
INDEXED = ("phase", "workflow_phase")
_COMPARISONS = {"=": operator.eq, "<": operator.lt, "<=": operator.le}


def error(code, **fields):
    return ClientError({"Error": {"Code": code, "Message": code}, **fields}, "DynamoDB")


def _plain(typed):
    return int(typed["N"]) if "N" in typed else next(iter(typed.values()))


@cache
def _condition(text):
    """As a function of the item and the values."""
    tokens = re.findall(r"[:#]?\w+|<=|[()=<,]", text)[::-1]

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
            return lambda item, values: first in item and compare(_plain(item[first]), _plain(values[third]))
        if tokens.pop() == ")":
            wanted = {"attribute_exists": True, "attribute_not_exists": False}[first]
            return lambda item, values: (third in item) == wanted
        value, _ = tokens.pop(), tokens.pop()
        test = {"contains": operator.contains, "begins_with": str.startswith}[first]
        return lambda item, values: third in item and test(_plain(item[third]), _plain(values[value]))

    return any_of()


@cache
def _changes(text):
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
            return sum(map(len, value))
        return len(value) // 2 + 2 if "N" in typed else 1 if "BOOL" in typed else len(value.encode())

    return sum(len(name) + size(typed) for name, typed in item.items())


class MemoryDynamoDB:
    def __init__(self):
        self.tables = defaultdict(lambda: defaultdict(dict))  # by table, partition key and sort key
        self._indexes = defaultdict(dict)
        self._before_last_write = {}  # what a read that is not consistent gets
        self.on_write = lambda table, old, new: None

    def _get(self, table, key):
        if len(key["pk"]["S"].encode()) > 2048 or len(key["sk"]["S"].encode()) > 1024:
            raise error("ValidationException")
        return self.tables[table].get(key["pk"]["S"], {}).get(key["sk"]["S"])

    def _store(self, table, key, new):
        if new and item_bytes(new) > MAX_ITEM_BYTES:
            raise error("ValidationException")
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
        assert given == _placeholders(condition, request.get("UpdateExpression", "")), request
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
        assert 0 < len(request["Keys"]) <= 100
        items = (self._read(table, key, request.get("ConsistentRead")) for key in request["Keys"])
        return {"Responses": {table: [item for item in items if item]}}

    def put_item(self, **request):
        self._check(request)
        self._store(request["TableName"], request["Item"], request["Item"])
        return {}

    def delete_item(self, TableName, Key):
        self._store(TableName, Key, None)
        return {}

    def update_item(self, **request):
        self._check(request)
        table, key = request["TableName"], request["Key"]
        item, names = dict(self._get(table, key) or key), request.get("ExpressionAttributeNames", {})
        for verb, name, *placeholder in _changes(request["UpdateExpression"]):
            name = names.get(name, name)
            if verb == "REMOVE":
                item.pop(name, None)
                continue
            value = request["ExpressionAttributeValues"][placeholder[0]]
            if verb == "DELETE":
                left = [each for each in item.pop(name, {"SS": []})["SS"] if each not in value["SS"]]
                item |= {name: {"SS": left}} if left else {}
                continue
            if verb == "ADD" and name in item and "N" in value:
                value = {"N": str(int(item[name]["N"]) + int(value["N"]))}
            elif verb == "ADD" and name in item:
                value = {"SS": list(dict.fromkeys(item[name]["SS"] + value["SS"]))}
            item[name] = value
        self._store(table, key, item)
        return {"Attributes": item}

    def transact_write_items(self, TransactItems, **_):
        assert 0 < len(TransactItems) <= 100
        writes = [next(iter(each.items())) for each in TransactItems]
        reasons = [
            {"Code": "None" if self._holds(request) else "ConditionalCheckFailed"} for _, request in writes
        ]
        if any(reason["Code"] != "None" for reason in reasons):
            raise error("TransactionCanceledException", CancellationReasons=reasons)
        for kind, request in writes:
            (self.put_item if kind == "Put" else self.update_item)(**request)
        return {}

    def query(self, TableName, KeyConditionExpression, ExpressionAttributeValues, Limit, **request):
        partition, index = (
            ExpressionAttributeValues[":p"]["S"],
            request.get("IndexName", "").removeprefix("by_"),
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
