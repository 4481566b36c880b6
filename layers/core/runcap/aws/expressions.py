"""Items, changes and conditions in DynamoDB's own forms."""

from collections.abc import Mapping
from typing import Any

from runcap.store.table import readable, stored_form
from runcap.store.writes import Change, Combination, Condition, Item, ItemKey, Put, Write

_COMPARISONS = {
    "exists": "attribute_exists({name})",
    "missing": "attribute_not_exists({name})",
    "lacks": "NOT contains({name}, {value})",
    "fewer_than": "size({name}) < {value}",
    "=": "{name} = {value}",
    "<": "{name} < {value}",
    "<=": "{name} <= {value}",
}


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
    return readable(
        {
            name: int(value) if kind == "N" else value
            for name, pair in typed.items()
            for kind, value in pair.items()
        }
    )


def key_of(key: ItemKey) -> dict[str, Any]:
    """A key in DynamoDB's typed form."""
    return {"pk": {"S": key[0]}, "sk": {"S": key[1]}}


def request_for(table: str, write: Write) -> dict[str, Any]:
    """What PutItem, UpdateItem and a transaction all need to make this write."""
    expressions, request = _Expressions(), dict[str, Any](TableName=table)
    if isinstance(write, Put):
        request["Item"] = encode(stored_form(write))
    else:
        request["Key"], request["UpdateExpression"] = key_of(write.key), expressions.change(write.change)
    if write.condition:
        request["ConditionExpression"] = expressions.condition(write.condition)
    if expressions.aliases:
        request["ExpressionAttributeNames"] = {alias: name for name, alias in expressions.aliases.items()}
    if expressions.values:
        request["ExpressionAttributeValues"] = encode(expressions.values)
    return request


class _Expressions:
    """Every name and value goes by a placeholder, so that none is read as a reserved word or as syntax."""

    def __init__(self) -> None:
        self.aliases: dict[str, str] = {}
        self.values: dict[str, Any] = {}

    def _name(self, name: str) -> str:
        return self.aliases.setdefault(name, f"#n{len(self.aliases)}")

    def _value(self, value: object) -> str:
        placeholder = f":v{len(self.values)}"
        self.values[placeholder] = value
        return placeholder

    def change(self, change: Change) -> str:
        clauses = {
            "SET": [f"{self._name(name)} = {self._value(value)}" for name, value in change.set.items()],
            "ADD": [f"{self._name(name)} {self._value(value)}" for name, value in change.add.items()],
            "REMOVE": [self._name(name) for name in change.remove],
            "DELETE": [f"{self._name(name)} {self._value(value)}" for name, value in change.discard.items()],
        }
        return " ".join(f"{verb} {', '.join(parts)}" for verb, parts in clauses.items() if parts)

    def condition(self, condition: Condition) -> str:
        if not isinstance(condition, Combination):
            value = None if condition.value is None else self._value(condition.value)
            return _COMPARISONS[condition.operator].format(name=self._name(condition.name), value=value)
        # DynamoDB refuses redundant parentheses, so only a combination within another gets them.
        parts = (
            f"({self.condition(part)})" if isinstance(part, Combination) else self.condition(part)
            for part in condition.parts
        )
        return f" {condition.word} ".join(parts)
