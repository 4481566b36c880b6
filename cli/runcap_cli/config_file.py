"""Reads `runcap.yaml`. A mistake is reported with its line, its key and its cause."""

import difflib
from pathlib import Path
from typing import Any

import yaml
from pydantic import ValidationError

from runcap.domain.config import Config, Section
from runcap.domain.mistakes import Mistake, explain
from runcap.errors import Invalid

MAX_BYTES = 1_000_000
MAX_VALUES = 200_000  # aliases can make a small file huge
MAX_DEPTH = 10
MAX_MISTAKES = 10

Place = tuple[str | int, ...]


def load_config(path: Path) -> Config:
    """Read and validate the file."""
    try:
        with path.open("rb") as file:
            content = file.read(MAX_BYTES + 1)
    except OSError as error:
        raise Invalid(f"{path}: {error.strerror}.") from None
    if len(content) > MAX_BYTES:
        raise Invalid(f"{path}: is over {MAX_BYTES:,} bytes.")
    return parse_config(content, str(path))


def parse_config(content: bytes, name: str = "runcap.yaml") -> Config:
    """Validate a file's content. `name` is what errors call it."""
    try:
        root = yaml.compose(content, _Loader)
    except yaml.MarkedYAMLError as error:
        line = f", line {error.problem_mark.line + 1}" if error.problem_mark else ""
        problem = error.problem or ""
        if "'\\t'" in problem:
            problem = "is indented with a tab. YAML takes only spaces there"
        raise Invalid(f"{name}{line}: {problem}.") from None
    except (yaml.YAMLError, RecursionError):
        raise Invalid(f"{name}: is not YAML text. Save it as UTF-8.") from None
    if root is None:
        raise Invalid(f"{name}: is empty, which would mean no limits. Write `defaults: {{max_cost: 5}}`.")
    reader = _Reader(name)
    try:
        return Config.model_validate(reader.value(root, ()))
    except ValidationError as error:
        found = [reader.describe(explain(each)) for each in error.errors()[:MAX_MISTAKES]]
        raise Invalid("\n".join(found)) from None


class _Loader(yaml.SafeLoader):
    """Takes a tab between words or at a line's end, as YAML itself does. PyYAML takes only spaces."""

    def scan_to_next_token(self) -> None:
        super().scan_to_next_token()
        while self.peek() == "\t" and not self._is_at_indentation():
            self.forward()
            super().scan_to_next_token()

    def _is_at_indentation(self) -> bool:
        before = self.buffer[self.pointer - self.column : self.pointer]
        after = self.buffer[self.pointer : self.pointer + 200].partition("\n")[0].strip("\0 \t\r")
        return not before.strip() and bool(after) and not after.startswith("#")


class _Reader:
    """Keeps every scalar as it was typed. YAML itself would read 010 as 8, 1:30 as 90 and NO as false."""

    def __init__(self, name: str) -> None:
        self._name = name
        self._lines: dict[Place, int] = {}

    def value(self, node: yaml.Node, place: Place) -> Any:
        self._lines.setdefault(place, node.start_mark.line + 1)
        if len(place) > MAX_DEPTH or len(self._lines) > MAX_VALUES:
            raise Invalid(self.describe(Mistake(place[:2], "is nested too deeply, or repeats itself")))
        if isinstance(node, yaml.MappingNode):
            return self._mapping(node, place)
        if isinstance(node, yaml.SequenceNode):
            return [self.value(item, (*place, position)) for position, item in enumerate(node.value)]
        if ":\N{NO-BREAK SPACE}" in node.value and not node.style:  # type: ignore[attr-defined]
            raise Invalid(self.describe(Mistake(place, "has a no-break space after a colon. Type it again")))
        if node.tag != "tag:yaml.org,2002:null":
            return node.value
        # A blank is an empty section, and never "no limit": that takes the word null.
        return None if node.value else [] if place == ("budgets",) else {}

    def _mapping(self, node: yaml.MappingNode, place: Place) -> dict[str, Any]:
        own: dict[str, Any] = {}
        merged: dict[str, Any] = {}
        for key, value in node.value:
            name = str(key.value).strip()
            self._lines[(*place, name)] = key.start_mark.line + 1
            if name in own:
                raise Invalid(self.describe(Mistake((*place, name), "is set twice")))
            if name == "<<" and isinstance(value, yaml.MappingNode):
                merged |= self.value(value, (*place, name))
            else:
                own[name] = self.value(value, (*place, name))
        return merged | own

    def describe(self, mistake: Mistake) -> str:
        path, cause = mistake
        if not path and ": " in cause:  # a rule across sections names its own place
            place, _, cause = cause.partition(": ")
            path = tuple(int(part) if part.isdigit() else part for part in place.split("."))
        if cause == "is not a known setting":
            cause += _suggestion(str(path[-1]))
        line = next(self._lines[path[:n]] for n in range(len(path), -1, -1) if path[:n] in self._lines)
        return f"{self._name}, line {line}: {Mistake(path, cause).place or 'the file'}: {cause.rstrip('.')}."


def _suggestion(name: str) -> str:
    sections = [*Section.__subclasses__(), *(s for c in Section.__subclasses__() for s in c.__subclasses__())]
    known = {field for section in sections for field in section.model_fields}
    if name in known:
        return " here. Check its indentation"
    if name.isdigit():
        return ". A comma inside { } splits a number, so write 0.50 or 1000"
    close = difflib.get_close_matches(name.lower(), known, n=1)
    return f". The nearest is {close[0]}" if close else ""
