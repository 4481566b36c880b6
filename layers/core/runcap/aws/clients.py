"""Clients with explicit retries and timeouts, since botocore's defaults change between releases."""

import json
from functools import cache
from threading import Lock
from typing import Any

import botocore.session
from botocore.config import Config

_session_lock = Lock()  # clients are thread-safe, and making one is not


@cache
def session() -> Any:
    """The process's botocore session."""
    # botocore alone: boto3 adds only resources and S3 transfers, at a cost to every cold start.
    return botocore.session.get_session()


def client(service: str) -> Any:
    """A new client for the service."""
    config = Config(
        retries={"mode": "standard", "total_max_attempts": 4},
        connect_timeout=2,
        read_timeout=5,
        max_pool_connections=32,
        parameter_validation=False,
    )
    with _session_lock:
        made = session().create_client(service, config=config)
    if service == "dynamodb":
        made.meta.events.register("before-parse.dynamodb", _parse_as_json)
    return made


def _parse_as_json(response_dict: dict[str, Any], customized_response_dict: dict[str, Any], **_: Any) -> None:
    """runcap stores no binary, so the reply's JSON is already the result.

    Walking it against the service model would cost more than the rest of a log on a long run.
    """
    if response_dict["status_code"] == 200:
        customized_response_dict.update(json.loads(response_dict["body"]))
        response_dict["body"] = b""
