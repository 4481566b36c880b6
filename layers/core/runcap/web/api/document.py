"""The OpenAPI document: what Powertools derives from the routes, corrected where runcap differs."""

import re
from functools import cache
from typing import Any

from aws_lambda_powertools.event_handler import APIGatewayHttpResolver
from aws_lambda_powertools.event_handler.openapi.models import HTTPBearer


@cache
def document_of(resolver: APIGatewayHttpResolver) -> dict[str, Any]:
    """Build the document."""
    document = resolver.get_openapi_schema(
        title="runcap operator API",
        version="1",
        security_schemes={"key": HTTPBearer(description="An operator key, or for GET a viewer key")},
        security=[{"key": []}],
    ).model_dump(mode="json", by_alias=True, exclude_none=True)
    schemas = document["components"]["schemas"]
    for operations in document["paths"].values():
        for operation in operations.values():
            operation["responses"].pop("422", None)  # Powertools' own reply, which runcap replaces
            body = operation.get("requestBody")
            if body:  # no body means no options
                name = body["content"]["application/json"]["schema"]["$ref"].rpartition("/")[2]
                body["required"] = "required" in schemas[name]
    for name in ("HTTPValidationError", "ValidationError", "ResponseValidationError"):
        del schemas[name]
    for name in ("Config", "Entry", "Prices"):
        # Their defaults are in stored units, so `grace` would seem to be 30000 seconds.
        for field in schemas[name]["properties"].values():
            field.pop("default", None)
    return document


def methods_at(document: dict[str, Any], path: str) -> list[str]:
    """The methods that this path takes."""
    return [
        method.upper()
        for template, operations in document["paths"].items()
        if re.fullmatch(re.sub(r"\{\w+\}", "[^/]+", template), path)
        for method in operations
    ]
