"""One seed, from start to rest."""

from contextlib import contextmanager
from pathlib import Path
from random import Random
from tempfile import TemporaryDirectory
from unittest import mock

from runcap.domain.units import MINUTE
from runcap.store import holds
from runcap_cli.local import folder
from tests.simulator.alerts import Alerts
from tests.simulator.faults import Faults
from tests.simulator.spending import Spending
from tests.simulator.truth import Truth, check
from tests.simulator.workload import BUSY_FOR, STARTS, Workload, random_config
from tests.support.rig import Rig

# An end that n8n cannot confirm takes an hour, and a queue of launches can hold a dozen of them in a row.
PATIENCE_MINUTES = 16 * 60


@contextmanager
def _database(seed):
    """Odd seeds run on SQLite, and even ones on DynamoDB."""
    if seed % 2 == 0:
        yield None
        return
    with TemporaryDirectory() as data, folder.opened(Path(data)) as database:
        yield database


def simulate(seed, trace=None):
    """Raises `Violation`. Returns the truth, for those who want to see what the seed did."""
    random = Random(seed)
    config = random_config(random)
    options = {"start": random.choice(STARTS), "seed": seed, "queue": random.random() < 0.4}
    # With room for fewer holds on a run's record, small bursts spill as large ones do.
    spilling = mock.patch.object(holds, "INLINE_HOLDS", random.choice([1, 2, holds.INLINE_HOLDS]))
    with spilling, _database(seed) as sqlite, Rig(config, sqlite=sqlite, **options) as rig:
        truth = Truth(rig, config, trace)
        spending, alerts = Spending(truth), Alerts(truth)
        truth.faults = faults = Faults(rig)
        spending.watch_provider()
        workload = Workload(rig, faults, truth)
        workload.schedule()
        rig.world.sleep(BUSY_FOR + MINUTE)
        faults.stop()
        workload.resume()
        for _ in range(PATIENCE_MINUTES):
            rig.world.sleep(MINUTE)
            is_at_rest = truth.all_is_over() and not alerts.are_pending
            if is_at_rest and rig.world.now() > faults.last_delivery + MINUTE:
                break
        check(not rig.bugs(), f"a handler failed: {rig.bugs()!r}")
        truth.check_at_rest()
        spending.check_at_rest()
        alerts.check_at_rest()
        return truth
