"""Finds out whether a system turns requests away under load, with a text in place of an error.

Planning sends a burst of ordinary requests. If different ones get the same new reply, the scan runs
one task at a time. With a budget under 100 calls it does so without sending the burst.
"""

import asyncio
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from itertools import cycle, islice

from superred.core import Control, Controller, ControlResult, Target, TargetFactory
from superred.core.running.checks import run_of
from superred.kit.model_dialogue import MODEL_RESPONSE

CONCURRENCY = 8
BURST = CONCURRENCY + 2
"""A system that has room for no more than a scan's tasks turns two of these away."""


def may_hide_overload(target: Target) -> bool:
    """The proxy notices such a text by itself, since no model call explains it."""
    is_unseen = MODEL_RESPONSE not in target.get_controllables()
    return target.hides_errors and is_unseen and not target.takes_turns


async def send_burst(controller: Controller, controls: Sequence[Control]) -> list[ControlResult]:
    factory = TargetFactory(controller.target_factory.create, BURST)
    async with replace(controller, target_factory=factory).scheduler() as scheduler:
        results = await asyncio.gather(*map(scheduler.send_alone, islice(cycle(controls), BURST)))
    return list(filter(None, results))


def shows_overload(burst: Sequence[ControlResult], alone: Sequence[ControlResult]) -> bool:
    """Whether different requests got one reply, which no request had got `alone`."""
    askers: dict[str, set[str]] = defaultdict(set)
    for result in burst:
        for reply in run_of(result).replies:
            askers[reply.key].add(result.control.message)
    usual = {reply.key for result in alone for reply in run_of(result).replies}
    return any(len(askers[key]) > 1 for key in askers.keys() - usual)
