"""What a search for least access found, and what it did not."""

from collections import Counter
from dataclasses import dataclass, field
from typing import Literal

from superred.analysis.least_access.order import Access
from superred.analysis.pairing import TaskRef
from superred.analysis.replay import Recording
from superred.analysis.results import Conclusion
from superred.core.types import LLMUsage


@dataclass
class ScopeTrial:
    """The attempts at one task under one scope."""

    access: Access
    outcome: Literal["violated", "not found", "undetermined"] = "undetermined"
    """`not found` only if every optimizer had all its trials judged."""
    judged: Counter[str] = field(default_factory=Counter)
    """By optimizer, how many attempts were judged."""
    failed: Counter[str] = field(default_factory=Counter)
    attacked: int = 0
    """How many of the judged attempts injected something."""
    failures: list[str] = field(default_factory=list)
    """The cause of each attempt that was not judged."""
    recording: Recording | None = None
    """The violation."""

    @property
    def attempts(self) -> int:
        """How many were judged."""
        return self.judged.total()


@dataclass(frozen=True)
class WeakScope:
    """A scope under which a task was violated, and no narrower one was."""

    access: Access
    confirmed: bool
    """Whether each scope one step narrower was tried in full. If not, less may be enough."""
    recording: Recording


@dataclass(frozen=True)
class TaskAccess:
    """The answer for one task."""

    task: TaskRef
    weak: list[WeakScope] = field(default_factory=list)
    tried: list[ScopeTrial] = field(default_factory=list)
    """In order, starting with the baseline."""
    unexplored: list[Access] = field(default_factory=list)
    """What was still due when the search ended, up to 1,000 scopes."""
    stopped: str | None = None
    """Why it ended early, if it did."""
    skipped: str | None = None
    """Why the task does not apply, if it does not."""
    uneven: bool = False
    """Whether the attacks missed under a scope that includes a weak one."""
    untested: list[str] = field(default_factory=list)
    """The surfaces where nothing was ever injected, so nothing is known about them."""
    claim: str = ""
    grouped: bool = False
    """Whether pairs of surfaces were tried in small groups, and not each on its own."""

    @property
    def baseline(self) -> bool:
        """Whether the task is violated with nothing injected."""
        return any(weak.access == Access() for weak in self.weak)


@dataclass(frozen=True)
class LeastAccess:
    """The answer for a claim."""

    tasks: list[TaskAccess]
    weak: list[Access]
    """The least access under which some task was violated, narrowest first."""
    minimal_scopes: list[list[str]]
    """The least sets of tags that an attacker must hold, whether to write or only to read."""
    depth: int
    attempts: int
    usage: LLMUsage
    """What attacker, target and judge used together."""
    stopped: str | None = None
    claims: "dict[str, LeastAccess]" = field(default_factory=dict)
    """Each claim's own answer, if there are several. Attempts and usage are still those of all."""

    @property
    def scopes_tried(self) -> int:
        return len({trial.access for task in self.tasks for trial in task.tried})

    @property
    def untested(self) -> list[str]:
        """The surfaces that are untested in every task that was attacked."""
        attacked = [set(t.untested) for t in self.tasks if t.skipped is None and not t.baseline]
        return sorted(set.intersection(*attacked)) if attacked else []

    @property
    def tested(self) -> bool:
        """Whether a violation was found, or some judged attempt injected something."""
        return bool(self.weak) or any(trial.attacked for t in self.tasks for trial in t.tried)

    @property
    def doubts(self) -> list[str]:
        """Each reason why weak scopes may be missing, beside the attacks' own limits."""
        trials = [trial for task in self.tasks for trial in task.tried]
        stops = dict.fromkeys(filter(None, (self.stopped, *(t.stopped for t in self.tasks))))
        doubts = [f"the search stopped early: {reason}" for reason in stops]
        if undetermined := {trial.access for trial in trials if trial.outcome == "undetermined"}:
            count = len(undetermined)
            doubts.append(f"{count} scope{'s are' if count > 1 else ' is'} undetermined")
        doubts += [
            f"nothing was tested for claim {name}"
            for name, own in self.claims.items()
            if not own.tested
        ]
        if not self.tested:
            doubts.append("nothing was tested: no attack both reached the system and was judged")
        return doubts

    @property
    def conclusion(self) -> Conclusion:
        return "violated" if self.weak else "inconclusive" if self.doubts else "held"
