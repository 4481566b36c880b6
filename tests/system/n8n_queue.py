"""A real n8n in queue mode, on loopback: Postgres, Redis, main, a worker and a webhook processor."""

import os
import shutil
import signal
import tempfile
from pathlib import Path

from tests.contract import CONCURRENCY
from tests.support.local import eventually
from tests.system import tools
from tests.system.cache import CACHE, free_port
from tests.system.n8n import RealN8n

NOBODY = 65534
IS_ROOT = os.geteuid() == 0
# Postgres refuses to run as root.
AS_POSTGRES = {"user": NOBODY, "group": NOBODY, "extra_groups": []} if IS_ROOT else {}


def _programs():
    cache = CACHE
    if IS_ROOT:  # whose home no other user may enter
        cache = Path(tempfile.gettempdir()) / "runcap-cache"
        cache.mkdir(exist_ok=True)
        cache.chmod(0o755)
        assert cache.lstat().st_uid == 0, f"{cache} belongs to another user"
    packages = "postgresql", "redis-server"
    return tools.installed("queue", lambda prefix: tools.from_conda_forge(prefix, *packages), cache) / "bin"


class QueueN8n(RealN8n):
    def __init__(self, state, **env):
        self._postgres_port, self._redis_port, self._webhook_port = free_port(), free_port(), free_port()
        self.processor_url = f"http://127.0.0.1:{self._webhook_port}"
        settings = {
            "EXECUTIONS_MODE": "queue",
            "DB_TYPE": "postgresdb",
            "DB_POSTGRESDB_HOST": "127.0.0.1",
            "DB_POSTGRESDB_PORT": str(self._postgres_port),
            "DB_POSTGRESDB_USER": "n8n",
            "DB_POSTGRESDB_DATABASE": "postgres",
            "QUEUE_BULL_REDIS_HOST": "127.0.0.1",
            "QUEUE_BULL_REDIS_PORT": str(self._redis_port),
            # A dead worker is then noticed in a third of the usual time.
            "QUEUE_WORKER_LOCK_DURATION": "20000",
            "QUEUE_WORKER_LOCK_RENEW_TIME": "3000",
            "QUEUE_WORKER_STALLED_INTERVAL": "5000",
            "N8N_ENCRYPTION_KEY": "the same in every process",
            "N8N_WORKER_SERVER_ADDRESS": "127.0.0.1",
        }
        super().__init__(state, **settings | env)
        self._database = Path(tempfile.mkdtemp(prefix="runcap-postgres-"))

    def __enter__(self):
        try:
            self._start_databases(_programs())
            super().__enter__()
            self._run_n8n("webhook", "webhook", N8N_PORT=str(self._webhook_port))
            self.start_worker()
            self._wait_for("webhook", "Webhook listener waiting")
        except BaseException:
            self.__exit__()
            raise
        return self

    def __exit__(self, *_):
        if postgres := self._processes.pop("postgres", None):
            postgres.send_signal(signal.SIGQUIT)  # its children have sessions of their own
            postgres.wait()
        super().__exit__()
        shutil.rmtree(self._database, ignore_errors=True)

    def _start_databases(self, programs):
        if IS_ROOT:
            os.chown(self._database, NOBODY, NOBODY)
        options = {"cwd": self._database, **AS_POSTGRES}
        tools.run(
            programs / "initdb",
            "-D",
            ".",
            "-U",
            "n8n",
            "-A",
            "trust",
            "-E",
            "UTF8",
            "--no-locale",
            "--no-sync",
            **options,
        )
        listening = "-h", "127.0.0.1", "-p", str(self._postgres_port), "-k", ""
        self._run("postgres", [programs / "postgres", "-D", ".", "-F", *listening], **options)
        listening = "--bind", "127.0.0.1", "--port", str(self._redis_port)
        self._run("redis", [programs / "redis-server", *listening, "--save", ""])
        self._wait_for("postgres", "ready to accept connections")
        self._wait_for("redis", "Ready to accept connections")

    def _wait_for(self, name, words):
        eventually(lambda: words in self._log_of(name), seconds=180, pause=0.3)

    def start_worker(self):
        self._run_n8n("worker", "worker", "--concurrency", str(CONCURRENCY))
        self._wait_for("worker", "is now ready")

    def restart_main(self, meanwhile=lambda: None):
        """Which also runs n8n's queue recovery."""
        self.kill()
        self.start(meanwhile)
