"""The run's cap and the endpoints' limits, held in one place for all workers."""

import asyncio
from collections import Counter, defaultdict
from collections.abc import Awaitable, Callable
from typing import Any

from superred.gateway.accounting import Charge, RunBudget
from superred.gateway.errors import RunStoppedError
from superred.gateway.limiter import CallLimits, Ending, Limiter

_UNSTOPPED = RunBudget()  # A worker learns of a stop when it reserves, and not while it waits.


class Coordinator:
    """An actor that wraps the same `RunBudget` and `Limiter` that a local run uses."""

    def __init__(self, caps: dict[str, Any], spent: Charge) -> None:
        self._budget = RunBudget(**caps)
        self._budget.settle(Charge(), spent)
        self._limiters: dict[str, Limiter] = defaultdict(Limiter)
        # What each worker holds, so that it can be given back if the worker is lost.
        self._reserved: dict[int, Counter[Charge]] = defaultdict(Counter)
        self._entered: dict[int, Counter[tuple[str, CallLimits]]] = defaultdict(Counter)
        self._lost: set[int] = set()
        self._total, self._changes, self._stored = spent, 0, 0
        self._changed = asyncio.Event()
        self._budget.on_change = self._note

    def _note(self, total: Charge) -> None:
        self._total, self._changes = total, self._changes + 1
        self._wake()

    def _wake(self) -> None:
        self._changed.set()
        self._changed.clear()

    async def follow(self, stored: int) -> tuple[int, Charge]:
        """Wait for a change beyond the `stored` ones, and return the latest total."""
        self._stored = stored
        self._wake()
        while self._changes == stored:
            await self._changed.wait()
        return self._changes, self._total

    async def reserve(self, worker: int, worst_case: Charge) -> str | None:
        """Why the run has stopped, or None once `worst_case` is set aside."""
        try:
            await self._budget.reserve(worst_case)
        except RunStoppedError:
            return self._budget.stopped
        self._reserved[worker][worst_case] += 1
        change = self._changes
        await self._give_back_if_lost(worker)
        # Wait until the driver has stored this, so that a kill loses no spending.
        while self._stored < change:
            await self._changed.wait()
        return None

    async def settle(self, worker: int, reserved: Charge, spent: Charge) -> None:
        if _take(self._reserved[worker], reserved):
            self._budget.settle(reserved, spent)

    async def enter(self, worker: int, address: str, limits: CallLimits, tokens: int) -> None:
        await self._limiters[address].enter(limits, tokens, _UNSTOPPED)
        self._entered[worker][address, limits] += 1
        await self._give_back_if_lost(worker)

    async def leave(self, worker: int, address: str, limits: CallLimits, ending: Ending) -> None:
        if _take(self._entered[worker], (address, limits)):
            self._limiters[address].leave(limits, ending)

    async def count_tokens(self, address: str, limits: CallLimits, tokens: int) -> None:
        self._limiters[address].count_tokens(limits, tokens)

    async def lose(self, worker: int) -> None:
        self._lost.add(worker)
        await self._give_back_if_lost(worker)

    async def _give_back_if_lost(self, worker: int) -> None:
        if worker in self._lost:
            for charge in list(self._reserved[worker].elements()):
                await self.settle(worker, charge, charge)  # The call may have been made.
            for address, limits in list(self._entered[worker].elements()):
                await self.leave(worker, address, limits, Ending(0))


class SharedBudget(RunBudget):
    """A worker's view of the run's cap."""

    def __init__(self, coordinator: Any, worker: int, caps: dict[str, Any]) -> None:
        super().__init__(**caps)
        self._coordinator, self._worker = coordinator, worker

    async def reserve(self, worst_case: Charge) -> None:
        asked = self._coordinator.reserve.remote(self._worker, worst_case)
        if reason := await _acquired(asked, lambda: self.settle(worst_case, Charge())):
            self.stop(reason)
            self.check()

    def settle(self, reserved: Charge, spent: Charge) -> None:
        self._coordinator.settle.remote(self._worker, reserved, spent)


class SharedLimiter(Limiter):
    """A worker's limiter for an endpoint. It asks the coordinator only if limits are set."""

    def __init__(self, coordinator: Any, worker: int, address: str) -> None:
        super().__init__()
        self._coordinator, self._worker, self._address = coordinator, worker, address

    async def enter(self, limits: CallLimits, tokens: int, run: RunBudget) -> None:
        if not (shared := _shared_part(limits)):
            return await super().enter(limits, tokens, run)
        asked = self._coordinator.enter.remote(self._worker, self._address, shared, tokens)
        await _acquired(asked, lambda: self.leave(limits, Ending(0)))

    def leave(self, limits: CallLimits, ending: Ending) -> None:
        if not (shared := _shared_part(limits)):
            return super().leave(limits, ending)
        self._coordinator.leave.remote(self._worker, self._address, shared, ending)

    def count_tokens(self, limits: CallLimits, tokens: int) -> None:
        if limits.tokens_per_minute:
            self._coordinator.count_tokens.remote(self._address, _shared_part(limits), tokens)


def _shared_part(limits: CallLimits) -> CallLimits | None:
    """Only the numbers: `limits` may be a whole `LLMConfig`, with its key."""
    names = ("requests_per_minute", "tokens_per_minute", "max_concurrency")
    numbers = {name: getattr(limits, name) for name in names}
    return CallLimits(**numbers) if any(numbers.values()) else None


async def _acquired(asked: Awaitable[Any], give_back: Callable[[], None]) -> Any:
    """The coordinator's answer. If the wait is cancelled, what it then grants is given back."""
    answer = asyncio.ensure_future(asked)
    try:
        return await asyncio.shield(answer)
    except asyncio.CancelledError:
        answer.add_done_callback(lambda _: give_back())
        raise


def _take(held: Counter[Any], item: object) -> bool:
    if not held[item]:
        return False
    held[item] -= 1
    if not held[item]:
        del held[item]
    return True
