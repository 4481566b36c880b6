"""The gate: admits a model call under its run's limits, forwards it, and charges it."""

from collections.abc import Mapping
from functools import partial
from hmac import compare_digest
from typing import NamedTuple

from runcap.domain import lifecycle
from runcap.domain.allowance import Allowance, Subject
from runcap.domain.config import Config
from runcap.domain.executions import ExecutionLink
from runcap.domain.keys import RUN_TOKEN_PREFIX, hash_of
from runcap.domain.provider_apis import Provider
from runcap.domain.run import Run
from runcap.domain.steps import Step
from runcap.domain.terms import Terms
from runcap.domain.text import digest
from runcap.domain.units import SECOND
from runcap.errors import (
    NotFound,
    ProviderUnreachable,
    Refused,
    RuncapError,
    Throttled,
    Unauthorized,
    Unavailable,
)
from runcap.providers.routes import Call, classify
from runcap.providers.upstream import ProviderReply
from runcap.services import Services
from runcap.telemetry import logger
from runcap.usecases import (
    access,
    enforcement,
    gate_admission,
    gate_allowance,
    gate_pricing,
    metering,
    run_lookup,
)


class GateRequest(NamedTuple):
    """A call as it reaches the gate, with its URL taken apart."""

    key: str
    subject: str  # see `Subject`, or with a launch's token its run id
    provider: str
    method: str
    path: str
    query: str
    headers: Mapping[str, str]
    body: bytes


class _Caller(NamedTuple):
    """Whose call it is."""

    run: Run
    link: ExecutionLink | None  # None for a launch's token, and for a call with no execution
    workflow: str | None  # that makes the call, which may be a sub-workflow of the run's
    named: str | None = None  # the workflow that the URL names


def forward(app: Services, request: GateRequest) -> ProviderReply:
    """Pass the call to its provider, if its run may spend, and charge what it cost."""
    try:
        launched = _authenticate(app, request)
        config = app.cache.config()
        provider, call = _route(config, request)
        if call.kind == "free":
            return _send(app, provider, request, call)
        caller = _Caller(launched, None, launched.workflow) if launched else _caller(app, config, request)
        allowance = gate_allowance.allowance_for(app, config, caller.run, caller.named)
        estimated = _new_step(app, caller, provider, call)
        gate_pricing.estimate(config, caller.run, estimated, call, has_allowance=allowance is not None)
        run = _admit(app, caller, allowance, estimated)
    except Throttled:
        raise  # no outage: a runaway can cause it, and would be let through by it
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
        # The reply has been paid for, so the caller gets it even if these fail.
        gate_admission.until_done(app, lambda: _charge(app, run, caller.link, step))
        if allowance:
            gate_allowance.spend(app, allowance, step.id, step.cost)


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


def _caller(app: Services, config: Config, request: GateRequest) -> _Caller:
    execution_id, named = Subject.parse(request.subject)
    if execution_id is None:
        return _Caller(gate_allowance.run_without_execution(app, config, named), None, named, named)
    link, run = run_lookup.run_of(app, execution_id, at_gate=True)
    run = run_lookup.follow_merge(app, run)
    if run.provisional and named:
        run = app.runs.change_live(run, partial(lifecycle.name_workflow, workflow=named))
    return _Caller(run, link, link.workflow or named, named)


def _new_step(app: Services, caller: _Caller, provider: Provider, call: Call) -> Step:
    return Step(
        id=digest(f"gate {app.random.getrandbits(128)}"),
        at=app.now(),
        kind="gate",
        execution=caller.link.id if caller.link else None,
        caller=caller.workflow,
        provider=provider.name,
        model=call.model,
    )


def _admit(app: Services, caller: _Caller, allowance: Allowance | None, step: Step) -> Run:
    """Take the call's holds, or leave none behind."""
    deadline = app.now() + gate_admission.MAX_WAIT
    try:
        if allowance:
            gate_allowance.take_hold(app, allowance, step, deadline)
        return gate_admission.admit(app, caller.run, step, deadline)
    except RuncapError as error:
        if isinstance(error, Refused):
            family = [each.id for each in caller.run.executions]
            app.cache.remember_refusal(filter(None, (step.execution, *family)), str(error))
        if allowance:
            gate_allowance.spend(app, allowance, step.id, 0)
        raise


def _charge(app: Services, held: Run, link: ExecutionLink | None, step: Step) -> None:
    run = metering.charge(app, held, step)
    if run.id != held.id:
        app.ledger.release(held, step.id)
    elif step.id in run.tally.holds:
        run = app.ledger.release(run, step.id)
    if link:
        app.cache.remember_run(link, run)
    # The node is waiting with no hold to show for it, so n8n is not asked without a need.
    if enforcement.is_due(app, run, spending=False):
        run = enforcement.enforce(app, run, step.execution, spending=False)
        if link:
            app.cache.remember_run(link, run)


def _forward_unmetered(app: Services, request: GateRequest, outage: Unavailable) -> ProviderReply:
    """Only on the operator's choice, and only for a key that this function has already checked."""
    config, key = app.cache.last_config(), app.cache.key(hash_of(request.key), stale=True)
    is_checked_key = key is not None and key.scope == "gate"
    if config is None or config.gate.on_outage != "forward" or not is_checked_key:
        raise Unavailable("runcap cannot reach its ledger, so the call was not forwarded.") from outage
    provider, call = _route(config, request)
    if call.kind != "free":
        _refuse_as_before(app, config, Subject.parse(request.subject))
    logger().warning("A call was forwarded unmetered", provider=request.provider, model=call.model)
    return _send(app, provider, request, call)


def _refuse_as_before(app: Services, config: Config, subject: Subject) -> None:
    """What this function knew before the outage still stands."""
    refusal = app.cache.refusal(subject.execution or "")
    if refusal:
        raise Refused(refusal)
    workflow, terms = subject.workflow, Terms.of(config.entry(subject.workflow), config.retention)
    remembered = app.cache.run_of(subject.execution or "", stale=True)
    if remembered:
        _, run = remembered
        if run.abort:
            raise gate_admission.refusal(run)
        workflow, terms = run.workflow or workflow, run.terms
    block = app.cache.last_controls().block(workflow, terms.client, app.now(), observe=terms.observe)
    if block and not block.observe:
        raise Refused(f"runcap refuses this call. {block.text}")
