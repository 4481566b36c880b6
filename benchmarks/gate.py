"""The CPU that the gate adds to a model call, against LiteLLM's proxy in front of the same provider."""

import json
import os
import subprocess
from base64 import b64decode
from contextlib import contextmanager, suppress
from pathlib import Path
from statistics import mean, median

import httpx

from benchmarks import builds
from benchmarks.bodies import MODEL, SIZES, chat_request, encoded
from benchmarks.stack import CONFIG, Stack
from runcap_cli.local.server import Server
from tests.support.local import client, eventually
from tests.support.providers import Providers, price
from tests.system.cache import free_port

ROUNDS = 5
CALLS_PER_ROUND = 30
LITELLM_KEY = "sk-benchmark"
_LOCAL_COPIES = (
    "MODEL_COST_MAP",
    "ANTHROPIC_BETA_HEADERS",
    "AUTOROUTER_PRESETS",
    "BLOG_POSTS",
    "POLICY_TEMPLATES",
)
_OFFLINE = {f"LITELLM_LOCAL_{name}": "True" for name in _LOCAL_COPIES} | {
    "LITELLM_TELEMETRY_DISABLED": "true"
}


@contextmanager
def litellm(provider_url):
    """A client of the proxy, and the proxy's process id."""
    upstream = {"model": f"openai/{MODEL}", "api_base": f"{provider_url}/v1", "api_key": "test"}
    config, log, port = builds.SCRATCH / "litellm.yaml", builds.SCRATCH / "litellm.log", free_port()
    config.write_text(json.dumps({"model_list": [{"model_name": MODEL, "litellm_params": upstream}]}))
    command = [builds.litellm(), "--config", config, "--host", "127.0.0.1", "--port", str(port)]
    env = _OFFLINE | {
        "HOME": str(builds.SCRATCH),
        "LITELLM_MASTER_KEY": LITELLM_KEY,
        "LITELLM_MODE": "PRODUCTION",
    }

    def is_ready():
        assert proxy.poll() is None, log.read_text()[-3000:]
        with suppress(httpx.TransportError):
            return http.get("/health/liveliness").is_success

    with (
        log.open("wb") as output,
        subprocess.Popen(command, env=env, cwd=builds.SCRATCH, stdout=output, stderr=output) as proxy,
        client(f"http://127.0.0.1:{port}", LITELLM_KEY) as http,
    ):
        try:
            eventually(is_ready, seconds=180, pause=0.5)
            yield http, proxy.pid
        finally:
            proxy.kill()


def cpu_ms(pid):
    user, system = Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[11:13]
    return 1000 * (int(user) + int(system)) / os.sysconf("SC_CLK_TCK")


def _litellm_round(http, pid, body):
    began = cpu_ms(pid)
    for _ in range(CALLS_PER_ROUND):
        reply = http.post("/v1/chat/completions", content=body, headers={"content-type": "application/json"})
        assert abs(float(reply.headers["x-litellm-response-cost"]) - float(price(MODEL))) < 1e-9, reply.text
    return (cpu_ms(pid) - began) / CALLS_PER_ROUND


def _gate_round(stack, gate, body):
    execution = stack.start()
    event = stack.gate_event(execution, body)
    gate(event)  # first sight, which a run pays for once
    stack.cloud.take_counts()
    calls = [gate(event) for _ in range(CALLS_PER_ROUND)]
    assert all(json.loads(b64decode(call.reply["body"]))["choices"] for call in calls)
    stack.check_ledger(execution, 1 + CALLS_PER_ROUND, price(MODEL))
    return {
        "cpu_ms": mean(call.total_ms for call in calls),
        "runtime_cpu_ms": mean(call.total_ms - call.handler_ms for call in calls),
        "dynamodb_calls": stack.cloud.take_counts()["calls"] / CALLS_PER_ROUND,
    }


def measure():
    providers, results = Providers(), {}
    with (
        Server(providers) as provider,
        Stack(CONFIG | {"providers": {"openai": {"url": provider.url}}}) as stack,
        stack.function("Gate") as gate,
        litellm(provider.url) as proxy,
    ):
        for name, size in SIZES.items():
            body, rounds = encoded(chat_request(size)), []
            for _ in range(1 + ROUNDS):
                rounds.append(
                    _gate_round(stack, gate, body) | {"litellm_cpu_ms": _litellm_round(*proxy, body)}
                )
                providers.requests.clear()
            results[name] = {figure: median(each[figure] for each in rounds[1:]) for figure in rounds[0]}
    assert len(providers.paid_at) == len(SIZES) * (1 + ROUNDS) * (1 + 2 * CALLS_PER_ROUND)
    return results
