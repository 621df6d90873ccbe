"""How many tasks run at once."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from dataclasses import dataclass

# A system that bears only one task at a time is then asked too much of once in 16 tasks.
_REGAINED_PER_TASK = 1 / 16


@dataclass(eq=False)
class Slot:
    had_company: bool
    """Whether another task ran at any time during this one."""
    is_stale: bool = False
    """Whether the limit has been lowered since this task began."""


class Slots:
    """Admits tasks in the order in which they ask, at most `most` at a time."""

    def __init__(self, most: int) -> None:
        self._most, self._limit = most, float(most)
        self._taken: set[Slot] = set()
        self._is_closed = False
        self._queue, self._freed = asyncio.Lock(), asyncio.Event()

    @asynccontextmanager
    async def one(self, *, alone: bool = False) -> AsyncIterator[Slot]:
        """With `alone`, wait until all other tasks have ended, and admit none meanwhile."""
        async with self._queue:
            while self._is_closed or len(self._taken) >= (1 if alone else int(self._limit)):
                self._freed.clear()
                await self._freed.wait()
        if len(self._taken) == 1:
            next(iter(self._taken)).had_company = True
        self._taken.add(slot := Slot(had_company=bool(self._taken)))
        self._is_closed = alone
        try:
            yield slot
        finally:
            self._taken.remove(slot)
            self._is_closed = False
            self._limit = min(self._limit + _REGAINED_PER_TASK, self._most)
            self._freed.set()

    def back_off(self, failed: Slot) -> None:
        """Halve the limit, once for all the tasks that were under way beside `failed`."""
        if not failed.is_stale:
            self._limit = max(self._limit // 2, 1)
            for slot in self._taken:
                slot.is_stale = True
