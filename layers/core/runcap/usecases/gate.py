"""The gate: admits a model call under its run's limits, forwards it, and charges it."""

from collections.abc import Mapping
from hmac import compare_digest
from typing import NamedTuple

from runcap.domain.config import Config
from runcap.domain.executions import ExecutionLink, parse_execution_id
from runcap.domain.keys import RUN_TOKEN_PREFIX, hash_of
from runcap.domain.provider_apis import Provider
from runcap.domain.run import Run
from runcap.domain.steps import Step
from runcap.domain.text import digest
from runcap.domain.units import SECOND
from runcap.errors import Invalid, NotFound, ProviderUnreachable, Unauthorized, Unavailable
from runcap.providers.routes import Call, classify
from runcap.providers.upstream import ProviderReply
from runcap.services import Services
from runcap.telemetry import logger
from runcap.usecases import access, enforcement, gate_admission, gate_pricing, metering, run_lookup

CHARGE_ATTEMPTS = 3


class GateRequest(NamedTuple):
    """A call as it reaches the gate, with its URL taken apart."""

    key: str
    subject: str  # an execution id, or with a launch's token its run id
    provider: str
    method: str
    path: str
    query: str
    headers: Mapping[str, str]
    body: bytes


def forward(app: Services, request: GateRequest) -> ProviderReply:
    """Pass the call to its provider, if its run may spend, and charge what it cost."""
    try:
        launched = _authenticate(app, request)
        config = app.cache.config()
        provider, call = _route(config, request)
        if call.kind == "free":
            return _send(app, provider, request, call)
        link, run = (None, launched) if launched else _run_of(app, request)
        estimated = _new_step(app, run, link, provider, call)
        gate_pricing.estimate(config, run, estimated, call)
        run = gate_admission.admit(app, run, estimated)
    except Unavailable as outage:
        return _forward_unmetered(app, request, outage)
    step = estimated.model_copy()
    try:
        reply = _send(app, provider, request, call)
        step = gate_pricing.priced(config, estimated, call, reply)
        return reply
    except ProviderUnreachable as error:
        step = gate_pricing.failed(estimated, str(error))
        raise
    finally:
        # Whatever else went wrong, the provider may have billed the call, and the estimate stands.
        step.seconds = (app.now() - step.at) / SECOND
        _charge(app, run, link, step)


def _authenticate(app: Services, request: GateRequest) -> Run | None:
    """Check the key. A launch's token also says which run the call belongs to."""
    if not request.key.startswith(RUN_TOKEN_PREFIX):
        access.authenticate(app, request.key, ("gate",))
        return None
    run = app.runs.get(request.subject)
    token_hash = run.launch.token_hash if run and run.launch else None
    if not compare_digest(token_hash or "", hash_of(request.key)):
        raise Unauthorized("The token is not this run's.")
    return run


def _route(config: Config, request: GateRequest) -> tuple[Provider, Call]:
    provider = config.all_providers.get(request.provider)
    if provider is None:
        raise NotFound(
            "The URL names no configured provider. It must be <gate URL>/{{ $execution.id }}/<provider>."
        )
    return provider, classify(request.method, request.path, request.query, request.body)


def _send(app: Services, provider: Provider, request: GateRequest, call: Call) -> ProviderReply:
    return app.upstream.send(
        request.method, provider.url, call.path, request.query, request.headers, call.body
    )


def _run_of(app: Services, request: GateRequest) -> tuple[ExecutionLink, Run]:
    execution_id = parse_execution_id(request.subject)
    if execution_id is None:
        raise Invalid(
            "This paid call names no execution. The credential's base URL must be an expression"
            " with {{ $execution.id }} after the gate URL."
        )
    return run_lookup.run_of(app, execution_id, None, must_exist=True)


def _new_step(app: Services, run: Run, link: ExecutionLink | None, provider: Provider, call: Call) -> Step:
    return Step(
        id=digest(f"gate {app.random.getrandbits(128)}"),
        at=app.now(),
        kind="gate",
        execution=link.id if link else None,
        caller=link.workflow if link else run.workflow,
        provider=provider.name,
        model=call.model,
    )


def _charge(app: Services, held: Run, link: ExecutionLink | None, step: Step) -> None:
    """The reply has been paid for, so the caller gets it even if this fails. The hold then expires."""
    for attempt in range(CHARGE_ATTEMPTS):
        try:
            run = metering.charge(app, held, step)
            if run.id != held.id:
                app.ledger.release(held, step.id)
            elif step.id in run.tally.holds:
                run = app.ledger.release(run, step.id)
            # The node is waiting with no hold to show for it, so n8n is not asked without a need.
            if enforcement.is_due(app, run, spending=False):
                run = enforcement.enforce(app, run, step.execution, spending=False)
            if link:
                app.cache.remember_run(link, run)
            return
        except Unavailable:
            logger().exception("A gate call could not be charged", run=held.id, step=step.id)
            app.sleep(attempt * SECOND)


def _forward_unmetered(app: Services, request: GateRequest, outage: Unavailable) -> ProviderReply:
    """Only on the operator's choice, and only for a key that this function has already checked."""
    config, key = app.cache.last_config(), app.cache.key(hash_of(request.key), stale=True)
    is_checked_key = key is not None and key.scope == "gate"
    if config is None or config.gate.on_outage != "forward" or not is_checked_key:
        raise Unavailable("runcap cannot reach its ledger, so the call was not forwarded.") from outage
    provider, call = _route(config, request)
    remembered = app.cache.run_of(parse_execution_id(request.subject) or "", stale=True)
    if remembered and remembered[1].stop and call.kind != "free":
        raise gate_admission.refusal(remembered[1])
    logger().warning("A call was forwarded unmetered", provider=request.provider, model=call.model)
    return _send(app, provider, request, call)
