"""Replies that stream: from `runcap local`, and from the runtime loop against a stub of the Runtime API."""

import json
import os
import socket
import struct
import subprocess
import sys
import tracemalloc
from base64 import b64decode, b64encode
from contextlib import ExitStack, contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from queue import Queue
from random import Random
from threading import Event, Thread

import httpx
import pytest

from runcap.aws import runtime_api
from runcap.web import gate
from runcap_cli.local import gateway
from runcap_cli.local.server import Request, Response, Server
from runcap_cli.standin import nodes
from tests.support.local import eventually, with_stand_in
from tests.support.provider_routes import json_response
from tests.support.providers import Providers
from tests.support.rig import ENV

SSE = [("content-type", "text/event-stream")]
WORD = b'data: {"choices":[{"delta":{"content":"%s"}}],"usage":null}\n\n'
USAGE = b'data: {"model":"gpt-4o","choices":[],"usage":{"prompt_tokens":1200,"completion_tokens":340}}\n\n'
DONE = b"data: [DONE]\n\n"
ASK = {"model": "gpt-4o", "stream": True}
ASK_FOR_USAGE = ASK | {"stream_options": {"include_usage": True}}


def through_the_gate(rig, execution, chunks, body=ASK, content_type=SSE):
    """The reply, as the runtime loop gets it."""
    rig.providers.override = lambda request: Response(200, content_type, chunks)
    path = f"/{rig.keys['gate']}/{execution.id}/openai/v1/chat/completions"
    return gate.stream(rig.app, gateway.to_event(Request("POST", path, "", {}, json.dumps(body).encode())))


def cost(rig, execution):
    return rig.run(execution)["cost_consumed"]


def test_each_chunk_is_passed_on_before_the_next_is_read_and_the_last_after_the_charge(rig):
    execution, arriving = rig.start(), iter([WORD % b"a", WORD % b"b", USAGE, DONE])
    leaving = through_the_gate(rig, execution, arriving, ASK_FOR_USAGE).body
    assert (next(leaving), arriving.__length_hint__()) == (WORD % b"a", 3)
    assert (next(leaving), next(leaving), cost(rig, execution)) == (WORD % b"b", USAGE, 0)
    assert (next(leaving), cost(rig, execution), list(leaving)) == (DONE, 0.0064, [])


def test_the_end_of_a_json_reply_waits_for_the_charge_too(rig):
    execution, arriving = rig.start(), iter([b"\n", USAGE[6:40], USAGE[40:]])
    leaving = through_the_gate(rig, execution, arriving, {"model": "gpt-4o"}, []).body
    assert [(chunk, cost(rig, execution)) for chunk in leaving] == [
        (b"\n", 0),
        (USAGE[6:40], 0),
        (USAGE[40:], 0.0064),
    ]


@pytest.mark.parametrize("newline", [b"\n", b"\r\n"])
@pytest.mark.parametrize("body", [ASK, ASK_FOR_USAGE])
def test_however_a_stream_is_cut_the_client_gets_what_it_asked_for(rig, body, newline):
    words, random = WORD % 'é \\"usage\\":{'.encode() * 3, Random(0)
    whole = (words + USAGE + DONE).replace(b"\n", newline)
    expected = whole if body is ASK_FOR_USAGE else (words + DONE).replace(b"\n", newline)
    for pieces in (1, 2, 5, 20, 60, len(whole)):
        cuts, execution = [0, *sorted(random.sample(range(1, len(whole)), pieces - 1)), None], rig.start()
        chunks = (whole[cuts[i] : cuts[i + 1]] for i in range(pieces))
        assert (b"".join(through_the_gate(rig, execution, chunks, body).body), cost(rig, execution)) == (
            expected,
            0.0064,
        )


def test_memory_does_not_grow_with_the_stream(rig):
    def peak_for(words):
        arriving = (WORD % (b"a" * 300) if number < words else USAGE for number in range(words + 1))
        leaving = through_the_gate(rig, rig.start(), arriving).body
        tracemalloc.start()
        sent = sum(map(len, leaving))
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        assert sent > 300 * words
        return peak

    assert peak_for(20_000) < peak_for(100) + 200_000


def long_stream():
    random = Random(0)
    return Response(
        200,
        SSE,
        b"".join(WORD % (b"%08x" % random.getrandbits(32) + b" " * 280) for _ in range(14_000)) + USAGE,
    )


def large_embeddings():
    random = Random(0)
    vectors = [struct.pack("3072f", *(random.gauss(0, 0.02) for _ in range(3072))) for _ in range(300)]
    data = [{"embedding": b64encode(vector).decode()} for vector in vectors]
    return json_response({"data": data, "usage": {"prompt_tokens": 1200, "completion_tokens": 340}})


@pytest.mark.parametrize("reply", [long_stream, large_embeddings])
def test_buffered_a_large_reply_is_delivered_gzipped_to_a_client_that_allows_it(rig, reply):
    execution, response = rig.start(), reply()
    rig.providers.override = lambda request: response
    url = f"/{execution.id}/openai/v1/chat/completions"
    delivered = rig.gate.post(url, json=ASK_FOR_USAGE)
    assert (delivered.headers["content-encoding"], delivered.content == response.body) == ("gzip", True)
    refused = rig.gate.post(url, json=ASK_FOR_USAGE, headers={"accept-encoding": "gzip;q=0, identity"})
    assert (refused.status_code, "GateStreaming" in refused.text, cost(rig, execution)) == (413, True, 0.0128)


@pytest.fixture(scope="module")
def served():
    providers = Providers()
    with (
        Server(providers) as upstream,
        with_stand_in(
            f"providers: {{openai: {{url: '{upstream.url}'}}}}\ndefaults: {{max_cost: 0.10}}"
        ) as local,
    ):
        local.engine.add("flow", nodes.request(60_000))
        yield local, providers


@pytest.fixture
def local_call(served):
    """A new run's URL, a way to read the run, and the event that lets its provider finish."""
    (local, providers), may_finish = served, Event()

    def chunks():
        yield WORD % b"a"
        assert may_finish.wait(20)
        yield USAGE + DONE

    providers.requests.clear()
    providers.override = lambda request: Response(200, SSE, chunks())
    execution = local.engine.start("flow")
    yield (
        f"{local.stack.gate_url}/{execution.id}/openai/v1/chat/completions",
        lambda: local.operator.get("/runs", params={"execution": execution.id}).json()["data"][0],
        may_finish,
    )
    may_finish.set()


def test_local_streams_and_goes_on_metering_when_its_client_hangs_up(local_call):
    url, run, may_finish = local_call
    with httpx.stream("POST", url, json=ASK, trust_env=False) as reply:
        assert (next(reply.iter_bytes()), run()["calls_in_flight"]) == (WORD % b"a", 1)
    may_finish.set()
    assert eventually(lambda: run()["cost_consumed"]) == 0.0064


def test_local_never_forwards_a_waiting_call_whose_client_has_gone(served, local_call):
    url, run, may_finish = local_call
    with httpx.stream("POST", url, json=ASK, trust_env=False) as first:
        with pytest.raises(httpx.ReadTimeout):
            httpx.post(url, json=ASK, trust_env=False, timeout=0.3)
        eventually(lambda: run()["calls_refused"])
        may_finish.set()
        first.read()
    assert (len(served[1].requests), run()["calls_in_flight"], run()["cost_consumed"]) == (1, 0, 0.0064)


def test_local_breaks_the_connection_when_the_providers_stream_breaks(served, local_call):
    url, run, _ = local_call

    def chunks():
        yield WORD % b"a"
        raise ConnectionError

    served[1].override = lambda request: Response(200, SSE, chunks())
    with pytest.raises(httpx.RemoteProtocolError):
        httpx.post(url, json=ASK, trust_env=False)
    assert (run()["estimated"], run()["calls_in_flight"]) == (True, 0)


class RuntimeApi(BaseHTTPRequestHandler):
    """As "Using the Lambda runtime API for custom runtimes" and its section on response streaming say."""

    protocol_version = "HTTP/1.1"

    def log_message(self, *_):
        pass

    def _reply(self, status, body=b"{}", **headers):
        self.send_response(status)
        for name, value in {"Content-Length": len(body), **headers}.items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(body)

    def do_GET(self):
        assert self.path == "/2018-06-01/runtime/invocation/next"
        event = self.server.events.get()
        self.close_connection = event is None
        if event is not None:
            self._reply(200, json.dumps(event).encode(), **{"Lambda-Runtime-Aws-Request-Id": "id-1"})

    def do_POST(self):
        if self.path == "/2018-06-01/runtime/invocation/id-1/error":
            self.server.heard.put(json.loads(self.rfile.read(int(self.headers["Content-Length"]))))
            return self._reply(202)
        assert (self.path, "Content-Length" in self.headers) == (
            "/2018-06-01/runtime/invocation/id-1/response",
            False,
        )
        assert self.headers["Lambda-Runtime-Function-Response-Mode"] == "streaming"
        assert self.headers["Transfer-Encoding"] == "chunked"
        assert self.headers["Content-Type"] == "application/vnd.awslambda.http-integration-response"
        while size := int(self.rfile.readline(), 16):
            self.server.heard.put(self.rfile.read(size))
            assert self.rfile.readline() == b"\r\n"
            if self.server.hangs_up:
                self.connection.shutdown(socket.SHUT_RDWR)
                return None
        trailers = dict(line.decode().strip().split(": ") for line in iter(self.rfile.readline, b"\r\n"))
        assert set(trailers) <= set(self.headers["Trailer"].split(", "))
        self.server.heard.put(trailers)
        return self._reply(202)


@contextmanager
def stub_of_lambda():
    with ThreadingHTTPServer(("127.0.0.1", 0), RuntimeApi) as server:
        server.events, server.heard, server.hangs_up = Queue(), Queue(), False
        server.address = f"127.0.0.1:{server.server_port}"
        Thread(target=server.serve_forever, kwargs={"poll_interval": 0.01}).start()
        yield server
        server.events.put(None)
        server.shutdown()


@pytest.fixture
def invoke():
    """Runs the loop on a handler, and gives the stub."""

    def serve(address, handler):
        with pytest.raises(ConnectionError):  # the stub has gone
            runtime_api.serve(address, handler)

    with ExitStack() as stack:

        def invoke(handler, hangs_up=False):
            stub = stack.enter_context(stub_of_lambda())
            stub.hangs_up = hangs_up
            Thread(target=serve, args=(stub.address, handler), daemon=True).start()
            stub.events.put({})
            return stub

        yield invoke


def head_of(frame):
    head, delimiter, rest = frame.partition(bytes(8))
    assert (delimiter, rest) == (bytes(8), b"")
    return json.loads(head)


def test_the_loop_sends_each_chunk_as_it_comes_and_takes_the_next_invocation(rig, invoke):
    execution, arriving = rig.start(), Queue()
    stub = invoke(lambda event: through_the_gate(rig, execution, iter(arriving.get, None)))
    for charged in (0.0064, 0.0128):
        assert head_of(stub.heard.get(timeout=20)) == {"statusCode": 200, "headers": dict(SSE)}
        arriving.put(WORD % b"a")
        assert stub.heard.get(timeout=20) == WORD % b"a"
        arriving.put(USAGE + DONE)
        arriving.put(None)
        assert (stub.heard.get(timeout=20), stub.heard.get(timeout=20), cost(rig, execution)) == (
            DONE,
            {},
            charged,
        )
        stub.events.put({} if charged == 0.0064 else None)


def test_the_loop_reports_a_stream_that_breaks_off_in_its_trailers(rig, invoke):
    def chunks():
        yield WORD % b"a"
        raise httpx.ReadError("")

    execution = rig.start()
    stub = invoke(lambda event: through_the_gate(rig, execution, chunks()))
    *_, trailers = (stub.heard.get(timeout=20) for _ in range(3))
    assert (
        json.loads(b64decode(trailers["Lambda-Runtime-Function-Error-Body"]))["errorType"] == "ProviderSilent"
    )
    assert rig.run(execution)["estimated"]


def test_the_loop_meters_to_the_end_though_lambda_stops_listening(rig, invoke):
    execution, has_ended = rig.start(), Event()

    def chunks():
        yield from [WORD % (b"a" * 10_000)] * 500
        yield USAGE

    def handler(event):
        reply = through_the_gate(rig, execution, chunks())
        return reply._replace(
            body=(chunk for part in (reply.body, iter(has_ended.set, None)) for chunk in part)
        )

    invoke(handler, hangs_up=True)
    assert (has_ended.wait(20), cost(rig, execution)) == (True, 0.0064)
    rig.log.clear()  # which has the broken connection


def test_the_loop_reports_an_event_that_is_no_request(rig, invoke):
    stub = invoke(lambda event: gate.stream(rig.app, event))
    assert stub.heard.get(timeout=20)["errorType"] == "KeyError"
    rig.log.clear()


def test_the_wrapper_starts_the_loop_in_place_of_lambdas_runtime():
    folder = Path(__file__).parents[1] / "functions/gate"
    with stub_of_lambda() as stub:
        env = os.environ | ENV | {"LAMBDA_TASK_ROOT": str(folder), "AWS_LAMBDA_RUNTIME_API": stub.address}
        command = [folder / "start-streaming", sys.executable, "/var/runtime/bootstrap.py"]
        with subprocess.Popen(command, env=env) as process:
            stub.events.put(gateway.to_event(Request("GET", "/", "", {}, b"")))
            head, body = stub.heard.get(timeout=60), stub.heard.get(timeout=20)
            process.kill()
    assert (head_of(head)["statusCode"], b"no gate key" in body) == (401, True)
