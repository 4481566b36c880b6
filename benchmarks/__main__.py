"""Runs the benchmarks, merges their figures into results.json, and refreshes docs/performance.md."""

import argparse
import json
import os
import platform
import re
import time
from datetime import UTC, datetime
from importlib import import_module
from pathlib import Path

from benchmarks.report import RESULTS, refresh
from tests.system import tools

NAMES = (
    "warm",
    "cold",
    "long_run",
    "gate",
    "gate_memory",
    "whole_run",
    "local",
    "streams",
    "budgets",
    "local_growth",
    "sweep",
    "cost",
    "pages",
    "actions",
    "connect",
    "deadline",
    "overspend",
)


def _conditions(began):
    named = re.search(r"model name\s*: (.+)", Path("/proc/cpuinfo").read_text())
    return {
        "date": datetime.now(UTC).date().isoformat(),
        "machine": f"{os.cpu_count()} cores of {named[1] if named else platform.machine()}",
        "python": tools.run(tools.python313(), "--version").strip(),
        "load_average": os.getloadavg()[0],
        "seconds": time.monotonic() - began,
    }


def _save(name, result):
    """One benchmark at a time, so that a failure loses no other's figures."""
    results = json.loads(RESULTS.read_text()) if RESULTS.exists() else {}
    results[name] = json.loads(json.dumps(result), parse_float=lambda text: round(float(text), 3))
    RESULTS.write_text(json.dumps({n: results[n] for n in NAMES if n in results}, indent=1) + "\n")


def main():
    parser = argparse.ArgumentParser("python -m benchmarks", description=__doc__)
    parser.add_argument("names", nargs="*", metavar="NAME", help=f"of {', '.join(NAMES)}; all by default")
    names = parser.parse_args().names or NAMES
    if unknown := set(names) - set(NAMES):
        parser.error(f"there is no benchmark named {', '.join(sorted(unknown))}")
    for name in names:
        print(f"{name} ...", end=" ", flush=True)
        began = time.monotonic()
        figures = import_module(f"benchmarks.{name}").measure()
        _save(name, {"conditions": _conditions(began), "figures": figures})
        print(f"{time.monotonic() - began:.0f} s")
    refresh()


main()
