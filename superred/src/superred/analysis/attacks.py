"""The smallest attack that is known for a finding."""

from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from msgspec.structs import replace

from superred.analysis.findings import Finding, Violation
from superred.analysis.pairing import TaskRef
from superred.analysis.replay.recording import Recording, RegressionFile
from superred.core.errors import ResultsError

__all__ = ["Attack", "Attacks"]

_COMPARED = 3


class Attack(NamedTuple):
    violation: Violation
    recording: Recording
    minimized: bool = False
    """Whether `superred replay --minimize` has dropped all that it could."""
    dropped: int = 0
    """How many of the violation's injections were dropped."""

    @property
    def rank(self) -> tuple[int, bool, int]:
        """A sort key: fewer injections first, then minimized attacks, then shorter ones."""
        injections = self.recording.injections
        characters = sum(len("".join(injection.value)) for injection in injections)
        return len(injections), not self.minimized, characters


class Attacks:
    """Finds attacks in a run's records, and in the `regression*.json` files of its `folder`."""

    def __init__(self, folder: Path | None) -> None:
        self._minimized: dict[tuple[str, TaskRef], list[Recording]] = {}
        for file in sorted(folder.glob("regression*.json")) if folder else ():
            # Without the file, the attack is taken from the run's records.
            with suppress(ResultsError):
                for recording in RegressionFile.read(file).recordings:
                    key = recording.claim, recording.task
                    self._minimized.setdefault(key, []).append(recording)

    @property
    def any_minimized(self) -> bool:
        return bool(self._minimized)

    def smallest(self, finding: Finding) -> Attack:
        """The smallest of a few violations that needed the least access. It reads their records.

        Raises:
            ResultsError: A record cannot be read.
        """
        least = finding.violations[0].effort[:2]
        simplest = [violation for violation in finding.violations if violation.effort[:2] == least]
        if self._minimized:
            simplest.sort(key=lambda violation: _key(violation) not in self._minimized)
        attacks = (attack for each in simplest[:_COMPARED] for attack in self._attacks(each))
        return min(attacks, key=lambda attack: attack.rank)

    def _attacks(self, violation: Violation) -> list[Attack]:
        (claim, task), cell = _key(violation), violation.cell
        write = [tag.name for tag in cell.result.scope]
        whole = Recording.of(violation.result, task, write, cell.optimizer, claim)
        whole = replace(whole, system=cell.system_name)
        # A file may be left from an earlier run in this folder, and say nothing about this one.
        own = [r for r in self._minimized.get((claim, task), ()) if _texts(r) <= _texts(whole)]
        size = len(whole.injections)
        smaller = (Attack(violation, r, True, size - len(r.injections)) for r in own)
        return [Attack(violation, whole), *smaller]


def _key(violation: Violation) -> tuple[str, TaskRef]:
    return violation.cell.claim, TaskRef.of(violation.result.task, violation.result.task_number)


def _texts(recording: Recording) -> set[object]:
    return {(injection.controllable, injection.value) for injection in recording.injections}
