"""JSON logs and metrics, by Powertools. It loads on first use: a log that succeeds writes neither."""

from functools import cache
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from aws_lambda_powertools import Logger


@cache
def logger() -> "Logger":
    """The process's logger."""
    from aws_lambda_powertools import Logger

    return Logger(service="runcap")


def count(stack: str, **values: int) -> None:
    """Send counts to CloudWatch, through the log."""
    from aws_lambda_powertools.metrics import EphemeralMetrics, MetricUnit

    metrics = EphemeralMetrics(namespace="runcap", service=stack)
    for name, value in values.items():
        metrics.add_metric(name, MetricUnit.Count, value)
    metrics.flush_metrics()
