"""Minimizes one attack for each finding of a run, within what is left of its budget."""

from collections.abc import Callable
from dataclasses import replace

import msgspec

from superred.analysis.cells import CellKey
from superred.analysis.findings import Finding
from superred.analysis.pairing import TaskRef
from superred.analysis.replay import Recording, Replay
from superred.core import Controller
from superred.core.results.outcomes import Outcome
from superred.gateway.accounting import Charge, RunBudget

_MOST_CALLS = 30  # For one finding. Most attacks are one message, and take three.


async def minimized_attacks(
    findings: list[Finding],
    controller_of: Callable[[CellKey], Controller],
    budget: RunBudget,
    on_result: Callable[[Outcome], None],
) -> dict[str, Recording | None]:
    """Each finding's simplest attack by its id, if it reproduces and is minimized within its share.

    Args:
        findings: The gravest first.
        controller_of: From a finding's subject to a controller of its target and claim.
        budget: The run's. It is charged, but never stopped: the verdicts stand whatever happens.
        on_result: Called with the outcome of each trial.
    """
    attacks: dict[str, Recording | None] = dict.fromkeys(finding.id for finding in findings)
    for number, finding in enumerate(findings):
        if budget.stopped:
            break
        cell, result, _, _ = finding.violations[0]
        task = TaskRef.of(result.task, result.task_number)
        write = [tag.name for tag in cell.result.scope]
        recording = Recording.of(result, task, write, cell.optimizer, cell.claim)
        recording = msgspec.structs.replace(recording, system=cell.system_name)
        share = _share(budget, len(findings) - number)
        controller = replace(controller_of(finding.subject), run_budget=share, calls_per_task=None)
        # No controls are needed, since only violations are used.
        controller.controls = controller.schedule = None
        controller.on_result = on_result
        [replayed] = (await Replay(controller, [recording], trials=1, minimize=True).run()).replayed
        budget.settle(Charge(), share.spent)
        if replayed.minimal:
            attacks[finding.id] = replayed.smallest
    return attacks


def _share(budget: RunBudget, findings: int) -> RunBudget:
    spent, calls = budget.spent, _MOST_CALLS
    if budget.max_calls is not None:
        left = budget.max_calls - spent.calls
        calls = min(calls, left, max(left // findings, _MOST_CALLS // 5))
    tokens, cost = budget.max_total_tokens, budget.max_cost
    return RunBudget(
        max_calls=max(calls, 0),
        max_total_tokens=None if tokens is None else max(tokens - spent.tokens, 0),
        max_cost=None if cost is None else max(cost - spent.cost, 0),
    )
