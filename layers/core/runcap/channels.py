"""An alert, and the webhook that it can be sent to."""

from html import escape
from typing import NamedTuple

import httpx


class Message(NamedTuple):
    """An alert, ready to send."""

    title: str  # runcap's own words, in ASCII
    text: str  # may quote a workflow
    link: str


def post_to_webhook(http: httpx.Client, url: str, message: Message) -> bool:
    """Post the message in the shape that Slack takes, and return whether it was taken."""
    # Slack reads <...> as a link or a mention, and with `mrkdwn` it also styles the text.
    text = f"{message.title}\n{escape(message.text, quote=False)}\n{message.link}"
    try:
        return http.post(
            url, json={"text": text, "mrkdwn": False, "unfurl_links": False}, timeout=5
        ).is_success
    except (httpx.HTTPError, httpx.InvalidURL):
        return False
