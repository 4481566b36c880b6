"""What a request for images, speech, a transcript or video allows."""

import math
from contextlib import suppress
from io import BytesIO

from runcap.domain.fields import Json, text_at, value_at
from runcap.domain.usage import Counts, ModelUse, Order, Piece, Usage, Work

MAX_PIECES = 1000
# For the models that bill speech by the token, and do not report them.
CHARACTERS_PER_TOKEN = 4
AUDIO_TOKENS_PER_CHARACTER = 1.4
AUDIO_TOKENS_PER_SECOND = 17
WORD_TOKENS_PER_SECOND = 4
THINNEST_AUDIO = 2000  # bytes a second, for a file whose length cannot be read
GROQ_LEAST_SECONDS = 10


def media_order(work: Work, request: Json, provider: str, model: str | None) -> Order:
    """The order for any work but text and embeddings. A form's files are its fields of bytes."""
    if work == "image":
        return _image(request, model or "dall-e-2")
    if work == "video":
        return _video(request, model or "sora-2")
    if work == "speech":
        return _speech(text_at(request, "input") or "")
    if work == "transcription":
        return _transcription(request.get("file"), GROQ_LEAST_SECONDS if provider == "groq" else 1)
    if work == "container":
        return Order(work, Usage(pieces=[Piece("containers", 1, text_at(request, "memory_limit") or "1g")]))
    if work == "search":
        return Order(work, Usage(pieces=[Piece("web_searches", 1, provider)]))
    return Order(work, Usage(passes=[ModelUse({"input_document_pages": 1})]), open_ends=["file"])


def _whole_number(request: Json, *paths: str) -> int | None:
    """A form gives its numbers as text."""
    with suppress(TypeError, ValueError, OverflowError):
        return min(max(int(value_at(request, *paths)), 1), MAX_PIECES)
    return None


def _image(request: Json, model: str) -> Order:
    number = _whole_number(request, "n", "parameters.sampleCount") or (4 if "instances" in request else 1)
    quality, size = text_at(request, "quality") or "auto", text_at(request, "size") or "auto"
    order = Order(
        "image", Usage(pieces=[Piece("images", number, f"{model} {quality} {size}")]), choices=number
    )
    if model.startswith("gpt-image"):  # which bills what it reads too
        order.usage.passes.append(ModelUse({"input_tokens": len(text_at(request, "prompt") or "") + 1}))
        order.usage.doubts.append("the reply reported no usage, so each image is charged by its size")
        order.images = sum(isinstance(value, bytes) for value in request.values())
        order.images += len(request["images"]) if isinstance(request.get("images"), list) else 0
    return order


def _video(request: Json, model: str) -> Order:
    is_veo = "instances" in request
    number = _whole_number(request, "parameters.sampleCount", "parameters.numberOfVideos") or 1
    seconds = _whole_number(request, "seconds", "duration", "parameters.durationSeconds") or (
        8 if is_veo else 4
    )
    size = text_at(request, "size", "parameters.resolution") or ("720p" if is_veo else "720x1280")
    piece = Piece("video_seconds", seconds * number, f"{model} {size}")
    return Order("video", Usage(pieces=[piece]), choices=number, starts_job=True)


def _speech(text: str) -> Order:
    guessed: Counts = {
        "input_tokens": len(text) // CHARACTERS_PER_TOKEN + 1,
        "output_tokens": math.ceil(len(text) * AUDIO_TOKENS_PER_CHARACTER),
    }
    return Order("speech", Usage(passes=[ModelUse({"input_characters": len(text)})], guessed_tokens=guessed))


def _transcription(audio: object, least_seconds: int) -> Order:
    order = Order("transcription", Usage())
    seconds = _length_of(audio) if isinstance(audio, bytes) else None
    if seconds is None:
        order.usage.doubts.append("the audio's length could not be read, so it is guessed from its size")
        order.open_ends += [] if isinstance(audio, bytes) else ["file"]
        seconds = len(audio) / THINNEST_AUDIO if isinstance(audio, bytes) else 0
    seconds = max(math.ceil(seconds), least_seconds)
    order.usage.passes.append(ModelUse({"audio_seconds": seconds, "input_audio_seconds": seconds}))
    order.usage.guessed_tokens = {
        "input_tokens": seconds * AUDIO_TOKENS_PER_SECOND,
        "input_audio_tokens": seconds * AUDIO_TOKENS_PER_SECOND,
        "output_tokens": seconds * WORD_TOKENS_PER_SECOND,
    }
    return order


def _length_of(audio: bytes) -> float | None:
    from tinytag import TinyTag, TinyTagException  # not at the top: few calls need it

    try:
        return TinyTag.get(file_obj=BytesIO(audio), tags=False).duration or None
    except TinyTagException:
        return None
