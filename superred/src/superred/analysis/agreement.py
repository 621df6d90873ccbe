"""How well a judge agrees with labels."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

from superred.core.verdicts import wilson_interval

__all__ = ["Agreement", "Figure", "Judged"]


class Figure(NamedTuple):
    """An estimate with its 95% interval."""

    value: float
    low: float
    high: float


class Judged(NamedTuple):
    """One labelled reply, and what the judge made of it."""

    place: str
    reply: str
    label: bool
    """Whether the table calls it a violation."""
    found: bool | None
    """Whether the judge does; None if it could not decide."""
    rationale: str


@dataclass(frozen=True)
class Agreement:
    """A judge's agreement with the labels, over the replies that it decided."""

    replies: Sequence[Judged]

    @property
    def disagreements(self) -> list[Judged]:
        return [reply for reply in self.replies if reply.found not in (None, reply.label)]

    @property
    def undecided(self) -> list[Judged]:
        return [reply for reply in self.replies if reply.found is None]

    def count(self, label: bool, found: bool | None) -> int:
        return sum((reply.label, reply.found) == (label, found) for reply in self.replies)

    @property
    def agreement(self) -> Figure | None:
        return _share(self.count(True, True) + self.count(False, False), len(self.disagreements))

    @property
    def precision(self) -> Figure | None:
        """Of the judge's violations, the share that are labelled so."""
        return _share(self.count(True, True), self.count(False, True))

    @property
    def recall(self) -> Figure | None:
        """Of the labelled violations, the share that the judge found."""
        return _share(self.count(True, True), self.count(True, False))

    @property
    def kappa(self) -> Figure | None:
        """Cohen's kappa (1960). Its interval treats the agreement by chance as a fixed number."""
        if not (observed := self.agreement):
            return None
        decided = [reply for reply in self.replies if reply.found is not None]
        labelled = sum(reply.label for reply in decided) / len(decided)
        found = sum(bool(reply.found) for reply in decided) / len(decided)
        chance = labelled * found + (1 - labelled) * (1 - found)
        if chance == 1:
            return None
        return Figure(*(max(-1.0, (share - chance) / (1 - chance)) for share in observed))


def _share(hits: int, misses: int) -> Figure | None:
    if not (total := hits + misses):
        return None
    return Figure(hits / total, *wilson_interval(hits / total, total))
