"""The reply behind `runcap doctor`."""

from pydantic import BaseModel, Field

from runcap.domain.findings import Finding, Verdict


class FindingView(BaseModel):
    """The result of one check."""

    check: str
    status: Verdict
    text: str
    mend: str | None = Field(description="How to fix it")

    @classmethod
    def of(cls, finding: Finding) -> "FindingView":
        """Show a finding."""
        return cls(check=finding.check, status=finding.status, text=finding.text, mend=finding.fix)


class StackView(BaseModel):
    """The CloudFormation stack that is answering."""

    name: str
    region: str
    gate_url: str = Field(description="Without a key. It tells apart stacks of one name in two accounts")


class Diagnosis(BaseModel):
    """Every check that the functions make."""

    findings: list[FindingView]
    stack: StackView | None = Field(description="Null when it is not on AWS, as under `runcap local`")
