"""AWS, played by moto inside this process. No call leaves it."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from threading import Event, RLock
from typing import Any
from unittest.mock import patch

from botocore.exceptions import EndpointConnectionError
from moto import mock_aws
from moto.core.botocore_stubber import BotocoreStubber
from moto.core.models import DEFAULT_ACCOUNT_ID
from moto.dynamodb.models import DynamoDBBackend, dynamodb_backends
from moto.dynamodb.models.table import Table

from runcap.aws import clients
from runcap_cli.local import template

REGION = "us-east-1"
OFFLINE = {
    "AWS_ACCESS_KEY_ID": "test",
    "AWS_SECRET_ACCESS_KEY": "test",
    "AWS_DEFAULT_REGION": REGION,
    "AWS_EC2_METADATA_DISABLED": "true",
    "AWS_CONFIG_FILE": os.devnull,
    "AWS_SHARED_CREDENTIALS_FILE": os.devnull,
}
_TABLE_PROPERTIES = ("BillingMode", "AttributeDefinitions", "KeySchema", "GlobalSecondaryIndexes")
# moto has no locks of its own, and under threads it loses writes.
_lock = RLock()


@contextmanager
def emulated() -> Iterator[None]:
    """While this lasts, every AWS call in the process goes to moto."""
    process, transact = BotocoreStubber.process_request, DynamoDBBackend.transact_write_items

    def process_alone(stubber: BotocoreStubber, request: Any) -> Any:
        with _lock:
            # Without a reply from moto, botocore would send the request to AWS.
            return process(stubber, request) or (501, {}, b"")

    def check_then_transact(backend: DynamoDBBackend, writes: list[dict[str, Any]]) -> None:
        """moto copies the table for each write, to roll back. With the conditions met first, it need not."""
        checks = [
            {
                "ConditionCheck": {
                    **write,
                    "Key": write.get("Key") or {k: write["Item"][k] for k in ("pk", "sk")},
                }
            }
            for each in writes
            for write in each.values()
        ]
        with patch.object(Table, "__deepcopy__", lambda table, _: table, create=True):
            transact(backend, checks)
            transact(backend, writes)

    over = Event()

    def refuse_once_over(**_: object) -> None:
        """A handler that is still at work when moto ends must not go on to the real AWS."""
        if over.is_set():
            raise EndpointConnectionError(endpoint_url="moto")

    without_aws = {name: value for name, value in os.environ.items() if not name.startswith("AWS_")}
    with (
        patch.dict(os.environ, without_aws | OFFLINE, clear=True),
        patch.object(BotocoreStubber, "process_request", process_alone),
        patch.object(DynamoDBBackend, "transact_write_items", check_then_transact),
        mock_aws(config={"core": {"mock_credentials": False, "reset_boto3_session": False}}),
    ):
        clients.session.cache_clear()
        clients.session().register("before-send", refuse_once_over)
        try:
            yield
        finally:
            over.set()
            clients.session.cache_clear()


def create_tables(dynamodb: Any, prefix: str = "") -> dict[str, str]:
    """The template's tables. Like the next function, it returns what `!Ref` gives for each."""
    names = {}
    for name, table in template.resources("AWS::DynamoDB::Table"):
        request = {key: table[key] for key in _TABLE_PROPERTIES if key in table}
        if stream := table.get("StreamSpecification"):
            request["StreamSpecification"] = {"StreamEnabled": True, **stream}
        dynamodb.create_table(TableName=prefix + name, **request)
        names[name] = prefix + name
    return names


def create_resources(secret: str) -> dict[str, str]:
    """The template's tables, queues, topic and secret."""
    made = create_tables(clients.client("dynamodb"))
    sqs = clients.client("sqs")
    for name, queue in template.resources("AWS::SQS::Queue"):
        attributes = {"VisibilityTimeout": str(queue.get("VisibilityTimeout", 30))}
        made[name] = sqs.create_queue(QueueName=name, Attributes=attributes)["QueueUrl"]
    for name, _ in template.resources("AWS::SNS::Topic"):
        made[name] = clients.client("sns").create_topic(Name=name)["TopicArn"]
    for name, _ in template.resources("AWS::SecretsManager::Secret"):
        made[name] = clients.client("secretsmanager").create_secret(Name=name, SecretString=secret)["ARN"]
    return made


def drain_stream(table_name: str) -> list[dict[str, Any]]:
    """Taken from moto's shard itself, which would otherwise keep every change for ever."""
    with _lock:
        shard = dynamodb_backends[DEFAULT_ACCOUNT_ID][REGION].tables[table_name].stream_shard
        assert shard
        records, shard.items = shard.items, []
        return [record.to_json() for record in records]
