"""Doctor's checks of the stack and the account, which the functions have no right to read."""

from collections.abc import Iterator

from runcap.domain.findings import Finding
from runcap.errors import NotFound, RuncapError
from runcap.web.views.doctor import StackView
from runcap_cli.commands.account import Deployment, translated
from runcap_cli.commands.concurrency import Concurrency

CHECKS = ("stack", "concurrency", "gate")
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
    concurrency = Concurrency(deployment)
    yield concurrency.quota_finding()
    yield concurrency.shares_finding()


def _stack(name: str, status: str) -> Finding:
    text = f"The stack {name} is {status}."
    if status in _SOUND:
        return Finding("stack", "ok", text)
    if status.endswith("_IN_PROGRESS"):
        return Finding("stack", "warning", text, "Let it finish, and run this again.")
    fix = "Its events in CloudFormation have the cause. Fix that, and run `sam deploy` again."
    return Finding("stack", "failed" if status.endswith("_FAILED") else "warning", text, fix)
