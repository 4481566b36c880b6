"""AWS's list prices in us-east-1 as of January 2027, in dollars and without the free tier."""

from tests.support import template

MINUTES_A_MONTH = 43_800
WRITE_UNIT, READ_UNIT = 0.625e-6, 0.125e-6
LAMBDA_REQUEST, LAMBDA_GB_SECOND = 0.20e-6, 0.0000133334  # arm64
API_REQUEST = 1e-6  # for each 512 KB
SQS_REQUEST = 0.40e-6
SECRET, SECRET_CALL = 0.40, 5e-6
ALARM, METRIC = 0.10, 0.30
LOG_GB, EGRESS_GB = 0.50, 0.09
STORED_GB_MONTH = 0.25 + 0.20  # with point-in-time recovery
GB = 2**30

# No stub can show how long Lambda is billed for, so these are assumed.
AWS_CALL_MS, N8N_CALL_MS = 5, 40
LOG_BYTES = 300  # Lambda's own lines for each invocation
MB_FOR_ONE_CORE = 1769
IDLE_SQS_POLLS_A_MINUTE = 15  # five pollers, each waiting 20 s


def dynamodb(used):
    return used["write_units"] * WRITE_UNIT + used["read_units"] * READ_UNIT


def memory_of(function):
    properties = dict(template.resources("AWS::Serverless::Function"))[f"{function}Function"]
    size = properties.get("MemorySize") or template.template()["Globals"]["Function"]["MemorySize"]
    return size if isinstance(size, int) else template.template()["Parameters"][size]["Default"]


def invocation(function, cpu_ms, used, n8n_calls=0, model_ms=0, bytes_out=0):
    """By service. A message is sent, received and deleted."""
    megabytes, aws_calls = (
        memory_of(function),
        used["calls"] + used["send_message"] + used["get_secret_value"],
    )
    billed_ms = cpu_ms * MB_FOR_ONE_CORE / megabytes + aws_calls * AWS_CALL_MS + n8n_calls * N8N_CALL_MS
    billed_ms += model_ms
    return {
        "DynamoDB": dynamodb(used),
        "Lambda": LAMBDA_REQUEST + billed_ms / 1000 * megabytes / 1024 * LAMBDA_GB_SECOND,
        "API Gateway": API_REQUEST * (function in ("Logs", "Terminate")),
        "SQS": 3 * SQS_REQUEST * used["send_message"],
        "Secrets Manager": SECRET_CALL * used["get_secret_value"],
        "CloudWatch": LOG_BYTES / GB * LOG_GB,
        "Egress": bytes_out / GB * EGRESS_GB,
    }


def standing_charges():
    """For a month, whatever happens. The one metric is `Sweeps`."""

    def number_of(kind):
        return len(list(template.resources(kind)))

    return {
        "SQS": IDLE_SQS_POLLS_A_MINUTE * MINUTES_A_MONTH * SQS_REQUEST,
        "Secrets Manager": SECRET * number_of("AWS::SecretsManager::Secret"),
        "CloudWatch": METRIC + ALARM * number_of("AWS::CloudWatch::Alarm"),
    }
