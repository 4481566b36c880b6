"""runcap's two homes, as the soak drives them."""

import re

from runcap_cli.config_file import parse_config
from tests.support.process import LocalProcess
from tests.system import tools
from tests.system.deployed import Deployed


def _processes():
    """Each one's parent, id, resident megabytes and command."""
    for line in tools.run("ps", "-Aww", "-o", "ppid=,pid=,rss=,args=").splitlines():
        parent, pid, kilobytes, command = line.split(None, 3)
        yield int(parent), int(pid), round(int(kilobytes) / 1024, 1), command


class _OnMinistack(Deployed):
    name = tools.MINISTACK[0]

    def resident_mb(self):
        """Of each process in which ministack runs a function, by the function's name and the process id."""
        return {
            (named[1], pid): megabytes
            for parent, pid, megabytes, command in _processes()
            if parent == self.aws.pid and (named := re.search(r"-(\w+)Function-", command))
        }

    def has_dead_letters(self):
        return (
            self.aws.client("sqs").receive_message(QueueUrl=self.resources["DeadLetterQueue"]).get("Messages")
        )


class _Local(LocalProcess):
    name = "runcap local"

    def __enter__(self):
        self.gate_url = self.start().variables["RUNCAP_GATE_URL"]
        return self

    def configure(self, text):
        self.operator.put(
            "/config", json={"config": parse_config(text.encode()).written()}
        ).raise_for_status()

    def resident_mb(self):
        return {
            ("Server", pid): megabytes for _, pid, megabytes, _ in _processes() if pid == self.process.pid
        }

    def has_dead_letters(self):
        return False  # it tries a timer again until that succeeds

    def log_lines(self):
        return self.output.splitlines()


HOMES = {"aws": _OnMinistack, "local": _Local}
