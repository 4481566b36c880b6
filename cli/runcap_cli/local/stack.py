"""All of runcap in one process: its folder, its HTTP server and its background work."""

import json
from contextlib import ExitStack
from pathlib import Path
from typing import NamedTuple, Self

from runcap.domain.config import Config
from runcap.domain.keys import AccessKey, Scope, hash_of, mint
from runcap.domain.secrets import Secrets
from runcap.domain.text import digest
from runcap.environment import Environment
from runcap.telemetry import logger
from runcap.usecases import configuration, metering
from runcap_cli.local import folder
from runcap_cli.local.routes import GATE_PREFIX, Routes
from runcap_cli.local.server import Server, listen
from runcap_cli.local.services import LocalServices
from runcap_cli.local.workers import Workers

FIRST_KEYS: tuple[Scope, ...] = ("machine", "operator", "gate")
CLOSING_SECONDS = 10  # for the last replies to be sent


class Address(NamedTuple):
    """Where to listen, and where others find that."""

    host: str = "127.0.0.1"
    port: int = 0
    url: str | None = None  # as n8n sees it


class LocalStack:
    """A context manager, which serves while it lasts."""

    def __init__(self, data: Path, n8n_url: str, secrets: Secrets, address: Address | None = None) -> None:
        self._data, self._n8n_url, self._secrets = data, n8n_url, secrets
        self._address = address or Address()

    def __enter__(self) -> Self:
        host, port, url = self._address
        Environment.read({"N8N_URL": self._n8n_url})  # before anything is made
        with ExitStack() as stack:
            database = stack.enter_context(folder.opened(self._data))
            listener = stack.enter_context(listen(host, port))
            self.own_url = _own_url(host, listener.getsockname()[1])
            self.url = url or self.own_url
            variables = {"N8N_URL": self._n8n_url, "API_URL": self.url, "GATE_URL": self.url + GATE_PREFIX}
            self.app = LocalServices(Environment.read(variables), database, self._secrets)
            keys = self._first_keys()
            self.machine_key, self.operator_key = keys["machine"], keys["operator"]
            self.gate_key = keys["gate"]
            self.gate_url = f"{self.app.env.gate_url}/{self.gate_key}"
            self._charge_calls_that_were_cut_off()
            self.routes = Routes(self.app)
            stack.enter_context(Workers(self.app))
            server = Server(self.routes.respond, listener, self.routes.executor_for)
            stack.callback(server.close, CLOSING_SECONDS)
            self._exit = stack.pop_all()
        return self

    def __exit__(self, *_: object) -> None:
        self._exit.close()

    def _first_keys(self) -> dict[str, str]:
        """Made at the first start alone, and kept so that every start can write them out."""
        app, database = self.app, self.app.database
        if database.note("first keys") is None:
            database.keep_note(
                "first keys", json.dumps({scope: mint(scope, app.random) for scope in FIRST_KEYS})
            )
        secrets: dict[str, str] = json.loads(database.note("first keys") or "")
        if database.note("first keys added") is None:
            for scope in FIRST_KEYS:
                app.settings.add_key(
                    AccessKey(hash=hash_of(secrets[scope]), name=scope, scope=scope, created_at=app.now())
                )
            database.keep_note("first keys added", "yes")
        database.sync()
        return secrets

    def _charge_calls_that_were_cut_off(self) -> None:
        """No call outlives the process, so a hold that is found at the start need not wait to expire."""
        runs = self.app.runs.get_many(self.app.runs.live_ids(), unreadable=lambda run_id: None)
        runs += self.app.runs.get_many(merged for run in runs for merged in run.absorbing)
        for run in (run for run in runs if run.tally.in_flight):
            logger().warning("Gate calls that were cut off are charged at their estimate", run=run.id)
            metering.charge_lost_calls(self.app, run, all_are_lost=True)

    def is_valid(self, key: str) -> bool:
        """False for a key that has been revoked."""
        return self.app.settings.key(hash_of(key)) is not None

    def apply(self, config: Config) -> list[str] | None:
        """Store the configuration, keeping what was set in the console, and return any warnings.

        None if it is the one that the last start applied, since something newer may have been stored.
        """
        version = digest(json.dumps(config.written(), sort_keys=True))
        if self.app.database.note("applied file") == version:
            return None
        applied = configuration.apply(self.app, config, revision=None, on_edit="keep", dry_run=False)
        self.app.database.keep_note("applied file", version)
        self.app.database.sync()
        kept = ", ".join(self.app.settings.config().edited)
        return applied.warnings + (
            [f"What was set in the console is kept over the file: {kept}."] if kept else []
        )


def _own_url(host: str, port: int) -> str:
    reachable = {"0.0.0.0": "127.0.0.1", "::": "::1"}.get(host, host)
    return f"http://[{reachable}]:{port}" if ":" in reachable else f"http://{reachable}:{port}"
