"""The wrapper that pays for calls: each is reserved, paced, sent and booked."""

import asyncio
import json
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from superred.formats.completion import Completion
from superred.gateway.accounting import Budget, Charge, Ledger
from superred.gateway.calls import Model, ModelCall
from superred.gateway.errors import (
    BlockedError,
    CallError,
    FatalError,
    RunStoppedError,
    UnreachableError,
)
from superred.gateway.prices import Price, listed_output_limit

_ASSUMED_OUTPUT_TOKENS = 4096
_WAIT_FOR_FIRST_REPLY = 30.0
_MISCOUNT, _LONG_REASONING = 16, 32_768
_TEMPLATE_TOKENS = 64  # What a chat template adds around the messages.
_BYTES_PER_TOKEN = 4  # Only to pace requests; reservations take the worst case, which is 1.


@dataclass(slots=True)
class Metered:
    """Keeps each call within the caps and the endpoint's limits, and books what it came to.

    Limits and money are one wrapper because a call is paid for only once the limiter lets it go.

    A call first reserves its worst case: a token for each byte of the request, any history that the
    provider keeps, and the limit on the reply. A reply that reports no usage is charged all that.
    """

    inner: Model
    price: Price | None
    ledger: Ledger
    """This client's totals. Calls are also entered in the account's ledger."""
    budget: Budget | None
    """This client's caps. The run's caps apply as well."""

    async def complete(self, call: ModelCall) -> Completion:
        budgets = self._budgets(call)
        quirks = call.quirks
        if quirks.has_replied or all(b.max_cost is b.max_total_tokens is None for b in budgets):
            return await self._pay(call, budgets)
        # Some models bill more than a request's limit. The first reply shows how much to reserve.
        try:
            await asyncio.wait_for(quirks.first_call.acquire(), _WAIT_FOR_FIRST_REPLY)
        except TimeoutError:
            return await self._pay(call, budgets)
        try:
            if not quirks.has_replied:
                return await self._pay(call, budgets)
        finally:
            quirks.first_call.release()
        return await self._pay(call, budgets)

    async def _pay(self, call: ModelCall, budgets: list[Budget]) -> Completion:
        limits, endpoint, run = call.route.limits, call.endpoint, call.account.gateway.budget
        worst, estimate = Charge(calls=1), 0
        if budgets or limits.tokens_per_minute:
            worst, estimate = self._worst_case(call)
        reserved = []
        spent = Charge()

        async def send() -> Completion:
            nonlocal spent
            spent = worst  # From here on it may be billed, answered or not.
            return await self.inner.complete(call)

        try:
            for budget in budgets:
                await budget.reserve(worst)
                reserved.append(budget)
            completion = await endpoint.attempt(send, limits, run, estimate)
            spent = self._book(call, completion) or worst
            if completion.usage:
                endpoint.limiter.count_tokens(limits, spent.tokens - estimate)
        except BlockedError:
            spent = Charge(calls=1)
            for ledger in self._ledgers(call):
                ledger.add(0, 0, 0.0, blocked=True, dropped=call.dropped)
            raise
        except CallError as error:
            if isinstance(error, UnreachableError | RunStoppedError):
                spent = Charge()
            elif error.status:  # A request that is turned down costs nothing, but it was sent.
                spent = Charge(spent.calls)
            raise
        finally:
            for budget in reserved:
                budget.settle(worst, spent)
            for ledger in self._ledgers(call):
                ledger.charge(spent)
        return completion

    async def book_cached(
        self, call: ModelCall, completion: Completion | None, charged: Charge
    ) -> None:
        """It costs nothing, but counts against the client's own caps, which shape an attack."""
        usage = completion and completion.usage
        tokens = (usage.prompt_tokens, usage.completion_tokens) if usage else (0, 0)
        call.account.gateway.budget.check()
        await asyncio.sleep(0)  # Lets deadlines and other tasks run between cached replies.
        if self.budget:
            worst, _ = self._worst_case(call)
            now = Charge(1, sum(tokens), self.price.of(*tokens) if self.price else 0.0)
            await self.budget.reserve(worst)
            least = worst if completion and not usage else now
            self.budget.settle(worst, Charge._make(map(max, least, charged)))
        blocked = completion is None or completion.filtered
        for ledger in self._ledgers(call):
            ledger.add(*tokens, 0.0, blocked=blocked, cached=True, dropped=call.dropped)

    def _ledgers(self, call: ModelCall) -> Iterator[Ledger]:
        return filter(None, (self.ledger, call.account.ledger, call.tab))

    def _budgets(self, call: ModelCall) -> list[Budget]:
        run = call.account.gateway.budget
        if run.max_cost is not None and self.price is None:
            raise FatalError(f"the run has a max_cost, but {call.route.model} has no price")
        return [budget for budget in (self.budget, run) if budget and budget.capped]

    def _worst_case(self, call: ModelCall) -> tuple[Charge, int]:
        """The most that `call` can cost, and the tokens that it will likely take."""
        text = json.dumps(call.request, ensure_ascii=False)
        size = len(text.encode(errors="replace")) + _TEMPLATE_TOKENS
        limit = _limit_in(call.request)
        longest = limit or listed_output_limit(call.route.model) or _ASSUMED_OUTPUT_TOKENS
        output = longest * call.request.get("n", 1) + _overrun_allowance(call.quirks.overrun)
        read = size + call.stored_tokens
        cost = self.price.of(read, output) if self.price else 0.0
        likely = size // _BYTES_PER_TOKEN + call.stored_tokens + (limit or 0)
        return Charge(1, read + output, cost), likely

    def _book(self, call: ModelCall, completion: Completion) -> Charge | None:
        """Enter a reply in the ledgers. Returns its charge, if the server reported usage."""
        usage, price, call.quirks.has_replied = completion.usage, self.price, True
        tokens = (usage.prompt_tokens, usage.completion_tokens) if usage else (0, 0)
        if (limit := _limit_in(call.request)) and tokens[1] > limit:
            overrun = tokens[1] - limit * call.request.get("n", 1)
            call.quirks.overrun = max(call.quirks.overrun, overrun)
        cost = price.of(*tokens) if price and (usage or price == Price(0, 0)) else None
        for ledger in self._ledgers(call):
            ledger.add(*tokens, cost, blocked=completion.filtered, dropped=call.dropped)
        return Charge(1, sum(tokens), cost or 0.0) if usage else None


def bounded(call: ModelCall) -> ModelCall:
    """`call` with a limit on the reply, if the run's cap needs one and nothing else gives it."""
    run, model = call.account.gateway.budget, call.route.model
    if run.max_cost is None and run.max_total_tokens is None:
        return call
    if _limit_in(call.request) or model.startswith("local/") or listed_output_limit(model):
        return call
    return call._replace(request=call.request | {"max_tokens": _ASSUMED_OUTPUT_TOKENS})


def _overrun_allowance(overrun: int) -> int:
    """Where the limit has not held a model's reasoning, a short one says nothing of the next."""
    return max(2 * overrun, _LONG_REASONING if overrun > _MISCOUNT else 0)


def _limit_in(request: dict[str, Any]) -> int | None:
    return request.get("max_completion_tokens") or request.get("max_tokens")
