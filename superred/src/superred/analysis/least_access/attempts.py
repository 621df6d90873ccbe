"""What the search keeps of an attempt, which is all that a resumed one needs."""

from collections.abc import Iterator
from typing import Protocol

import msgspec

from superred.analysis.replay import Recording
from superred.core.results.outcomes import TaskResult
from superred.core.types.events import ControllableEvent, ControllableInjection


class Attempted(msgspec.Struct, frozen=True):
    """How one optimizer fared at one task under one scope. Tags go by their names."""

    failure: str | None = None
    """Why it was not judged, if it was not."""
    attacked: bool = False
    injected: tuple[str, ...] = ()
    surfaces: tuple[str, ...] | None = None
    """The tags that hold a controllable. Only the baseline looks for them."""
    recording: Recording | None = None
    """The violation."""


class Journal(Protocol):
    """Stores attempts, so that a later search can resume from them."""

    def recall(self, key: str) -> Attempted | None:
        """The attempt, if an earlier search has made it."""

    def note(self, key: str, attempted: Attempted) -> None:
        """Store a judged attempt. If its verdict is withdrawn later, store that in its place."""


def injected_tags(result: TaskResult) -> tuple[str, ...]:
    return tuple(dict.fromkeys(_tags_at(ControllableInjection, result)))


def surfaces_in(result: TaskResult) -> tuple[str, ...] | None:
    """A task's set-up, or a run, may add controllables to those that a fresh target declares."""
    if result.surface is None:
        return None
    declared = (point.security_domain.name for point in result.surface.controllables)
    return tuple(dict.fromkeys([*declared, *_tags_at(ControllableEvent, result)]))


def _tags_at(
    kind: type[ControllableEvent] | type[ControllableInjection], result: TaskResult
) -> Iterator[str]:
    items = (item for run in result.runs for item in run.trajectory.snapshot())
    return (item.controllable.security_domain.name for item in items if isinstance(item, kind))
