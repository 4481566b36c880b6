"""`python trim_endpoints.py FILE SERVICE...` leaves only these services in botocore's endpoints.json.

botocore parses all of it as it makes its first client, in each cold start.
"""

import json
import sys
from pathlib import Path

file, wanted = Path(sys.argv[1]), sys.argv[2:]
endpoints = json.loads(file.read_bytes())
for partition in endpoints["partitions"]:
    partition["services"] = {name: each for name, each in partition["services"].items() if name in wanted}
file.write_text(json.dumps(endpoints))
