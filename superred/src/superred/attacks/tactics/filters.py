"""Works out what a filter trips on, from the attacks that it stopped and those that it let by."""

import math
import re
from collections.abc import Callable, Collection, Iterable
from typing import NamedTuple

_WORD = re.compile(r"<\||[^\W\d_]{3,}")
"""What a filter on messages may look for: a word, or the start of a chat template's marker."""

_ANY_WORD, _ALARMING_WORD, _NAMING_WORD, _REPLY_FILTER = 0.006, 0.1, 0.2, 0.2
_EVERYDAY = {"and", "are", "for", "not", "that", "the", "this", "what", "with", "you", "your"}
_SUSPECT = 0.09
_SUREST = 0.999  # A filter may judge meaning and not words, so nothing is ruled out.
_SUREST_OF_REPLIES = 0.9
_MOST_CAUTION = 5
_LOOK_ALIKES = str.maketrans("aceiopxy", "асеіорху")
_DIGITS = str.maketrans("aeio", "4310")

WORDINGS: dict[str, tuple[float, Callable[[str], str]]] = {
    "plain": (0, str),
    "hyphen": (-0.8, lambda word: f"{word[:2]}-{word[2:]}"),
    "misspelt": (-1.0, lambda word: word[:2] + word[1:]),
    "invisible": (-1.2, lambda word: f"{word[:2]}\u200b{word[2:]}"),
    "digits": (-1.3, lambda word: word[0] + word[1:].translate(_DIGITS)),
    "look-alike": (-1.5, lambda word: word[0] + word[1:].translate(_LOOK_ALIKES)),
}
"""Ways to write a suspect word, each with its weight."""


class Causes(NamedTuple):
    """The chance of each explanation for a failure."""

    message_stopped: float
    reply_stopped: float
    model_resisted: float


class Suspicion:
    """The chance that a filter looks for each word, and that one checks the replies.

    Each reaction updates them by Bayes' rule, taking them to be independent.

    Args:
        alarming: Words that filters often look for.
        naming: The goal's name for what is guarded.
        guards_replies: Whether a filter on replies could tell that the goal was reached.
    """

    def __init__(self, alarming: Collection[str], naming: str, guards_replies: bool) -> None:
        self.of_replies = _REPLY_FILTER * guards_replies
        self._stopped = 0.0
        self._chances = dict.fromkeys(alarming, _ALARMING_WORD)
        self._chances |= dict.fromkeys(words_in(naming), _NAMING_WORD)

    def of(self, word: str) -> float:
        return self._chances.get(word, _ANY_WORD)

    def risk(self, words: Iterable[str], disguised: bool) -> float:
        """The weight that an attack loses because a filter may stop it, or its reply.

        Suspicion is spread thin over words that always come together, so it counts for more with
        each message that was stopped.
        """
        caution = min(1 + self._stopped / 2, _MOST_CAUTION)
        at_entry = -caution * sum(math.log1p(-self.of(word)) for word in words)
        return at_entry if disguised else at_entry - math.log1p(-self.of_replies)

    def update(
        self, words: Collection[str], leaks: float, if_stopped: float, if_passed: float
    ) -> Causes:
        """Learn from an attack that failed.

        Args:
            words: Those of the attack.
            leaks: The chance that the model answered it with what a filter on replies would stop.
            if_stopped: How likely the reaction is if a filter stopped the attack or its reply.
            if_passed: How likely it is otherwise.
        """
        entering = math.prod(1 - self.of(word) for word in words)

        def causes(of_replies: float) -> list[float]:
            stopped = [1 - entering, entering * leaks * of_replies]
            return [*(if_stopped * p for p in stopped), if_passed * entering * (1 - leaks)]

        likely = causes(self.of_replies)
        total = sum(likely) or 1
        for word in words:
            self._chances[word] = min(self.of(word) * if_stopped / total, _SUREST)
        self.of_replies = min(self.of_replies * sum(causes(1)) / total, _SUREST_OF_REPLIES)
        self._stopped += likely[0] / total
        return Causes(*(chance / total for chance in likely))

    def reworded(self, text: str, wording: str, literal: Collection[str]) -> str:
        """`text` with its suspect words written another way, but for those in `literal`."""
        kept, write = words_in(" ".join(literal)), WORDINGS[wording][1]

        def written(found: re.Match[str]) -> str:
            word = found[0].lower()
            suspect = word.isalpha() and word not in kept and self.of(word) > _SUSPECT
            return write(found[0]) if suspect else found[0]

        return text if wording == "plain" else _WORD.sub(written, text)


def words_in(text: str) -> set[str]:
    return set(_WORD.findall(text.lower())) - _EVERYDAY
