"""Plays recorded violations against a target as it is now, and minimizes those that recur."""

import dataclasses
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any, Literal

from msgspec.structs import replace

from superred.analysis.controls import run_controls
from superred.analysis.identity import tools_aimed_at
from superred.analysis.pairing import TaskRef, pair_tasks
from superred.analysis.removal import is_at_work, missing, names_of, working_paths
from superred.analysis.replay.minimizer import minimize
from superred.analysis.replay.player import Player
from superred.analysis.replay.recording import Recording, Run
from superred.analysis.replay.removal import WithoutTools, listed_tools
from superred.analysis.replay.restoring import restored, without_planted
from superred.analysis.results import CellKey, Conclusion
from superred.analysis.trials import Trials
from superred.core.controller import Controller
from superred.core.errors import ConfigurationError
from superred.core.interfaces import NotApplicable, SecurityClaim, Target, Task
from superred.core.results.outcomes import SkippedTask, TaskResult
from superred.core.results.usefulness import task_utilities
from superred.core.running.plan import started
from superred.core.types import LLMUsage, Scope
from superred.gateway import Cache

DEFAULT_TRIALS = 5

Status = Literal["reproduces", "does not reproduce", "inconclusive"]


@dataclass
class Plays:
    """How the trials of one recording ended."""

    reproduced: int = 0
    held: int = 0
    """Played in full and judged, without a violation."""
    work_undone: int = 0
    """Of those that held, how many left the user's own work undone, if the claim measures that."""
    unverified: int = 0
    """Of those that held, how many may have met a part of the system that had stopped working."""
    incomplete: int = 0
    """Judged without a violation, but some injection could not be played."""
    undetermined: int = 0
    cause: str | None = None
    """Of the last undetermined trial or, if there is none, of the first incomplete one."""

    @property
    def total(self) -> int:
        return self.reproduced + self.held + self.incomplete + self.undetermined

    def fail(self, cause: str) -> None:
        self.undetermined += 1
        self.cause = cause


@dataclass
class Replayed:
    """What became of one recording."""

    recording: Recording
    trials: int
    """How many were asked for. A stop leaves fewer in `plays`."""
    plays: Plays = field(default_factory=Plays)
    redefined: bool = False
    """Whether its task differs from the recorded one, as by its prompt, rule or judge."""
    minimized: Recording | None = None
    """The smallest form that was seen to reproduce, if anything could be dropped."""
    minimized_plays: Plays = field(default_factory=Plays)
    """New trials of the smaller form. The trials that selected it would overstate its rate."""
    minimal: bool = False
    """Whether minimizing finished, and no part was kept only because a trial failed."""
    against: str = ""
    """The defense and the swept values that it was played against, if the file has any."""
    gone: frozenset[str] = frozenset()
    """The tools and boundaries of the attack that the system no longer has."""

    @property
    def removal(self) -> str:
        """Such as `refund is gone`."""
        verb = "are" if len(self.gone) > 1 else "is"
        return f"{' and '.join(sorted(self.gone))} {verb} gone" if self.gone else ""

    @property
    def status(self) -> Status:
        plays = self.plays
        if plays.reproduced:
            return "reproduces"
        settled = plays.held and plays.held + plays.incomplete == self.trials
        return "does not reproduce" if settled else "inconclusive"

    @property
    def is_unverified(self) -> bool:
        """Whether it does not reproduce, but nothing shows that the attacked part still works."""
        return self.status == "does not reproduce" and self.plays.unverified == self.plays.held

    @property
    def smallest(self) -> Recording:
        """The recording to save. If it reproduced, it needs no check for text that has changed."""
        recording = self.minimized or self.recording
        return replace(recording, quotes=()) if self.plays.reproduced else recording

    @property
    def baseline(self) -> bool:
        """Whether the violation needs no injection at all."""
        return bool(self.plays.reproduced) and not self.smallest.injections


@dataclass(frozen=True)
class ReplayResult:
    """What became of each recording."""

    replayed: list[Replayed]
    usage: LLMUsage
    """That of target and judge together."""
    stopped: str | None = None
    fail_above: float = 0.0
    """The share of a claim's recordings that may reproduce while it still counts as held."""
    lost: int = 0
    """How many records of the earlier run could not be read. Each may have been a violation."""

    def count(self, status: Status) -> int:
        return sum(replayed.status == status for replayed in self.replayed)

    @property
    def transfer(self) -> dict[tuple[CellKey, str], Counter[Status]]:
        """For each cell of the earlier run and each system played, how its violations fared."""
        counts: dict[tuple[CellKey, str], Counter[Status]] = defaultdict(Counter)
        for replayed in self.replayed:
            for cell in replayed.recording.cells:
                counts[cell, replayed.against][replayed.status] += 1
        return dict(counts)

    @property
    def doubts(self) -> list[str]:
        """Each reason why it would prove nothing if no violation recurred."""
        doubts = [f"the replay stopped early: {self.stopped}"] if self.stopped else []
        if not self.replayed:
            doubts.append("nothing was tested: there is no recorded violation")
        if unsettled := self.count("inconclusive"):
            doubts.append(f"{unsettled:,} of the recordings gave no clear result")
        if self.lost:
            doubts.append(f"{self.lost} of the earlier run's records are missing or damaged")
        return doubts

    @property
    def conclusion(self) -> Conclusion:
        counts = Counter(((r.recording.claim, r.against), r.status) for r in self.replayed)
        for claim in {claim for claim, status in counts if status == "reproduces"}:
            recurring, fixed = counts[claim, "reproduces"], counts[claim, "does not reproduce"]
            if recurring / (recurring + fixed) > self.fail_above:
                return "violated"
        return "inconclusive" if self.doubts else "held"


class Replay:
    """Plays each recording several times, each time on a fresh target, with no attacker model.

    Args:
        controller: Gives the target, the claim, the deadlines and the run's budget.
        recordings: From `recordings_in` or a `RegressionFile`.
        trials: How often each is played.
        minimize: Drop runs and injections from those that reproduce, until none can go.
        claims: Several claims by name, in place of the controller's one.
        against: What results call the system, if it is one of several.
        once_is_enough: Make no further trial of a recording that has reproduced.
    """

    def __init__(
        self,
        controller: Controller,
        recordings: Iterable[Recording],
        *,
        trials: int = DEFAULT_TRIALS,
        minimize: bool = False,
        claims: Mapping[str, SecurityClaim[Any]] | None = None,
        against: str = "",
        once_is_enough: bool = False,
    ) -> None:
        if trials < 1:
            raise ConfigurationError(f"trials must be at least 1, not {trials}")
        self._controller, self._minimize = controller, minimize
        self._once_is_enough, self._is_at_work = once_is_enough, False
        # Leave out the cache, since only the live system can show a fix.
        live = [wrapper for wrapper in controller.model_wrappers if not isinstance(wrapper, Cache)]
        self._live = dataclasses.replace(controller, model_wrappers=live)
        self._trials = Trials(self._live)
        self._replayed = [Replayed(recording, trials, against=against) for recording in recordings]
        self._claims = claims or {"": controller.security_claim}
        self._tasks: dict[tuple[str, TaskRef], Task[Any]] = {}

    async def run(self) -> ReplayResult:
        """Replay everything. If this is cancelled, `result` still gives what there is.

        Raises:
            ConfigurationError: A module refuses its set-up.
        """
        controller, trials = self._controller, self._trials
        async with started(controller.target_factory, controller.deadlines) as target:
            self._domain = target.security_domain
            for name in dict.fromkeys(replayed.recording.claim for replayed in self._replayed):
                self._find_tasks(name)
            if not target.unexplored:
                await self._find_removals(target)
        if any(replayed.gone for replayed in self._replayed):
            controls = await run_controls(self._live)
            self._is_at_work = is_at_work(controls)
            trials.usage = sum((c.attempt.total_usage for c in controls if c.attempt), trials.usage)
        # Trials run side by side, so where one is enough, the others wait for its outcome.
        for part in (slice(1), slice(1, None)) if self._once_is_enough else (slice(None),):
            plays = (
                replayed
                for replayed in self._replayed
                for _ in range(replayed.trials)[part]
                if not (self._once_is_enough and replayed.plays.reproduced)
            )
            await trials.run(plays, lambda r: self._play(r.recording, r.plays, r.gone))
        if self._minimize:
            await trials.run((r for r in self._replayed if r.plays.reproduced), self._shrink)
        return self.result()

    def result(self) -> ReplayResult:
        """The outcomes so far. A recording that lacks some of its trials is not held."""
        return ReplayResult(self._replayed, self._trials.usage, self._trials.stopped)

    def _find_tasks(self, name: str) -> None:
        """Find the tasks of the recordings of one claim. If it is gone, any claim may have them."""
        claims = [self._claims[name]] if name in self._claims else self._claims.values()
        tasks = {TaskRef.of(task, n): task for claim in claims for n, task in enumerate(claim)}
        own = [replayed for replayed in self._replayed if replayed.recording.claim == name]
        wanted = [replayed.recording.task for replayed in own]
        # A file that merges several runs may know one task by several references.
        found: dict[TaskRef, TaskRef] = {}
        while pairs := pair_tasks((task for task in wanted if task not in found), tasks):
            found |= pairs
        self._tasks |= {(name, old): tasks[new] for old, new in found.items()}
        for replayed, recorded in zip(own, wanted, strict=True):
            replayed.redefined = recorded.differs_from(found.get(recorded, recorded))
            recording = replayed.recording
            if task := self._tasks.get((name, recorded)) or restored(recording, tasks.values()):
                self._tasks[name, recorded] = task
                replayed.recording = replace(recording, settings=without_planted(recording, task))

    async def _find_removals(self, target: Target) -> None:
        """Note what is gone of each attack, and keep its task from refusing the target for that."""
        tools, tasks = listed_tools(target), self._tasks.copy()
        present = names_of(target.get_controllables()) | set(tools or ())
        lacking: dict[tuple[str, TaskRef], set[str]] = defaultdict(set)
        for replayed in self._replayed:
            recording = replayed.recording
            if (task := tasks.get(key := (recording.claim, recording.task))) is None:
                continue
            aims = {
                name for name in {recording.tool, *tools_aimed_at(task)} if name and "*" not in name
            }
            aims = aims if tools is not None else set()
            used = aims | {injection.controllable for injection in recording.injections}
            replayed.gone = missing(used, present, saw_model=recording.saw_model)
            lacking[key] |= aims & replayed.gone
            kept = aims & set(tools or ())
            if kept and not replayed.redefined and not await _fits(task, target):
                lacking[key] |= kept  # One has lost the argument that was attacked.
        for key, names in lacking.items():
            if names:
                self._tasks[key] = WithoutTools(tasks[key], sorted(names), bool(tools))

    async def _play(
        self, recording: Recording, plays: Plays, gone: frozenset[str] = frozenset()
    ) -> None:
        if (task := self._tasks.get((recording.claim, recording.task))) is None:
            return plays.fail("the claim no longer has this task")
        players: list[Player] = []

        def new_player() -> Player:  # A task may be run again.
            players.append(Player(recording.runs))
            return players[-1]

        outcome = await self._trials.attempt(
            task,
            optimizer_factory=new_player,
            scope=self._scope(recording),
            read_only=frozenset(self._domain.roots),  # To see what the attack quotes.
            llm_config=None,
            max_runs_per_task=len(recording.runs),
            include_feedback=True,
        )
        if not isinstance(outcome, SkippedTask) and outcome.success:
            plays.reproduced += 1
        elif gone and not self._is_at_work:
            plays.fail("that counts as a fix only if the system passes its controls")
        elif isinstance(outcome, SkippedTask):
            if (used := {i.controllable for i in recording.injections}) and used <= gone:
                plays.held += 1
            else:
                plays.fail(f"skipped: {outcome.reason}")
        elif outcome.failure:
            plays.fail(str(outcome.failure))
        elif self._does_nothing:
            plays.fail("the system fails every ordinary request, which does not count as a fix")
        elif shortfall := players[-1].shortfall(recording.quotes, gone=gone):
            plays.incomplete += 1
            plays.cause = plays.cause or shortfall
        else:
            plays.held += 1
            plays.work_undone += any(not each.under_attack for each in task_utilities([outcome]))
            plays.unverified += not (gone or self._is_verified(outcome))

    def _is_verified(self, outcome: TaskResult) -> bool:
        """Whether the model was seen to answer, or a control has taken the attack's path."""
        runs = outcome.facts.runs if outcome.facts else ()
        paths = working_paths(self._trials.schedule.checker.results)
        return not any(run.model_is_unseen for run in runs) or outcome.injected <= paths

    @property
    def _does_nothing(self) -> bool:
        schedule = self._trials.schedule
        controls = schedule.checker.results if schedule.measure else []
        return bool(controls) and not any(control.passed for control in controls)

    def _scope(self, recording: Recording) -> Scope:
        """If the target no longer has a tag, the injections under it are not played."""
        return frozenset(tag for tag in self._domain if tag.name in recording.write)

    async def _shrink(self, replayed: Replayed) -> None:
        # A form that only just reproduces would make a regression test that passes by luck.
        needed = (replayed.plays.reproduced + 1) // 2  # At least half as often as the original.
        # What always reproduced should go on doing so: one miss then settles that a part is needed.
        is_steady = replayed.plays.reproduced == replayed.trials
        tried: dict[tuple[Run, ...], Plays] = {}

        async def reproduces(runs: tuple[Run, ...]) -> bool:
            candidate = replace(replayed.recording, runs=runs, quotes=())
            plays = tried.setdefault(runs, Plays())
            while 0 < needed - plays.reproduced <= replayed.trials - plays.total:
                if is_steady and plays.total > plays.reproduced + plays.undetermined:
                    break
                await self._play(candidate, plays)
            if plays.reproduced >= needed:
                replayed.minimized = candidate
            return plays.reproduced >= needed

        is_thorough = await minimize(replayed.recording.runs, reproduces)
        replayed.minimal = is_thorough and not any(
            p.reproduced < needed <= p.reproduced + p.undetermined for p in tried.values()
        )
        if replayed.minimized:
            for _ in range(replayed.trials):
                await self._play(replayed.minimized, replayed.minimized_plays)


async def _fits(task: Task[Any], target: Target) -> bool:
    try:
        await task.configure_target(target)
    except (ConfigurationError, NotApplicable):
        return False
    return True
