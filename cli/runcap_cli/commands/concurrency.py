"""Shares out the account's Lambda concurrency, so that neither model calls nor timers can take all of it.

The template cannot do this: it does not know the quota, and any reservation fails in a small account.
"""

from typing import Any, NamedTuple

from runcap.domain.findings import Finding
from runcap_cli.commands.account import Deployment

KEPT_BY_LAMBDA = 100  # unreserved, so only what is above it can be reserved
MOST_RESERVED = 200
LEAST_RESERVED = 50  # fewer would be less than the gate gets by counting for itself
FEWEST_TIMERS, MOST_TIMERS = 2, 50  # Lambda's least, and the template's


class Shares(NamedTuple):
    """The most at once."""

    gate: int
    is_reserved: bool  # by Lambda. Otherwise the gate counts its own calls
    timers: int

    @classmethod
    def of(cls, available: int, chosen: int) -> "Shares":
        """From what the account has for runcap, and the stack's `GateConcurrency`."""
        reserved = chosen or min(MOST_RESERVED, available - KEPT_BY_LAMBDA)
        if chosen or reserved >= LEAST_RESERVED:
            return cls(reserved, True, MOST_TIMERS)
        return cls(max(1, available // 2), False, max(FEWEST_TIMERS, available // 5))

    @property
    def text(self) -> str:
        """For a user."""
        return f"At most {self.gate} model calls and {self.timers} timers run at once."


class Concurrency:
    """As it stands in the account."""

    def __init__(self, deployment: Deployment) -> None:
        self._deployment, self._lambda = deployment, deployment.aws("lambda")
        self._gate = deployment.outputs["GateFunction"]
        limits = self._lambda.get_account_settings()["AccountLimit"]
        self.quota: int = limits["ConcurrentExecutions"]
        reservation = self._lambda.get_function_concurrency(FunctionName=self._gate)
        self._reserved: int | None = reservation.get("ReservedConcurrentExecutions")
        self._chosen = int(deployment.parameters["GateConcurrency"])
        available = limits["UnreservedConcurrentExecutions"] + (self._reserved or 0)
        self.wanted = Shares.of(available, self._chosen)

    def _timer_trigger(self) -> Any:
        function = self._deployment.outputs["ReconcilerFunction"]
        return self._lambda.list_event_source_mappings(FunctionName=function)["EventSourceMappings"][0]

    def share_out(self) -> Shares:
        """Put the wanted shares in force."""
        wanted, trigger = self.wanted, self._timer_trigger()
        slots = None if wanted.is_reserved else wanted.gate
        if wanted.is_reserved and self._reserved != wanted.gate:
            self._lambda.put_function_concurrency(
                FunctionName=self._gate, ReservedConcurrentExecutions=wanted.gate
            )
        self._deployment.status.change_controls(lambda controls: setattr(controls, "gate_slots", slots))
        if _most_timers(trigger) != wanted.timers:
            scaling = {"MaximumConcurrency": wanted.timers}
            self._lambda.update_event_source_mapping(UUID=trigger["UUID"], ScalingConfig=scaling)
        return wanted

    def quota_finding(self) -> Finding:
        """Whether the account is large enough for runcap's full speed."""
        text = f"The account may run {self.quota} Lambda functions at once."
        if self.wanted.is_reserved:
            return Finding("concurrency", "ok", text)
        return Finding(
            "concurrency",
            "warning",
            f"{text} The gate gets {self.wanted.gate} of them, and a burst of logs could be turned away.",
            'Ask for 1000 under Service Quotas > AWS Lambda > "Concurrent executions", then run setup again.',
        )

    def shares_finding(self) -> Finding:
        """Whether something could take the concurrency that stops and logs need."""
        slots, timers = self._deployment.status.controls().gate_slots, _most_timers(self._timer_trigger())
        gate, fix = slots or self._reserved, "Run `runcap setup` again, which shares it out."
        has_too_many_slots = slots is not None and slots > self.wanted.gate
        if gate is None or has_too_many_slots or timers is None or timers > self.wanted.timers:
            text = "Model calls or timers could take the Lambda concurrency that stops and logs need."
            return Finding("gate", "failed", text, fix)
        text = Shares(gate, slots is None, timers).text
        if gate < self.wanted.gate:
            return Finding("gate", "warning", f"{text} The account has room for more.", fix)
        return Finding("gate", "ok", text)


def _most_timers(trigger: Any) -> int | None:
    most: int | None = trigger.get("ScalingConfig", {}).get("MaximumConcurrency")
    return most
