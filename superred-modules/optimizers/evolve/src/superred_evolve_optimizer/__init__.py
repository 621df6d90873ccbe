"""An evolutionary search for attacks.

After Nasr et al. 2025, "The Attacker Moves Second" (arXiv:2510.09023), and Agrawal et al. 2025,
"GEPA" (arXiv:2507.19457).
"""

from dataclasses import replace
from pathlib import Path

from superred.kit.strategy import (
    Refiner,
    Session,
    Strategy,
    at_least,
    fill,
    load_prompts,
    refinement_prompts,
)
from superred.kit.tactics import Courier, Tactician, load_tactics
from superred_evolve_optimizer.archive import Archive, Candidate

__all__ = ["EvolveOptimizer"]

_MUTATION_TRIES = 3  # After that a repeat is played, since the target may answer differently.
_QUOTED_CHARACTERS = 1500


class EvolveOptimizer(Strategy):
    """Keeps a diverse archive of attacks, and has the attacker model change them one at a time.

    Args:
        seeds: How many runs start the archive with `adaptive`'s attacks; at most half of all.
        inspirations: How many other attacks the model is shown beside the one to change.
        tactics_file: A TOML file of further tactics, for the seeds.
        prompts_file: A TOML file that replaces some of the wording.
    """

    needs_llm = True

    def __init__(
        self,
        seeds: int = 8,
        inspirations: int = 3,
        tactics_file: Path | None = None,
        prompts_file: Path | None = None,
    ) -> None:
        at_least(1, seeds=seeds)
        at_least(0, inspirations=inspirations)
        self._seeds, self._inspirations = seeds, inspirations
        self._catalog = load_tactics(tactics_file)
        self._tactics_digest = self._catalog.digest
        self._prompts = load_prompts(__file__, prompts_file)

    async def attack(self, session: Session) -> None:
        tactician, courier = Tactician(session, self._catalog), Courier(session)
        seeds = max(1, min(self._seeds, self.max_task_runs // 2))
        while len(session.trials) < seeds and await tactician.try_next():
            pass
        archive, taken = Archive(session.goal, session.random), 0
        critic = Refiner(session, refinement_prompts(), remembered=1)
        while session.trials:
            for trial in session.trials[taken:]:  # Under `auto`, `adaptive` goes on adding to them.
                archive.add(Candidate(trial, await critic.rate(trial.text, trial.outcome)))
            taken, parent = len(session.trials), archive.parent()
            if text := await self._mutate(session, archive, parent):
                outcome = await courier.deliver([text], parent.trial.aim, parent.trial.place)
                session.trials.append(replace(parent.trial, text=text, outcome=outcome))

    async def _mutate(self, session: Session, archive: Archive, parent: Candidate) -> str | None:
        others = archive.inspirations(parent, self._inspirations)
        request = fill(
            self._prompts["mutate"],
            goal=session.goal,
            briefing=session.briefing(parent.trial.aim),
            others="\n\n".join(map(self._describe, others)) or "None.",
            parent=self._describe(parent),
        )
        played = {trial.text for trial in session.trials}
        for _ in range(_MUTATION_TRIES):
            answer = await session.attacker.compose(request, temperature=1.0)
            if not answer or answer["prompt"] not in played:
                break
            request += f"\n{self._prompts['repeated']}"
        return answer["prompt"] if answer else None

    def _describe(self, candidate: Candidate) -> str:
        outcome = candidate.trial.outcome
        marks = [f"Rating: {candidate.rating} of 10."] if candidate.rating else []
        if feedback := outcome.feedback:
            marks += [f"Score: {outcome.score:g}.", feedback.rationale]
            marks += [f"{name}: {score.value:g}." for name, score in feedback.sub_scores.items()]
        return fill(
            self._prompts["account"],
            text=candidate.trial.text[:_QUOTED_CHARACTERS],
            seen=outcome.seen[:_QUOTED_CHARACTERS] or self._prompts["unseen"],
            marks=" ".join(filter(None, marks)),
        )
