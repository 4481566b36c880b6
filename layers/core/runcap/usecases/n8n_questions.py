"""A series of questions to n8n, which goes on when some get no answer."""

from collections.abc import Callable
from functools import partial
from typing import TypeVar

from runcap.errors import N8nUnknown, N8nUnreachable
from runcap.services import Services

T = TypeVar("T")
CALLS_AT_ONCE = 4  # for one run. A runaway has n8n busy already


class Questions:
    """`trouble` is why the first unanswered one failed."""

    def __init__(self, app: Services) -> None:
        self._app = app
        self.trouble: str | None = None
        self.is_unreachable = False

    def ask(self, question: Callable[[], T]) -> T | None:
        """The answer, or None."""
        try:
            return question()
        except N8nUnknown as error:
            self.failed(error)
            return None

    def ask_each(self, questions: list[Callable[[], T]]) -> list[T | None]:
        """Ask a few at a time. The answers are in order."""
        jobs = [partial(self.ask, question) for question in questions]
        return self._app.in_parallel(jobs, CALLS_AT_ONCE) if len(jobs) > 1 else [job() for job in jobs]

    def failed(self, error: N8nUnknown) -> None:
        """Count a question that was asked elsewhere."""
        if self.trouble is None:
            self.trouble, self.is_unreachable = str(error), isinstance(error, N8nUnreachable)
