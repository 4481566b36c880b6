"""Decides whether a gate call may go to its provider now, later or never.

A hold is written first, and judged after. Writes to one item are in order, so a call sees all earlier holds.
"""

from collections.abc import Callable
from functools import partial
from typing import Protocol

from runcap.domain import budgets
from runcap.domain.counters import Counter, CounterUse
from runcap.domain.held_call import HeldCall
from runcap.domain.holds import Account, group_of
from runcap.domain.limits import LIMITS
from runcap.domain.run import Run
from runcap.domain.steps import Hold
from runcap.domain.units import MINUTE, SECOND
from runcap.errors import Busy, Refused, RuncapError, Throttled
from runcap.services import Services
from runcap.usecases import end_users, enforcement, gate_allowance, gate_pricing, gate_refusals, run_lookup
from runcap.usecases.gate_pricing import Estimate
from runcap.usecases.retries import pause, until_done

# A hold outlasts the longest call by this much, so it never expires under one that is still in flight.
HOLD_MARGIN = 50 * SECOND
LONGEST_JOB = 30 * MINUTE
LOST_CALL_IS_CHARGED_WITHIN = 3 * MINUTE


class RunIdentified(RuncapError):
    """n8n has said whose a waiting call is. Other limits and budgets may apply, so it must begin again."""


class _Cap(Protocol):
    """A run or a counter, as one call deals with it."""

    amount: int | None  # that the call may be holding there

    def account(self) -> Account | None:
        """As last seen, without the call's own hold. None if it has not been seen."""

    def look(self) -> None:
        """Read it again."""

    def take(self, amount: int, expires_at: int) -> None:
        """Write the call's hold."""

    def release(self) -> None:
        """Remove the call's hold."""


class _RunCap:
    def __init__(self, app: Services, run: Run, estimate: Estimate) -> None:
        self._app, self.run, self._estimate = app, run, estimate
        self.amount: int | None = None
        self._is_current = True  # whether `run` shows where the hold is

    def account(self) -> Account:
        tally, terms = self.run.tally, self.run.terms
        cap = None if terms.observe else terms.max_cost
        ended = tally.ended.get(group_of(self._estimate.likeness), 0)
        return Account(cap, tally.cost, tally.load.without(self.amount), ended)

    def may_spend(self) -> bool:
        run, others = self.run, self.account().others
        if run.closed or run.abort or enforcement.is_due(self._app, run, spending=self._estimate.step):
            return False
        return all(limit.has_room(run.terms, run.tally, others) for limit in LIMITS if limit.binds(run.terms))

    def look(self) -> None:
        self.run, self._is_current = self._app.runs.get(self.run.id) or self.run, True

    def take(self, amount: int, expires_at: int) -> None:
        step = self._estimate.step.model_copy(update={"rates": None})
        self.amount, self._is_current = amount, False
        self.run = self._app.holds.take(self.run, Hold(expires_at=expires_at, step=step, held=amount))
        self._is_current = True

    def release(self) -> None:
        if not self._is_current:  # the write failed, and may have been made all the same
            self.look()
        self.run, self.amount = self._app.holds.release(self.run, self._estimate.step.id), None


class _CounterCap:
    def __init__(self, app: Services, counter: Counter, run_id: str, estimate: Estimate) -> None:
        self._app, self.counter, self._run_id, self._estimate = app, counter, run_id, estimate
        self.amount: int | None = None
        self._use: CounterUse | None = None

    def account(self) -> Account | None:
        if self._use is None:
            return None
        ended = self._use.ended.get(group_of(self._estimate.likeness), 0)
        return Account(self.counter.cap, self._use.spent, self._use.load.without(self.amount), ended)

    def look(self) -> None:
        self._use = self._app.counters.use(self.counter, self._app.now())

    def take(self, amount: int, expires_at: int) -> None:
        self.amount, lapses_at = amount, expires_at + LOST_CALL_IS_CHARGED_WITHIN
        self._use = self._app.counters.hold(
            self.counter, self._run_id, self._estimate.step, amount, lapses_at
        )

    def release(self) -> None:
        self._app.counters.release(self.counter, self._estimate.step.id)
        self.amount, self._use = None, None


class Admission:
    """One call's wait for room, under its run and under each counter that it draws on."""

    def __init__(
        self,
        app: Services,
        run: Run,
        counters_at: Callable[[int], list[Counter]],
        estimate: Estimate,
        has_gone: Callable[[], bool],
    ) -> None:
        self._app, self._estimate, self._has_gone = app, estimate, has_gone
        self._run = _RunCap(app, run, estimate)
        self._was_provisional = run.provisional and not run.merged_into
        self._counters_at, self._at_first = counters_at, dict[_Cap, Account | None]()
        self._ended_when_refreshed: int | None = None
        self._choose_counters()

    def _choose_counters(self) -> None:
        step = self._estimate.step
        counters = self._counters_at(step.at)
        self._counters = [_CounterCap(self._app, each, self._run.run.id, self._estimate) for each in counters]
        self._caps: list[_Cap] = [*self._counters, self._run]
        step.counters = [counter.name for counter in counters] or None

    def admit(self) -> tuple[Run, HeldCall]:
        """Take the call's holds, or leave none behind and raise `Refused`, `Busy` or `Unavailable`."""
        try:
            self._wait_for_room()
        except RuncapError:
            self._give_up()
            raise
        run, step = self._run.run, self._estimate.step
        return run, HeldCall(
            run=run.id,
            step=step,
            likeness=self._estimate.likeness,
            order=self._estimate.call.order,
            is_spilled=step.id not in run.tally.holds,
        )

    def _wait_for_room(self) -> None:
        while True:
            try:
                if self._take_holds() and not self._has_gone():
                    return
                self._release_holds()
                self._look_again()
                has_room = self._amounts() is not None
            except Throttled:  # a burst of calls can cause it, and is over in a few seconds
                if self._has_gone():
                    raise
                has_room = False
            if self._has_gone():
                gate_refusals.record(self._app, self._run.run, "no_room")
                raise Busy("runcap has as many calls in flight as this run's limits allow. Try again.")
            if not has_room:
                pause(self._app)

    def _amount(self, cap: _Cap) -> int | None:
        account, claim = cap.account(), self._estimate.claim
        return claim.full if account is None else account.amount_to_hold(claim, self._at_first.get(cap))

    def _amounts(self) -> list[int] | None:
        """What to hold under each cap. None if one of them has no room."""
        amounts = [amount for amount in map(self._amount, self._caps) if amount is not None]
        return amounts if len(amounts) == len(self._caps) and self._run.may_spend() else None

    def _take_holds(self) -> bool:
        self._release_holds()  # of a try that was throttled
        step = self._estimate.step
        step.at = self._app.now()
        if any(each.counter.until <= step.at for each in self._counters):  # a period turned as it waited
            self._choose_counters()
        amounts = self._amounts()
        if amounts is None:
            return False
        lasts = LONGEST_JOB if self._estimate.starts_job else self._app.longest_call
        for cap, amount in zip(self._caps, amounts, strict=True):
            cap.take(amount, step.at + lasts + HOLD_MARGIN)
            needed = self._amount(cap)
            if needed is None or needed > amount:
                return False
        return self._run.may_spend()

    def _release_holds(self) -> None:
        # The run's goes first. One that a crash leaves there is charged, and needs the others to be counted.
        for cap in reversed(self._caps):
            if cap.amount is not None:
                cap.release()

    def _look_again(self) -> None:
        for cap in self._caps:
            cap.look()
            self._at_first.setdefault(cap, cap.account())
        if self._was_provisional and (self._run.run.merged_into or not self._run.run.provisional):
            raise RunIdentified
        self._refuse_if_stopped()
        for each in self._counters:
            account = each.account()
            if account and account.spent >= each.counter.cap and each.counter.until > self._app.now():
                raise self._refusal_under(each.counter)
        ended = sum(account.ended for account in (cap.account() for cap in self._caps) if account)
        if ended != self._ended_when_refreshed:
            # Read last: a call that has been seen to end has left its cost there.
            self._estimate.refresh()
            self._ended_when_refreshed = ended

    def _refusal_under(self, spent: Counter) -> Refused:
        """The counter is the gate's own, so this does not wait for the roll-up."""
        app, run = self._app, self._run.run
        if spent.budget is None:
            return gate_allowance.refusal(app, run, spent)
        if spent.budget.per:
            end_users.alert(app, spent)
        block = budgets.block_of(spent)
        if not run.shares_allowance:
            run = enforcement.record(app, run, block)
        if run.stop:
            return gate_refusals.of_stopped(app, run, self._estimate.step)
        return gate_refusals.under_block(app, run, block)

    def _refuse_if_stopped(self) -> None:
        app, run, execution = self._app, self._run.run, self._estimate.step.execution
        if run.closed:
            run = enforcement.reopen_for_call(app, run_lookup.recheck(app, run, execution))
        self._run.run = run = enforcement.enforce(app, run, execution, spending=self._estimate.step)
        if run.stop:
            raise gate_refusals.of_stopped(app, run, self._estimate.step)

    def _give_up(self) -> None:
        """A hold that stayed would be charged, when it expires, for a call that was never sent."""
        for cap in reversed(self._caps):
            if cap.amount is not None and not until_done(self._app, cap.release) and cap is self._run:
                # The run's record takes no write, and its steps may. The first step with an id stands.
                unsent = gate_pricing.failed(self._estimate.step, "The call was never sent.")
                until_done(self._app, partial(self._app.ledger.store, self._run.run, unsent))
