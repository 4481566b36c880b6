"""What follows from a change to the ledger. AWS's stream and `runcap local` both bring changes here."""

from collections.abc import Iterable

from runcap.domain.steps import Step
from runcap.services import Services
from runcap.store.probes import is_probe
from runcap.store.runs import parse_run
from runcap.store.trail import needs_filing
from runcap.store.writes import Item
from runcap.telemetry import logger
from runcap.usecases import follow_up, rollup, run_listing


def _is_a_step(item: Item) -> bool:
    return str(item["sk"]).startswith("STEP#")


def is_of_interest(item: Item) -> bool:
    """Whether `take_in` has anything to do with this item. The template's stream filter says the same."""
    return _is_a_step(item) or "unfiled" in item or "closed" in item


def take_in(app: Services, items: Iterable[Item]) -> None:
    """Act on a batch of items, each as a write left it: new steps and events, ended runs, and probes."""
    steps, runs = [], {}
    for item in items:
        try:
            if _is_a_step(item):
                run_id, step = item["pk"].removeprefix("PARTS#"), Step.model_validate_json(item["doc"])
                steps.append(rollup.StoredStep(run_id, step, item["expires"]))
            elif is_probe(item):
                app.probes.mark(item["pk"], "stream", app.now())
            elif is_of_interest(item):
                runs[item["pk"], "closed" in item] = parse_run(item)  # its last copy, live and ended
        except (ValueError, KeyError):
            # Failing would have it tried again and again, and hold up every budget behind it.
            logger().error("A record cannot be read", pk=item["pk"], sk=item["sk"])
    newest = {run.id: run for run in sorted(runs.values(), key=lambda run: run.revision)}.values()
    follow_up.file_events(app, sorted(run.id for run in newest if needs_filing(run)))
    rollup.roll_up(app, steps, [run for run in runs.values() if run.closed])
    run_listing.keep_listed(app, newest)
