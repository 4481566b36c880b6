"""The gate's peak memory on the largest calls that it takes, by which `GateMemory`'s default is chosen."""

import json
from random import Random

from benchmarks.bodies import chat_request, encoded
from benchmarks.stack import CONFIG, Stack
from runcap_cli.local.server import Response, Server
from tests.support.providers import Providers

DIMENSIONS = 3072


def _embeddings(inputs):
    random = Random(0)
    vector = [round(random.uniform(-0.1, 0.1), 18) for _ in range(DIMENSIONS)]
    data = [{"embedding": vector, "index": number} for number in range(inputs)]
    usage = {"prompt_tokens": inputs, "total_tokens": inputs}
    return encoded({"data": data, "model": "text-embedding-3-large", "usage": usage})


def _peak_mb(respond, body, route):
    with (
        Server(respond) as provider,
        Stack(CONFIG | {"providers": {"openai": {"url": provider.url}}}) as stack,
        stack.function("Gate") as gate,
    ):
        execution = stack.start()
        event = stack.gate_event(execution, body, route)
        event["headers"]["accept-encoding"] = "gzip"
        peaks = [gate(event).peak_mb for _ in range(3)]
        steps = stack.app.ledger.steps(stack.run_of(execution).id)
        assert [step.basis for step in steps] == ["priced"] * len(peaks)
    return max(peaks)


def measure():
    peaks = {
        f"A request of {name}": _peak_mb(Providers(), encoded(chat_request(size)), "chat/completions")
        for name, size in (("1 KB", 1000), ("1 MB", 10**6), ("5.5 MB, near Lambda's limit", 5_500_000))
    }
    for inputs in (100, 512, 950):  # n8n's batches are 512 by default
        reply = Response(200, [("content-type", "application/json")], _embeddings(inputs))
        body = json.dumps({"model": "text-embedding-3-large", "input": ["text"] * inputs}).encode()
        name = f"A reply of {len(reply.body) / 10**6:.0f} MB, with {inputs} embeddings"
        peaks[name] = _peak_mb(lambda _, reply=reply: reply, body, "embeddings")
    return peaks
