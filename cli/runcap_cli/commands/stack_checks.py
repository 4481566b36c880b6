"""Doctor's checks of the stack and the account, which the functions have no right to read."""

from collections.abc import Iterator

from runcap.domain.findings import Finding
from runcap.errors import NotFound, RuncapError
from runcap.web.views.doctor import StackView
from runcap_cli.commands.account import Deployment, translated

CHECKS = ("stack", "concurrency", "gate")
UNRESERVED_MINIMUM = 100  # what Lambda keeps back, so a quota no higher leaves nothing to reserve
_SOUND = ("CREATE_COMPLETE", "UPDATE_COMPLETE", "IMPORT_COMPLETE")


def check(stack: StackView | None) -> list[Finding]:
    """A finding for each of `CHECKS`, also for those that the credentials do not allow."""
    if stack is None:
        return [Finding(name, "not_checked", "This runcap is not on AWS.") for name in CHECKS]
    findings: list[Finding] = []
    try:
        with translated():
            # One by one, so that credentials which can read only the stack still check it.
            for finding in _findings(stack.name, stack.region, stack.gate_url):
                findings.append(finding)
    except RuncapError as error:
        fix = "Run this with credentials for the stack's AWS account."
        findings += [Finding(name, "not_checked", str(error), fix) for name in CHECKS[len(findings) :]]
    return findings


def _findings(name: str, region: str, gate_url: str) -> Iterator[Finding]:
    deployment = Deployment(name, region)
    if deployment.outputs["GateUrl"].rstrip("/") != gate_url.rstrip("/"):
        raise NotFound(f"This AWS account's stack named {name} is another runcap.")
    yield _stack(name, deployment.stack_status)
    limits = deployment.aws("lambda").get_account_settings()["AccountLimit"]
    yield _concurrency(limits["ConcurrentExecutions"], limits["UnreservedConcurrentExecutions"])
    yield _gate(deployment.parameters["GateConcurrency"])


def _stack(name: str, status: str) -> Finding:
    text = f"The stack {name} is {status}."
    if status in _SOUND:
        return Finding("stack", "ok", text)
    if status.endswith("_IN_PROGRESS"):
        return Finding("stack", "warning", text, "Let it finish, and run this again.")
    fix = "Its events in CloudFormation have the cause. Fix that, and run `sam deploy` again."
    return Finding("stack", "failed" if status.endswith("_FAILED") else "warning", text, fix)


def _concurrency(quota: int, unreserved: int) -> Finding:
    text = f"The account may run {quota} Lambda functions at once, {unreserved} of them unreserved."
    if quota > UNRESERVED_MINIMUM:
        return Finding("concurrency", "ok", text)
    return Finding(
        "concurrency",
        "warning",
        f"{text} A burst of calls could be turned away uncharged, and delay a stop.",
        'Ask for 1000 under Service Quotas > AWS Lambda > "Concurrent executions".',
    )


def _gate(cap: str) -> Finding:
    if cap != "0":
        return Finding("gate", "ok", f"The gate takes at most {cap} calls at once.")
    return Finding(
        "gate",
        "warning",
        "The gate is uncapped, so slow model calls could leave the reconciler no room to run.",
        f"Deploy with GateConcurrency set. It must leave {UNRESERVED_MINIMUM} of the account's quota free.",
    )
