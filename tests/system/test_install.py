"""The package works when installed away from the checkout, with only its declared dependencies."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import httpx
import pytest

from runcap_cli.local.server import Server
from runcap_cli.standin.api import API_KEY, Api
from runcap_cli.standin.engine import Engine
from tests.support.local import eventually

ROOT = Path(__file__).parents[2]
UV = ROOT / ".tools" / "bin" / "uv"
ENVIRONMENT = {name: value for name, value in os.environ.items() if name not in ("PYTHONPATH", "VIRTUAL_ENV")}


def run(*command, cwd, **variables):
    environment = ENVIRONMENT | variables
    done = subprocess.run(command, cwd=cwd, env=environment, capture_output=True, text=True, timeout=300)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def wheel(folder):
    run(UV, "build", "--python", sys.executable, "--out-dir", folder, cwd=ROOT)  # by way of the sdist
    return next(folder.glob("*.whl"))


def git_url(folder):
    """Of the files as they are now, committed or not."""
    for name in run("git", "ls-files", "-z", "-co", "--exclude-standard", cwd=ROOT).split("\0"):
        if (ROOT / name).is_file():
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(ROOT / name, folder / name)
    author = ["-c", "user.name=Test", "-c", "user.email=test@example.com"]
    for arguments in (["init"], ["add", "."], [*author, "commit", "-m", "Copy"]):
        run("git", *arguments, cwd=folder, GIT_CONFIG_GLOBAL=os.devnull)
    return f"git+{folder.as_uri()}"


@pytest.fixture(scope="module", params=[wheel, git_url])
def runcap(request, tmp_path_factory):
    source, venv = request.param(tmp_path_factory.mktemp("source")), tmp_path_factory.mktemp("venv")
    run(UV, "venv", "--python", sys.executable, venv, cwd=venv)
    run(UV, "pip", "install", "--python", venv, source, cwd=venv)
    assert "moto" not in run(UV, "pip", "list", "--python", venv, cwd=venv)
    return venv / "bin" / "runcap"


def test_the_demo_stops_its_three_runs(runcap, tmp_path):
    assert run(runcap, "demo", cwd=tmp_path).count("terminated") == 3


def test_local_serves_the_api_and_the_console(runcap, tmp_path):
    engine, env_file = Engine(), tmp_path / "local.env"
    engine.add("leads", name="Lead research")
    with Server(Api(engine)) as n8n:
        server = subprocess.Popen(
            [runcap, "local", "--port", "0", "--env-file", env_file],
            cwd=tmp_path,
            env=ENVIRONMENT | {"N8N_URL": n8n.url, "N8N_API_KEY": API_KEY},
        )
        try:
            eventually(lambda: env_file.exists() or server.poll() is not None, seconds=60)
            variables = dict(line.split("=", 1) for line in env_file.read_text().splitlines())
            answers = ["--max-cost", "2", "--daily-budget", "20", "--email", "none", "--enforce"]
            assert "Lead research" in run(runcap, "init", *answers, cwd=tmp_path, **variables)
            run(runcap, "apply", cwd=tmp_path, **variables)
            assert "$20.00" in run(runcap, "budgets", cwd=tmp_path, **variables)
            page = httpx.get(f"{variables['RUNCAP_URL']}/console", follow_redirects=True, trust_env=False)
            assert "<form" in page.text
        finally:
            server.terminate()
            server.wait(timeout=30)
