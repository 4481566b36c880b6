"""Judges conditions and makes changes, on an item in memory, exactly as DynamoDB would."""

from typing import Any

from runcap.errors import Unstorable
from runcap.store.table import MAX_ITEM_BYTES, MAX_PARTITION_KEY_BYTES, MAX_SORT_KEY_BYTES, stored_form
from runcap.store.writes import Change, Combination, Condition, Item, ItemKey, Put, Write

MAX_DIGITS = 38
_KEY_BYTES = {
    "pk": MAX_PARTITION_KEY_BYTES,
    "sk": MAX_SORT_KEY_BYTES,
    "phase": MAX_PARTITION_KEY_BYTES,
    "workflow_phase": MAX_PARTITION_KEY_BYTES,
    "born": MAX_SORT_KEY_BYTES,
}


def holds(condition: Condition | None, item: Item) -> bool:
    """Whether the item, which is empty if there is none, meets the condition."""
    if condition is None:
        return True
    if isinstance(condition, Combination):
        combine = all if condition.word == "AND" else any
        return combine(holds(part, item) for part in condition.parts)
    name, operator, value = condition
    if name not in item:
        return operator in ("missing", "lacks")
    if operator in ("exists", "missing"):
        return operator == "exists"
    if operator == "lacks":
        return value not in item[name]
    if operator == "fewer_than":
        return isinstance(value, int) and len(item[name]) < value
    if type(item[name]) is not type(value):
        return False
    if operator == "=":
        return bool(item[name] == value)
    return bool(item[name] < value if operator == "<" else item[name] <= value)


def after(write: Write, item: Item) -> Item:
    """What the write makes of the item."""
    if isinstance(write, Put):
        return {name: _plain(value) for name, value in stored_form(write).items()}
    change: Change = write.change
    changed = (item or {"pk": write.key[0], "sk": write.key[1]}) | {
        name: _plain(value) for name, value in change.set.items()
    }
    for name, value in change.add.items():
        changed[name] = _sum(changed.get(name), _plain(value))
    for name in change.remove:
        changed.pop(name, None)
    for name, members in change.discard.items():
        left = sorted(set(changed.pop(name, ())).difference(_plain(members)))
        if left:
            changed[name] = left
    return changed


def _plain(value: Any) -> Any:
    if isinstance(value, str | int):
        return value
    if not value:
        raise Unstorable("A set cannot be empty.")
    return sorted(value)


def _sum(present: Any, added: Any) -> Any:
    if present is None:
        return added
    if type(present) is not type(added):
        raise Unstorable("Only a number can be added to a number, and a set to a set.")
    return present + added if isinstance(added, int) else list(dict.fromkeys(present + added))


def check_write(write: Write) -> None:
    """Refuse a write that is malformed, whatever the item."""
    check_key(write.key)
    if not isinstance(write, Put):
        names = [*write.change.set, *write.change.add, *write.change.remove, *write.change.discard]
        if not names or len(set(names)) < len(names) or "pk" in names or "sk" in names:
            raise Unstorable("A change must name each attribute once, and no key.")


def check_key(key: ItemKey) -> None:
    """Refuse a key that is empty or too long."""
    _check_key_part("pk", key[0])
    _check_key_part("sk", key[1])


def _check_key_part(name: str, text: object) -> None:
    if not isinstance(text, str) or not 0 < _bytes_in(text) <= _KEY_BYTES[name]:
        raise Unstorable(f"A record's {name} must be a text of 1 to {_KEY_BYTES[name]:,} bytes.")


def check_item(item: Item) -> None:
    """Refuse an item that is too large, or whose place in an index would be."""
    for name in ("phase", "workflow_phase", "born"):
        if name in item:
            _check_key_part(name, item[name])
    texts, number_bytes = list(item), 0
    for value in item.values():
        if isinstance(value, str):
            texts.append(value)
        elif isinstance(value, int):
            number_bytes += _bytes_in_number(value)
        else:
            texts.extend(value)
    if number_bytes + _bytes_in("".join(texts)) > MAX_ITEM_BYTES:
        raise Unstorable(f"A record is over {MAX_ITEM_BYTES:,} bytes.")


def _bytes_in_number(number: int) -> int:
    digits = len(str(number).strip("-0"))
    if digits > MAX_DIGITS:
        raise Unstorable(f"A number has over {MAX_DIGITS} digits.")
    return digits // 2 + 2


def _bytes_in(text: str) -> int:
    try:
        return len(text) if text.isascii() else len(text.encode())
    except UnicodeEncodeError:
        raise Unstorable("A record's text is not valid Unicode.") from None
