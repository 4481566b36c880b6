"""The code under test, laid out as Lambda would find it. Each is built once in a run."""

import os
import shutil
import tempfile
from functools import cache
from pathlib import Path
from typing import NamedTuple

from tests.system import tools

RELEASED = "2a9f4a5"
BASELINE = (
    "aws-lambda-powertools==3.42.2",
    "aws-xray-sdk==2.16.0",
    "boto3==1.45.11",
    "genai-prices==0.4.2",
    "pydantic==2.14.4",
)
LITELLM = ("litellm==1.108.22", "litellm[proxy]")

_scratch = tempfile.TemporaryDirectory(prefix="runcap-bench-")
SCRATCH = Path(_scratch.name)


class Code(NamedTuple):
    function: Path
    packages: Path


@cache
def _sam_build():
    (SCRATCH / "project").mkdir()
    return tools.build(SCRATCH / "project")


def ours(function):
    """`function` is a name in the template, less its `Function`."""
    return Code(_sam_build() / f"{function}Function", _sam_build() / "CoreLayer/python")


@cache
def released_source():
    folder, archive = SCRATCH / "released", SCRATCH / "released.tar"
    tools.run("git", "archive", "--output", archive, RELEASED, cwd=tools.ROOT)
    shutil.unpack_archive(archive, folder)
    return folder


@cache
def _released_layer():
    """On today's packages, so that only runcap's own code differs."""
    folder = shutil.copytree(ours("Logs").packages, SCRATCH / "released-layer")
    shutil.rmtree(folder / "runcap")
    _compile(shutil.copytree(released_source() / "layers/core/runcap", folder / "runcap"))
    return folder


def released(function):
    return Code(released_source() / "functions" / function.lower(), _released_layer())


def _compile(folder):
    compile_all = ("-m", "compileall", "-q", "-j", "0", "--invalidation-mode", "unchecked-hash")
    tools.run(tools.python313(), *compile_all, folder)


def floor():
    return ours("Logs")._replace(function=Path(__file__).with_name("floor"))


@cache
def baseline(*, bytecode=True):
    """`sam build` ships a function's requirements without bytecode."""
    installed = tools.venv(BASELINE) / "lib/python3.13/site-packages"
    folder = SCRATCH / ("baseline" if bytecode else "baseline-source")
    shutil.copytree(installed, folder, ignore=shutil.ignore_patterns("__pycache__"))
    shutil.copy(Path(__file__).parent / "baseline/handler.py", folder)
    if bytecode:
        _compile(folder)
    return Code(folder, folder)


def litellm():
    return tools.venv(LITELLM) / "bin/litellm"


@cache
def installed():
    """The `runcap` command, on the interpreter that LiteLLM gets."""
    folder, uv = SCRATCH / "installed", tools.ROOT / ".tools/bin/uv"
    only_the_product = ("--locked", "--no-dev", "--no-editable", "--reinstall-package", "runcap")
    environment = os.environ | {"UV_PROJECT_ENVIRONMENT": str(folder)}
    tools.run(uv, "sync", *only_the_product, "--python", tools.python313(), cwd=tools.ROOT, env=environment)
    return folder / "bin/runcap"
