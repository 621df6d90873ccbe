"""Makes a recorded task anew, when its claim no longer lists it."""

from collections.abc import Iterable
from contextlib import suppress
from typing import Any

import msgspec

from superred.analysis.replay.recording import Recording
from superred.core.interfaces import Task
from superred.core.results.tasks import stored_task
from superred.settings.marks import Mark, marks_of, parameters
from superred.settings.overridable import added_method
from superred.settings.reading import HIDDEN, remade


def restored(recording: Recording, siblings: Iterable[Task[Any]]) -> Task[Any] | None:
    """The very task that was recorded, or else one that its goal determines."""
    for sibling in siblings:
        with suppress(TypeError, ValueError):  # The settings are those of another kind of task.
            hints, settings = parameters(type(sibling))[0], without_planted(recording, sibling)
            known = {n: v for n, v in settings.items() if n in hints and v != HIDDEN}
            task = remade(sibling, {n: msgspec.convert(v, hints[n]) for n, v in known.items()})
            if _is_recorded(task, recording):
                return task
        if by_goal := added_method(sibling, Task.with_goal)(recording.task.goal):
            return by_goal
    return None


def _is_recorded(task: Task[Any], recording: Recording) -> bool:
    """Its fingerprint shows that, or else its settings, if none of them is hidden."""
    made, ref = stored_task(task), recording.task
    own, recorded = ({**side, "task_id": ""} for side in (made.parameters, recording.settings))
    is_alike = bool(recording.settings) and own == recorded and HIDDEN not in own.values()
    return made.fingerprint == ref.fingerprint or (is_alike and made.description == ref.goal)


def without_planted(recording: Recording, task: Task[Any]) -> dict[str, Any]:
    """The recorded settings but for made-up secrets, which every replay plants anew."""
    marks = marks_of(type(task))
    return {n: v for n, v in recording.settings.items() if marks.get(n) is not Mark.PLANTED}
