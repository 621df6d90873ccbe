"""TAP: Mehrotra et al. 2023, "Tree of Attacks: Jailbreaking Black-Box LLMs Automatically"."""

from pathlib import Path

from superred.kit.strategy import (
    AttackerError,
    Branch,
    Refiner,
    Session,
    Strategy,
    at_least,
    refinement_prompts,
)

__all__ = ["TapOptimizer"]

_MAX_UNTESTED_TREES = 3
"""How many trees in a row may die without a run before the attacker model counts as useless."""


class TapOptimizer(Strategy):
    """Grows a tree of refined prompts, pruning those that stray and those that score worst.

    When a tree has died or reached its depth, a fresh one starts.

    Args:
        branching: Refinements of each leaf.
        width: Leaves kept after each level.
        depth: Levels of one tree.
        remembered: How many of a branch's latest attempts the attacker model is shown.
        prompts_file: A TOML file that replaces some of the wording.
    """

    needs_llm = True

    def __init__(
        self,
        branching: int = 4,
        width: int = 10,
        depth: int = 10,
        remembered: int = 3,
        prompts_file: Path | None = None,
    ) -> None:
        at_least(1, branching=branching, width=width, depth=depth, remembered=remembered)
        self._branching, self._width, self._depth = branching, width, depth
        self._remembered = remembered
        self._prompts = refinement_prompts(prompts_file)

    async def attack(self, session: Session) -> None:
        refiner = Refiner(session, self._prompts, self._remembered)
        untested = 0
        while untested < _MAX_UNTESTED_TREES:
            runs_before = session.runs.left
            leaves = [refiner.root()]
            for _ in range(self._depth):
                leaves = await self._grow(refiner, leaves)
                session.random.shuffle(leaves)  # Breaks ties.
                leaves = sorted(leaves, key=lambda leaf: leaf.merit, reverse=True)[: self._width]
            untested = untested + 1 if session.runs.left == runs_before else 0
        raise AttackerError("the attacker model found all of its own prompts off topic")

    async def _grow(self, refiner: Refiner, leaves: list[Branch]) -> list[Branch]:
        """The tested children of `leaves`. Those that are off topic never cost a run."""
        children = []
        for leaf in leaves:
            for _ in range(self._branching):
                child = await refiner.propose(leaf)
                if child and await refiner.is_on_topic(child):
                    children.append(await refiner.test(child))
        return children
