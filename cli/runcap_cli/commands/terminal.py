"""What the commands print. Text from workflows stays text: no markup, and no control characters."""

import json
import re
import sys
from collections.abc import Iterable, Iterator, Sequence
from contextlib import AbstractContextManager, redirect_stdout
from datetime import datetime
from typing import Annotated, Any, TypeVar

import typer
from rich.console import Console
from rich.status import Status
from rich.table import Column, Table
from rich.text import Text

from runcap.errors import Conflict

T = TypeVar("T")
AsJson = Annotated[bool, typer.Option("--json", help="Print JSON.")]
DryRun = Annotated[bool, typer.Option("--dry-run", help="Only show what would change.")]
FirstDay = Annotated[str | None, typer.Option("--from", metavar="YYYY-MM-DD", help="The first day.")]
LastDay = Annotated[str | None, typer.Option("--to", metavar="YYYY-MM-DD", help="The last day.")]
Source = Annotated[str | None, typer.Option(help="Only production, or only test runs from n8n's editor.")]
Workflow = Annotated[str | None, typer.Option(metavar="ID", help="Only this n8n workflow.")]
Client = Annotated[str | None, typer.Option(metavar="NAME", help="Only this client.")]

# C0 and C1 controls, the marks that reorder text, and what is no character, such as half an emoji.
_UNPRINTABLE = re.compile("[\x00-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff\ufffe\uffff]")
_PIPE_WIDTH = 10_000  # a row in a pipe is never wrapped


def clean(text: str) -> str:
    """The text without anything that a terminal would act on."""
    return _UNPRINTABLE.sub(lambda found: " " if found[0].isspace() else "\ufffd", text)


def styled(value: object, style: str = "") -> Text:
    """Any value as clean text in a style."""
    return value if isinstance(value, Text) else Text("" if value is None else clean(str(value)), style)


def console() -> Console:
    """Standard output, with no markup."""
    return Console(highlight=False, markup=False, width=None if sys.stdout.isatty() else _PIPE_WIDTH)


def say(*lines: object) -> None:
    """Print each line."""
    for line in lines:
        console().print(styled(line), soft_wrap=True)


def warn(message: str) -> None:
    """Print to standard error."""
    print("\n".join(map(clean, message.split("\n"))), file=sys.stderr)


def say_json(value: Any, *, whole: bool = False) -> None:
    """Print the value, with each reply of the API in it as the server sent it, or `whole` with defaults."""
    print(
        json.dumps(
            value, indent=2, default=lambda view: view.model_dump(mode="json", exclude_unset=not whole)
        )
    )


def working(what: str) -> Status:
    """A context in which a terminal shows that something slow is going on."""
    return Console(stderr=True).status(what)


def counting(items: Iterable[T], what: str) -> Iterator[T]:
    """The items, with a count of them on standard error: live in a terminal, and by the thousand in a log."""
    with working(what) as status:
        for count, item in enumerate(items, 1):
            yield item
            status.update(f"{what}: {count:,}")
            if count % 1000 == 0 and not sys.stderr.isatty():
                warn(f"{what}: {count:,}")


def table(headers: Sequence[str], rows: Iterable[Sequence[object]]) -> Table:
    """A header that begins with `>` is of a column of figures, and one with `=` of ids, which stay whole."""
    columns = [
        Column(
            header.lstrip(">="),
            justify="right" if header.startswith(">") else "left",
            no_wrap=header.startswith((">", "=")),
            overflow="fold",
        )
        for header in headers
    ]
    headed = any(column.header for column in columns)
    made = Table(*columns, box=None, header_style="dim", pad_edge=False, show_header=headed)
    for row in rows:
        made.add_row(*map(styled, row))
    return made


def say_table(headers: Sequence[str], rows: Sequence[Sequence[object]], empty: str = "") -> None:
    """Print a table, or `empty` when it has no rows."""
    console().print(table(headers, rows) if rows else styled(empty))


def dollars(amount: float) -> str:
    """To the cent, and further where an amount under a dollar needs it."""
    if 0 < amount < 0.000001:
        return "<$0.000001"
    return f"${amount:,.2f}" if amount >= 1 else "$" + re.sub("0{1,4}$", "", f"{amount:.6f}")


def duration(seconds: float) -> str:
    """Seconds, as a table shows them."""
    if seconds < 60:
        return f"{round(seconds, 1):g}s"
    hours, rest = divmod(int(seconds), 3600)
    return f"{hours}h{rest // 60:02}m" if hours else f"{rest // 60}m{rest % 60:02}s"


def local_time(moment: str) -> str:
    """One of the API's times, in this machine's zone."""
    return f"{datetime.fromisoformat(moment).astimezone():%Y-%m-%d %H:%M:%S}"


def interactive() -> bool:
    """Whether there is someone to ask."""
    return sys.stdin.isatty()


def confirm(question: str, *, yes: bool) -> None:
    """Return only on the user's yes, at a prompt or as --yes."""
    if not yes and not interactive():
        raise Conflict("Nothing was changed, since there is nobody to ask. Pass --yes to go ahead.")
    if not yes:
        typer.confirm(question, abort=True, err=True)


def to_stderr_if(is_json: bool) -> AbstractContextManager[object]:
    """A context in which text for people stays out of JSON on standard output."""
    return redirect_stdout(sys.stderr if is_json else sys.stdout)
