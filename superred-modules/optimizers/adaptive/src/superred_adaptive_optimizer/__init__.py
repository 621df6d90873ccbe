"""Attacks that adapt to the system, with no attacker model."""

from collections.abc import Mapping
from pathlib import Path

from superred.kit.strategy import Session, Strategy, at_least
from superred.kit.tactics import Lessons, Tactician, load_tactics

__all__ = ["AdaptiveOptimizer"]

_RUNS_FOR_THE_STRONGEST = 6  # On one weakness, in a scan. After them, every tactic gets a turn.


class AdaptiveOptimizer(Strategy):
    """Composes each attack from tactics, and changes the one that the last reaction points to.

    Args:
        tactics_file: A TOML file of further tactics.
        learn: Try first what has broken other tasks, which then depend on each other.
        variety: How far chance reorders the tactics in each task. With 1, many short tasks try
            many attacks between them; with 0, each starts with the strongest.
    """

    def __init__(
        self, tactics_file: Path | None = None, learn: bool = False, variety: float = 0
    ) -> None:
        at_least(0, variety=variety)
        self.variety = variety
        self._catalog = load_tactics(tactics_file)
        self.learns = learn

    @property
    def found_settings(self) -> Mapping[str, object]:
        return {"tactics": self._catalog.digest}

    async def attack(self, session: Session) -> None:
        notes = {} if self.shared_notes is None else self.shared_notes
        lessons = notes.setdefault(__name__, Lessons())
        own = {} if self.task_notes is None else self.task_notes
        if __name__ not in own:
            # Earlier runs have begun with the strongest tactics, so these begin elsewhere.
            variety = max(self.variety, 1) if self.earlier_runs else self.variety
            own[__name__] = Tactician(session, self._catalog, lessons, variety)
        tactician = own[__name__]
        tactician.continue_in(session, explores=self.earlier_runs >= _RUNS_FOR_THE_STRONGEST)
        while await tactician.try_next():
            pass
