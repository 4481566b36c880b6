import json
import os
from contextlib import ExitStack

import pytest
import yaml

from runcap.aws import clients
from tests.support.aws import OFFLINE, create_tables, emulated
from tests.support.rig import Rig

for name in [name for name in os.environ if name.startswith("AWS_")]:
    del os.environ[name]
os.environ.update(OFFLINE, SAM_CLI_TELEMETRY="0", POWERTOOLS_METRICS_DISABLED="true")


CONFIG = """
defaults: {max_cost: 1}
prices:
  services:
    dime: {per_call: 0.10}
    tts: {price: 0.30, per: 1000}
"""


@pytest.fixture
def make_rig():
    """Takes YAML to add to the usual configuration, whose sections it may replace."""
    with ExitStack() as stack:

        def make(more="", **options):
            config = yaml.safe_load(CONFIG) | (yaml.safe_load(more) or {})
            return stack.enter_context(Rig(json.dumps(config), **options))

        yield make


@pytest.fixture
def rig(make_rig):
    return make_rig()


@pytest.fixture
def moto_dynamodb():
    with emulated():
        dynamodb = clients.client("dynamodb")
        create_tables(dynamodb)
        yield dynamodb
