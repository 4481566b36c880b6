"""What genai-prices does not have, from the providers' own pages, as of January 2027.

In each table, the first pattern that matches the start of the lower-case name decides.
"""

import re
from decimal import Decimal
from functools import lru_cache
from typing import NamedTuple

# Dollars for one. An image is named "<model> <quality> <size>", and a second of video "<model> <size>".
_PIECES = {
    "images": {
        r"dall-e-2 \w+ 256x": "0.016",
        r"dall-e-2 \w+ 512x": "0.018",
        r"dall-e-2 ": "0.02",
        r"dall-e-3 hd (1792x|1024x1792)": "0.12",
        r"dall-e-3 (hd |\w+ (1792x|1024x1792))": "0.08",
        r"dall-e-3 ": "0.04",
        r"gpt-image-1 low 1024x1024": "0.011",
        r"gpt-image-1 low ": "0.016",
        r"gpt-image-1 medium 1024x1024": "0.042",
        r"gpt-image-1 medium ": "0.063",
        r"gpt-image-1 \w+ 1024x1024": "0.167",
        r"gpt-image-1 ": "0.25",
        r"gpt-image-1-mini low 1024x1024": "0.005",
        r"gpt-image-1-mini low ": "0.006",
        r"gpt-image-1-mini medium 1024x1024": "0.011",
        r"gpt-image-1-mini medium ": "0.015",
        r"gpt-image-1-mini \w+ 1024x1024": "0.036",
        r"gpt-image-1-mini ": "0.052",
        r"gpt-image-1\.5\S* low 1024x1024": "0.009",
        r"gpt-image-1\.5\S* low ": "0.013",
        r"gpt-image-1\.5\S* medium 1024x1024": "0.034",
        r"gpt-image-1\.5\S* medium ": "0.05",
        r"gpt-image-1\.5\S* \w+ 1024x1024": "0.133",
        r"gpt-image-1\.5\S* ": "0.20",
        r"imagen-[34]\.0-fast-": "0.02",
        r"imagen-3\.0-generate-002": "0.03",
        r"imagen-[34]\.0-generate-": "0.04",
        r"imagen-4\.0-ultra-": "0.06",
    },
    "video_seconds": {
        r"sora-2-pro\S* (1024x|1792x)": "0.50",
        r"sora-2-pro\S* (1080x|1920x)": "0.70",
        r"sora-2-pro": "0.30",
        r"sora-2(-20\S+)? ": "0.10",
        r"veo-2\.0-": "0.35",
        r"veo-3\.1-lite-\S+ 1080p": "0.08",
        r"veo-3\.1-lite-": "0.05",
        r"veo-3\.[01]-fast-\S+ 4k": "0.30",
        r"veo-3\.[01]-fast-\S+ 1080p": "0.12",
        r"veo-3\.[01]-fast-": "0.10",
        r"veo-3\.[01]-generate-\S+ 4k": "0.60",
        r"veo-3\.[01]-generate-": "0.40",
    },
    "containers": {"1g": "0.03", "4g": "0.12", "16g": "0.48", "64g": "1.92"},
    "web_searches": {
        r".*search-preview": "0.025",
        r"(ft:)?gpt-|o\d|claude-": "0.01",
        r"gemini-[12]": "0.035",
        r"gemini-": "0.014",
        r"perplexity$": "0.005",
    },
    "storage_searches": {r"(ft:)?gpt-|o\d": "0.0025"},
    # For a model that the list lacks, such as an Azure deployment.
    "audio_seconds": {"whisper": "0.0001"},
    "input_document_pages": {"mistral-ocr": "0.004"},
    "map_searches": {r"gemini-2": "0.025"},
}

# Dollars per million tokens, where the list has a model and lacks these.
_TOKEN_RATES = {
    r"gpt-4o-audio": {"input_audio_mtok": "40", "output_audio_mtok": "80"},
    r"gpt-4o-mini-audio": {"input_audio_mtok": "10", "output_audio_mtok": "20"},
}
UNCONFIRMED_SEARCH_FEES = ("gemini-2.5-pro",)
US_ONLY_SURCHARGE = Decimal("1.1")  # on Anthropic's tokens, with `inference_geo: us`


class ModelLimits(NamedTuple):
    """The most tokens that a model can write in a reply, and that it can count for one image."""

    output: int | None = None
    image: int = 12_000


_LIMITS = {
    r"(ft:)?gpt-4o-mini": ModelLimits(16_384, image=48_200),
    r"(ft:)?(chat)?gpt-4o": ModelLimits(16_384, image=1500),
    r"(ft:)?gpt-4\.1": ModelLimits(32_768, image=4000),
    r"(ft:)?gpt-(3|4$|4-)": ModelLimits(8192, image=1500),
    r"gpt-audio|gpt-5[.\d]*-chat": ModelLimits(16_384),
    r"gpt-5-pro": ModelLimits(272_000),
    r"gpt-[56]": ModelLimits(128_000),
    r"(ft:)?o[134]": ModelLimits(100_000, image=3000),
    r"(openai/)?gpt-oss": ModelLimits(65_536),
    r"claude-(3|\w+-4-[015]$)": ModelLimits(64_000, image=1700),
    r"claude-": ModelLimits(128_000, image=5000),
    r"gemini-(1|2\.0)": ModelLimits(8192, image=4000),
    r"gemini-[23]": ModelLimits(65_536, image=4000),
    r"deepseek-chat": ModelLimits(8192),
    r"deepseek-reasoner": ModelLimits(65_536),
}


@lru_cache(maxsize=1024)
def piece_rate(unit: str, variant: str) -> tuple[Decimal, bool]:
    """The rate, and whether it is known. If it is not, this is the dearest of its kind."""
    rates = _PIECES[unit]
    for pattern, rate in rates.items():
        if re.match(pattern, variant.lower()):
            return Decimal(rate), True
    return max(map(Decimal, rates.values())), False


@lru_cache(maxsize=1024)
def unlisted_token_rates(model: str) -> dict[str, Decimal]:
    """Rates to add to the list's own."""
    found = (rates for pattern, rates in _TOKEN_RATES.items() if re.match(pattern, model))
    return {name: Decimal(rate) for name, rate in next(found, {}).items()}


@lru_cache(maxsize=1024)
def limits_of(model: str) -> ModelLimits:
    """What is known of the model's limits."""
    found = (limits for pattern, limits in _LIMITS.items() if re.match(pattern, model.lower()))
    return next(found, ModelLimits())
