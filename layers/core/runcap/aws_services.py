"""The wiring of a Lambda function."""

import os
from functools import cache, cached_property
from typing import TYPE_CHECKING, Any

from runcap.aws import clients
from runcap.aws.dynamodb import DynamoDBTable
from runcap.domain.units import SECOND
from runcap.environment import AwsEnvironment
from runcap.services import Services, TableName, Timers
from runcap.store.table import Table

if TYPE_CHECKING:
    from runcap.aws.topic import Topic
    from runcap.domain.secrets import Secrets


class AwsServices(Services):
    """The stack's tables, queue, topic and secret."""

    env: AwsEnvironment
    longest_call = 560 * SECOND  # with the wait for room and the charge, inside the function's 700 s

    def aws(self, service: str) -> Any:
        """A new client for an AWS service."""
        return clients.client(service)

    @cached_property
    def _dynamodb(self) -> Any:
        return self.aws("dynamodb")

    @cached_property
    def _secrets_manager(self) -> Any:
        return self.aws("secretsmanager")

    def table(self, name: TableName) -> Table:
        """One of the two DynamoDB tables."""
        names = {"ledger": self.env.ledger_table, "settings": self.env.settings_table}
        return DynamoDBTable(self._dynamodb, names[name], self.sleep)

    def read_secrets(self) -> "Secrets":
        """From Secrets Manager."""
        from runcap.aws.secrets import read_secrets

        return read_secrets(self._secrets_manager, self.env.secret_id)

    @cached_property
    def timers(self) -> Timers:
        """The reconciler's delay queue."""
        from runcap.aws.timers import SqsTimers

        return SqsTimers(self.aws("sqs"), self.env.timer_queue_url)

    @cached_property
    def topic(self) -> "Topic":
        """The SNS topic for alerts."""
        from runcap.aws.topic import Topic

        return Topic(self.aws("sns"), self.env.alert_topic_arn)


@cache
def services() -> AwsServices:
    """The services of this process."""
    return AwsServices(AwsEnvironment.read(os.environ))
