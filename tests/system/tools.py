"""Python 3.13, the SAM CLI and ministack, installed into the cache on first use, and `sam build`."""

import fcntl
import json
import os
import platform
import shutil
import subprocess
import time
from functools import cache
from pathlib import Path

from tests.support.aws import OFFLINE
from tests.system.cache import CACHE

ROOT = Path(__file__).parents[2]
SAM = ("aws-sam-cli==1.170.0",)
MINISTACK = ("ministack==1.5.33", "aws-sam-translator")
ARCHITECTURE = "arm64" if platform.machine() in ("arm64", "aarch64") else "x86_64"
_BUILD_INPUTS = ("template.yaml", "samconfig.toml", "Makefile", "pyproject.toml", "uv.lock")
_IS_OPTIMISED = "import sysconfig; print('--enable-optimizations' in sysconfig.get_config_var('CONFIG_ARGS'))"


def run(*command, **options):
    """Its output. A command that fails is a failed test."""
    done = subprocess.run(command, capture_output=True, text=True, stdin=subprocess.DEVNULL, **options)
    assert done.returncode == 0, f"{command} failed:\n{done.stdout[-4000:]}\n{done.stderr[-4000:]}"
    return done.stdout


def installed(name, install, cache=CACHE):
    """A folder in the cache that `install` has filled, once, however many processes ask for it."""
    folder = cache / name
    cache.mkdir(parents=True, exist_ok=True)
    with (cache / f"{name}.lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not (folder / ".ready").exists():
            shutil.rmtree(folder, ignore_errors=True)
            install(folder)
            (folder / ".ready").touch()
    return folder


def from_conda_forge(prefix, *packages):
    assert shutil.which("micromamba"), f"This needs micromamba, to install {', '.join(packages)}"
    run("micromamba", "create", "-qy", "--override-channels", "-c", "conda-forge", "-p", prefix, *packages)


@cache
def python313():
    """An optimised CPython 3.13, as Lambda's is. Without micromamba, any that works on PATH."""
    found = shutil.which("python3.13")
    # A version manager's shim can be on PATH and still refuse to run.
    probe = found and subprocess.run([found, "-c", _IS_OPTIMISED], capture_output=True, text=True)
    works = probe and probe.returncode == 0
    if works and (probe.stdout.strip() == "True" or not shutil.which("micromamba")):
        return Path(run(found, "-c", "import sys; print(sys.executable)").strip())

    def install(prefix):
        from_conda_forge(prefix, "python=3.13.*=*_cp313")
        run(prefix / "bin/python3.13", "-m", "compileall", "-q", prefix / "lib/python3.13")

    return installed("python313", install) / "bin/python3.13"


def venv(requirements):
    """Each tool has its own, since they pin botocore differently."""

    def install(folder):
        run("make", ".tools/bin/uv", cwd=ROOT)
        uv = (ROOT / ".tools/bin/uv", "--no-config")
        run(*uv, "venv", "--python", python313(), folder)
        run(*uv, "pip", "install", "--compile-bytecode", "--python", folder / "bin/python", *requirements)

    return installed(requirements[0].replace("==", "-"), install)


def ministack_python():
    """ministack runs functions in its own interpreter, so this is 3.13 too."""
    return venv(MINISTACK) / "bin/python"


def sam(*arguments, cwd, env=None):
    """Run the SAM CLI in `cwd`, with its telemetry and its version check off."""
    settings = Path(cwd) / ".aws-sam/settings"
    settings.mkdir(parents=True, exist_ok=True)
    (settings / "metadata.json").write_text(
        json.dumps({"telemetryEnabled": False, "lastVersionCheck": time.time()})
    )
    own = {
        "PATH": os.pathsep.join((str(python313().parent), os.environ["PATH"])),
        "SAM_CLI_TELEMETRY": "0",
        "__SAM_CLI_APP_DIR": str(settings),
    }
    # No profile or endpoint of the user's may lead it to a real account.
    outside = {name: value for name, value in os.environ.items() if not name.startswith("AWS_")}
    return run(venv(SAM) / "bin/sam", *arguments, cwd=cwd, env=outside | OFFLINE | (env or {}) | own)


def build(folder, architecture=ARCHITECTURE):
    """`sam build` on a copy of the project in `folder`. Returns the build directory."""
    folder = Path(folder)
    for name in ("functions", "layers"):
        shutil.copytree(ROOT / name, folder / name, ignore=shutil.ignore_patterns("__pycache__"))
    for name in _BUILD_INPUTS:
        shutil.copy(ROOT / name, folder)
    run("make", ".tools/bin/uv", cwd=ROOT)
    (folder / ".tools").symlink_to(ROOT / ".tools")
    template = folder / "template.yaml"
    template.write_text(template.read_text().replace("arm64", architecture))
    sam("build", cwd=folder)
    return folder / ".aws-sam/build"
