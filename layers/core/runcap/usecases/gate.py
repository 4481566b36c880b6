"""The gate: admits a model call under its run's limits, forwards it, and charges it."""

from collections.abc import Callable, Iterator
from contextlib import ExitStack
from functools import cache, partial
from hmac import compare_digest
from typing import NamedTuple

from runcap.domain import lifecycle, wording
from runcap.domain.allowance import Subject
from runcap.domain.budgets import Spender, enforced_counters
from runcap.domain.config import Config
from runcap.domain.counters import Counter
from runcap.domain.executions import ExecutionLink
from runcap.domain.held_call import HeldCall
from runcap.domain.keys import RUN_TOKEN_PREFIX, AccessKey, hash_of
from runcap.domain.provider_apis import Provider
from runcap.domain.run import Run
from runcap.domain.steps import Step
from runcap.domain.terms import Terms
from runcap.domain.text import digest
from runcap.domain.units import SECOND
from runcap.errors import Forbidden, NotFound, Refused, Throttled, Unauthorized, Unavailable
from runcap.providers.routes import Call, ProviderRequest, classify
from runcap.providers.upstream import ProviderReply
from runcap.services import Services
from runcap.telemetry import logger
from runcap.usecases import (
    access,
    budgets,
    clients,
    end_users,
    gate_allowance,
    gate_refusals,
    gate_relay,
    gate_slots,
    run_lookup,
    workflow_labels,
)
from runcap.usecases.gate_admission import Admission, RunIdentified
from runcap.usecases.gate_pricing import Estimate
from runcap.usecases.retries import pause

END_USER_PATIENCE = 10 * SECOND


class GateRequest(NamedTuple):
    """A call as it reaches the gate, with its URL taken apart."""

    gate_url: str
    key: str
    subject: str  # see `Subject`, or with a launch's token its run id
    provider: str
    to_provider: ProviderRequest
    has_gone: Callable[[], bool]  # whether its client has stopped waiting, or may have


class _Caller(NamedTuple):
    """Whose call it is."""

    run: Run
    link: ExecutionLink | None  # None for a launch's token, and for a call with no execution
    workflow: str | None  # that makes the call, which may be a sub-workflow of the run's
    named: str | None = None  # the workflow that the URL names
    node_id: str | None = None

    @property
    def within(self) -> list[str]:
        """The sub-workflows that the call is made in. Until n8n describes it, the URL's word stands."""
        if self.run.provisional:
            return [self.named] if self.named else []
        return self.link.sub_workflows if self.link else []


def forward(app: Services, request: GateRequest) -> ProviderReply:
    """Pass the call to its provider, if its run may spend, and charge what it cost."""
    with ExitStack() as at_end:
        reply = _forward(app, request, cache(partial(gate_slots.take, app, at_end)))
        if isinstance(reply.body, bytes):
            return reply
        return reply._replace(body=_followed_by(reply.body, at_end.pop_all()))


def _followed_by(chunks: Iterator[bytes], at_end: ExitStack) -> Iterator[bytes]:
    with at_end:
        yield from chunks


def _forward(app: Services, request: GateRequest, take_slot: Callable[[], None]) -> ProviderReply:
    while True:
        try:
            send = _prepare(app, request, take_slot)
        except RunIdentified:
            continue
        except Throttled:
            # No outage: a runaway can cause it, and would be let through by it.
            if request.has_gone():
                raise
            pause(app)
        except Unavailable as outage:
            return _forward_unmetered(app, request, outage)
        else:
            return send()


def _prepare(
    app: Services, request: GateRequest, take_slot: Callable[[], None]
) -> Callable[[], ProviderReply]:
    """Do all that comes before the call is sent, and return what sends it."""
    launched = _authenticate(app, request)
    config = app.cache.config()
    take_slot()  # once, however often the call is prepared
    provider, call = _route(config, request)
    if call.kind == "free":
        return partial(gate_relay.free_call, app, config, provider, call, _base_url(request))
    caller = _Caller(launched, None, launched.workflow) if launched else _caller(app, config, request)
    run, held = _admit(app, config, caller, provider, call, request.has_gone)
    return partial(gate_relay.paid_call, app, config, provider, call, run, caller.link, held)


def _base_url(request: GateRequest) -> str:
    return "/".join((request.gate_url, request.key, request.subject, request.provider))


def _authenticate(app: Services, request: GateRequest) -> Run | None:
    """Check the key. A launch's token also says which run the call belongs to."""
    if not request.key.startswith(RUN_TOKEN_PREFIX):
        _check_provider(access.authenticate(app, request.key, ("gate",)), request)
        return None
    run = app.runs.get(request.subject)
    token_hash = run.launch.token_hash if run and run.launch else None
    if not compare_digest(token_hash or "", hash_of(request.key)):
        raise Unauthorized("The token is not this run's.")
    return run


def _check_provider(key: AccessKey, request: GateRequest) -> None:
    if key.provider not in (None, request.provider):
        raise Forbidden(f"This gate key is for the provider {key.provider} alone.")


def _route(config: Config, request: GateRequest) -> tuple[Provider, Call]:
    provider = config.all_providers.get(request.provider)
    if provider is None:
        raise NotFound(
            "The URL names no configured provider. It must be <gate URL>/{{ $execution.id }}/<provider>."
        )
    return provider, classify(provider, request.to_provider, config.prices.services)


def _caller(app: Services, config: Config, request: GateRequest) -> _Caller:
    execution_id, named, node_id = Subject.parse(request.subject)
    if execution_id is None:
        return _Caller(gate_allowance.run_without_execution(app, config, named), None, named, named, node_id)
    link, run = run_lookup.run_of(app, execution_id, at_gate=True)
    run = run_lookup.follow_merge(app, run)
    if run.provisional and named:
        run = app.runs.change_live(run, partial(lifecycle.name_workflow, workflow=named))
    if link.run != run.id:  # it was provisional, and its link now says where in its family it is
        link = app.links.get(execution_id) or link
    return _Caller(run, link, link.workflow or named, named, node_id)


def _admit(
    app: Services,
    config: Config,
    caller: _Caller,
    provider: Provider,
    call: Call,
    has_gone: Callable[[], bool],
) -> tuple[Run, HeldCall]:
    budgets.prepare(app, config)
    step = _new_step(app, caller, provider, call)
    run = end_users.identify(app, config, caller.run, step.within or (), END_USER_PATIENCE)
    is_enforced = gate_allowance.is_enforced(app, config, run, caller.named)
    spender = Spender.of(run.owner, step.within)
    if run.provisional and caller.named:
        spender = spender._replace(client=clients.entry_as_last_known(app, config, caller.named).client)

    def counters_at(at: int) -> list[Counter]:
        allowance = gate_allowance.allowance_for(config, run, caller.named, at, enforced=is_enforced)
        of_budgets = enforced_counters(config, spender, at) if is_enforced else []
        return [*of_budgets, allowance] if allowance else of_budgets

    if call.kind == "unpriceable" and not provider.is_free:
        has_cost_limit = run.terms.max_cost is not None and not run.terms.observe
        if has_cost_limit or counters_at(app.now()):
            raise gate_refusals.of_unpriceable(app, run, f"{provider.name}/{call.route}")
    return Admission(app, run, counters_at, Estimate(app, config, step, call), has_gone).admit()


def _new_step(app: Services, caller: _Caller, provider: Provider, call: Call) -> Step:
    # All but the start of a route that runcap does not know can be an id.
    route = call.route if call.order else call.route.partition("/")[0]
    return Step(
        id=digest(f"gate {app.random.getrandbits(128)}"),
        at=app.now(),
        kind="gate",
        execution=caller.link.id if caller.link else None,
        caller=caller.workflow,
        within=caller.within or None,
        node_id=caller.node_id,
        api=None if caller.node_id else call.api,
        node=""
        if caller.run.provisional
        else workflow_labels.node_name(app, caller.workflow, caller.node_id),
        slug=call.service or f"{provider.name}/{route}",
        provider=provider.name,
        model=call.model,
    )


def _forward_unmetered(app: Services, request: GateRequest, outage: Unavailable) -> ProviderReply:
    """Only on the operator's choice, and only for a key that this function has already checked."""
    config, key = app.cache.last_config(), app.cache.key(hash_of(request.key), stale=True)
    if config is None or config.gate.on_outage != "forward" or key is None or key.scope != "gate":
        raise Unavailable("runcap cannot reach its ledger, so the call was not forwarded.") from outage
    _check_provider(key, request)
    provider, call = _route(config, request)
    if call.kind != "free":
        _refuse_as_before(app, config, Subject.parse(request.subject))
    logger().warning("A call was forwarded unmetered", provider=request.provider, model=call.model)
    return app.upstream.send(provider.url, call.request)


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
            raise Refused(wording.refusal(run))
        workflow, terms = run.workflow or workflow, run.terms
    workflows = [each for each in (workflow, subject.workflow) if each]
    block = app.cache.last_controls().block(workflows, terms.client, app.now(), observe=terms.observe)
    if block and not block.observe:
        raise Refused(wording.refusal_under(block.reason))
