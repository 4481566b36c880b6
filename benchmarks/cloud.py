"""DynamoDB, SQS and Secrets Manager as one stub on loopback, which counts what it is asked."""

import json
import zlib
from collections import Counter
from threading import Lock

from botocore import xform_name
from botocore.exceptions import ClientError

from benchmarks.meter import Meter
from runcap_cli.local.server import Response, Server
from runcap_cli.standin.api import API_KEY
from tests.support.aws import OFFLINE

_NO_SUBSCRIPTIONS = (
    b"<ListSubscriptionsByTopicResponse><ListSubscriptionsByTopicResult><Subscriptions/>"
    b"</ListSubscriptionsByTopicResult></ListSubscriptionsByTopicResponse>"
)


class Cloud(Server):
    def __init__(self, dynamodb):
        self.meter, self.timers = Meter(dynamodb), []
        self._lock = Lock()
        super().__init__(self._respond)
        self.env = OFFLINE | {"AWS_ENDPOINT_URL": self.url}

    def take_counts(self):
        """Those since the last time."""
        with self._lock:
            used, self.meter.used = self.meter.used, Counter()
        return used

    def _respond(self, request):
        if b"Action=ListSubscriptionsByTopic" in request.body[:100]:
            return Response(200, [], _NO_SUBSCRIPTIONS)
        service, _, operation = request.headers["x-amz-target"].partition(".")
        with self._lock:
            try:
                status, reply = 200, self._answer(service, xform_name(operation), json.loads(request.body))
            except ClientError as error:
                status, reply = 400, {"__type": error.response.pop("Error")["Code"], **error.response}
        body = json.dumps(reply, separators=(",", ":")).encode()
        headers = {"content-type": "application/x-amz-json-1.0", "x-amz-crc32": str(zlib.crc32(body))}
        return Response(status, list(headers.items()), body)

    def _answer(self, service, operation, request):
        if service.startswith("DynamoDB"):
            return self.meter.call(operation, request)
        self.meter.used[operation] += 1
        if operation == "send_message":
            self.timers.append(json.loads(request["MessageBody"]))
            return {"MessageId": str(len(self.timers))}
        assert operation == "get_secret_value", operation
        return {"SecretString": json.dumps({"n8n_api_key": API_KEY})}
