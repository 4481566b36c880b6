"""The template's resources on an emulator: moto in this process, or whatever the environment points at."""

import os
from contextlib import contextmanager

from runcap.aws import clients
from tests.support import template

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


@contextmanager
def emulated():
    """While this lasts, every AWS call in the process goes to moto."""
    from moto import mock_aws

    with mock_aws(config={"core": {"mock_credentials": False, "reset_boto3_session": False}}):
        clients.session.cache_clear()
        try:
            yield
        finally:
            clients.session.cache_clear()


def create_tables(dynamodb, prefix=""):
    """The template's tables. Like the next function, it returns what `!Ref` gives for each."""
    names = {}
    for name, table in template.resources("AWS::DynamoDB::Table"):
        request = {key: table[key] for key in _TABLE_PROPERTIES if key in table}
        if stream := table.get("StreamSpecification"):
            request["StreamSpecification"] = {"StreamEnabled": True, **stream}
        dynamodb.create_table(TableName=prefix + name, **request)
        names[name] = prefix + name
    return names


def create_resources(secret):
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
