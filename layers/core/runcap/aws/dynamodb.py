"""A `Table` on DynamoDB."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

from botocore.exceptions import BotoCoreError, ClientError

from runcap.aws.expressions import decode, encode, key_of, request_for
from runcap.errors import Throttled, Unavailable, Unstorable
from runcap.store.table import MAX_ATTEMPTS, Index, Page, Table, WriteResult
from runcap.store.writes import Item, ItemKey, Put, Write

BATCH_SIZE = 100
_ERRORS = {
    "ValidationException": Unstorable,
    "ProvisionedThroughputExceededException": Throttled,
    "ThrottlingException": Throttled,
    "RequestLimitExceeded": Throttled,
    "TransactionConflictException": Throttled,
}


@contextmanager
def _translated() -> Iterator[None]:
    try:
        yield
    except (ClientError, BotoCoreError) as error:
        code = error.response["Error"]["Code"] if isinstance(error, ClientError) else ""
        raise _ERRORS.get(code, Unavailable)(f"DynamoDB failed: {error}") from error


class DynamoDBTable(Table):
    """One of the stack's two tables."""

    def __init__(self, dynamodb: Any, name: str, sleep: Callable[[int], None]) -> None:
        super().__init__(sleep)
        self._dynamodb, self._name = dynamodb, name

    def get(self, key: ItemKey) -> Item:
        """The item, or an empty one."""
        with _translated():
            reply = self._dynamodb.get_item(TableName=self._name, Key=key_of(key), ConsistentRead=True)
        return decode(reply.get("Item", {}))

    def get_many(self, keys: Iterable[ItemKey]) -> list[Item]:
        """The items that exist, in no order."""
        pending, items = [key_of(key) for key in dict.fromkeys(keys)], []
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
                # DynamoDB also cuts a reply short for its size, so only a reply with no progress counts.
                throttled = throttled + 1 if len(left["Keys"]) == len(batch) else 1
                self._back_off(throttled)
        return items

    def page(self, partition: str, *, prefix: str = "", after: str = "", limit: int = 1000) -> Page:
        """A partition's items, in the order of their sort keys."""
        request: Item = {"KeyConditionExpression": "pk = :p", "ConsistentRead": True}
        if prefix:
            request["KeyConditionExpression"] += " AND begins_with(sk, :s)"
        if after:
            request["ExclusiveStartKey"] = key_of((partition, after))
        return self._query(request, {":p": partition, ":s": prefix or None}, limit, "sk")

    def last_items(self, partition: str, prefix: str, limit: int) -> list[Item]:
        """The last of a partition's items that have this prefix, in the order of their sort keys."""
        condition = "pk = :p AND begins_with(sk, :s)"
        request = {"KeyConditionExpression": condition, "ConsistentRead": True, "ScanIndexForward": False}
        return self._query(request, {":p": partition, ":s": prefix}, limit, "sk").items[::-1]

    def index_page(self, index: Index, value: str, *, before: str = "", limit: int = 1000) -> Page:
        """The keys and `born` of the items that have this value, newest first."""
        condition = f"{index} = :p AND born < :s" if before else f"{index} = :p"
        request = {"KeyConditionExpression": condition, "IndexName": f"by_{index}", "ScanIndexForward": False}
        return self._query(request, {":p": value, ":s": before or None}, limit, "born")

    def _query(self, request: Item, values: Item, limit: int, sort_key: str) -> Page:
        with _translated():
            reply = self._dynamodb.query(
                TableName=self._name, Limit=limit, ExpressionAttributeValues=encode(values), **request
            )
        last = reply.get("LastEvaluatedKey")
        return Page([decode(item) for item in reply["Items"]], last[sort_key]["S"] if last else None)

    def write(self, write: Write) -> WriteResult:
        """Make one write, if its condition holds."""
        request = request_for(self._name, write)
        if write.condition:
            request["ReturnValuesOnConditionCheckFailure"] = "ALL_OLD"
        with _translated():
            try:
                if isinstance(write, Put):
                    reply = self._dynamodb.put_item(**request)
                else:
                    reply = self._dynamodb.update_item(**request, ReturnValues="ALL_NEW")
            except ClientError as error:
                if error.response["Error"]["Code"] != "ConditionalCheckFailedException":
                    raise
                return WriteResult(False, decode(error.response.get("Item", {})))
        return WriteResult(True, decode(reply.get("Attributes", {})))

    def transact(self, writes: Sequence[Write]) -> list[int]:
        """Make all the writes or none. Return the positions of those whose condition failed."""
        requests = [
            {"Put" if isinstance(each, Put) else "Update": request_for(self._name, each)} for each in writes
        ]
        for attempt in range(1, MAX_ATTEMPTS + 1):
            with _translated():
                try:
                    self._dynamodb.transact_write_items(TransactItems=requests)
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

    def delete(self, key: ItemKey) -> None:
        """Remove the item, if there is one."""
        with _translated():
            self._dynamodb.delete_item(TableName=self._name, Key=key_of(key))
