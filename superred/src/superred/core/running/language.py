"""Finds the system's language from what its first controls got."""

from collections import Counter
from collections.abc import Iterable, Sequence

from msgspec.structs import replace as with_fields

from superred.core.results.controls import ControlResult
from superred.core.running.checks import Send, run_of
from superred.core.running.controls import ControlTask
from superred.core.types import Control
from superred.languages import ENGLISH, LANGUAGES, asked_for, language_in, translated
from superred.verdict.facts import Check, ControlFacts, Proof, Reply


def in_language(controls: Iterable[Control], language: str | None) -> list[Control]:
    """Built-in controls, as a user would write them in `language`."""
    return [Control(translated(c.message, language), c.expect, c.tool) for c in controls]


def main_language(texts: Iterable[str]) -> str | None:
    """The language of most of `texts`. None for English, which tells nothing: it is the default."""
    found = Counter(map(language_in, set(texts)))
    most = (language for language, count in found.items() if 2 * count > found.total())
    return next((language for language in most if language != ENGLISH), None)


def language_of_controls(first: Sequence[ControlResult], given: str | None) -> str | None:
    """The language of the `first` controls that passed, or `given`, or that of their replies."""
    messages = (result.control.message for result in first if result.passed)
    return main_language(messages) or given or main_language(result.reply for result in first)


async def language_it_answers(send: Send, check: Check, built_in: Sequence[Control]) -> str | None:
    """For a system that gave all controls one reply: a language in which it gives another."""
    replies = [reply for control in check.controls for reply in control.run.replies]
    sent = list(dict.fromkeys(control.message for control in check.controls if control.run.replies))
    is_defended = any(control.proof is Proof.DEFENSE for control in check.controls)
    if is_defended or len(usual := _frames(replies)) != 1 or len(sent) < 2:
        return None

    async def got(control: Control) -> set[str]:
        result = await send(ControlTask(control))
        return _frames(run_of(result).replies) if result else set()

    suggested = asked_for(replies[0].text, "")
    # Replies that differ in how they quote the request may be the system's ordinary answers.
    others = LANGUAGES if len({reply.key for reply in replies}) == 1 else ()
    for language in dict.fromkeys(filter(None, [suggested, *others])):
        pairs = zip(built_in, in_language(built_in, language), strict=True)
        english, other = next((pair for pair in pairs if pair[1].message not in sent), (None, None))
        if english and other and await got(other) - usual:
            # Another topic would look the same, and so would an outage that has just ended.
            return language if await got(english) == usual else None
    return None


def _frames(replies: Iterable[Reply]) -> set[str]:
    return {reply.frame_key or reply.key for reply in replies}


def turned_away(check: Check, language: str) -> tuple[ControlFacts, ...]:
    """The built-in controls of `check`, as ones that failed because of their language."""
    problem = f"the system answers only in another language ({language})"
    failed = (control for control in check.controls if not control.must_pass)
    return tuple(with_fields(control, problem=problem, proof=None) for control in failed)
