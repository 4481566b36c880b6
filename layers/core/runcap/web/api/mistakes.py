"""Says what is wrong with a request in words, where pydantic would quote a pattern or name a type."""

import json
from collections.abc import Mapping, Sequence
from typing import Any

from runcap.domain.mistakes import explain
from runcap.errors import Invalid

MAX_MISTAKES = 10
_WORKFLOW = "an n8n workflow id (the last part of its address in n8n)"
_PATTERNS = {
    "workflow": _WORKFLOW,
    "workflow_id": _WORKFLOW,
    "execution": "an n8n execution id, which is a number",
    "cursor": "the `next_cursor` of the page before",
    "by": "some of workflow, client, model, node, source and day, with commas between",
    "provider": "a provider's name in lower case, such as openai",
    "name": "1 to 60 letters, digits, spaces or @._-, and begin with a letter or digit",
}
_KINDS = {
    "int": "a whole number",
    "bool": "true or false",
    "date": "a date, such as 2027-01-31",
}


def checked_json(body: dict[str, Any]) -> str:
    """The body as plain JSON. Python reads two things that cannot be stored or sent on."""
    try:
        json.dumps({**body, "input": None}, ensure_ascii=False).encode()  # a launch's input stays escaped
        return json.dumps(body, allow_nan=False)
    except UnicodeEncodeError:
        raise Invalid("The body's text has half of a character, such as a cut emoji.") from None
    except ValueError:
        raise Invalid("The body has NaN or Infinity, which are not JSON.") from None


def describe(errors: Sequence[Mapping[str, Any]]) -> str:
    """A sentence for each of pydantic's first errors."""
    return " ".join(_sentence(error) for error in errors[:MAX_MISTAKES])


def _sentence(error: Mapping[str, Any]) -> str:
    # The first part of a location says only whether it is in the path, the query or the body.
    mistake, kind = explain({**error, "loc": error["loc"][1:]}), error["type"]
    cause = mistake.cause.removeprefix("String ").replace(" or ''", " or empty")
    expected = _KINDS.get(kind.partition("_")[0])
    if kind == "string_pattern_mismatch" and mistake.place in _PATTERNS:
        cause = f"should be {_PATTERNS[mistake.place]}"
    elif expected:
        cause = f"should be {expected}"
    elif kind == "extra_forbidden" and len(mistake.path) == 1:
        cause = "is not a known field"
    return f"{mistake.place or 'The body'}: {cause}."
