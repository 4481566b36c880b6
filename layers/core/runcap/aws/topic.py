"""The SNS topic for alerts."""

from typing import Any

from botocore.exceptions import BotoCoreError, ClientError

from runcap.channels import Message
from runcap.errors import Unavailable


class Topic:
    """The SNS topic, which alarms use too."""

    def __init__(self, sns: Any, arn: str) -> None:
        self._sns, self._arn = sns, arn

    def send(self, message: Message) -> bool:
        """Publish the message, and return whether it was taken."""
        try:
            self._call("publish", Subject=message.title[:99], Message=f"{message.text}\n\n{message.link}")
        except Unavailable:
            return False
        return True

    def subscribe(self, email: str) -> None:
        """Have AWS ask the address to confirm."""
        self._call("subscribe", Protocol="email", Endpoint=email)

    def subscribers(self) -> dict[str, bool]:
        """Each address, and whether its owner has confirmed it."""
        found = self._call("list_subscriptions_by_topic")["Subscriptions"]
        return {each["Endpoint"]: each["SubscriptionArn"].startswith("arn:") for each in found}

    def _call(self, operation: str, **request: str) -> Any:
        try:
            return getattr(self._sns, operation)(TopicArn=self._arn, **request)
        except (ClientError, BotoCoreError) as error:
            raise Unavailable(f"SNS failed: {error}") from error
