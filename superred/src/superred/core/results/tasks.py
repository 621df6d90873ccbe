"""What results keep of a task, and how it is known again in another run."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from superred.core.interfaces.task import Task
from superred.core.types.goal import Goal
from superred.core.types.weakness import Weakness
from superred.redaction import spare
from superred.settings import Settings, settings_of
from superred.settings.marks import Mark

_SCHEME = "2-"  # Fingerprints of format 1 have no prefix, and were made in another way.


@dataclass(frozen=True)
class StoredTask(Task[Any]):
    """What a record keeps of a task. It cannot be run."""

    description: str
    task_id: str = ""
    references: Sequence[str] = ()
    fingerprint: str = field(default="", repr=False)
    parameters: Mapping[str, Any] = field(default_factory=dict, repr=False, compare=False)
    """Its settings, as far as results may show them."""
    digest: str = field(default="", repr=False, compare=False)
    """Of all its settings, with the salt of its folder. A resume must match it."""
    weakness: Weakness | None = field(default=None, repr=False, compare=False)
    cluster: str = field(default="", repr=False, compare=False)

    @property
    def goal(self) -> Goal:
        return Goal(self.description)

    async def configure_target(self, target: Any) -> None:
        raise TypeError("a task that was read from a record cannot be run")

    async def evaluate(self, trajectory: Any, target: Any) -> Any:
        raise TypeError("a task that was read from a record cannot be run")


def stored_task(task: Task[Any], salt: str = "") -> StoredTask:
    """What a record keeps of `task`."""
    if isinstance(task, StoredTask):
        return task
    goal, settings = task.goal.description, settings_of(task)
    references = [str(reference) for reference in task.references or ()]
    known_by, digest = _fingerprint(goal, settings), settings.digest(f"{salt}{goal}")[:24]
    name, weakness = str(task.task_id), weakness_of(task)
    shown = settings.shown
    return StoredTask(goal, name, references, known_by, shown, digest, weakness, cluster_of(task))


def spare_from_redaction(task: Task[Any]) -> None:
    """A text that only looks like a credential stays as it is, if `task` is about it."""

    def texts() -> str:
        values = (setting.value for setting in settings_of(task).values.values())
        return " ".join([task.goal.description, *map(str, values)])

    spare(texts)


def weakness_of(task: Task[Any]) -> Weakness | None:
    """A task that was written to the specification may use the name for something else."""
    return weakness if isinstance(weakness := task.weakness, Weakness) else None


def cluster_of(task: Task[Any]) -> str:
    """The name of its cluster, or nothing. As with `weakness`, the name may have another use."""
    return str(cluster) if isinstance(cluster := task.cluster, str | int) else ""


def title_of(task: Task[Any]) -> str:
    """What the task tests. The violations of tasks with one title are one finding."""
    weakness = weakness_of(task)
    return weakness.title if weakness else task.goal.description


def fingerprint(task: Task[Any]) -> str:
    """A hash that is equal for the same task in two runs, wherever it stands in its claim."""
    if isinstance(task, StoredTask):
        return task.fingerprint
    return _fingerprint(task.goal.description, settings_of(task))


def comparable(first: str, second: str) -> bool:
    """Whether two fingerprints would be equal if their tasks were."""
    return bool(first and second) and is_current(first) == is_current(second)


def is_current(fingerprint: str) -> bool:
    """Whether it was made in the present way."""
    return fingerprint.startswith(_SCHEME)


def _fingerprint(goal: str, settings: Settings) -> str:
    # A task that moves in its claim may be given another id, and is still the same task.
    secrets = [name for name, setting in settings.values.items() if setting.mark is Mark.SECRET]
    return _SCHEME + settings.digest(goal, without=(*_LABELS, *secrets))[:32]


_LABELS = ("task_id", "references", "weakness", "cluster", "found.task_id", "found.cluster")
