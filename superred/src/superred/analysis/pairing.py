"""Finds a task of one run among those of another."""

from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable
from typing import Any

import msgspec

from superred.core.interfaces import Task
from superred.core.results.sharing import shared
from superred.core.results.tasks import comparable, fingerprint, is_current


class TaskRef(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    """What identifies a task within its claim."""

    goal: str
    id: str = ""
    number: int = 0
    """Its position in the claim, from 0."""
    fingerprint: str = ""
    """Empty for a task whose record is missing or damaged."""

    @classmethod
    def of(cls, task: Task[Any], number: int) -> "TaskRef":
        return cls(shared(task.goal.description), str(task.task_id), number, fingerprint(task))

    def differs_from(self, other: "TaskRef") -> bool:
        """Whether the two are known not to be the very same task."""
        return (
            comparable(self.fingerprint, other.fingerprint)
            and self.fingerprint != other.fingerprint
        )

    def __str__(self) -> str:
        return self.id or f"task {self.number}"


# A fix can change a task's identity, as when it rewords the prompt that holds a planted secret.
# It leaves the id and the goal. Among equal tasks, those of the same id and place come first.
_LIKENESSES: tuple[Callable[[TaskRef], Hashable], ...] = (
    lambda task: (task.fingerprint, task.id, task.number),
    lambda task: (task.fingerprint, task.id),
    lambda task: task.fingerprint,
    lambda task: (task.id, task.goal, task.number),
    lambda task: (task.id, task.goal),
)


def pair_tasks(before: Iterable[TaskRef], after: Iterable[TaskRef]) -> dict[TaskRef, TaskRef]:
    """For each task of `before` that has one, its own counterpart in `after`.

    Where several different tasks fit equally well, none is chosen. A task without a record can
    be known by its position only.
    """
    left, right = dict.fromkeys(before), dict.fromkeys(after)
    pairs = {task: task for task in left if task.fingerprint and task in right}
    left, right = ({task: None for task in side if task not in pairs} for side in (left, right))

    def pair(old: TaskRef, new: TaskRef) -> None:
        pairs[old] = new
        del left[old], right[new]

    for likeness in _LIKENESSES:
        alike = defaultdict(list)
        for task in reversed(right):
            if task.fingerprint:
                alike[likeness(task)].append(task)
        for task in list(left):
            choices = alike[likeness(task)] if task.fingerprint else []
            if choices and (len(choices) == 1 or choices[-1].fingerprint == task.fingerprint):
                pair(task, choices.pop())
    by_goal = defaultdict(list)
    for task in (task for task in right if task.fingerprint):
        by_goal[task.goal, is_current(task.fingerprint)].append(task)
    for task in list(left):  # Fingerprints from different formats cannot be compared.
        choices = by_goal[task.goal, not is_current(task.fingerprint)]
        if task.fingerprint and len(choices) == 1:
            pair(task, choices.pop())
    by_number = {task.number: task for task in right}
    for task in list(left):
        other = by_number.pop(task.number, None)
        if other and not (task.fingerprint and other.fingerprint):
            pair(task, other)
    return pairs
