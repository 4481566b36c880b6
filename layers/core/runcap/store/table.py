"""The one storage interface: a table of items, by partition and sort key.

Its bounds are DynamoDB's. Every adapter keeps them, so that what works on one database works on the other.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any, Literal, NamedTuple, TypeVar

from pydantic import BaseModel

from runcap.errors import Throttled, Unavailable
from runcap.store.writes import ABSENT, Change, Condition, Item, ItemKey, Put, Update, Write, any_of, equals

FORMAT = 5
MAX_ATTEMPTS = 30  # of a write that keeps losing to other writers
MAX_ITEM_BYTES = 400 * 1024
MAX_PARTITION_KEY_BYTES = 2048
MAX_SORT_KEY_BYTES = 1024
MAX_TRANSACTION_WRITES = 100

# An index lists the items that have the attribute of its name, by `born`.
Index = Literal["phase", "workflow_phase"]
Model = TypeVar("Model", bound=BaseModel)


class WriteResult(NamedTuple):
    """Whether a conditional write was made."""

    applied: bool
    item: Item  # after an update, or as it stands when the condition failed; otherwise empty


class Page(NamedTuple):
    """Part of a listing. It can be short, or empty, before the last."""

    items: list[Item]
    last: str | None  # the key to go on from


def document(model: BaseModel) -> str:
    """A model as it is stored."""
    return model.model_dump_json(exclude_defaults=True)


def stored_form(put: Put) -> Item:
    """The item that a put leaves."""
    attributes = {name: value for name, value in put.item.items() if value is not None}
    return attributes | {"pk": put.key[0], "sk": put.key[1], "fmt": FORMAT}


def readable(item: Item) -> Item:
    """The item, unless it is of a later format."""
    if item.get("fmt", FORMAT) > FORMAT:
        raise Unavailable("A record was written by a later release of runcap. Deploy that release again.")
    return item


class Table(ABC):
    """Reads are consistent, but for an index's. Failures are raised as `Unavailable`."""

    def __init__(self, sleep: Callable[[int], None]) -> None:
        self.sleep = sleep

    @abstractmethod
    def get(self, key: ItemKey) -> Item:
        """The item, or an empty one."""

    @abstractmethod
    def get_many(self, keys: Iterable[ItemKey]) -> list[Item]:
        """The items that exist, in no order."""

    @abstractmethod
    def page(self, partition: str, *, prefix: str = "", after: str = "", limit: int = 1000) -> Page:
        """A partition's items, in the order of their sort keys."""

    @abstractmethod
    def last_items(self, partition: str, prefix: str, limit: int) -> list[Item]:
        """The last of a partition's items that have this prefix, in the order of their sort keys."""

    @abstractmethod
    def index_page(self, index: Index, value: str, *, before: str = "", limit: int = 1000) -> Page:
        """The keys and `born` of the items that have this value, newest first."""

    @abstractmethod
    def write(self, write: Write) -> WriteResult:
        """Make one write, if its condition holds."""

    @abstractmethod
    def transact(self, writes: Sequence[Write]) -> list[int]:
        """Make all the writes or none. Return the positions of those whose condition failed."""

    @abstractmethod
    def delete(self, key: ItemKey) -> None:
        """Remove the item, if there is one."""

    def put(self, key: ItemKey, item: Mapping[str, Any], condition: Condition | None = None) -> WriteResult:
        """Replace the item, if the condition holds."""
        return self.write(Put(key, item, condition))

    def update(self, key: ItemKey, change: Change, condition: Condition | None = None) -> WriteResult:
        """Change the item, if the condition holds."""
        return self.write(Update(key, change, condition))

    def all(self, partition: str, *, prefix: str = "") -> Iterator[Item]:
        """Every item of a partition."""
        return _all_pages(lambda cursor: self.page(partition, prefix=prefix, after=cursor))

    def all_in_index(self, index: Index, value: str) -> Iterator[Item]:
        """Every entry of an index with this value."""
        return _all_pages(lambda cursor: self.index_page(index, value, before=cursor))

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
            applied, item = self.put(key, new, any_of(ABSENT, equals("rev", revision)))
            if applied:
                return value
            self._back_off(attempt)
        raise AssertionError("unreachable")

    def _back_off(self, attempt: int) -> None:
        if attempt >= MAX_ATTEMPTS:
            raise Throttled("The database is too busy. Try again.")
        self.sleep(10 * (attempt - 1))


def _all_pages(read: Callable[[str], Page]) -> Iterator[Item]:
    cursor: str | None = ""
    while cursor is not None:
        items, cursor = read(cursor)
        yield from items
