"""The deployed stack, as the user's own AWS credentials reach it."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import botocore.session
from botocore.config import Config
from botocore.exceptions import BotoCoreError, ClientError, NoCredentialsError, NoRegionError

from runcap.aws.secrets import read_secrets
from runcap.aws_services import AwsServices
from runcap.domain.secrets import Secrets
from runcap.environment import AwsEnvironment
from runcap.errors import Invalid, NotFound, Unauthorized, Unavailable

_OUTPUTS = (
    "ApiUrl",
    "GateUrl",
    "SettingsTable",
    "LedgerTable",
    "SecretId",
    "GateFunction",
    "ReconcilerFunction",
)
_PATIENCE = Config(retries={"mode": "standard", "total_max_attempts": 3}, connect_timeout=5, read_timeout=20)


@contextmanager
def translated() -> Iterator[None]:
    """Raise botocore's errors as runcap's, with advice."""
    try:
        yield
    except NoRegionError:
        raise Invalid("No AWS region is set. Pass --region, or set AWS_REGION.") from None
    except NoCredentialsError:
        raise Unauthorized("No AWS credentials were found. Use the ones that deployed the stack.") from None
    except (BotoCoreError, ClientError) as error:
        raise Unavailable(f"AWS failed: {error}") from None


class Deployment(AwsServices):
    """The server's own services, on the tables that the stack's outputs name."""

    def __init__(self, stack: str, region: str | None) -> None:
        self._region, self._session = region, botocore.session.get_session()
        described = self._describe(stack)
        self.stack_status: str = described["StackStatus"]
        self.outputs = {each["OutputKey"]: each["OutputValue"] for each in described.get("Outputs", ())}
        self.parameters = {p["ParameterKey"]: p["ParameterValue"] for p in described.get("Parameters", ())}
        missing = [name for name in _OUTPUTS if name not in self.outputs]
        if self.stack_status in ("ROLLBACK_COMPLETE", "ROLLBACK_FAILED"):
            raise NotFound(
                f"The first deployment of {stack} failed, and its events in CloudFormation say why. "
                "A Region may lack Lambda Function URLs. Mend the cause, run `sam delete`, and deploy again."
            )
        if missing:
            raise NotFound(
                f"The stack {stack} ({self.stack_status}) has no output {missing[0]}. "
                "Let `sam deploy` finish, or name runcap's stack with --stack."
            )
        # Not validated: the commands use only the tables, so the functions' other variables are missing.
        tables = {
            "settings_table": self.outputs["SettingsTable"],
            "ledger_table": self.outputs["LedgerTable"],
        }
        super().__init__(AwsEnvironment.model_construct(None, **tables))

    def aws(self, service: str) -> Any:
        """A client with the user's own credentials, in the stack's region."""
        return self._session.create_client(service, self._region, config=_PATIENCE)

    def _describe(self, stack: str) -> Any:
        cloudformation = self.aws("cloudformation")
        try:
            return cloudformation.describe_stacks(StackName=stack)["Stacks"][0]
        except ClientError as error:
            if error.response["Error"]["Code"] != "ValidationError":
                raise
            region = cloudformation.meta.region_name
            raise NotFound(f"This AWS account has no stack named {stack} in {region}.") from None

    def stored_secrets(self) -> Secrets:
        """What the stack's secret holds now."""
        manager = self.aws("secretsmanager")
        try:
            return read_secrets(manager, self.outputs["SecretId"])
        except (manager.exceptions.ResourceNotFoundException, KeyError, ValueError):
            return Secrets()  # it has no value yet, or none that the functions could read

    def store_secrets(self, secrets: Secrets) -> None:
        """Replace the stack's secret."""
        self.aws("secretsmanager").put_secret_value(
            SecretId=self.outputs["SecretId"], SecretString=secrets.model_dump_json()
        )
