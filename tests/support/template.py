"""Reads `template.yaml`, the one source for routes, tables, queues and triggers."""

import re
from collections.abc import Iterator
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple

import yaml

APP_ROOT = Path(__file__).parents[2]


class _Loader(yaml.SafeLoader):
    """Reads `!Ref Name` and its like as the bare name, and any other function as None."""


_Loader.add_multi_constructor("!", lambda _, tag, node: node.value if isinstance(node.value, str) else None)


class Trigger(NamedTuple):
    """An event that invokes a function."""

    function: str  # its folder
    name: str
    properties: dict[str, Any]


def load(path: Path) -> dict[str, Any]:
    """A template."""
    loaded: dict[str, Any] = yaml.load(path.read_bytes(), _Loader)
    return loaded


@cache
def template() -> dict[str, Any]:
    """The project's own."""
    return load(APP_ROOT / "template.yaml")


def resources(kind: str) -> Iterator[tuple[str, dict[str, Any]]]:
    """The name and properties of each resource of this type."""
    for name, resource in template()["Resources"].items():
        if resource["Type"] == kind:
            yield name, resource.get("Properties", {})


def triggers(kind: str) -> Iterator[Trigger]:
    """Of SAM's event types, or `Url` for a Function URL."""
    for _, function in resources("AWS::Serverless::Function"):
        events = function.get("Events", {}) | (
            {"Url": {"Type": "Url"}} if "FunctionUrlConfig" in function else {}
        )
        for name, event in events.items():
            if event["Type"] == kind:
                yield Trigger(function["CodeUri"], name, event.get("Properties", {}))


def environment() -> dict[str, str]:
    """Every function's variables, each with the name that the template refers to."""
    blocks = [template()["Globals"]["Function"], *(f for _, f in resources("AWS::Serverless::Function"))]
    return {k: v for block in blocks for k, v in block.get("Environment", {}).get("Variables", {}).items()}


def route_key(trigger: Trigger) -> str:
    """The trigger's route, as API Gateway names it."""
    properties = trigger.properties
    return f"{properties['Method']} {properties['Path']}" if "Path" in properties else "$default"


@cache
def _routes() -> list[tuple[re.Pattern[str], Trigger]]:
    def pattern(key: str) -> re.Pattern[str]:
        key = key.replace("ANY", r"\w+").replace("{proxy+}", ".+").replace("$default", ".*")
        return re.compile(re.sub(r"\{\w+\}", "[^/]+", key))

    routes = sorted(triggers("HttpApi"), key=lambda trigger: route_key(trigger) == "$default")
    return [(pattern(route_key(trigger)), trigger) for trigger in routes]


def route(method: str, path: str) -> Trigger:
    """The trigger that API Gateway would choose."""
    return next(trigger for pattern, trigger in _routes() if pattern.fullmatch(f"{method} {path}"))
