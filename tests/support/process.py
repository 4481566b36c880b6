"""`runcap local` as a process of its own."""

import os
import subprocess
import sys
from contextlib import ExitStack
from pathlib import Path

from runcap_cli.standin.api import API_KEY
from tests.support.local import client, eventually

RUNCAP = Path(sys.executable).with_name("runcap")


class LocalProcess(ExitStack):
    """A context manager. It runs in `folder`, and can be started again."""

    def __init__(self, folder, n8n_url, command=RUNCAP, **variables):
        super().__init__()
        self.folder, self.port, self._command = Path(folder), 0, command
        self._env = os.environ | {"N8N_URL": n8n_url, "N8N_API_KEY": API_KEY} | variables

    def spawn(self, *options, **popen):
        (self.folder / "ready.env").unlink(missing_ok=True)
        command = [self._command, "local", "--port", str(self.port), "--env-file", "ready.env", *options]
        with (self.folder / "output").open("w") as output:
            popen = {"stdout": output, "stderr": subprocess.STDOUT, **popen}
            process = subprocess.Popen(command, env=self._env, cwd=self.folder, **popen)
        self.callback(lambda: process.kill() or process.wait())
        return process

    def start(self, *options, **popen):
        """Returns once it serves. Its port stays the same from then on."""
        self.process, ready = self.spawn(*options, **popen), self.folder / "ready.env"
        eventually(lambda: ready.exists() or self.process.poll() is not None, seconds=120, pause=0.02)
        assert ready.exists(), self.output
        self.variables = dict(line.split("=", 1) for line in ready.read_text().splitlines())
        if not self.port:
            self.url = self.variables["RUNCAP_URL"]
            self.port = int(self.url.rpartition(":")[2])
            self.machine = self.enter_context(client(self.url, self.variables["RUNCAP_MACHINE_KEY"]))
            self.operator = self.enter_context(
                client(f"{self.url}/api/v1", self.variables["RUNCAP_OPERATOR_KEY"])
            )
            self.gate = self.enter_context(client(self.variables["RUNCAP_GATE_URL"], "provider-key"))
        return self

    def refusal(self, *options, **popen):
        """The exit code and words of a start that must fail."""
        process = self.spawn(*options, stdout=subprocess.PIPE, text=True, **popen)
        words = process.communicate(timeout=60)[0]
        return process.returncode, " ".join(words.split())

    def stop(self):
        self.process.terminate()
        assert self.process.wait(60) == 0, self.output

    def kill(self):
        self.process.kill()
        self.process.wait()

    @property
    def output(self):
        return (self.folder / "output").read_text()

    def get(self, path, **params):
        return self.operator.get(path, params=params).raise_for_status().json()["data"]

    def log(self, execution, key, slug="dime"):
        body = {"external_execution_id": execution.id, "idempotency_key": key, "node_name": key}
        return self.machine.post(
            "/api/machine/workflow-executions/none/logs",
            json=body | {"worker_type": "service", "worker_slug": slug},
        )

    def chat(self, execution, **fields):
        return self.gate.post(
            f"/{execution.id}/openai/v1/chat/completions", json={"model": "gpt-4o", **fields}
        )
