"""The wiring of `runcap local`."""

from functools import cached_property

import httpx

from runcap.domain.secrets import Secrets
from runcap.domain.units import MINUTE
from runcap.environment import Environment
from runcap.errors import Unavailable
from runcap.services import Services, TableName
from runcap.store.table import Table
from runcap.telemetry import logger
from runcap.usecases import ledger_changes
from runcap_cli.local.database import Database
from runcap_cli.local.sqlite_table import SqliteTable
from runcap_cli.local.timers import SqliteTimers


class LocalServices(Services):
    """Tables and timers in one SQLite file, and secrets from the shell."""

    longest_call = 30 * MINUTE

    def __init__(self, env: Environment, database: Database, secrets: Secrets) -> None:
        self.database, self._secrets = database, secrets
        self._timers = SqliteTimers(database)
        super().__init__(env)

    def table(self, name: TableName) -> Table:
        """One of the two tables."""
        return SqliteTable(self.database, name, self.sleep, ledger_changes.is_of_interest)

    def make_durable(self) -> None:
        """A failure is only logged: the gate's reply has been paid for, and its hold is safe."""
        try:
            self.database.sync()
        except Unavailable:
            logger().exception("A gate call's charge may not be on the disk")

    def read_secrets(self) -> Secrets:
        """Those that it was started with."""
        return self._secrets

    @property
    def timers(self) -> SqliteTimers:
        """The reconciler's timers."""
        return self._timers

    @property
    def topic(self) -> None:
        """There is no SNS."""

    @cached_property
    def transport(self) -> httpx.BaseTransport:
        """The connections that every outgoing HTTP request shares."""
        return _SyncingTransport(self.database, self.new_transport())


class _SyncingTransport(httpx.BaseTransport):
    """A hold, or the record that a launch is sent, is on the disk before its call leaves."""

    def __init__(self, database: Database, transport: httpx.BaseTransport) -> None:
        self._database, self._transport = database, transport

    def handle_request(self, request: httpx.Request) -> httpx.Response:
        if request.method != "GET":
            try:
                self._database.sync()
            except Unavailable as error:
                logger().exception("A call was not sent")
                raise httpx.ConnectError(str(error)) from error
        return self._transport.handle_request(request)
