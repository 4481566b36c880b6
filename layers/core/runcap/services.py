"""The wiring. Each adapter is built, and imported, when it is first needed."""

import socket
import sys
import time
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable
from functools import cached_property
from random import Random, SystemRandom
from typing import TYPE_CHECKING, Literal, Protocol, TypeVar

from runcap.cache import WarmCache
from runcap.domain.timing import Timer
from runcap.domain.units import SECOND
from runcap.environment import Environment
from runcap.store.holds import Holds
from runcap.store.ledger import Ledger
from runcap.store.links import Links
from runcap.store.runs import Runs
from runcap.store.settings import Settings
from runcap.store.status import StackStatus
from runcap.store.table import Table
from runcap.store.trail import Trail

if TYPE_CHECKING:
    import httpx

    from runcap.aws.topic import Topic
    from runcap.domain.secrets import Secrets
    from runcap.n8n.client import N8n
    from runcap.providers.upstream import Upstream
    from runcap.store.corrections import Corrections
    from runcap.store.counters import Counters
    from runcap.store.gate_slots import GateSlots
    from runcap.store.jobs import Jobs
    from runcap.store.launch_queue import LaunchQueue
    from runcap.store.outbox import Outbox
    from runcap.store.precedents import Precedents
    from runcap.store.probes import Probes
    from runcap.store.protection import ProtectionRecords
    from runcap.store.rollups import Rollups
    from runcap.store.run_lists import RunLists
    from runcap.store.run_sums import RunSums

T = TypeVar("T")
WORKERS = 16
TableName = Literal["ledger", "settings"]

# A NAT gateway drops a connection that is silent for 350 s, and a model can think for longer.
if sys.platform == "darwin":
    _IDLE = socket.TCP_KEEPALIVE
else:
    _IDLE = socket.TCP_KEEPIDLE
_KEEP_ALIVE = [(socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1), (socket.IPPROTO_TCP, _IDLE, 60)]


class Timers(Protocol):
    """Has the reconciler look at a run at a chosen moment."""

    def set(self, run_id: str, timer: Timer, now: int) -> None:
        """Set one timer."""


class Services(ABC):
    """What use cases work with. AWS and `runcap local` each give it tables, timers and secrets.

    Tests and the simulator also replace the clock, chance, threads and network.
    """

    random: Random = SystemRandom()
    longest_call: int  # to a provider, through the gate

    def __init__(self, env: Environment) -> None:
        self.env = env
        self.cache = WarmCache(
            self.now,
            read_controls=lambda: self.status.controls(),
            read_config=lambda: self.settings.config(),
            read_secrets=self.read_secrets,
        )

    def now(self) -> int:
        """Milliseconds since 1970."""
        return time.time_ns() // 1_000_000

    def sleep(self, span: int) -> None:
        """Wait for `span` milliseconds."""
        time.sleep(max(0, span) / SECOND)

    def in_parallel(self, jobs: Iterable[Callable[[], T]], workers: int = WORKERS) -> list[T]:
        """Run the jobs side by side, and return their results in order."""
        from concurrent.futures import ThreadPoolExecutor
        from contextvars import copy_context

        with ThreadPoolExecutor(workers) as pool:
            futures = [pool.submit(copy_context().run, job) for job in jobs]
            return [future.result() for future in futures]

    def make_durable(self) -> None:  # noqa: B027 (DynamoDB's writes are so already)
        """Wait until what has been written would outlast a power cut."""

    @abstractmethod
    def table(self, name: TableName) -> Table:
        """One of the two tables."""

    @abstractmethod
    def read_secrets(self) -> "Secrets":
        """The secrets as they stand. Use cases take them from `cache`."""

    @property
    @abstractmethod
    def timers(self) -> Timers:
        """What brings the reconciler to a run."""

    @property
    @abstractmethod
    def topic(self) -> "Topic | None":
        """The SNS topic for alerts, where there is one."""

    @cached_property
    def transport(self) -> "httpx.BaseTransport":
        """The connections that every outgoing HTTP request shares."""
        return self.new_transport()

    def new_transport(self) -> "httpx.BaseTransport":
        """A pool of connections."""
        import httpx

        limits = httpx.Limits(max_connections=None, keepalive_expiry=4)
        return httpx.HTTPTransport(limits=limits, socket_options=_KEEP_ALIVE)

    @cached_property
    def _ledger_table(self) -> Table:
        return self.table("ledger")

    @cached_property
    def settings(self) -> Settings:
        """The configuration, keys and sessions."""
        return Settings(self.table("settings"))

    @cached_property
    def runs(self) -> Runs:
        """Runs."""
        return Runs(self._ledger_table, self.trail)

    @cached_property
    def trail(self) -> Trail:
        """Each run's audit trail."""
        return Trail(self._ledger_table)

    @cached_property
    def counters(self) -> "Counters":
        """The caps that the gate calls of many runs share."""
        from runcap.store.counters import Counters

        return Counters(self._ledger_table)

    @cached_property
    def holds(self) -> Holds:
        """Each run's gate calls in flight."""
        return Holds(self._ledger_table)

    @cached_property
    def precedents(self) -> "Precedents":
        """The dearest gate call of each kind."""
        from runcap.store.precedents import Precedents

        return Precedents(self._ledger_table)

    @cached_property
    def gate_slots(self) -> "GateSlots":
        """The gate's calls in flight, in a small AWS account."""
        from runcap.store.gate_slots import GateSlots

        return GateSlots(self._ledger_table)

    @cached_property
    def probes(self) -> "Probes":
        """What `runcap doctor` sends through the queue and the stream."""
        from runcap.store.probes import Probes

        return Probes(self._ledger_table)

    @cached_property
    def jobs(self) -> "Jobs":
        """Work that providers go on with after their reply."""
        from runcap.store.jobs import Jobs

        return Jobs(self._ledger_table)

    @cached_property
    def ledger(self) -> Ledger:
        """Steps and tallies."""
        return Ledger(self._ledger_table)

    @cached_property
    def links(self) -> Links:
        """Which run each execution belongs to."""
        return Links(self._ledger_table)

    @cached_property
    def status(self) -> StackStatus:
        """The controls, the last sweep, and each key's last use."""
        return StackStatus(self._ledger_table)

    @cached_property
    def launch_queue(self) -> "LaunchQueue":
        """Launched runs that wait their turn."""
        from runcap.store.launch_queue import LaunchQueue

        return LaunchQueue(self._ledger_table)

    @cached_property
    def rollups(self) -> "Rollups":
        """Spend by day, and each workflow's history."""
        from runcap.store.rollups import Rollups

        return Rollups(self._ledger_table)

    @cached_property
    def protection(self) -> "ProtectionRecords":
        """The evidence that nodes reach runcap, and how each workflow last stood."""
        from runcap.store.protection import ProtectionRecords

        return ProtectionRecords(self._ledger_table)

    @cached_property
    def run_sums(self) -> "RunSums":
        """Long runs' steps, added up."""
        from runcap.store.run_sums import RunSums

        return RunSums(self._ledger_table)

    @cached_property
    def run_lists(self) -> "RunLists":
        """Runs by cost, by client, and by when they ended."""
        from runcap.store.run_lists import RunLists

        return RunLists(self._ledger_table)

    @cached_property
    def corrections(self) -> "Corrections":
        """Changes to steps that have been counted."""
        from runcap.store.corrections import Corrections

        return Corrections(self._ledger_table)

    @cached_property
    def outbox(self) -> "Outbox":
        """Alerts that wait to be delivered."""
        from runcap.store.outbox import Outbox

        return Outbox(self._ledger_table)

    @cached_property
    def http(self) -> "httpx.Client":
        """The client for n8n and the alert webhook."""
        import httpx

        return httpx.Client(transport=self.transport, trust_env=False)

    @cached_property
    def n8n(self) -> "N8n":
        """n8n's public API and webhooks."""
        from runcap.n8n.client import N8n
        from runcap.n8n.connection import Access, Connection

        def access() -> Access:
            secrets = self.cache.secrets()
            return Access(secrets.n8n_api_key, secrets.n8n_headers)

        return N8n(
            Connection(self.http, self.env.n8n_url, access, self.now, self.sleep, self.cache.doubt_secrets)
        )

    @cached_property
    def upstream(self) -> "Upstream":
        """Model providers, for the gate."""
        from runcap.providers.upstream import Upstream

        return Upstream(self.transport, self.now, self.longest_call)
