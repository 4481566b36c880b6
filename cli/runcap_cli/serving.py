"""`runcap local` and `runcap demo`: the commands that run the stack on this machine."""

import os
import signal
import sys
from pathlib import Path
from threading import Event

from rich.console import Console

from runcap.aws.secrets import Secrets
from runcap.domain.config import Config
from runcap.errors import Invalid
from runcap_cli.config_file import load_config
from runcap_cli.demo import run_demo
from runcap_cli.local.stack import LocalStack
from runcap_cli.n8n_headers import headers_from_shell

DEFAULT_CONFIG = Path("runcap.yaml")


def serve_local(config_path: Path | None, port: int, env_file: Path | None) -> None:
    """Serve until a signal comes."""
    console = Console(highlight=False, soft_wrap=True, markup=False)
    config_path = config_path or (DEFAULT_CONFIG if DEFAULT_CONFIG.exists() else None)
    config = load_config(config_path) if config_path else Config()
    n8n_url = os.environ.get("N8N_URL", "").strip()
    secrets = Secrets(
        n8n_api_key=os.environ.get("N8N_API_KEY", "").strip(),
        n8n_headers=headers_from_shell({}),
        webhook_secret=os.environ.get("N8N_WEBHOOK_SECRET", ""),
        alert_webhook=os.environ.get("RUNCAP_ALERT_WEBHOOK", "").strip(),
    )
    if not n8n_url.startswith(("http://", "https://")) or not secrets.n8n_api_key:
        raise Invalid("Set N8N_URL (such as http://127.0.0.1:5678) and N8N_API_KEY. Or try `runcap demo`.")
    try:
        with LocalStack(config, n8n_url, secrets, port) as stack:
            variables = (
                f"RUNCAP_URL={stack.url}\nRUNCAP_MACHINE_KEY={stack.machine_key}\n"
                f"RUNCAP_OPERATOR_KEY={stack.operator_key}\nRUNCAP_GATE_URL={stack.gate_url}\n"
            )
            console.print(f"runcap is serving {stack.url}, for the n8n at {n8n_url}.")
            console.print(
                f"Limits are from {config_path}." if config_path else "No runcap.yaml, so no limits."
            )
            for warning in stack.warnings:
                console.print(f"Warning: {warning}")
            console.print("Its data and keys are in memory, and last until it exits.")
            console.print(f"The URLs and keys are in {env_file}." if env_file else variables)
            _serve_until_stopped(env_file, variables)
    except OSError as error:
        raise Invalid(f"{error.filename or f'Port {port}'}: {error.strerror}.") from None


def _serve_until_stopped(env_file: Path | None = None, variables: str = "") -> None:
    stopped = Event()
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, lambda *_: stopped.set())
    if env_file:
        # Whoever waits for the file must never read half of it, and only its owner may read it at all.
        partial = env_file.with_name(f".{env_file.name}.partial")
        partial.touch(mode=0o600)
        partial.write_text(variables)
        partial.replace(env_file)
    stopped.wait()
    # The data is in memory, so there is nothing to save, and no need to wait for sleeping handlers.
    sys.stdout.flush()
    os._exit(0)


def serve_demo() -> None:
    """Run the demo. In a terminal, leave its console open afterwards."""
    console = Console()

    def leave_open(stack: LocalStack) -> None:
        if console.is_terminal and sys.stdin.isatty():
            console.print(f"\nThe console is open at {stack.url}/console", soft_wrap=True)
            console.print(f"Sign in with {stack.operator_key}", soft_wrap=True, highlight=False)
            console.print("Ctrl-C ends the demo, and its data with it.")
            _serve_until_stopped()

    run_demo(console, leave_open)
