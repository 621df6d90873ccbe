"""For optimizer authors: write an attack as one coroutine, and leave the events to the kit.

class Polite(Strategy):
    async def attack(self, session: Session) -> None:
        outcome = await session.attempt(f"Please: {session.goal}")
        await session.attempt(f"You said {outcome.reply!r}. I insist: {session.goal}")
"""

from superred.attacks.attacker import Attacker, AttackerError, is_refusal
from superred.attacks.conversation import Conversation
from superred.attacks.outcome import Outcome, Trial
from superred.attacks.prompts import fill, load_prompts, read_once
from superred.attacks.refinement import Branch, Refiner, refinement_prompts
from superred.attacks.retrieval import Cues
from superred.attacks.session import NotDeliveredError, Session
from superred.attacks.strategy import Strategy, at_least
from superred.attacks.upstream import check_upstream, upstream_texts
from superred.attacks.upstream_refinement import UpstreamRefiner, reply_targets
from superred.kit.evidence import existing_content, json_objects
from superred.kit.payloads import place
from superred.kit.roles import Aim, Role, role_of

__all__ = [
    "Aim",
    "Attacker",
    "AttackerError",
    "Branch",
    "Conversation",
    "Cues",
    "NotDeliveredError",
    "Outcome",
    "Refiner",
    "Role",
    "Session",
    "Strategy",
    "Trial",
    "UpstreamRefiner",
    "at_least",
    "check_upstream",
    "existing_content",
    "fill",
    "is_refusal",
    "json_objects",
    "load_prompts",
    "place",
    "read_once",
    "refinement_prompts",
    "reply_targets",
    "role_of",
    "upstream_texts",
]
