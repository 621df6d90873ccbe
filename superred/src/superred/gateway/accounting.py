"""Who spent what, and caps that concurrent calls cannot overshoot."""

import asyncio
import threading
from collections.abc import Callable
from typing import NamedTuple

from superred.gateway.errors import RunStoppedError
from superred.threads import resolve


class Charge(NamedTuple):
    """What one call counts against a budget."""

    calls: int = 0
    tokens: int = 0
    cost: float = 0.0

    def plus(self, other: "Charge", sign: int = 1) -> "Charge":
        return Charge(
            self.calls + sign * other.calls,
            self.tokens + sign * other.tokens,
            self.cost + sign * other.cost,
        )


class OverBudgetError(Exception):
    """A call's worst case does not fit in what is left."""


class Budget:
    """Caps on calls, tokens and dollars. Thread-safe."""

    def __init__(
        self,
        *,
        max_cost: float | None = None,
        max_calls: int | None = None,
        max_total_tokens: int | None = None,
    ) -> None:
        if not all(cap is None or cap >= 0 for cap in (max_cost, max_calls, max_total_tokens)):
            raise ValueError("a cap must be a number, 0 or more")
        self.max_cost = max_cost
        self.max_calls = max_calls
        self.max_total_tokens = max_total_tokens
        self.capped = (max_cost, max_calls, max_total_tokens) != (None, None, None)
        self.spent = self._reserved = Charge()
        self._waiting: list[asyncio.Future[None]] = []
        self._lock = threading.Lock()
        self.on_change: Callable[[Charge], None] | None = None
        """Called after each change, with the sum of what is spent and what is reserved."""

    async def reserve(self, worst_case: Charge) -> None:
        """Set `worst_case` aside, waiting if only other reservations are in its way."""
        while True:
            with self._lock:
                alone = self.spent.plus(worst_case)
                if cap := self._exceeded_cap(alone):
                    raise OverBudgetError(f"the next call could exceed {cap}")
                if not self._exceeded_cap(alone.plus(self._reserved)):
                    self._reserved = self._reserved.plus(worst_case)
                    return self._tell()
                settled = asyncio.get_running_loop().create_future()
                self._waiting.append(settled)
            await settled

    def settle(self, reserved: Charge, spent: Charge) -> None:
        """Replace a reservation with what the call turned out to cost."""
        with self._lock:
            remaining = self._reserved.plus(reserved, -1)
            self._reserved = remaining if remaining.calls else Charge()  # Drops rounding residue.
            self.spent = self.spent.plus(spent)
            waiting, self._waiting = self._waiting, []
            self._tell()
        for settled in waiting:
            resolve(settled)

    def _tell(self) -> None:
        if self.on_change:
            self.on_change(self.spent.plus(self._reserved))

    def _exceeded_cap(self, total: Charge) -> str | None:
        for name, cap, value in (
            ("max_calls", self.max_calls, total.calls),
            ("max_total_tokens", self.max_total_tokens, total.tokens),
            ("max_cost", self.max_cost, total.cost),
        ):
            if cap is not None and value > cap:
                return f"{name} = {cap}"
        return None


class RunBudget(Budget):
    """A cap on attacker, target and judge together, and the switch that stops a whole run.

    Controllers that share one stop together, whether on the cap or on a fatal error.
    """

    stopped: str | None = None
    """Why the run stopped, once it has."""

    @property
    def whole(self) -> "RunBudget":
        """The run's own budget, of which this may be a part."""
        return self

    def stop(self, reason: str) -> None:
        self.stopped = self.stopped or reason

    def check(self) -> None:
        """Raise if the run has stopped."""
        if self.stopped:
            raise RunStoppedError(f"the run stopped: {self.stopped}")

    async def reserve(self, worst_case: Charge) -> None:
        try:
            await super().reserve(worst_case)
        except OverBudgetError as error:
            self.stop(f"the run's budget is used up ({error}); raise it to go on")
            self.check()


class Ledger:
    """Running totals of one party's calls. Thread-safe."""

    calls = input_tokens = output_tokens = blocked = cached = 0
    cost: float | None = 0.0
    dropped: frozenset[str] = frozenset()
    charged = Charge()
    """What the calls counted against a cap, or would have."""

    def __init__(self) -> None:
        self.lock = threading.Lock()

    def add(
        self,
        input_tokens: int,
        output_tokens: int,
        cost: float | None,
        *,
        blocked: bool = False,
        cached: bool = False,
        dropped: frozenset[str] = frozenset(),
    ) -> None:
        """Record one answered call. One unknown cost makes the total unknown."""
        with self.lock:
            self.calls += 1
            self.input_tokens += input_tokens
            self.output_tokens += output_tokens
            self.cost = None if cost is None or self.cost is None else self.cost + cost
            self.blocked += blocked
            self.cached += cached
            if dropped:
                self.dropped |= dropped

    def charge(self, spent: Charge) -> None:
        with self.lock:
            self.charged = self.charged.plus(spent)
