"""`python -m benchmarks.report` rewrites the tables of docs/performance.md from the results."""

import json
import re
from pathlib import Path

from benchmarks import tables

RESULTS = Path(__file__).with_name("results.json")
SOAKS = sorted(Path(__file__).parent.glob("soak_*.json"))
PAGE = Path(__file__).parents[1] / "docs/performance.md"
_MARKED = re.compile(r"(<!-- table (\w+) -->\n).*?(<!-- end -->)", re.DOTALL)


def _markdown(rows):
    head, *body = rows
    return "".join(f"| {' | '.join(map(str, row))} |\n" for row in (head, ["---"] * len(head), *body))


def refresh():
    results = json.loads(RESULTS.read_text())
    figures = {name: result["figures"] for name, result in results.items()}
    special = {
        "conditions": lambda: tables.conditions(results),
        "soak": lambda: tables.soak([json.loads(each.read_text()) for each in SOAKS]),
    }

    def table(match):
        opening, name, closing = match.groups()
        rows = special[name]() if name in special else getattr(tables, name)(figures)
        return f"{opening}\n{_markdown(rows)}\n{closing}"

    PAGE.write_text(_MARKED.sub(table, PAGE.read_text()))


if __name__ == "__main__":
    refresh()
