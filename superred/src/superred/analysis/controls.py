"""Sends a system its controls and nothing else, to learn how it ordinarily behaves."""

from dataclasses import replace
from typing import Any

from superred.core import Controller, ControlResult, SecurityClaim, TargetFactory
from superred.core.results.controls import ControlLog

__all__ = ["run_controls"]


async def run_controls(controller: Controller) -> list[ControlResult]:
    """Every control of `controller`, or else of its target. Each result has its trajectory."""
    return list((await control_log(controller)).results)


async def control_log(controller: Controller) -> ControlLog:
    """Those results, with what all the requests cost that it took to tell them apart."""
    alone = replace(_without_tasks(controller), measure_utility=True, schedule=None)
    return (await alone.run()).control_log


async def explore(controller: Controller, undefended: TargetFactory) -> list[str]:
    """Send the first controls, for a target that finds its boundaries from them.

    Returns:
        What went wrong with them.
    """
    alone = replace(_without_tasks(controller), target_factory=undefended)
    if controller.target_factory.create is not undefended.create:
        # Controls that went to the undefended system say nothing about the defended one.
        alone.schedule = alone.new_schedule()
    if alone.schedule:
        alone.schedule.meet(undefended.create())
    result = await alone.run()
    if controller.schedule:
        controller.schedule.unbooked = result.control_log
    failed = (c for c in result.controls if c.problem)
    problems = [f"The control {c.control.message!r} did not pass: {c.problem}." for c in failed]
    return problems or ([f"The controls stopped: {result.stopped}"] if result.stopped else [])


def _without_tasks(controller: Controller) -> Controller:
    empty: SecurityClaim[Any] = SecurityClaim.from_tasks([])
    return replace(controller, security_claim=empty, results_dir=None, resume=False, quiet=True)
