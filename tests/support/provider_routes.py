"""The mock providers' routes for everything but chat. Each reply comes with its price."""

import io
import json
import re
import wave
from base64 import b64encode
from decimal import Decimal

from runcap_cli.local.server import Response

PICTURE = (
    b"\x89PNG\r\n\x1a\n\0\0\0\rIHDR\0\0\0\1\0\0\0\1\x08\0\0\0\0:~\x9bU"
    b"\0\0\0\nIDATx\x9cc`\0\0\0\2\0\1H\xaf\xa4q\0\0\0\0IEND\xaeB`\x82"
)
PICTURE_TEXT = b64encode(PICTURE).decode()
FILM = b"\0\0\0\x18ftypmp42" + bytes(range(256)) * 40
SOUND_SECONDS = 3
VECTOR = [0.25, 0.5]
MILLION = 10**6


def sound(seconds=SOUND_SECONDS):
    with io.BytesIO() as file:
        with wave.open(file, "wb") as wav:
            wav.setparams((1, 1, 8000, 0, "NONE", ""))
            wav.writeframes(bytes(8000 * seconds))
        return file.getvalue()


def json_response(body, status=200, **headers):
    return Response(
        status, [("content-type", "application/json"), *headers.items()], json.dumps(body).encode()
    )


def _media(content_type, body):
    return Response(200, [("content-type", content_type)], body)


def _form_field(request, name):
    return re.search(rb'name="%s"\r\n\r\n(.*?)\r\n' % name.encode(), request.body)[1].decode()


def _images(request, home):
    is_form = request.path.endswith("edits")
    model = _form_field(request, "model") if is_form else json.loads(request.body)["model"]
    if model == "dall-e-3":
        return {"data": [{"b64_json": PICTURE_TEXT}]}, Decimal("0.04")
    seen = 200 if is_form else 0
    details = {"text_tokens": 50, "image_tokens": seen}
    usage = {"input_tokens": 50 + seen, "input_tokens_details": details, "output_tokens": 4160}
    return {"data": [{"b64_json": PICTURE_TEXT}], "usage": usage}, Decimal(
        50 * 5 + seen * 10 + 4160 * 40
    ) / MILLION


def _speech(request, home):
    return _media("audio/mpeg", sound()), Decimal(15 * len(json.loads(request.body)["input"])) / MILLION


def _transcript(request, home):
    """A translation reports no usage."""
    usage = (
        {"usage": {"type": "duration", "seconds": SOUND_SECONDS}} if "transcriptions" in request.path else {}
    )
    return {"text": "Hello", **usage}, Decimal("0.006") * SOUND_SECONDS / 60


def _video(request, home):
    return {"id": "video_1", "status": "queued"}, Decimal("0.10") * int(_form_field(request, "seconds"))


def _prompt_tool(request, home):
    """Anthropic names no model or rate for these. This is runcap's fallback."""
    reply = {"messages": [{"role": "user", "content": "Hi"}], "system": "", "variable_values": {}}
    return reply | {"usage": [{"input_tokens": 500, "output_tokens": 600}]}, Decimal(
        500 * 10 + 600 * 50
    ) / MILLION


def _gemini_embeddings(request, home):
    asked = json.loads(request.body).get("requests")
    vectors = (
        {"embeddings": [{"values": VECTOR}] * len(asked)} if asked else {"embedding": {"values": VECTOR}}
    )
    return vectors | {"usageMetadata": {"promptTokenCount": 100}}, Decimal("0.15") * 100 / MILLION


def _imagen(request, home):
    number = json.loads(request.body)["parameters"]["sampleCount"]
    picture = {"bytesBase64Encoded": PICTURE_TEXT, "mimeType": "image/png"}
    return {"predictions": [picture] * number}, Decimal("0.04") * number


def _veo(request, home):
    seconds = json.loads(request.body)["parameters"].get("durationSeconds", 8)
    return {"name": "models/veo/operations/op1"}, Decimal("0.40") * seconds


def _veo_result(request, home):
    sample = {"video": {"uri": f"{home}/v1beta/files/film:download?alt=media"}}
    result = {"generateVideoResponse": {"generatedSamples": [sample]}}
    return {"name": "models/veo/operations/op1", "done": True, "response": result}, 0


def _upload_start(request, home):
    kind = "store" if "fileSearchStores" in request.path else "file"
    return json_response({}, **{"x-goog-upload-url": f"{home}/resumable/{kind}"}), 0


def _redirect_to_film(request, home):
    return Response(302, [("location", f"{home}/download{request.path}?{request.query}")], b""), 0


def _free(reply):
    return lambda request, home: (reply, 0)


_RUN = {"id": "run_1", "object": "thread.run", "thread_id": "thread_1", "model": "gpt-4o-mini", "tools": []}
_RUN_USAGE = {"prompt_tokens": 1000, "completion_tokens": 500, "total_tokens": 1500}
_ANSWER = {"run_id": "run_1", "content": [{"type": "text", "text": {"value": "Hello"}}]}
_FILE = {"id": "file_1", "mime_type": "image/png"}
_GEMINI_FILE = {
    "name": "files/f1",
    "uri": "https://files.test/f1",
    "mimeType": "image/png",
    "state": "ACTIVE",
}
_STORE = {"name": "fileSearchStores/s1"}
_MODERATION = {"results": [{"flagged": False, "categories": {}, "category_scores": {}}]}
ROUTES = {
    r"GET /samples/picture.png": _free(_media("image/png", PICTURE)),
    r"GET /samples/sound.wav": _free(_media("audio/wav", sound())),
    r"POST /v1/images/\w+": _images,
    r"POST /v1/audio/speech": _speech,
    r"POST /v1/audio/trans\w+": _transcript,
    r"POST /v1/videos": _video,
    r"GET /v1/videos/video_1": _free({"id": "video_1", "status": "completed"}),
    r"GET /v1/videos/video_1/content": _free(_media("video/mp4", FILM)),
    r"POST /v1/moderations": _free(_MODERATION),
    r"GET /v1/(files|assistants)": _free({"data": [_FILE], "has_more": False}),
    r"\w+ /v1/files(/.+)?": _free(_FILE),
    r"\w+ /v1/conversations(/.+)?": _free({"id": "conv_1"}),
    r"\w+ /v1/assistants(/.+)?": _free({"id": "asst_1", "tools": []}),
    r"POST /v1/threads(/\w+)?/runs": lambda request, home: (_RUN | {"status": "queued"}, Decimal("0.00045")),
    r"GET /v1/threads/\w+/runs/run_1": _free(_RUN | {"status": "completed", "usage": _RUN_USAGE}),
    r"\w+ /v1/threads/\w+/messages": _free({"data": [_ANSWER]}),
    r"POST /v1/experimental/\w+": _prompt_tool,
    r"POST /upload/v1beta/.+": _upload_start,
    r"POST /resumable/file": _free({"file": _GEMINI_FILE}),
    r"POST /resumable/store": _free({"name": "fileSearchStores/s1/upload/operations/op2"}),
    r"GET /v1beta/fileSearchStores/.+/operations/op2": _free({"done": True, "response": _STORE}),
    r"\w+ /v1beta/fileSearchStores(/\w+)?": _free(_STORE),
    r"POST /v1beta/models/.+:(embedContent|batchEmbedContents)": _gemini_embeddings,
    r"POST /v1beta/models/.+:predict": _imagen,
    r"POST /v1beta/models/.+:predictLongRunning": _veo,
    r"GET /v1beta/models/veo/operations/op1": _veo_result,
    r"GET /v1beta/files/film:download": _redirect_to_film,
    r"GET /download/v1beta/files/film:download": _free(_media("video/mp4", FILM)),
}
_ANY_ROUTE = re.compile("|".join(ROUTES))


def answer(request):
    """The response and its price, or None for a route that is not here."""
    asked = f"{request.method} {request.path}"
    if not _ANY_ROUTE.fullmatch(asked):
        return None
    route = next(route for pattern, route in ROUTES.items() if re.fullmatch(pattern, asked))
    reply, cost = route(request, f"http://{request.headers['host']}")
    return reply if isinstance(reply, Response) else json_response(reply), cost
