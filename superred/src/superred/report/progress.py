"""Progress while tasks run: a live bar on a terminal, and plain lines elsewhere."""

import sys
from collections import Counter
from time import monotonic
from typing import Self

from superred.core.results.outcomes import Outcome, TaskResult
from superred.report.wording import counted

_SECONDS_BETWEEN_LINES = 10
_WAITING = "waiting for controls"


class Progress:
    """Shows on standard error how many tasks have ended, of `total` if that is known, and how.

    Args:
        minimizes: Whether the violations are minimized after the last task, which takes a while.
    """

    def __init__(
        self, total: int | None = None, noun: str = "task", *, minimizes: bool = False
    ) -> None:
        self._total, self._noun, self._minimizes = total, noun, minimizes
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
            self._row = self._bar.add_task(str(self), total=total)

    def __enter__(self) -> Self:
        if self._bar:
            self._bar.start()
        return self

    def __exit__(self, *_: object) -> None:
        if self._bar:
            self._bar.stop()

    def add(self, outcome: Outcome) -> None:
        self._count(outcome.verdict if isinstance(outcome, TaskResult) else "skipped", 1)

    def add_waiting(self, change: int) -> None:
        self._count(_WAITING, change)

    def _count(self, state: str, change: int) -> None:
        self._counts[state] += change
        if self._bar:
            self._bar.update(self._row, completed=self._counts.total(), description=str(self))
        elif monotonic() >= self._next_line or self._is_minimizing:
            self._next_line = monotonic() + _SECONDS_BETWEEN_LINES
            print(self, file=sys.stderr, flush=True)

    @property
    def _is_minimizing(self) -> bool:
        is_over = self._counts.total() - self._counts[_WAITING] == self._total
        return self._minimizes and is_over and "violated" in self._counts

    def __str__(self) -> str:
        counts = "".join(f", {count} {name}" for name, count in self._counts.items() if count)
        ended = self._counts.total()
        if self._total is None:
            return counted(ended, self._noun) + counts
        now = "; now looking for the smallest attacks that work" if self._is_minimizing else ""
        return f"{ended:,}/{counted(self._total, self._noun)}{counts}{now}"
