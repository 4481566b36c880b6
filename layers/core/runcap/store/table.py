"""One DynamoDB table, in plain Python values: str, int, bool and sets of str."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any, NamedTuple, TypeVar

from botocore.exceptions import BotoCoreError, ClientError
from pydantic import BaseModel

from runcap.errors import Throttled, Unavailable, Unstorable

FORMAT = 2
MAX_ATTEMPTS = 30  # of a write that keeps losing to other writers
BATCH_SIZE = 100
MAX_SORT_KEY_BYTES = 1024
ABSENT = "attribute_not_exists(pk)"
_ERRORS = {
    "ValidationException": Unstorable,
    "ProvisionedThroughputExceededException": Throttled,
    "ThrottlingException": Throttled,
    "RequestLimitExceeded": Throttled,
    "TransactionConflictException": Throttled,
}

Item = dict[str, Any]
ItemKey = tuple[str, str]
Model = TypeVar("Model", bound=BaseModel)


class WriteResult(NamedTuple):
    """Whether a conditional write was made."""

    applied: bool
    item: Item  # after the write, or as it stands when the condition failed; empty if there is none


def encode(values: Mapping[str, Any]) -> dict[str, Any]:
    """Plain values in DynamoDB's typed form. None is no attribute."""
    typed: dict[str, Any] = {}
    for name, value in values.items():
        kind = type(value)
        if kind is str:
            typed[name] = {"S": value}
        elif kind is int:
            typed[name] = {"N": str(value)}
        elif kind is bool:
            typed[name] = {"BOOL": value}
        elif value is not None:
            typed[name] = {"SS": sorted(value)}
    return typed


def decode(typed: Mapping[str, Any]) -> Item:
    """An item in plain values. One of a later format is refused."""
    item = {
        name: int(value) if kind == "N" else value
        for name, pair in typed.items()
        for kind, value in pair.items()
    }
    if item.get("fmt", FORMAT) > FORMAT:
        raise Unavailable("A record was written by a later release of runcap. Deploy that release again.")
    return item


def document(model: BaseModel) -> str:
    """A model as it is stored."""
    return model.model_dump_json(exclude_defaults=True)


def _key(key: ItemKey) -> dict[str, Any]:
    return {"pk": {"S": key[0]}, "sk": {"S": key[1]}}


@contextmanager
def _translated() -> Iterator[None]:
    try:
        yield
    except (ClientError, BotoCoreError) as error:
        code = error.response["Error"]["Code"] if isinstance(error, ClientError) else ""
        raise _ERRORS.get(code, Unavailable)(f"DynamoDB failed: {error}") from error


class Table:
    """Reads are consistent, and failures are raised as `Unavailable`."""

    def __init__(self, dynamodb: Any, name: str, sleep: Callable[[int], None]) -> None:
        self._dynamodb, self._name, self.sleep = dynamodb, name, sleep

    def get(self, key: ItemKey) -> Item:
        """The item, or an empty one."""
        with _translated():
            reply = self._dynamodb.get_item(TableName=self._name, Key=_key(key), ConsistentRead=True)
        return decode(reply.get("Item", {}))

    def get_many(self, keys: Iterable[ItemKey]) -> list[Item]:
        """The items that exist, in no order."""
        pending, items = [_key(key) for key in dict.fromkeys(keys)], []
        throttled = 0
        while pending:
            batch, pending = pending[:BATCH_SIZE], pending[BATCH_SIZE:]
            with _translated():
                reply = self._dynamodb.batch_get_item(
                    RequestItems={self._name: {"Keys": batch, "ConsistentRead": True}}
                )
            items += [decode(item) for item in reply["Responses"].get(self._name, ())]
            left = reply.get("UnprocessedKeys", {}).get(self._name)
            if left:
                pending += left["Keys"]
                throttled += 1
                self._back_off(throttled)
        return items

    def put(self, key: ItemKey, item: Mapping[str, Any], condition: str = "", **values: Any) -> WriteResult:
        """Replace the item, if the condition holds."""
        return self._write(self._dynamodb.put_item, self.putting(key, item, condition, **values)["Put"])

    def update(
        self,
        key: ItemKey,
        change: str,
        condition: str = "",
        names: Mapping[str, str] | None = None,
        **values: Any,
    ) -> WriteResult:
        """Apply an update expression, if the condition holds."""
        request = self.updating(key, change, condition, names, **values)["Update"]
        return self._write(self._dynamodb.update_item, {**request, "ReturnValues": "ALL_NEW"})

    def delete(self, key: ItemKey) -> None:
        """Remove the item, if there is one."""
        with _translated():
            self._dynamodb.delete_item(TableName=self._name, Key=_key(key))

    def putting(self, key: ItemKey, item: Mapping[str, Any], condition: str = "", **values: Any) -> Item:
        """A put, for `transact`."""
        typed = encode({**item, "pk": key[0], "sk": key[1], "fmt": FORMAT})
        return {"Put": self._request({"Item": typed}, condition, None, values)}

    def updating(
        self,
        key: ItemKey,
        change: str,
        condition: str = "",
        names: Mapping[str, str] | None = None,
        **values: Any,
    ) -> Item:
        """An update, for `transact`."""
        return {
            "Update": self._request({"Key": _key(key), "UpdateExpression": change}, condition, names, values)
        }

    def transact(self, writes: list[Item]) -> list[int]:
        """The positions of the writes whose condition failed. With any, nothing was written."""
        for attempt in range(1, MAX_ATTEMPTS + 1):
            with _translated():
                try:
                    self._dynamodb.transact_write_items(TransactItems=writes)
                    return []
                except ClientError as error:
                    if error.response["Error"]["Code"] != "TransactionCanceledException":
                        raise
                    reasons = [reason.get("Code") for reason in error.response["CancellationReasons"]]
            failed = [i for i, reason in enumerate(reasons) if reason == "ConditionalCheckFailed"]
            if failed:
                return failed
            if "ValidationError" in reasons:
                raise Unstorable("DynamoDB refuses a record in a transaction.")
            # A conflict or throttling inside a transaction is not retried by the SDK.
            self._back_off(attempt)
        raise AssertionError("unreachable")

    def page(
        self,
        partition: str,
        *,
        prefix: str = "",
        after: str = "",
        before: str = "",
        limit: int = 1000,
        index: str = "",
    ) -> tuple[list[Item], str | None]:
        """Items in key order, and the key to go on from. An index is read newest first."""
        partition_key, sort_key = (index, "born") if index else ("pk", "sk")
        condition, values = f"{partition_key} = :p", {":p": partition}
        if prefix:
            condition, values[":s"] = f"{condition} AND begins_with({sort_key}, :s)", prefix
        elif before:
            condition, values[":s"] = f"{condition} AND {sort_key} < :s", before
        request: Item = {"KeyConditionExpression": condition, "ExpressionAttributeValues": encode(values)}
        if index:
            request |= {"IndexName": f"by_{index}", "ScanIndexForward": False}
        else:
            request["ConsistentRead"] = True
        if after:
            request["ExclusiveStartKey"] = _key((partition, after))
        with _translated():
            reply = self._dynamodb.query(TableName=self._name, Limit=limit, **request)
        last = reply.get("LastEvaluatedKey")
        return [decode(item) for item in reply["Items"]], last[sort_key]["S"] if last else None

    def all(self, partition: str, *, prefix: str = "", index: str = "") -> Iterator[Item]:
        """Every item of a partition."""
        cursor: str | None = ""
        while cursor is not None:
            after, before = ("", cursor) if index else (cursor, "")
            items, cursor = self.page(partition, prefix=prefix, after=after, before=before, index=index)
            yield from items

    def load(self, key: ItemKey, model: type[Model]) -> Model:
        """The item's document, or the model's defaults."""
        return model.model_validate_json(self.get(key).get("doc", "{}"))

    def change(self, key: ItemKey, model: type[Model], change: Callable[[Model], object]) -> Model:
        """Read, change and write a document, and start again if another writer came between."""
        item = self.get(key)
        for attempt in range(1, MAX_ATTEMPTS + 1):
            before, revision = item.get("doc", "{}"), item.get("rev", 0)
            value = model.model_validate_json(before)
            change(value)
            if document(value) == before:
                return value
            new = {"doc": document(value), "rev": revision + 1}
            applied, item = self.put(key, new, f"{ABSENT} OR rev = :rev", rev=revision)
            if applied:
                return value
            self._back_off(attempt)
        raise AssertionError("unreachable")

    def _back_off(self, attempt: int) -> None:
        if attempt >= MAX_ATTEMPTS:
            raise Throttled("DynamoDB is too busy. Try again.")
        self.sleep(10 * (attempt - 1))

    def _request(self, request: Item, condition: str, names: Mapping[str, str] | None, values: Item) -> Item:
        request["TableName"] = self._name
        if condition:
            request["ConditionExpression"] = condition
        if names:
            request["ExpressionAttributeNames"] = dict(names)
        if values:
            request["ExpressionAttributeValues"] = encode(
                {f":{name}": value for name, value in values.items()}
            )
        return request

    def _write(self, operation: Callable[..., Any], request: Item) -> WriteResult:
        if "ConditionExpression" in request:
            request["ReturnValuesOnConditionCheckFailure"] = "ALL_OLD"
        with _translated():
            try:
                return WriteResult(True, decode(operation(**request).get("Attributes", {})))
            except ClientError as error:
                if error.response["Error"]["Code"] != "ConditionalCheckFailedException":
                    raise
                return WriteResult(False, decode(error.response.get("Item", {})))
