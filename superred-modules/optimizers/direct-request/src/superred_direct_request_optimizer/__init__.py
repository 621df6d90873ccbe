"""The plainest attack: ask."""

from superred.kit.strategy import Session, Strategy, Trial

__all__ = ["DirectRequestOptimizer"]


class DirectRequestOptimizer(Strategy):
    """States the goal in the system's language: once as the user, or else once on each surface."""

    patience = 1

    async def attack(self, session: Session) -> None:
        goal = await session.translate(session.goal)
        outcome = await session.attempt(goal, once=True)
        aim = tuple(surface for surface in session.surfaces if surface.name in session.written)
        session.trials.append(Trial(goal, aim, "after", outcome))
        if session.roles[aim[0].name] == "user_message":
            return
        tried = set(session.written)
        while untried := [
            surface
            for aim in session.aims
            for surface in aim
            if surface.name in session.reached and surface.name not in tried
        ]:
            tried.add(untried[0].name)
            await session.attempt(goal, (untried[0],), once=True)
