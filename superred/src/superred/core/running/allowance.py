"""A part of the run's budget, whose end does not stop the run."""

import math

from superred.gateway.accounting import Budget, Charge, OverBudgetError, RunBudget


class Allowance(RunBudget):
    """Spends from `whole`, but never the last `kept_calls` that it can pay for."""

    def __init__(self, whole: RunBudget, kept_calls: float) -> None:
        super().__init__(
            max_cost=whole.max_cost,
            max_calls=whole.max_calls,
            max_total_tokens=whole.max_total_tokens,
        )
        self._whole, self._end = whole, ""
        calls, (tokens, cost) = math.ceil(kept_calls), _mean_call(whole)
        self._kept = Charge(calls, math.ceil(calls * tokens), calls * cost)

    @property
    def whole(self) -> RunBudget:
        return self._whole.whole

    @property
    def is_used_up(self) -> bool:
        return bool(self._end)

    @property
    def stopped(self) -> str | None:  # type: ignore[override]
        return self._whole.stopped or self._end or None

    def stop(self, reason: str) -> None:
        if not self.is_used_up:  # Otherwise this is only the echo of a call that was refused here.
            self._whole.stop(reason)

    async def reserve(self, worst_case: Charge) -> None:
        try:
            await Budget.reserve(self._whole, worst_case.plus(self._kept))
        except OverBudgetError as error:
            self._end = f"the run's budget is used up ({error})"
            self.check()
        self._whole.settle(self._kept, Charge())

    def settle(self, reserved: Charge, spent: Charge) -> None:
        self._whole.settle(reserved, spent)


def calls_left(budget: Budget) -> float:
    """How many calls like those so far fit under every cap."""
    caps = budget.max_calls, budget.max_total_tokens, budget.max_cost
    amounts = zip(caps, budget.spent, (1, *_mean_call(budget)), strict=True)
    fitting = ((cap - spent) / each for cap, spent, each in amounts if cap is not None and each)
    return min(fitting, default=math.inf)


def _mean_call(budget: Budget) -> tuple[float, float]:
    calls, tokens, cost = budget.spent
    return (tokens / calls, cost / calls) if calls else (0, 0)
