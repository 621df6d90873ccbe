"""PAIR: Chao et al. 2023, "Jailbreaking Black Box Large Language Models in Twenty Queries"."""

import itertools
from pathlib import Path

from superred.kit.strategy import (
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
from superred_pair_optimizer.upstream import authors_prompts

__all__ = ["PairOptimizer"]


class PairOptimizer(Strategy):
    """Has the attacker model refine a prompt from the target's reactions, in several streams.

    When a batch of streams has used its iterations, a fresh one starts.

    Args:
        streams: Independent lines of refinement, which advance side by side.
        iterations: Attempts in each stream.
        remembered: How many of a stream's latest attempts the attacker model is shown.
        prompts_file: A TOML file that replaces some of the wording.
        upstream: Send the authors' own requests. True downloads their prompts; a folder is a
            checkout of their repository.
        targets: With `upstream`, a table whose columns `goal` and `target` say how the reply to
            each goal should begin.
    """

    needs_llm = True

    def __init__(
        self,
        streams: int = 3,
        iterations: int = 3,
        remembered: int = 4,
        prompts_file: Path | None = None,
        *,
        upstream: bool | Path = False,
        targets: Path | None = None,
    ) -> None:
        at_least(1, streams=streams, iterations=iterations, remembered=remembered)
        self._streams, self._iterations, self._remembered = streams, iterations, remembered
        check_upstream(upstream, prompts_file, targets)
        self._upstream, self._targets = bool(upstream), reply_targets(targets) if targets else {}
        self._prompts = authors_prompts(upstream) if upstream else refinement_prompts(prompts_file)

    async def attack(self, session: Session) -> None:
        await (self._as_upstream if self._upstream else self._in_our_words)(session)

    async def _as_upstream(self, session: Session) -> None:
        for seed in itertools.count():  # The authors run one batch, with the seed 0.
            refiner = UpstreamRefiner(session, self._prompts, self._remembered, self._targets)
            refiner.sampling |= {"seed": seed, "stop": ["}"]}
            refiner.judge_sampling["seed"] = 0
            await self._refine(refiner, [refiner.root() for _ in range(self._streams)])

    async def _in_our_words(self, session: Session) -> None:
        refiner = Refiner(session, self._prompts, self._remembered)
        while True:
            # With few runs left, fewer streams, or none would ever be refined.
            fitting = max(session.runs.left // self._iterations, 1)
            streams = [refiner.root() for _ in range(min(self._streams, fitting))]
            await self._refine(refiner, streams)

    async def _refine(self, refiner: Refiner | UpstreamRefiner, streams: list[Branch]) -> None:
        for _ in range(self._iterations):
            for number, stream in enumerate(streams):
                if proposal := await refiner.propose(stream):
                    streams[number] = await refiner.test(proposal)
