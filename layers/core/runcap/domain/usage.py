"""What a call asks a provider for, and what it turns out to have used."""

from dataclasses import dataclass, field
from decimal import Decimal
from typing import Literal, NamedTuple

# By genai-prices' names, such as `input_tokens`, `input_characters` and `audio_seconds`.
Counts = dict[str, int | float]
Work = Literal[
    "text", "embedding", "image", "speech", "transcription", "video", "pages", "container", "search"
]


class ModelUse(NamedTuple):
    """One pass of one model. A call can have several, as when it is compacted or takes advice."""

    counts: Counts
    model: str | None = None  # if it is not the call's own


class Piece(NamedTuple):
    """Something that is billed by the piece, at a rate from `pricing/rates.py`."""

    unit: str
    number: float
    variant: str = ""  # whatever decides the rate, such as the model, the quality and the size


@dataclass
class Usage:
    """Everything about a call that decides its price."""

    model: str | None = None
    passes: list[ModelUse] = field(default_factory=list)
    guessed_tokens: Counts = field(default_factory=dict)  # for a model that has no rate for what is known
    pieces: list[Piece] = field(default_factory=list)
    tier: dict[str, str] = field(default_factory=dict)  # `service_tier`, `speed` and `inference_geo`
    turns: int = 1  # that its input is summed over
    reported_cost: Decimal | None = None
    doubts: list[str] = field(default_factory=list)  # why its price is only an estimate


@dataclass
class Order:
    """What a request allows its provider to bill."""

    work: Work
    usage: Usage  # the most that it can use, but for the text that it writes and the images that it reads
    images: int = 0
    output_cap: int | None = None  # for each choice, if the request sets one
    choices: int = 1
    open_ends: list[str] = field(default_factory=list)  # what it can use that the request does not bound
    starts_job: bool = False  # its reply may only name a job, whose usage a later poll shows
