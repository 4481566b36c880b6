"""Counts DynamoDB calls, and the units that AWS would bill for them. No emulator reports those rightly."""

from collections import Counter
from math import ceil

from botocore.exceptions import ClientError

from tests.support.memory_dynamodb import INDEXED, item_bytes

_KEY_NAMES = ("pk", "sk", "id")


def key_of(request):
    return request.get("Key") or {
        name: value for name, value in request["Item"].items() if name in _KEY_NAMES
    }


def _units(items, unit_bytes):
    """A request that finds nothing still costs one. A null takes a byte, as a boolean does."""
    sizes = (item_bytes({k: {"BOOL": True} if "NULL" in v else v for k, v in i.items()}) for i in items)
    return max(1, ceil(sum(sizes) / unit_bytes))


def _index_writes(old, new):
    """Both indexes hold keys alone, so an entry is written only when it comes or goes."""
    changed = [name for name in INDEXED if old.get(name) != new.get(name)]
    return sum(name in item for name in changed for item in (old, new))


class Meter:
    """Wraps a client. `used` has the counts, and `stream` what the table's stream would carry."""

    def __init__(self, client):
        self._client = client
        self.used, self.stream = Counter(), []

    def call(self, operation, request):
        self.used["calls"] += 1
        if operation == "transact_write_items":
            writes = [write for each in request["TransactItems"] for write in each.values()]
            return self._write(operation, request, writes, times=2)
        if operation in ("put_item", "update_item", "delete_item"):
            return self._write(operation, request, [request], times=1)
        return self._read(operation, request)

    def _read(self, operation, request):
        reply = getattr(self._client, operation)(**request)
        if operation == "batch_get_item":
            ((table, asked),) = request["RequestItems"].items()
            items = reply["Responses"][table]
            units = sum(_units([item], 4096) for item in items) + len(asked["Keys"]) - len(items)
        else:
            items = [reply["Item"]] if "Item" in reply else reply.get("Items", [])
            asked, units = request, _units(items, 4096)
        self.used.update(
            items_read=len(items), read_units=units if asked.get("ConsistentRead") else units / 2
        )
        return reply

    def _write(self, operation, request, writes, times):
        before = [self._item(write) for write in writes]
        try:
            reply = getattr(self._client, operation)(**request)
        except ClientError:
            # A failed condition is billed too.
            for write, old in zip(writes, before, strict=True):
                self._bill(old, write.get("Item", {}), times)
            raise
        for write, old in zip(writes, before, strict=True):
            new = self._item(write)
            self._bill(old, new, times)
            self.used["write_units"] += _index_writes(old, new)
            if new != old:
                self.stream.append(
                    {"eventName": "MODIFY" if old else "INSERT", "dynamodb": {"NewImage": new}}
                )
        return reply

    def _bill(self, old, new, times):
        self.used["write_units"] += times * max(_units([old], 1024), _units([new], 1024))

    def _item(self, write):
        return self._client.get_item(
            TableName=write["TableName"], Key=key_of(write), ConsistentRead=True
        ).get("Item", {})
