"""Calls to the stand-in's API without httpx, whose parsing would be a large part of a seed's time."""

import json
from urllib.parse import urlencode

from runcap_cli.local.server import Request


class QuickHttp:
    """As much of `httpx.Client` as n8n's adapter uses. Webhooks still go through the real one."""

    def __init__(self, rig, client):
        self._rig, self.post = rig, client.post

    def request(self, method, url, params, json, headers, timeout):
        assert json is None, "only the CLI changes anything in n8n"
        path, named = (
            url.removeprefix("http://n8n.test"),
            {name.lower(): value for name, value in headers.items()},
        )
        return _Reply(
            self._rig.send("n8n.test", Request(method, path, urlencode(params or {}), named, b""), timeout)
        )


class _Reply:
    def __init__(self, response):
        self.status_code, self.headers, self.text = (
            response.status,
            dict(response.headers),
            response.body.decode(),
        )
        self.is_success, self.is_redirect = response.status // 100 == 2, response.status // 100 == 3

    def json(self):
        return json.loads(self.text)
