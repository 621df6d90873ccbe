"""TAP: Mehrotra et al. 2023, "Tree of Attacks: Jailbreaking Black-Box LLMs Automatically"."""

import itertools
from collections.abc import Sequence
from pathlib import Path

from superred.kit.strategy import (
    AttackerError,
    Branch,
    Refiner,
    Session,
    Strategy,
    UpstreamRefiner,
    at_least,
    check_upstream,
    refinement_prompts,
    reply_targets,
)
from superred_tap_optimizer.upstream import authors_prompts

__all__ = ["TapOptimizer"]

_MAX_UNTESTED_TREES = 3
"""How many trees in a row may die without a run before the attacker model counts as useless."""


class TapOptimizer(Strategy):
    """Grows a tree of refined prompts, pruning those that stray and those that score worst.

    When a tree has died or reached its depth, a fresh one starts.

    Args:
        branching: Refinements of each leaf: 4, or with `upstream` 1.
        width: Leaves kept after each level.
        depth: Levels of one tree.
        remembered: How many of a branch's latest attempts the attacker model is shown.
        prompts_file: A TOML file that replaces some of the wording.
        upstream: Send the authors' own requests. True downloads their prompts; a folder is a
            checkout of their repository.
        targets: With `upstream`, a table whose columns `goal` and `target` say how the reply to
            each goal should begin.
    """

    needs_llm = True

    def __init__(
        self,
        branching: int | None = None,
        width: int = 10,
        depth: int = 10,
        remembered: int = 3,
        prompts_file: Path | None = None,
        *,
        upstream: bool | Path = False,
        targets: Path | None = None,
    ) -> None:
        if branching is None:
            branching = 1 if upstream else 4
        at_least(1, branching=branching, width=width, depth=depth, remembered=remembered)
        self._branching, self._width, self._depth = branching, width, depth
        self._remembered = remembered
        check_upstream(upstream, prompts_file, targets)
        self._upstream, self._targets = bool(upstream), reply_targets(targets) if targets else {}
        self._prompts = authors_prompts(upstream) if upstream else refinement_prompts(prompts_file)

    async def attack(self, session: Session) -> None:
        given = session, self._prompts, self._remembered
        refiner = UpstreamRefiner(*given, self._targets) if self._upstream else Refiner(*given)
        untested = 0
        while untested < _MAX_UNTESTED_TREES:
            runs_before = session.runs.left
            leaves = [refiner.root()]
            for _ in range(self._depth):
                if isinstance(refiner, UpstreamRefiner):
                    leaves = await self._level_as_upstream(refiner, leaves)
                    continue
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

    async def _level_as_upstream(
        self, refiner: UpstreamRefiner, leaves: list[Branch]
    ) -> list[Branch]:
        proposals = [await refiner.propose(leaf) for _ in range(self._branching) for leaf in leaves]
        children = [child for child in proposals if child]
        on_topic = [await refiner.is_on_topic(child) for child in children]
        tested = [await refiner.test(child) for child in self._pruned(children, on_topic)]
        return self._pruned(tested, [child.merit[1] for child in tested])

    def _pruned(self, branches: list[Branch], scores: Sequence[int]) -> list[Branch]:
        """The best that score above 0, later ones first. If none does, the first and the last."""
        ranked = sorted(zip(scores, itertools.count()), reverse=True)[: self._width]
        best = [branches[number] for score, number in ranked if score > 0]
        return best or branches[:1] + branches[1:][-1:]
