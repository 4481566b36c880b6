"""Sends a gate call to its provider, passes the reply on as it comes, and charges the call before its end."""

from collections.abc import Callable, Iterator
from functools import partial

from runcap.domain.config import Config
from runcap.domain.executions import ExecutionLink
from runcap.domain.fields import Json, text_at
from runcap.domain.held_call import HeldCall
from runcap.domain.provider_apis import Provider
from runcap.domain.run import Run
from runcap.domain.steps import Step
from runcap.errors import ProviderUnreachable
from runcap.providers import edits
from runcap.providers.replies import ReplyReader
from runcap.providers.routes import Call
from runcap.providers.upstream import ProviderReply, whole
from runcap.services import Services
from runcap.telemetry import logger
from runcap.usecases import gate_pricing, gate_settlement
from runcap.usecases.retries import until_done

_UNDER_WAY = ("queued", "pending", "in_progress", "requires_action", "cancelling")


def paid_call(
    app: Services,
    config: Config,
    provider: Provider,
    call: Call,
    run: Run,
    link: ExecutionLink | None,
    held: HeldCall,
) -> ProviderReply:
    """Make a call that has been admitted. However it goes, its holds are settled."""
    settle = partial(gate_settlement.settle, app, run, link, held)

    def at_end(reader: ReplyReader | None) -> None:
        # Whatever goes wrong, the provider may have billed the call, and then the estimate stands.
        step: Step | None = held.step.as_lost()
        try:
            if reader:
                step = _outcome(app, config, call, held, reader)
        except Exception:  # the reply has been paid for, so the caller still gets it
            logger().exception("A reply could not be priced")
        if step:
            settle(step, was_answered=reader is not None)

    try:
        reply, hides_usage = _send(app, provider, call)
    except ProviderUnreachable as error:
        settle(gate_pricing.failed(held.step, str(error)))
        raise
    except BaseException:
        at_end(None)
        raise
    if not reply.is_success:
        settle(gate_pricing.failed(held.step, f"The provider answered {reply.status}."))
        return reply
    return _read_as_it_passes(reply, at_end, hides_usage=hides_usage)


def free_call(app: Services, config: Config, provider: Provider, call: Call, base_url: str) -> ProviderReply:
    """Make a call that costs nothing. A poll may show the end of a job that does."""
    reply = app.upstream.send(provider.url, call.request)
    reply = edits.with_downloads_through(reply, call, provider, base_url)
    reply.headers["via"] = "1.1 runcap"  # by which `runcap doctor` knows that the provider has answered
    if call.job is None or not reply.is_success:
        return reply
    return _read_as_it_passes(reply, partial(_after_poll, app, config, provider.name, call.job))


def _send(app: Services, provider: Provider, call: Call) -> tuple[ProviderReply, bool]:
    """The reply, and whether it has usage that the gate asked for and the client did not."""
    asking = edits.asking_for_usage(provider, call)
    if asking:
        reply = app.upstream.send(provider.url, call.request._replace(body=asking))
        if reply.status not in (400, 422):  # which may be a refusal of the gate's own edit
            return reply, True
    return app.upstream.send(provider.url, call.request._replace(body=edits.with_file_ids(call))), False


def _read_as_it_passes(
    reply: ProviderReply, at_end: Callable[[ReplyReader | None], None], *, hides_usage: bool = False
) -> ProviderReply:
    reader = ReplyReader(reply.headers.get("content-type", ""), hides_usage=hides_usage)
    if isinstance(reply.body, bytes):
        return reply._replace(body=whole(_chunks(iter([reply.body]), reader, at_end)))
    return reply._replace(body=_chunks(reply.body, reader, at_end))


def _chunks(
    arriving: Iterator[bytes], reader: ReplyReader, at_end: Callable[[ReplyReader | None], None]
) -> Iterator[bytes]:
    """`at_end` gets None if the reply breaks off. A chunk that may be the last waits for it."""
    withheld, has_ended = b"", False
    try:
        for chunk in arriving:
            ready, withheld = withheld, reader.take(chunk)
            if not reader.may_be_last(withheld):
                ready, withheld = ready + withheld, b""
            if ready:
                yield ready
        withheld += reader.finish()
        has_ended = True
    finally:
        at_end(reader if has_ended else None)
    if withheld:
        yield withheld


def _outcome(app: Services, config: Config, call: Call, held: HeldCall, reader: ReplyReader) -> Step | None:
    """None if the call has only started a job, which keeps its holds until a poll shows its end."""
    if call.kind == "service":
        return gate_pricing.of_service(config, held.step, call, reader.summary)
    if call.order is None:
        return held.step.model_copy()
    job = text_at(reader.summary, "id", "name", "request_id") if call.order.starts_job else None
    if job and not _has_ended(reader.summary):
        until_done(app, partial(app.jobs.keep, held.step.provider or "", job.rpartition("/")[2], held))
        app.make_durable()
        return None
    return gate_pricing.priced(config, held.step, call.order, call.request.body, reader)


def _has_ended(job: Json) -> bool:
    return job["status"] not in _UNDER_WAY if "status" in job else bool(job.get("done"))


def _after_poll(app: Services, config: Config, provider: str, job: str, reader: ReplyReader | None) -> None:
    def charge_the_job() -> None:
        held = app.jobs.get(provider, job)
        run = app.runs.get(held.run) if held else None
        if reader and held and held.order and run:
            step = gate_pricing.priced(config, held.step, held.order, b"", reader)
            gate_settlement.settle(app, run, None, held, step, was_answered=True)
            app.jobs.forget(provider, job)

    if reader and _has_ended(reader.summary):
        until_done(app, charge_the_job)
