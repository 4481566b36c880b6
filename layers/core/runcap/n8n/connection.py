"""Requests to n8n's public API: its key, how long each may take, its `Retry-After`, and its clock."""

import json
from base64 import urlsafe_b64decode
from collections.abc import Callable, Mapping
from contextlib import suppress
from email.utils import parsedate_to_datetime
from typing import NamedTuple

import httpx

from runcap.domain.units import MINUTE, SECOND
from runcap.errors import N8nUnknown, N8nUnreachable

MAX_RETRY_AFTER = 5 * MINUTE
# The Date header has whole seconds, and can be another second old.
DATE_PRECISION = 2 * SECOND


class Access(NamedTuple):
    """What gets a request through to n8n."""

    api_key: str
    headers: Mapping[str, str] = {}  # for an access proxy in front of it


class Connection:
    """One function's way to n8n. It remembers what n8n's replies have said of n8n itself."""

    def __init__(
        self,
        http: httpx.Client,
        url: str,
        access: Callable[[], Access],
        now: Callable[[], int],
        sleep: Callable[[int], None],
        on_refusal: Callable[[], None] = lambda: None,
    ) -> None:
        self._http, self._url, self._access = http, url, access
        self.now, self._sleep, self._on_refusal = now, sleep, on_refusal
        self.busy_until = 0  # by n8n's last Retry-After
        self.clock_offset = 0  # add it to a time of n8n's to get ours

    def call(
        self, method: str, path: str, query: Mapping[str, str], timeout: int, body: object = None
    ) -> httpx.Response:
        """One call to the API. If n8n asks for a wait that fits in `timeout`, it is waited out."""
        deadline = self.now() + timeout
        for _ in range(3):
            self._wait_until_wanted(deadline)
            reply = self._send(method, path, query, deadline - self.now(), body)
            if not self._asks_for_a_wait(reply):
                break
        if reply.status_code in (401, 403):
            self._on_refusal()
        return reply

    def post_to_webhook(
        self, path: str, body: bytes, headers: Mapping[str, str], timeout: int
    ) -> httpx.Response:
        """Call a workflow's webhook. httpx's errors are the caller's to read."""
        sent = httpx.Headers(self._access().headers)
        sent.update(headers)
        return self._http.post(
            f"{self._url}/webhook/{path}", content=body, headers=sent, timeout=timeout / SECOND
        )

    def key_expires_at(self) -> int | None:
        """When n8n's API key expires. It is a JWT, whose claims anyone who has it can read."""
        with suppress(IndexError, KeyError, TypeError, ValueError, OverflowError, N8nUnknown):
            claims = json.loads(urlsafe_b64decode(self._access().api_key.split(".")[1] + "=="))
            return int(claims["exp"]) * SECOND
        return None

    def _wait_until_wanted(self, deadline: int) -> None:
        if self.busy_until >= deadline > self.now():
            raise N8nUnreachable(
                "n8n is limiting the rate of calls to its API, and has asked runcap to wait."
            )
        if deadline > self.busy_until > self.now():
            self._sleep(self.busy_until - self.now())

    def _send(
        self, method: str, path: str, query: Mapping[str, str], timeout: int, body: object
    ) -> httpx.Response:
        access, sent_at = self._access(), self.now()
        if not access.api_key:
            raise N8nUnknown("runcap has no API key for n8n. Store one with `runcap setup`.")
        try:
            if timeout <= 0:
                raise httpx.ReadTimeout("no time left")
            reply = self._http.request(
                method,
                f"{self._url}/api/v1{path}",
                params=query or None,
                json=body,
                headers={**access.headers, "X-N8N-API-KEY": access.api_key},
                timeout=timeout / SECOND,
            )
        except httpx.TimeoutException:
            raise N8nUnreachable("n8n did not answer in time. Check n8n's health and load.") from None
        except httpx.HTTPError as error:
            raise N8nUnreachable(
                f"n8n cannot be reached ({type(error).__name__}). Check that it is up, and open to runcap."
            ) from None
        self._read_clock(reply, sent_at)
        return reply

    def _read_clock(self, reply: httpx.Response, sent_at: int) -> None:
        """Of the offsets that fit the reply, the one is taken that cannot make a deadline early."""
        stamped_at = _http_date(reply.headers.get("date", ""))
        if stamped_at is not None and reply.is_success:
            could_agree = sent_at - DATE_PRECISION <= stamped_at <= self.now() + SECOND
            self.clock_offset = 0 if could_agree else self.now() - stamped_at

    def _asks_for_a_wait(self, reply: httpx.Response) -> bool:
        asked = reply.headers.get("retry-after", "").strip() if reply.status_code in (429, 503) else ""
        until = self.now() + int(asked[:9]) * SECOND if asked.isdecimal() else _http_date(asked)
        if until is None:
            return False
        self.busy_until = min(until, self.now() + MAX_RETRY_AFTER)
        return True


def _http_date(text: str) -> int | None:
    try:
        return round(parsedate_to_datetime(text).timestamp() * SECOND)
    except ValueError:
        return None
