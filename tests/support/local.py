"""The local stack in real time, over HTTP."""

import time
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import NamedTuple

import httpx

from runcap.domain.secrets import Secrets
from runcap_cli.config_file import parse_config
from runcap_cli.local.server import Server
from runcap_cli.local.stack import LocalStack
from runcap_cli.standin.api import API_KEY, Api
from runcap_cli.standin.engine import Engine


def client(url, key):
    return httpx.Client(base_url=url, headers={"Authorization": f"Bearer {key}"}, trust_env=False, timeout=30)


def eventually(check, seconds=20, pause=0.05):
    """The first true value of `check()`."""
    give_up = time.monotonic() + seconds
    while not (value := check()):
        assert time.monotonic() < give_up, f"still {value!r} after {seconds} s"
        time.sleep(pause)
    return value


class Local(NamedTuple):
    stack: LocalStack
    engine: Engine
    n8n: Api
    machine: httpx.Client
    operator: httpx.Client  # under /api/v1


@contextmanager
def with_stand_in(config, engine=None, **secrets):
    engine = engine or Engine()
    api = Api(engine)
    with (
        Server(api) as n8n,
        TemporaryDirectory() as data,
        LocalStack(Path(data), n8n.url, Secrets(n8n_api_key=API_KEY, **secrets)) as stack,
        client(stack.url, stack.machine_key) as engine.runcap,
        client(f"{stack.url}/api/v1", stack.operator_key) as operator,
    ):
        try:
            stack.apply(parse_config(config.encode()))
            yield Local(stack, engine, api, engine.runcap, operator)
        finally:
            engine.kill()
