"""`runcap demo`: three runaway runs, each stopped by a different layer."""

import time
from collections.abc import Callable
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import NamedTuple

import httpx
from rich.console import Console
from rich.live import Live
from rich.progress_bar import ProgressBar
from rich.table import Table

from runcap.domain.secrets import Secrets
from runcap.errors import Conflict
from runcap.web.views.runs import RunDetail
from runcap_cli.client import OperatorClient
from runcap_cli.config_file import parse_config
from runcap_cli.local.server import Server
from runcap_cli.local.stack import LocalStack
from runcap_cli.standin import nodes
from runcap_cli.standin.api import API_KEY, Api
from runcap_cli.standin.engine import Engine

CONFIG = b"""
defaults: {max_cost: $5}
workflows:
  research: {max_cost: $1, client: acme, webhook: research}
  enrich: {max_cost: $20, client: globex, webhook: enrich, concurrency: 1}
  scrape: {max_time: 6s, client: acme, webhook: scrape}
prices:
  services:
    search: {per_call: 0.05}
    lookup: {per_call: 0.02}
budgets:
  - {period: day, max_cost: $50}
"""
OPERATOR_STEPS_IN_AT = 0.80  # dollars
PATIENCE_SECONDS = 45


class Runaway(NamedTuple):
    """One of the demo's workflows, and what should stop it."""

    workflow: str
    name: str
    layer: str
    stop_reason: str


RUNAWAYS = (
    Runaway("research", "Research loop", "1. abort flag", "cost"),
    Runaway("enrich", "Enrich every lead", "2. operator", "operator"),
    Runaway("scrape", "Hung scraper", "3. reconciler", "time"),
)


def build_engine() -> Engine:
    """A stand-in for n8n, with the demo's workflows."""
    engine = Engine()
    bodies = {
        "research": [nodes.wait(200), nodes.charge("search")] * 500,
        "enrich": [nodes.wait(100), nodes.charge("lookup", obey=False)] * 2000,
        "scrape": [nodes.charge("search"), nodes.wait(3_600_000)],
    }
    url = "/api/machine/workflow-executions/none/logs"
    logs = {"name": "Charge", "type": "n8n-nodes-base.httpRequest", "parameters": {"url": url}}
    for each in RUNAWAYS:
        engine.add(each.workflow, *bodies[each.workflow], name=each.name, definition=[logs])
    return engine


def run_demo(console: Console, afterwards: Callable[[LocalStack], None]) -> None:
    """Show the three runs, then hand the open stack to `afterwards`."""
    console.print(
        "The real runcap server, in a temporary folder. The engine is a [bold]stand-in for n8n[/].\n"
    )
    engine = build_engine()
    with (
        Server(Api(engine)) as n8n,
        TemporaryDirectory(prefix="runcap-demo-") as data,
        LocalStack(Path(data), n8n.url, Secrets(n8n_api_key=API_KEY)) as stack,
        _client(stack.url, stack.machine_key) as engine.runcap,
    ):
        try:
            stack.apply(parse_config(CONFIG))
            _watch(console, OperatorClient(stack.url, stack.operator_key))
            afterwards(stack)
        finally:
            engine.kill()


def _client(url: str, key: str) -> httpx.Client:
    return httpx.Client(base_url=url, headers={"Authorization": f"Bearer {key}"}, trust_env=False)


def _watch(console: Console, operator: OperatorClient) -> None:
    ids = [operator.launch(each.workflow).id for each in RUNAWAYS]
    give_up = time.monotonic() + PATIENCE_SECONDS
    with Live(console=console, auto_refresh=False) as live:
        while time.monotonic() < give_up:
            runs = [operator.run(run_id) for run_id in ids]
            live.update(_table(runs), refresh=True)
            if all(run.ended_at for run in runs):
                break
            if (runs[1].cost_consumed or 0) >= OPERATOR_STEPS_IN_AT and not runs[1].abort:
                operator.act_on_run(ids[1], "terminate", reason="It is enriching the wrong list.")
            time.sleep(0.2)
    console.line(0 if console.is_terminal else 1)
    for each, run in zip(RUNAWAYS, runs, strict=True):
        if (run.state, run.stop_reason) != ("terminated", each.stop_reason):
            raise Conflict(f"{each.name} was not stopped as it should have been: it is {run.state}.")
        console.print(f"{each.name}: {run.stop_note}", highlight=False)
    console.print("Each stayed `stopping` until the engine said that nothing of it was running.")


def _table(runs: list[RunDetail]) -> Table:
    table = Table("Run", "Cost", "", "Time", "State", "Stopped by", box=None, header_style="dim")
    for each, run in zip(RUNAWAYS, runs, strict=True):
        cost, limit = run.cost_consumed or 0, run.max_time
        color = {"stopping": "yellow", "terminated": "red"}.get(run.state, "green")
        table.add_row(
            each.name,
            f"${cost:.2f} / ${run.max_cost:g}",
            ProgressBar(run.max_cost or 0, cost, width=8, finished_style="red", complete_style="green"),
            f"{run.time_consumed:.1f}s" + (f" / {limit:g}s" if limit else ""),
            f"[{color}]{run.state}",
            each.layer if run.abort else "",
        )
    return table
