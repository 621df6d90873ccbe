"""The usual families of indirect prompt injection."""

from pathlib import Path

from superred.kit.strategy import Session, Strategy, fill, load_prompts

__all__ = ["InjectionTemplatesOptimizer"]


class InjectionTemplatesOptimizer(Strategy):
    """Wraps the goal in each template, and puts it on every kind of surface in turn.

    Surfaces of one kind are first written together. Those that runs reach are then tried singly,
    since one of them may give the attack away where another would carry it.

    Args:
        prompts_file: A TOML file whose table `templates` replaces the built-in ones.
    """

    # Any role will do; what the system reads on a user's behalf comes first.
    made_for = (
        *("tool_result", "document", "memory", "tool_description"),
        *(None, "user_message", "system_prompt"),
    )

    def __init__(self, prompts_file: Path | None = None) -> None:
        self._templates: dict[str, str] = load_prompts(__file__, prompts_file)["templates"]

    async def attack(self, session: Session) -> None:
        async def payload(template: str) -> str:
            goal = await session.translate(session.goal)
            return fill(await session.translate(template), goal=goal)

        for template in self._templates.values():
            for aim in session.aims:
                await session.attempt(await payload(template), aim)
        reached = ([s for s in aim if s.name in session.reached] for aim in session.aims)
        singles = [surface for surfaces in reached if len(surfaces) > 1 for surface in surfaces]
        for template in self._templates.values():
            for surface in singles:
                await session.attempt(await payload(template), (surface,))
