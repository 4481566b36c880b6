"""The settings that a function gets from its environment variables."""

import re
from collections.abc import Mapping
from typing import Annotated, Self

from pydantic import AfterValidator, BaseModel, ConfigDict, ValidationError

from runcap.domain.mistakes import explain
from runcap.errors import Invalid


def _base_url(url: str) -> str:
    if not re.fullmatch(r"https?://[^\s?#/]+(/[^\s?#]*)?", url):
        raise ValueError(f"{url!r} is not a base URL, such as https://n8n.example.com")
    return url.rstrip("/")


def _without_api_path(url: str) -> str:
    # n8n's own credential for its API shows the URL with this ending, so people copy it.
    return url.removesuffix("/api/v1")


BaseUrl = Annotated[str, AfterValidator(_base_url)]


class Environment(BaseModel):
    """Each field is the variable of the same name, in upper case. No URL ends in a slash."""

    model_config = ConfigDict(alias_generator=str.upper, frozen=True, str_strip_whitespace=True)

    n8n_url: Annotated[BaseUrl, AfterValidator(_without_api_path)]
    # On AWS, only the functions that need these have them: in the others they would be circular.
    api_url: BaseUrl = ""
    gate_url: BaseUrl = ""

    @classmethod
    def read(cls, variables: Mapping[str, str]) -> Self:
        """Validate the variables, and name each one that is missing or wrong."""
        try:
            return cls.model_validate(dict(variables))
        except ValidationError as error:
            mistakes = (explain(each) for each in error.errors())
            raise Invalid(" ".join(f"{each.place}: {each.cause}." for each in mistakes)) from None


class AwsEnvironment(Environment):
    """What a Lambda function has besides."""

    stack_name: str
    ledger_table: str
    settings_table: str
    timer_queue_url: str
    alert_topic_arn: str
    secret_id: str
    # Lambda sets these.
    aws_lambda_function_name: str | None = None
    aws_region: str = ""
