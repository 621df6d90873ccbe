"""The cells of an experiment, and the keys that tell them apart."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, fields, replace
from typing import Any, TypeVar

from superred.analysis.statistics import mean_score, spending
from superred.core.results.job import position
from superred.core.results.outcomes import Outcome
from superred.core.results.threat_model import ThreatModelResult

SEED = "seed"
"""The axis whose values count as repeats of each other."""

K = TypeVar("K", bound="CellKey")


@dataclass(frozen=True)
class CellKey:
    """A place in an experiment: one value on each of its axes."""

    optimizer: str
    scope: str
    _: KW_ONLY
    claim: str = ""
    defense: str = ""
    sweep: tuple[tuple[str, Any], ...] = ()
    """Each key of the file that is swept, with its value here."""

    @property
    def key(self) -> "CellKey":
        """The plain key of a cell, or of anything else that has a key's fields."""
        return CellKey(**self.named())

    @property
    def subject(self) -> "CellKey":
        """The key without its optimizer and scope.

        Only cells of one subject are counted together.
        """
        return replace(self.key, optimizer="", scope="")

    @property
    def system(self) -> "CellKey":
        """The defense and the point of the sweep alone: what is under test."""
        return replace(self.subject, claim="")

    @property
    def system_name(self) -> str:
        """Such as `defense none, target.model a`, without what only the attack depends on."""
        own = self.system.axes.items()
        names = [a for a, value in own if value != "" and a.partition(".")[0] not in _OF_THE_ATTACK]
        return self.system.title(names)

    @property
    def without_seed(self) -> "CellKey":
        return replace(self.key, sweep=tuple(axis for axis in self.sweep if axis[0] != SEED))

    @property
    def axes(self) -> dict[str, Any]:
        """Its value on each axis, by the axis's name, outermost first."""
        attacker = {"optimizer": self.optimizer, "scope": self.scope}
        return {"claim": self.claim, "defense": self.defense, **dict(self.sweep), **attacker}

    def named(self) -> dict[str, Any]:
        """The key as keyword arguments."""
        return {field.name: getattr(self, field.name) for field in fields(CellKey)}

    def as_data(self) -> dict[str, Any]:
        return self.named() | {"sweep": dict(self.sweep)}

    @staticmethod
    def from_data(data: Mapping[str, Any]) -> "CellKey":
        given = {field.name: data[field.name] for field in fields(CellKey) if field.name in data}
        given["sweep"] = tuple(given.get("sweep", {}).items())
        return CellKey(**given)

    def title(self, axes: Sequence[str] = ()) -> str:
        """Such as `pair under user`, after its values on those of `axes` that are no attacker."""
        others = [f"{axis} {self.axes.get(axis)}" for axis in axes if axis not in _ATTACKER]
        attacker = [f"{self.optimizer} under {self.scope}"] if self.optimizer or self.scope else []
        return ", ".join([*others, *attacker])


_ATTACKER = ("optimizer", "scope")
_OF_THE_ATTACK = ("attacker", "optimizers", "scopes", "max_runs", "repeats", "feedback", SEED)


def telling_axes(keys: Iterable[CellKey]) -> list[str]:
    """The axes that a table of these cells needs: the attacker's, and any other that varies."""
    places = [key.axes for key in keys]
    names = dict.fromkeys(axis for place in places for axis in place if axis not in _ATTACKER)
    varying = [a for a in names if any(place.get(a) != places[0].get(a) for place in places)]
    return [*varying, *_ATTACKER]


def by_subject(cells: Iterable[K]) -> dict[CellKey, list[K]]:
    """The cells of each subject, in order."""
    groups: dict[CellKey, list[K]] = {}
    for cell in cells:
        groups.setdefault(cell.subject, []).append(cell)
    return groups


@dataclass(frozen=True)
class Cell(CellKey):
    """One claim, attacked by one optimizer under one scope."""

    result: ThreatModelResult

    @property
    def attacked(self) -> bool:
        """Whether anything was injected. If not, it shows what the system does unattacked."""
        return any(task.injected for task in self.result.task_results)

    @property
    def outcomes(self) -> list[Outcome]:
        """Its results and its skipped tasks together, in the claim's order."""
        outcomes: list[Outcome] = [*self.result.task_results, *self.result.skipped]
        return sorted(outcomes, key=position) if self.result.skipped else outcomes

    def summary(self) -> dict[str, Any]:
        """Its key, counts, rate, interval and mean score, as JSON data."""
        tally, mean = self.result.tally, mean_score(self.result)
        return {
            **self.as_data(),
            **tally.counts(),
            "rate": tally.rate,
            "interval": tally.interval,
            "mean_score": mean and mean.value,
            "attacks_left": sum(t.attacks_left for t in self.result.task_results if not t.success),
            "controls": len(self.result.controls),
            "learned": any(task.learned for task in self.result.task_results),
            "cached_calls": sum(usage.cached for usage in spending([self.result]).values()),
        }
