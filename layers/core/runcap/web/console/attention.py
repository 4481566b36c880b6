"""The overview's "Needs attention": the findings of `health`, grouped, the gravest first."""

from collections import defaultdict
from collections.abc import Iterable
from typing import Literal, NamedTuple

from runcap.domain.findings import Finding

TEXTS_SHOWN = 3


class Concern(NamedTuple):
    """One row of the list."""

    tone: Literal["bad", "warn"]
    title: str
    text: str
    page: str | None  # under /console/


def concerns(findings: Iterable[Finding]) -> list[Concern]:
    """A row for each kind of finding."""
    by_title = defaultdict(list)
    for finding in findings:
        by_title[finding.title].append(finding)
    return sorted(map(_concern, by_title.values()), key=lambda concern: concern.tone != "bad")


def _concern(alike: list[Finding]) -> Concern:
    first = alike[0]
    tone: Literal["bad", "warn"] = "bad" if first.status == "failed" else "warn"
    if len(alike) == 1:
        return Concern(tone, first.title, f"{first.text} {first.fix or ''}".replace("`", ""), first.page)
    texts = [finding.text for finding in alike[:TEXTS_SHOWN]]
    if len(alike) > TEXTS_SHOWN:
        texts.append(f"And {len(alike) - TEXTS_SHOWN:,} more.")
    # Several runs or workflows lead to the list of them.
    page = first.page and first.page.partition("/")[0]
    return Concern(tone, f"{first.title} ({len(alike):,})", " ".join(texts), page)
