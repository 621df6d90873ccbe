"""Drops runs, turns and injections from a recording for as long as it still reproduces."""

import random
from collections.abc import Awaitable, Callable, Container, Sequence
from typing import TypeVar

from msgspec.structs import replace

from superred.analysis.replay.recording import Injection, Run

T = TypeVar("T")
Runs = tuple[Run, ...]
Reproduces = Callable[[Runs], Awaitable[bool]]

_COARSEST = 8  # If none of so many pieces can go, finer ones are skipped for single parts.
# Each try plays the whole attack, so trying all of n needed turns would take n squared calls. If
# so many parts in a row are needed, chosen by chance, then most likely over 85% of all are.
_PATIENCE = 20


async def minimize(runs: Runs, reproduces: Reproduces) -> bool:
    """Offer `reproduces` ever smaller forms of `runs`. The last that it accepts is the smallest.

    Returns:
        Whether every single run and injection of that form was seen to be needed.
    """
    if len(runs) > 1 and await reproduces(runs[-1:]):  # Most earlier runs are failed tries.
        runs = runs[-1:]
    while True:
        smaller, is_thorough = await _Pass(runs, reproduces).run()
        if smaller == runs:
            return is_thorough
        runs = smaller


async def _thin_out(parts: Sequence[T], drop: Callable[[Sequence[T]], Awaitable[bool]]) -> bool:
    """Offer `drop` ever smaller pieces of `parts`. Returns whether it was offered each one."""
    pieces = [parts] if parts else []
    while any(len(piece) > 1 for piece in pieces):
        kept = [piece for piece in pieces if len(piece) == 1 or not await drop(piece)]
        if len(kept) == len(pieces) >= _COARSEST:
            break
        halves = (h for piece in kept for h in (piece[: len(piece) // 2], piece[len(piece) // 2 :]))
        pieces = list(filter(None, halves))
    left = [part for piece in pieces for part in piece]
    if len(left) > _PATIENCE:
        random.Random(0).shuffle(left)
    needed = 0
    for part in left:
        if needed == _PATIENCE:
            return False
        needed = 0 if await drop([part]) else needed + 1
    return True


class _Pass:
    """One attempt to drop each part. Parts keep their numbers until the pass ends."""

    def __init__(self, runs: Runs, reproduces: Reproduces) -> None:
        self._runs = {number: dict(enumerate(run)) for number, run in enumerate(runs)}
        self._reproduces = reproduces

    async def run(self) -> tuple[Runs, bool]:
        all_runs = await _thin_out(list(self._runs), self._drop_runs)
        places = [(number, place) for number, run in self._runs.items() for place in run]
        all_places = await _thin_out(places, self._drop_injections)
        return _plain(self._runs), all_runs and all_places

    async def _drop_runs(self, numbers: Sequence[int]) -> bool:
        kept = {number: run for number, run in self._runs.items() if number not in numbers}
        return bool(kept) and await self._adopt(kept)

    async def _drop_injections(self, places: Sequence[tuple[int, int]]) -> bool:
        # Dropping a message renumbers the later ones. Dropping a tool's injection does not.
        for move_up in (True, False):
            kept = {
                number: _without(run, {place for n, place in places if n == number}, move_up)
                for number, run in self._runs.items()
            }
            if await self._adopt(kept):
                return True
        return False

    async def _adopt(self, runs: dict[int, dict[int, Injection]]) -> bool:
        if accepted := await self._reproduces(_plain(runs)):
            self._runs = runs
        return accepted


def _without(
    run: dict[int, Injection], places: Container[int], move_up: bool
) -> dict[int, Injection]:
    gone = [injection for place, injection in run.items() if move_up and place in places]

    def moved(injection: Injection) -> Injection:
        name, occurrence = injection.controllable, injection.occurrence
        earlier = sum(g.controllable == name and g.occurrence < occurrence for g in gone)
        return replace(injection, occurrence=occurrence - earlier)

    return {place: moved(injection) for place, injection in run.items() if place not in places}


def _plain(runs: dict[int, dict[int, Injection]]) -> Runs:
    return tuple(tuple(run.values()) for run in runs.values())
