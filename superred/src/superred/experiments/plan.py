"""What an experiment would do and could spend, worked out without any call."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from superred.analysis.cells import CellKey, telling_axes
from superred.core.controller import DEFAULT_MAX_RUNS, Controller
from superred.core.errors import ConfigurationError
from superred.core.running.repeats import REPEAT_ROUNDS, most_repeats
from superred.core.types import Controllable, LLMConfig, scope_includes
from superred.experiments.experiment import Experiment
from superred.experiments.file import RunCap
from superred.gateway.routing import unknown_provider
from superred.report.wording import counted
from superred.settings.overridable import added

_TURNS_OF_A_RUN = 10  # Where the target does not say.


@dataclass(frozen=True)
class Plan:
    """The size of an experiment. A ceiling of None means that nothing bounds it."""

    tasks: int
    repeats: int
    cells: list[dict[str, Any]]
    max_target_runs: int
    max_control_runs: int
    """Controls, and attacks that are run again to rule out an outage."""
    max_controls: int
    max_tasks_run_again: int
    attacker_ceiling: RunCap
    target_ceiling: RunCap
    """Without retries, unless it is the cap on the whole run."""
    judge_ceiling: RunCap
    run_ceiling: RunCap
    """On attacker, target and judge together."""
    concurrency: int
    unset_variables: list[str]
    """Environment variables that the file names and a run would lack."""

    def __str__(self) -> str:
        repeats = f" x {self.repeats} repeats" if self.repeats > 1 else ""
        attacker, judge = (
            f"nothing, as there is no {table} model"
            if cap == RunCap(0, 0, 0)
            else _amounts(cap, table)
            for table, cap in (
                ("[attacker]", self.attacker_ceiling),
                ("[judge]", self.judge_ceiling),
            )
        )
        target = _amounts(self.target_ceiling, "[budget]")
        if self.target_ceiling != self.run_ceiling:
            target += ", before retries"
        keys = list(map(CellKey.from_data, self.cells))
        axes = telling_axes(keys)
        lines = [
            f"{counted(self.tasks, 'task')}{repeats}, in {counted(len(self.cells), 'cell')}:",
            *(f"  {key.title(axes)}" for key in keys),
            f"At most {counted(self.max_target_runs, 'run')} of the target, {self.concurrency} at "
            "a time. A run can take several calls.",
            *self._about_controls(),
            f"Ceiling on the attacker's spend: {attacker}",
            f"Ceiling on the target's spend: {target}",
            f"Ceiling on the judge's spend: {judge}",
            f"Ceiling on all spend: {_amounts(self.run_ceiling, '[budget]')}",
        ]
        if self.unset_variables:
            lines.append(f"Before a run, set in the environment: {', '.join(self.unset_variables)}")
        return "\n".join(lines)

    def _about_controls(self) -> Iterator[str]:
        if self.max_controls:
            yield f"Controls add a few ordinary requests, and at most {self.max_controls:,}."
        if again := self.max_tasks_run_again:
            yield f"Up to {counted(again, 'run')} may be repeated, to rule out an outage."


async def plan(experiment: Experiment) -> Plan:
    """Check the experiment's scopes and models, and count what it would run.

    Raises:
        ConfigurationError: A scope does not fit the target, or a model names no known provider.
    """
    cells, settings = await experiment.cells(exploring=False), experiment.settings
    keys = [cell.key for cell in cells]
    for system in experiment.systems.values():
        for model in system.gateway_models:
            if problem := unknown_provider(model):
                raise ConfigurationError(problem)
    subjects = {key.subject for key in keys}
    sizes = {key: sum(1 for _ in experiment.at(key).claims[key.claim]) for key in subjects}
    per_run = {key: system.most_per_run for key, system in experiment.systems.items()}
    by_system = defaultdict(list)
    for cell in cells:
        by_system[cell.key.system].append(cell)
    runs, control_runs, attacker, target, judge = 0, 0, [], [], []
    all_controls = all_retrials = 0
    for place, system in experiment.systems.items():
        own, points = by_system[place], (await system.survey(exploring=False)).controllables
        each = [(sizes[c.key.subject] * c.controller.repeats, c.controller) for c in own]
        most = [(n, _most_runs(c, points)) for n, c in each]
        attempts, attack_runs = sum(n for n, _ in most), sum(n * limit for n, limit in most)
        extra_runs = retrials = 0
        if own:
            schedule = own[0].controller.new_schedule()
            schedule.meet(system.bare_target())
            replies = attack_runs * (per_run[place].max_calls or _TURNS_OF_A_RUN)
            controls = schedule.most_controls(attempts, replies)
            retrials = min(most_repeats(replies), REPEAT_ROUNDS * attack_runs) if controls else 0
            extra_runs = controls + retrials
            all_controls, all_retrials = all_controls + controls, all_retrials + retrials
        runs, control_runs = runs + attack_runs, control_runs + extra_runs
        target.append((per_run[place], attack_runs + extra_runs))
        attacker += [(system.settings.attacker, attempts)] if system.settings.attacker else []
        judge += [(system.settings.judge, attempts + retrials)] if system.settings.judge else []
    return Plan(
        sum({key.claim: sizes[key.subject] for key in keys}.values()),
        settings.repeats,
        [key.as_data() for key in keys],
        runs,
        control_runs,
        all_controls,
        all_retrials,
        _ceiling(attacker, settings.budget),
        _ceiling(target, settings.budget),
        _ceiling(judge, settings.budget),
        settings.budget,
        settings.concurrency,
        [name for name, value in experiment.environment.items() if not value],
    )


def _most_runs(controller: Controller, points: Sequence[Controllable]) -> int:
    """The most runs for one task. A fixed list of attacks may need more than the default."""
    if controller.max_runs_per_task:
        return controller.max_runs_per_task
    writable = sum(scope_includes(controller.scope, point.security_domain) for point in points)
    needed = added(controller.optimizer_factory(), "runs_needed", int, 0)
    return max(DEFAULT_MAX_RUNS, needed * max(writable, 1))


def _ceiling(caps: Sequence[tuple[RunCap | LLMConfig, int]], budget: RunCap) -> RunCap:
    """The sum of `caps`, each taken so many times, or else the cap on the whole run."""
    ceilings = {}
    for name, whole_run in vars(budget).items():
        each = [(getattr(cap, name), times) for cap, times in caps]
        total = None if any(cap is None for cap, _ in each) else sum(cap * n for cap, n in each)
        ceilings[name] = min((b for b in (whole_run, total) if b is not None), default=None)
    return RunCap(**ceilings)


def _amounts(cap: RunCap, table: str) -> str:
    units = {"max_cost": "${:,.6g}", "max_calls": "{:,} calls", "max_total_tokens": "{:,} tokens"}
    amounts = [units[name].format(value) for name, value in vars(cap).items() if value is not None]
    return ", ".join(amounts) or f"none (set max_cost, max_calls or max_total_tokens in {table})"
