"""Where alerts go. Each sender returns whether the message was taken."""

from html import escape
from typing import Any, NamedTuple

import httpx
from botocore.exceptions import BotoCoreError, ClientError

from runcap.errors import Unavailable


class Message(NamedTuple):
    """An alert, ready to send."""

    title: str  # runcap's own words, in ASCII
    text: str  # may quote a workflow
    link: str


class Topic:
    """The SNS topic, which alarms use too."""

    def __init__(self, sns: Any, arn: str) -> None:
        self._sns, self._arn = sns, arn

    def send(self, message: Message) -> bool:
        """Publish the message."""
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


def post_to_webhook(http: httpx.Client, url: str, message: Message) -> bool:
    """Post the message in the shape that Slack takes."""
    # Slack reads <...> as a link or a mention, and with `mrkdwn` it also styles the text.
    text = f"{message.title}\n{escape(message.text, quote=False)}\n{message.link}"
    try:
        return http.post(
            url, json={"text": text, "mrkdwn": False, "unfurl_links": False}, timeout=5
        ).is_success
    except (httpx.HTTPError, httpx.InvalidURL):
        return False
