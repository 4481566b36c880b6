"""ministack, an AWS emulator that runs Lambda code and can enforce IAM, on loopback."""

import os
import signal
import subprocess
import tempfile
from pathlib import Path

import botocore.session
import httpx

from tests.support.aws import OFFLINE, REGION
from tests.support.local import eventually
from tests.system import tools
from tests.system.cache import free_port


class Ministack:
    """A context manager. With `auth` it enforces IAM, and the key in `env` is the account's root."""

    def __init__(self, *, auth=False):
        self._auth, self._port = auth, free_port()
        self.url = f"http://127.0.0.1:{self._port}"
        self.env = OFFLINE | {"AWS_ENDPOINT_URL": self.url}  # for any SDK or tool that is to use it

    def __enter__(self):
        python = tools.ministack_python()
        self._state = tempfile.TemporaryDirectory(prefix="ministack-")
        self.log = Path(self._state.name, "ministack.log")
        with self.log.open("wb") as log:
            self._process = subprocess.Popen(
                [python, "-m", "ministack"],
                cwd=self._state.name,
                env=self._settings(python),
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                start_new_session=True,
            )
        self.pid = self._process.pid
        try:
            eventually(self._is_ready, seconds=60)
        except BaseException:
            self.__exit__()
            raise
        return self

    def __exit__(self, *_):
        # Its functions are subprocesses, in the group that it leads.
        if self._process.poll() is None:
            os.killpg(self.pid, signal.SIGKILL)
        self._process.wait()
        self._state.cleanup()

    def _settings(self, python):
        return self.env | {
            "PATH": str(python.parent),
            "HOME": self._state.name,
            "TMPDIR": self._state.name,
            "S3_DATA_DIR": self._state.name,
            "AUTH": str(self._auth).lower(),
            "BIND_HOST": "127.0.0.1",
            "GATEWAY_PORT": str(self._port),
            "LOG_LEVEL": "WARNING",
            "IOT_MTLS_ENABLED": "0",
            "SFTP_ENABLED": "0",
            # Given a Docker socket, it would remove containers there as it starts.
            "DOCKER_HOST": f"unix://{self._state.name}/no-docker.sock",
        }

    def _is_ready(self):
        assert self._process.poll() is None, self.log.read_text()[-3000:]
        try:
            return httpx.get(f"{self.url}/_ministack/health", trust_env=False).is_success
        except httpx.TransportError:
            return False

    def client(self, service, **options):
        """A botocore client. `options` can replace the keys."""
        keys = {"aws_access_key_id": "test", "aws_secret_access_key": "test"}
        return botocore.session.get_session().create_client(
            service, region_name=REGION, endpoint_url=self.url, **keys | options
        )
