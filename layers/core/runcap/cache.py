"""What one warm function remembers between requests, and for how long."""

from collections import OrderedDict
from collections.abc import Callable, Iterable
from typing import TYPE_CHECKING, Any, Generic, TypeVar, cast

from runcap.domain.config import Config
from runcap.domain.controls import Controls
from runcap.domain.executions import (
    Ancestor,
    ExecutionLink,
    ExecutionSnapshot,
    LingeringNode,
    Origin,
)
from runcap.domain.holds import Precedent
from runcap.domain.keys import AccessKey
from runcap.domain.outline import WorkflowLabels, WorkflowOutline
from runcap.domain.run import Run
from runcap.domain.units import DAY, HOUR, MINUTE, SECOND
from runcap.errors import N8nUnreachable
from runcap.store.settings import StoredConfig
from runcap.telemetry import logger

if TYPE_CHECKING:
    from runcap.domain.secrets import Secrets
    from runcap.domain.spend import History

T = TypeVar("T")
MAX_ENTRIES = 20_000


class ExpiringMap(Generic[T]):
    """Values that last for `lifetime`. When it is full, the oldest entry makes room."""

    def __init__(self, now: Callable[[], int], lifetime: int, size: int = MAX_ENTRIES) -> None:
        self._now, self._lifetime, self._size = now, lifetime, size
        self._entries: OrderedDict[object, tuple[int, T]] = OrderedDict()

    def get(self, key: object = None, *, stale: bool = False) -> T | None:
        """The value, or None once it has expired. With `stale`, whatever its age."""
        until, value = self._entries.get(key, (0, None))
        return value if stale or self._now() < until else None

    def put(self, value: T, key: object = None) -> T:
        """Remember the value, and return it."""
        self.drop(key)
        self._entries[key] = self._now() + self._lifetime, value
        if len(self._entries) > self._size:
            self._entries.popitem(last=False)
        return value

    def shorten(self, lifetime: int, key: object = None) -> None:
        """Have the value expire within `lifetime`."""
        entry = self._entries.get(key)
        if entry:
            self._entries[key] = min(entry[0], self._now() + lifetime), entry[1]

    def drop(self, key: object = None) -> None:
        """Forget the value."""
        self._entries.pop(key, None)


class WarmCache:
    """Everything that is remembered. A cold function behaves the same, with more reads."""

    def __init__(
        self,
        now: Callable[[], int],
        read_controls: Callable[[], Controls],
        read_config: Callable[[], StoredConfig],
        read_secrets: Callable[[], "Secrets"],
    ) -> None:
        self._read_controls, self._read_config, self._read_secrets = read_controls, read_config, read_secrets
        self._now = now
        self._controls = ExpiringMap[Controls](now, 2 * SECOND)
        self._config: StoredConfig | None = None
        self._secrets = ExpiringMap["Secrets"](now, 5 * MINUTE)
        self._keys = ExpiringMap[AccessKey](now, 25 * SECOND)
        self._runs = ExpiringMap[tuple[ExecutionLink, Run]](now, 30 * SECOND, size=200)
        self._origins = ExpiringMap[Origin](now, DAY)
        self._unwatched = ExpiringMap[list[Ancestor]](now, DAY)
        self._children = ExpiringMap[str](now, 10 * MINUTE)
        self._refusals = ExpiringMap[str](now, DAY)
        self._n8n_is_silent = ExpiringMap[bool](now, 30 * SECOND)
        self._lingering_nodes = ExpiringMap[list[LingeringNode]](now, DAY, size=1000)
        self._outlines = ExpiringMap[WorkflowOutline](now, DAY, size=1000)
        self._answers = ExpiringMap[tuple[int, Any]](now, MINUTE, size=1000)
        self._evidence = ExpiringMap[int](now, DAY)
        self._histories = ExpiringMap["History"](now, MINUTE, size=1000)
        self._precedents = ExpiringMap[Precedent](now, 10 * MINUTE)
        self._labels = ExpiringMap[WorkflowLabels](now, MINUTE, size=5000)
        self._counters = ExpiringMap[int](now, 2 * SECOND)
        self._asked = ExpiringMap[bool](now, 10 * SECOND)
        self._writes = ExpiringMap[bool](now, HOUR)
        self.backlog_is_listed = False  # of the runs from before there were lists

    def controls(self) -> Controls:
        """The pauses and spent budgets, as they stood within the last two seconds."""
        return self._controls.get() or self._controls.put(self._read_controls())

    def last_controls(self) -> Controls:
        """The controls as they were last read, for when the database is down."""
        return self._controls.get(stale=True) or Controls()

    def forget_controls(self) -> None:
        """Have the next reading show a change that this function has just made."""
        self._controls.shorten(0)

    def config(self, controls: Controls | None = None) -> Config:
        """The configuration. It is read again only when the controls announce a newer one."""
        announced = (controls or self.controls()).config_revision
        if self._config is None or self._config.revision < announced:
            self._config = self._read_config()
        return self._config.config

    def last_config(self) -> Config | None:
        """The configuration as it was last read, for when the database is down."""
        return self._config.config if self._config else None

    def secrets(self) -> "Secrets":
        """The stack's secrets. The last ones go on serving while they cannot be read."""
        try:
            return self._secrets.get() or self._secrets.put(self._read_secrets())
        except Exception as error:
            logger().exception("The secret cannot be read")
            last = self._secrets.get(stale=True)
            if last is None:
                raise N8nUnreachable("runcap cannot read its secret. See the function's log.") from error
            return self._secrets.put(last)

    def doubt_secrets(self) -> None:
        """Read the secrets again soon, since a key from them has been refused."""
        self._secrets.shorten(10 * SECOND)

    def key(self, key_hash: str, *, stale: bool = False) -> AccessKey | None:
        """A key that was checked lately."""
        return self._keys.get(key_hash, stale=stale)

    def remember_key(self, key: AccessKey) -> None:
        """Spare the next few requests the reading of this key."""
        self._keys.put(key, key.hash)

    def forget_key(self, key_hash: str) -> None:
        """Drop a key that has been revoked."""
        self._keys.drop(key_hash)

    def run_of(self, execution_id: str, *, stale: bool = False) -> tuple[ExecutionLink, Run] | None:
        """The run of an execution that called lately, as it stood then."""
        return self._runs.get(execution_id, stale=stale)

    def remember_run(self, link: ExecutionLink, run: Run) -> None:
        """Keep the run for its execution's next call, unless the execution has moved to another run."""
        if link.run == run.id:
            self._runs.put((link, run), link.id)
        else:
            self.forget_run(link.id)

    def forget_run(self, execution_id: str) -> None:
        """Have the execution's next call read its run afresh."""
        self._runs.drop(execution_id)

    def refusal(self, execution_id: str) -> str | None:
        """Why this function has refused the execution's run, for when the database is down."""
        return self._refusals.get(execution_id)

    def remember_refusal(self, execution_ids: Iterable[str], text: str) -> None:
        """Go on refusing these executions, should the database fail."""
        for execution_id in execution_ids:
            self._refusals.put(text, execution_id)

    def n8n_is_silent(self) -> bool:
        """Whether this function has just waited for n8n in vain."""
        return bool(self._n8n_is_silent.get())

    def remember_n8n_is_silent(self) -> None:
        """Spare the next few calls the same wait."""
        self._n8n_is_silent.put(True)

    def lingering_nodes(
        self, snapshot: ExecutionSnapshot, fetch: Callable[[], list[LingeringNode]]
    ) -> list[LingeringNode]:
        """The nodes that can outlast a cancel. They are fetched once for each version of a workflow."""
        if snapshot.version is None or snapshot.runs_drafts:  # a test run can have unsaved changes
            return fetch()
        key = snapshot.workflow, snapshot.version
        known = self._lingering_nodes.get(key)
        return self._lingering_nodes.put(fetch(), key) if known is None else known

    def outline_that_ran(
        self, snapshot: ExecutionSnapshot, fetch: Callable[[], WorkflowOutline | None]
    ) -> WorkflowOutline | None:
        """An execution's workflow. It too is fetched once for each version."""
        if snapshot.version is None or snapshot.runs_drafts:
            return fetch()
        key = snapshot.workflow, snapshot.version
        outline = self._outlines.get(key) or fetch()
        return self._outlines.put(outline, key) if outline else None

    def answer_since(self, question: object, since: int, ask: Callable[[], T]) -> T:
        """n8n's answer to a question that was put after `since`, so that runs ending together share one."""
        asked_at, answer = self._answers.get(question) or (None, None)
        if asked_at is None or asked_at <= since:
            asked_at = self._now()
            _, answer = self._answers.put((asked_at, ask()), question)
        return cast(T, answer)

    def evidence(self, subjects: Iterable[str]) -> dict[str, int]:
        """When these subjects were proven, as far as this function has read. A proof only ever gets later."""
        return {each: proven_at for each in subjects if (proven_at := self._evidence.get(each))}

    def remember_evidence(self, proven_at: dict[str, int]) -> dict[str, int]:
        """Spare the next runs the reading of it."""
        return {subject: self._evidence.put(at, subject) for subject, at in proven_at.items()}

    def history(self, workflow: str, fetch: Callable[[], "History"]) -> "History":
        """A workflow's history, as it stood within the last minute."""
        return self._histories.get(workflow) or self._histories.put(fetch(), workflow)

    def precedent(self, likeness: str) -> Precedent | None:
        """The dearest such call that this function has lately heard of."""
        return self._precedents.get(likeness)

    def remember_precedent(self, likeness: str, precedent: Precedent) -> Precedent:
        """Spare the next such calls a read, and the cheaper ones a write."""
        return self._precedents.put(precedent, likeness)

    def workflow_labels(self, workflow: str, *, stale: bool = False) -> WorkflowLabels | None:
        """A workflow's client and node names, as they stood within the last minute."""
        return self._labels.get(workflow, stale=stale)

    def remember_workflow_labels(self, workflow: str, labels: WorkflowLabels) -> WorkflowLabels:
        """Spare n8n the question at each run and each call."""
        return self._labels.put(labels, workflow)

    def may_ask_again(self, question: str) -> bool:
        """True once in ten seconds, so that a slow n8n does not delay every call."""
        if self._asked.get(question):
            return False
        return self._asked.put(True, question)

    def counter_spent(self, name: str, fetch: Callable[[], int]) -> int:
        """What an end user had spent, within the last two seconds."""
        known = self._counters.get(name)
        return self._counters.put(fetch(), name) if known is None else known

    def origin(self, snapshot: ExecutionSnapshot, fetch: Callable[[], Origin | None]) -> Origin | None:
        """Where an execution came from. Its data can be megabytes, so that is fetched once."""
        origin = self._origins.get(snapshot.fingerprint) or fetch()
        if origin and snapshot.started_at:  # until then, its fingerprint could be another's
            self._origins.put(origin, snapshot.fingerprint)
        return origin

    def unwatched_lineage(self, snapshot: ExecutionSnapshot) -> list[Ancestor] | None:
        """An execution and its ancestors, if they were traced before and none was runcap's concern."""
        return self._unwatched.get(snapshot.fingerprint)

    def remember_unwatched(self, snapshot: ExecutionSnapshot, lineage: list[Ancestor]) -> None:
        """Spare n8n the tracing of someone else's sub-workflow at every sweep."""
        self._unwatched.put(lineage, snapshot.fingerprint)

    def run_of_child(self, listed: ExecutionSnapshot) -> str | None:
        """The run that a sub-workflow is linked to, which never changes."""
        return self._children.get(listed.fingerprint)

    def remember_child(self, listed: ExecutionSnapshot, run_id: str) -> None:
        """Spare the stop of each other family the reading of this link."""
        if listed.started_at:  # until then, its fingerprint could be another's
            self._children.put(run_id, listed.fingerprint)

    def write_once(self, name: object, write: Callable[[], object]) -> None:
        """Make a small write that is safe to repeat, unless this function has made it within the hour."""
        if not self._writes.get(name):
            write()
            self._writes.put(True, name)
