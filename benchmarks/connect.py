"""`init`, `connect`, `doctor` and `disconnect` on a real n8n, with few and with many workflows."""

import tempfile
import time
from pathlib import Path

from benchmarks.served_operator import RUNCAP
from runcap_cli.local.server import Server
from tests.support.process import LocalProcess
from tests.support.providers import Providers
from tests.system import tools, workflows
from tests.system.n8n import RealN8n
from tests.system.test_operations import CASES, own_node

SIZES = ((3, 1), (120, 12))  # workflows, and the credentials that they share


def _fill(n8n, provider_url, number, credentials):
    made = [n8n.credential("openAiApi", apiKey="key", url=f"{provider_url}/v1") for _ in range(credentials)]
    for each in range(number):
        node = own_node(CASES["openai text"], made[each % credentials])
        n8n.publish(workflows.chain(workflows.webhook(f"path-{each}"), node))
    return [word for each in made for word in ("--credential", f"{each['openAiApi']['id']}=openai")]


def _at_size(number, credentials):
    with (
        tempfile.TemporaryDirectory() as state,
        tempfile.TemporaryDirectory() as folder,
        RealN8n(state) as n8n,
        Server(Providers()) as provider,
        LocalProcess(folder, n8n.url, N8N_API_KEY=n8n.api_key) as local,
    ):

        def seconds_of(*words):
            began = time.monotonic()
            tools.run(RUNCAP, *words, cwd=folder, env={"N8N_URL": n8n.url, "N8N_API_KEY": n8n.api_key})
            return time.monotonic() - began

        def protected():
            return sum(
                each["protection"] != "none" and not each["ungated_nodes"] for each in local.get("/workflows")
            )

        providers = _fill(n8n, provider.url, number, credentials)
        seconds = {
            "init": seconds_of(
                "init", "--max-cost", "5", "--daily-budget", "100", "--email", "none", "--enforce"
            )
        }
        with Path(folder, "runcap.yaml").open("a") as file:
            file.write(f"\nproviders: {{openai: {{url: '{provider.url}'}}}}\n")
        local.start()
        seconds["connect --dry-run"] = seconds_of("connect", "--dry-run", *providers)
        seconds["connect"] = seconds_of("connect", "--yes", *providers)
        assert protected() == number
        seconds["doctor"] = seconds_of("doctor")
        seconds["disconnect"] = seconds_of("disconnect", "--yes")
        assert protected() == 0
        return {"workflows": number, "credentials": credentials, "seconds": seconds}


def measure():
    return [_at_size(*size) for size in SIZES]
