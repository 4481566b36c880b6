"""`runcap local` and `runcap demo`: the commands that run the stack on this machine."""

import errno
import os
import re
import resource
import signal
import socket
import sys
from pathlib import Path
from threading import Event

from rich.console import Console

from runcap.domain.config import Config
from runcap.domain.secrets import Secrets
from runcap.domain.wording import NO_ALERT_CHANNEL
from runcap.errors import Invalid, Unavailable
from runcap.telemetry import logger
from runcap_cli.config_file import load_config
from runcap_cli.demo import run_demo
from runcap_cli.local import folder
from runcap_cli.local.stack import Address, LocalStack
from runcap_cli.shell_secrets import alert_webhook_from_shell, headers_from_shell

DEFAULT_CONFIG = Path("runcap.yaml")
OPEN_FILES = 8192
_SIGNALS = (signal.SIGINT, signal.SIGTERM)


def serve_local(config_path: Path | None, data: Path, address: Address, env_file: Path | None) -> None:
    """Serve until a signal comes."""
    console = Console(highlight=False, soft_wrap=True, markup=False)
    n8n_url, secrets = _from_shell()
    address = address._replace(url=_checked_url(address.url))
    config = _read(config_path)
    stopped = _on_signal()
    _allow_many_connections()
    try:
        is_new = folder.is_new(data)
        if is_new and isinstance(config, Invalid):
            raise config
        with LocalStack(data, n8n_url, secrets, address) as stack:
            console.print(f"runcap is serving {stack.url}, for the n8n at {n8n_url}.")
            console.print(
                f"{data} is new, so the keys are new and nothing is spent."
                if is_new
                else f"Its data is in {data}."
            )
            for line in (
                *_configure(stack, config, config_path or DEFAULT_CONFIG),
                *_warnings(stack, address),
            ):
                console.print(line)
            console.print(f"The console is at {stack.own_url}/console")
            _hand_out_keys(console, stack, data, env_file)
            stopped.wait()
            calls = stack.routes.gate_calls
            console.print(
                f"Stopping, once the model calls in flight ({calls}) are charged." if calls else "Stopping."
            )
            stack.routes.drain_gate()
    except OSError as error:
        raise _explained(error, data, address) from None


def _allow_many_connections() -> None:
    """Each model call has two sockets, and the usual allowance is 1,024 or fewer."""
    allowed, most = resource.getrlimit(resource.RLIMIT_NOFILE)
    wanted = OPEN_FILES if most == resource.RLIM_INFINITY else min(OPEN_FILES, most)
    if allowed != resource.RLIM_INFINITY and allowed < wanted:
        resource.setrlimit(resource.RLIMIT_NOFILE, (wanted, most))


def _from_shell() -> tuple[str, Secrets]:
    n8n_url, n8n_key = os.environ.get("N8N_URL", "").strip(), os.environ.get("N8N_API_KEY", "").strip()
    if not n8n_url.startswith(("http://", "https://")) or not n8n_key:
        raise Invalid("Set N8N_URL (such as http://127.0.0.1:5678) and N8N_API_KEY. Or try `runcap demo`.")
    return n8n_url, Secrets(
        n8n_api_key=n8n_key,
        n8n_headers=headers_from_shell({}),
        webhook_secret=os.environ.get("N8N_WEBHOOK_SECRET", ""),
        alert_webhook=alert_webhook_from_shell(""),
    )


def _checked_url(url: str | None) -> str | None:
    if url is not None and not re.fullmatch(r"https?://[^\s/?#@]+/?", url.strip()):
        raise Invalid("--url must be a scheme and a host, with no path, such as https://runcap.example.com.")
    return url and url.strip().rstrip("/")


def _read(path: Path | None) -> Config | Invalid | None:
    """The file, or what is wrong with it. None if none was named and there is none."""
    if path is None and not DEFAULT_CONFIG.exists():
        return None
    try:
        return load_config(path or DEFAULT_CONFIG)
    except Invalid as mistake:
        return mistake


def _configure(stack: LocalStack, config: Config | Invalid | None, path: Path) -> list[str]:
    """Apply the file if there is a new one, and say where the limits come from."""
    if isinstance(config, Config):
        warnings = stack.apply(config)
        if warnings is None:
            return [f"{path} has not changed since the last start, so the stored limits stand."]
        return [f"Limits are from {path}.", *(f"Warning: {warning}" for warning in warnings)]
    # A restart must not take the caps away, or the gate with them, over a file.
    if stack.app.settings.config().revision:
        return [f"Warning: serving the stored limits. {config or f'There is no {path}.'}"]
    if config:
        raise config
    return [f"No {path}, so no limits."]


def _warnings(stack: LocalStack, address: Address) -> list[str]:
    warnings = [] if stack.app.read_secrets().alert_webhook else [NO_ALERT_CHANNEL]
    if address.host in ("0.0.0.0", "::") and address.url is None:
        warnings.append(f"Its URLs say {stack.url}. If n8n sees it at another address, give that as --url.")
    return [f"Warning: {warning}" for warning in warnings]


def _hand_out_keys(console: Console, stack: LocalStack, data: Path, env_file: Path | None) -> None:
    lines = [f"RUNCAP_URL={stack.url}"]
    for name, key, value in (
        ("RUNCAP_MACHINE_KEY", stack.machine_key, stack.machine_key),
        ("RUNCAP_OPERATOR_KEY", stack.operator_key, stack.operator_key),
        ("RUNCAP_GATE_URL", stack.gate_key, stack.gate_url),
    ):
        if stack.is_valid(key):
            lines.append(f"{name}={value}")
        else:
            console.print(f"The first key for {name} has been revoked, so it is left out.")
    variables = "\n".join(lines) + "\n"
    folder.write_privately(data / folder.ENV_FILE, variables)
    # Anything but a terminal may be a log.
    if env_file is None and sys.stdout.isatty():
        console.print(variables)
    console.print(f"The URLs and keys are in {env_file or data / folder.ENV_FILE}.")
    if env_file:
        folder.write_privately(env_file, variables)


def _explained(error: OSError, data: Path, address: Address) -> Invalid | Unavailable:
    if error.errno in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG):
        return Unavailable(
            f"The disk that holds {error.filename or data} is full. What was stored before is safe."
        )
    reason = error.strerror if isinstance(error, socket.gaierror) else os.strerror(error.errno or 0)
    return Invalid(f"{error.filename or f'Port {address.port} on {address.host}'}: {reason}.")


def _on_signal() -> Event:
    """Set by the first signal. A second ends the process at once, which loses nothing that was answered."""
    stopped = Event()

    def stop(*_: object) -> None:
        for number in _SIGNALS:
            signal.signal(number, signal.SIG_DFL)
        stopped.set()

    for number in _SIGNALS:
        signal.signal(number, stop)
    return stopped


def serve_demo() -> None:
    """Run the demo. In a terminal, leave its console open afterwards."""
    console = Console()
    logger().setLevel("ERROR")  # its alerts are on the screen already

    def leave_open(stack: LocalStack) -> None:
        if console.is_terminal and sys.stdin.isatty():
            console.print(f"\nThe console is open at {stack.url}/console", soft_wrap=True)
            console.print(f"Sign in with {stack.operator_key}", soft_wrap=True, highlight=False)
            console.print("Ctrl-C ends the demo, and its data with it.")
            _on_signal().wait()

    run_demo(console, leave_open)
