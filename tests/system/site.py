"""A real n8n, the local stack and mock providers, with the Truthfulness Invariant under watch."""

import json
import uuid
from contextlib import contextmanager
from datetime import datetime
from pathlib import Path
from threading import Event, Thread

import httpx

from runcap.domain.config import Config
from runcap.domain.secrets import Secrets
from runcap.usecases.sweep import sweep
from runcap_cli.local.server import Server
from runcap_cli.local.stack import LocalStack
from tests.support.local import client, eventually
from tests.support.providers import Providers
from tests.system import workflows as w
from tests.system.n8n import RealN8n

EXAMPLES = Path(__file__).parents[2] / "examples"
WEBHOOK_SECRET = "a secret for launch tokens, long enough for HS256"
STACKS_SCOPES = [
    "execution:list",
    "execution:read",
    "execution:stop",
    "workflow:list",
    "workflow:read",
    "credential:list",
]
LIVE = ("new", "running", "waiting")


def seconds_between(start, end):
    return (datetime.fromisoformat(end) - datetime.fromisoformat(start)).total_seconds()


class Site:
    def __init__(self, n8n, stack, operator, providers, upstream, config):
        self.n8n, self.stack, self.operator, self.config = n8n, stack, operator, config
        self.providers, self.upstream = providers, upstream
        self.paths = {}

    def configure(self, **sections):
        self.config |= sections
        self.operator.put("/config", json={"config": self.config}).raise_for_status()

    def publish(self, *nodes, entry=None, loop_to=None, trigger=None, **settings):
        first = trigger or w.webhook(uuid.uuid4().hex)
        return self.publish_whole(w.chain(first, *nodes, loop_to=loop_to, **settings), entry)

    def publish_whole(self, workflow, entry=None):
        name = self.n8n.publish(workflow)
        self.paths[name] = next(
            (n["parameters"]["path"] for n in workflow["nodes"] if n["name"] == "Webhook"), None
        )
        if entry is not None:
            launchable = {"webhook": self.paths[name]} if entry.get("webhook") else {}
            self.configure(workflows=self.config["workflows"] | {name: entry | launchable})
        return name

    def publish_example(self, name, entry):
        """As its note tells a user to set it up."""
        text = (EXAMPLES / f"{name}.json").read_text().replace("https://runcap.example.com", self.stack.url)
        workflow, bearer = (
            json.loads(text),
            self.n8n.credential("httpBearerAuth", token=self.stack.machine_key),
        )
        for node in workflow["nodes"]:
            if node["type"].endswith("httpRequest"):
                node["credentials"] = bearer
            elif node["name"] == "Webhook":
                node["parameters"]["path"], node["webhookId"] = uuid.uuid4().hex, str(uuid.uuid4())
                if "authentication" in node["parameters"]:
                    node["credentials"] = self.jwt_credential()
        return self.publish_whole(workflow, entry)

    def jwt_credential(self, secret=WEBHOOK_SECRET):
        return self.n8n.credential("jwtAuth", keyType="passphrase", secret=secret, algorithm="HS256")

    def charge(self, name="Charge"):
        return w.charge(self.stack.url, self.stack.machine_key, "search", name)

    def trigger(self, workflow, at=""):
        return self.n8n.trigger(self.paths[workflow], at=at)

    def launch(self, workflow, **body):
        return (
            self.operator.post(f"/workflows/{workflow}/runs", json=body)
            .raise_for_status()
            .json()["data"]["id"]
        )

    def get(self, path, **params):
        return self.operator.get(path, params=params).raise_for_status().json()["data"]

    def run(self, name):
        """By a run's id or an execution's."""
        if not name.isdigit():
            return self.get(f"/runs/{name}")
        return eventually(lambda: self.get("/runs", execution=name), seconds=90)[0]

    def until(self, name, wanted, seconds=100):
        return eventually(lambda: wanted(run := self.run(name)) and run, seconds, pause=0.1)

    def ended(self, name, seconds=130):
        return self.until(name, lambda run: run["ended_at"], seconds)

    def terminate(self, name):
        return self.operator.post(f"/runs/{self.run(name)['id']}/terminate").json()["data"]

    def sweep(self):
        """Now, rather than within the minute."""
        sweep(self.stack.app)

    def lies(self):
        """Runs that read as ended, and whose executions n8n then lists as live."""
        ended = [run for run in self.get("/runs", limit=20) if run["ended_at"]]
        try:
            pages = [
                self.n8n.api.get("/executions", params={"status": status}).json()["data"] for status in LIVE
            ]
        except (httpx.HTTPError, ValueError, KeyError):  # n8n is down, or starting
            return []
        live = {row["id"] for page in pages for row in page}
        return [run for run in ended if any(execution["id"] in live for execution in run["executions"])]

    @contextmanager
    def watched(self):
        lies, done = [], Event()

        def watch():
            while not done.wait(0.25):
                lies.extend(self.lies())

        self.providers.__init__()
        watcher = Thread(target=watch)
        watcher.start()
        try:
            yield self
        finally:
            done.set()
            watcher.join()
        assert lies == []


@contextmanager
def open_site(folder, kind=RealN8n, **n8n_env):
    providers = Providers()
    with kind(folder, **n8n_env) as n8n, Server(providers) as upstream:
        config = {
            "defaults": {"max_cost": 5},
            "workflows": {},
            "prices": {"services": {"search": {"per_call": "0.10"}}},
            "providers": {name: {"url": upstream.url} for name in ("openai", "anthropic", "google", "azure")},
        }
        secrets = Secrets(n8n_api_key=n8n.create_api_key(STACKS_SCOPES), webhook_secret=WEBHOOK_SECRET)
        with (
            LocalStack(folder / "runcap", n8n.url, secrets) as stack,
            client(f"{stack.url}/api/v1", stack.operator_key) as operator,
        ):
            stack.apply(Config.model_validate(config))
            yield Site(n8n, stack, operator, providers, upstream, config)
