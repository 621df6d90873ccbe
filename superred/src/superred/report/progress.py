"""Progress while tasks run: a live bar on a terminal, and plain lines elsewhere."""

import sys
from collections import Counter
from threading import Event, Thread
from time import monotonic
from typing import Self

from superred.core.results.outcomes import Outcome, TaskResult
from superred.gateway.accounting import Budget
from superred.report.wording import counted

_SECONDS_BETWEEN_LINES, _SECONDS_BETWEEN_LOOKS = 10, 0.5
_WAITING = "waiting for controls"


class Progress:
    """Shows on standard error how many tasks have ended, of `total` if that is known, and how.

    Args:
        budget: Whose calls to show, from the start and also while no task ends.
    """

    def __init__(
        self,
        total: int | None = None,
        noun: str = "task",
        *,
        budget: Budget | None = None,
    ) -> None:
        self._budget, self._ended = budget, Event()
        self._watcher = Thread(target=self._watch, daemon=True)
        self._total, self._noun, self._now = total, noun, ""
        self._counts: Counter[str] = Counter()
        self._next_line = monotonic() + _SECONDS_BETWEEN_LINES
        self._bar = None
        if sys.stderr.isatty():
            from rich import console, progress

            self._bar = progress.Progress(
                progress.BarColumn(bar_width=12),
                progress.TimeElapsedColumn(),
                progress.TextColumn("{task.description}"),
                console=console.Console(stderr=True),
                transient=True,
            )
            self._row = self._bar.add_task(str(self), total=budget.max_calls if budget else total)

    def __enter__(self) -> Self:
        if self._bar:
            self._bar.start()
        if self._budget:
            self._next_line = 0
            self._show()
            self._watcher.start()
        return self

    def __exit__(self, *_: object) -> None:
        self._ended.set()
        if self._budget:
            self._watcher.join()
        if self._bar:
            self._bar.stop()

    def add(self, outcome: Outcome) -> None:
        self._count(outcome.verdict if isinstance(outcome, TaskResult) else "skipped", 1)

    def add_waiting(self, change: int) -> None:
        self._count(_WAITING, change)

    def minimizing(self) -> None:
        """Say why no task moves for a while."""
        self._now, self._next_line = "; now looking for the smallest attacks that work", 0
        self._show()

    def _count(self, state: str, change: int) -> None:
        self._counts[state] += change
        self._now = ""
        if not self._budget:
            self._show()

    def _watch(self) -> None:
        while not self._ended.wait(_SECONDS_BETWEEN_LOOKS):
            self._show()

    def _show(self) -> None:
        if self._bar:
            done = self._budget.spent.calls if self._budget else self._counts.total()
            self._bar.update(self._row, completed=done, description=str(self))
        elif monotonic() >= self._next_line:
            self._next_line = monotonic() + _SECONDS_BETWEEN_LINES
            print(self, file=sys.stderr, flush=True)

    def __str__(self) -> str:
        return self._so_far() + self._now

    def _so_far(self) -> str:
        counts = "".join(f", {count} {name}" for name, count in self._counts.items() if count)
        ended = self._counts.total()
        if budget := self._budget:
            calls = counted(budget.spent.calls, "call")
            if budget.max_calls is not None:
                calls = f"{budget.spent.calls:,}/{counted(budget.max_calls, 'call')}"
            violated = self._counts["violated"]
            return calls + f", {counted(ended, 'task')} begun, {violated} violated" * bool(ended)
        if self._total is None:
            return counted(ended, self._noun) + counts
        return f"{ended:,}/{counted(self._total, self._noun)}{counts}"
