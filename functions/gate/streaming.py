"""The gate with `GateStreaming`. `start-streaming` runs this in place of Lambda's own runtime."""

import os
from functools import partial

from runcap.aws import runtime_api
from runcap.aws_services import services
from runcap.web import gate

if __name__ == "__main__":
    runtime_api.serve(os.environ["AWS_LAMBDA_RUNTIME_API"], partial(gate.stream, services()))
