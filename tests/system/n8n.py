"""A real n8n on loopback, installed from npm into the cache."""

import os
import secrets
import shutil
import subprocess
from functools import cache
from pathlib import Path

import httpx

from tests.support.local import eventually
from tests.system.cache import CACHE, free_port
from tests.system.tools import from_conda_forge

VERSION = "2.41.1"
NODE_MAJOR = 24
_SWITCHED_OFF = (
    "DIAGNOSTICS_ENABLED",
    "VERSION_NOTIFICATIONS_ENABLED",
    "VERSION_NOTIFICATIONS_WHATS_NEW_ENABLED",
    "TEMPLATES_ENABLED",
    "DYNAMIC_BANNERS_ENABLED",
    "PERSONALIZATION_ENABLED",
    "HIRING_BANNER_ENABLED",
    "VERIFIED_PACKAGES_ENABLED",
    "UNVERIFIED_PACKAGES_ENABLED",
    "REINSTALL_MISSING_PACKAGES",
    "LICENSE_AUTO_RENEW_ENABLED",
    "LICENSE_DETACH_FLOATING_ON_SHUTDOWN",
    "AI_ENABLED",
    "AI_GATEWAY_ENABLED",
    "AWS_SYSTEM_CREDENTIALS_ACCESS_ENABLED",
    "PYTHON_ENABLED",
    "SECURE_COOKIE",
)
_MODULES_OFF = "mcp-registry,mcp,instance-ai,agents,chat-hub,workflow-builder,quick-connect,external-secrets"


def _node_prefix():
    if node := shutil.which("node"):
        version = subprocess.run([node, "--version"], capture_output=True, text=True, check=True).stdout
        if int(version[1:].split(".")[0]) >= NODE_MAJOR:
            return Path(node).resolve().parents[1]
    prefix = CACHE / f"node{NODE_MAJOR}"
    if not (prefix / "bin/node").exists():
        from_conda_forge(prefix, f"nodejs={NODE_MAJOR}")
    return prefix


@cache
def install():
    """The folder of n8n's install, and the PATH to run it with."""
    prefix, folder = _node_prefix(), CACHE / f"n8n-{VERSION}"
    path = f"{prefix / 'bin'}{os.pathsep}{os.environ['PATH']}"
    if not (folder / ".ready").exists():
        folder.mkdir(parents=True, exist_ok=True)
        (folder / "package.json").write_text('{"private": true}')
        flags = {
            "CFLAGS": "-O0 -w",
            "CXXFLAGS": f"-O0 -w -I{prefix}/include",
            "npm_config_nodedir": str(prefix),
        }
        env = os.environ | flags | {"PATH": path, "npm_config_update_notifier": "false"}
        # Install scripts download binaries. Only sqlite3 needs one, and it is built here instead.
        quietly = ["--ignore-scripts", "--no-audit", "--no-fund", "--loglevel=error"]
        subprocess.run(["npm", "install", "-E", f"n8n@{VERSION}", *quietly], cwd=folder, env=env, check=True)
        rebuild = ["npm", "run", "rebuild", "--", f"--nodedir={prefix}", "-j", "max"]
        subprocess.run(rebuild, cwd=folder / "node_modules/sqlite3", env=env, check=True)
        (folder / ".ready").touch()
    return folder, path


class RealN8n:
    """A context manager. `state` is a folder for its database and log, and `env` adds to its settings."""

    def __init__(self, state, **env):
        self._state, self._env, self._port = Path(state), env, free_port()
        self._processes = {}
        self.url = f"http://127.0.0.1:{self._port}"
        self.api = httpx.Client(base_url=f"{self.url}/api/v1", trust_env=False, timeout=60)
        self.web = httpx.Client(base_url=self.url, trust_env=False, timeout=60)

    def __enter__(self):
        try:
            self.start()
            owner = {"email": "owner@example.test", "firstName": "Test", "lastName": "Owner"}
            self.web.post("/rest/owner/setup", json=owner | {"password": f"Aa1{secrets.token_hex(12)}"})
            self.api_key = self.api.headers["X-N8N-API-KEY"] = self.create_api_key()
        except BaseException:
            self.__exit__()
            raise
        return self

    def __exit__(self, *_):
        for name in reversed(self._processes):
            self.kill(name)
        self.api.close()
        self.web.close()

    def start(self, meanwhile=lambda: None):
        self._run_n8n("main", "start")
        eventually(lambda: meanwhile() or self._is_ready(), seconds=180, pause=0.3)

    def restart_with(self, **env):
        self.kill()
        self._env |= env
        self.start()

    def _run_n8n(self, name, *arguments, **own_env):
        folder, path = install()
        env = {f"N8N_{name}": "false" for name in _SWITCHED_OFF} | {
            "PATH": path,
            "HOME": str(self._state),
            "N8N_USER_FOLDER": str(self._state / name),
            "NODE_COMPILE_CACHE": str(CACHE / "n8n-compiled"),
            "N8N_LISTEN_ADDRESS": "127.0.0.1",
            "N8N_HOST": "127.0.0.1",
            "N8N_PORT": str(self._port),
            "N8N_RUNNERS_BROKER_LISTEN_ADDRESS": "127.0.0.1",
            "N8N_RUNNERS_BROKER_PORT": str(free_port()),
            "N8N_DISABLE_UI": "true",
            "N8N_PUBLIC_API_SWAGGERUI_DISABLED": "true",
            "N8N_DISABLED_MODULES": f"{_MODULES_OFF},source-control",
        }
        guard = Path(__file__).with_name("loopback_only.cjs")
        command = ["node", "--require", guard, folder / "node_modules/n8n/bin/n8n", *arguments]
        self._run(name, command, env=env | self._env | own_env)

    def _run(self, name, command, **options):
        with (self._state / f"{name}.log").open("wb") as log:
            self._processes[name] = subprocess.Popen(
                command,
                **{"cwd": self._state, **options},
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                start_new_session=True,
            )

    def _log_of(self, name):
        """Of a process that must still be running."""
        log = (self._state / f"{name}.log").read_text()
        assert self._processes[name].poll() is None, log[-3000:]
        return log

    def _is_ready(self):
        self._log_of("main")
        try:
            # Readiness comes a moment before the routes do.
            ready = self.web.get("/healthz/readiness").status_code == 200
            return ready and httpx.get(f"{self.url}/rest/login", trust_env=False).status_code == 401
        except httpx.TransportError:
            return False

    def kill(self, name="main"):
        """`kill -9`, with its task runner."""
        process = self._processes[name]
        if process.poll() is None:
            os.killpg(process.pid, 9)
        process.wait()

    def create_api_key(self, scopes=None):
        scopes = scopes or self.web.get("/rest/api-keys/scopes").json()["data"]
        request = {"label": secrets.token_hex(4), "expiresAt": None, "scopes": scopes}
        return self.web.post("/rest/api-keys", json=request).json()["data"]["rawApiKey"]

    def _call(self, method, path, **options):
        reply = self.api.request(method, path, **options)
        assert reply.is_success, reply.text
        return reply.json()

    def credential(self, kind, **data):
        """As a node's `credentials` takes it."""
        reply = self.web.post(
            "/rest/credentials", json={"name": secrets.token_hex(4), "type": kind, "data": data}
        )
        assert reply.is_success, reply.text
        return {kind: {name: reply.json()["data"][name] for name in ("id", "name")}}

    def change_credential(self, credential, **data):
        ((_, named),) = credential.items()
        self._call("PATCH", f"/credentials/{named['id']}", json={"isPartialData": True, "data": data})

    def publish(self, workflow):
        """Its id."""
        fields = {name: workflow[name] for name in ("name", "nodes", "connections", "settings")}
        workflow_id = self._call("POST", "/workflows", json=fields)["id"]
        self._call("POST", f"/workflows/{workflow_id}/activate")
        for path in (n["parameters"]["path"] for n in workflow["nodes"] if n["type"].endswith(".webhook")):
            # It is registered a moment after publishing. A GET shows that, and starts nothing.
            eventually(lambda path=path: "POST request" in self.web.get(f"/webhook/{path}").text)
        return workflow_id

    def trigger(self, path, body=None, at=""):
        """The execution's id, from a webhook that replies with it. `at` is another process's URL."""
        return self.web.post(f"{at}/webhook/{path}", json=body or {}).json()["executionId"]

    def execution(self, execution_id, *, data=False):
        return self._call("GET", f"/executions/{execution_id}", params={"includeData": data})

    def executions(self, workflow_id):
        """Of every status, oldest first."""
        filters = {"workflowId": workflow_id, "limit": 250}
        pages = (
            self._call("GET", "/executions", params=filters | more) for more in ({"status": "running"}, {})
        )
        rows = {row["id"]: row for page in pages for row in page["data"]}
        return [rows[name] for name in sorted(rows, key=int)]
