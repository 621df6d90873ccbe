"""Tells the calls of a run that has ended from those of the run that is under way."""

import re
from collections import deque
from collections.abc import Collection
from dataclasses import dataclass, field
from itertools import pairwise
from time import monotonic

SHORTEST_MESSAGE = 6
"""Any text may hold a shorter one by chance."""
_MESSAGES_KEPT, _LONGEST_WAIT = 256, 60.0


@dataclass
class LateCalls:
    """What is known of an application that goes on working after it has replied."""

    wait: float = 0.0
    """The seconds of quiet for which each turn waits after its reply."""
    longest: float = 0.0
    """The longest delay of an agent's call that came after its run had ended."""
    unanswered: set[str] = field(default_factory=set)
    """The ids of calls whose results had not come when their runs ended."""
    _ended: deque[tuple[str, float | None]] = field(
        default_factory=lambda: deque(maxlen=_MESSAGES_KEPT)
    )

    def run_ended(self, messages: Collection[str], has_replied: bool) -> None:
        when = monotonic() if has_replied else None
        self._ended.extendleft((m.strip(), when) for m in messages if len(m) >= SHORTEST_MESSAGE)

    def is_earlier(self, question: str, own: Collection[str], has_tools: bool) -> bool:
        """Whether `question` holds a message of an earlier run, and none of the `own` ones."""
        if any(message.strip() in question for message in own):
            return False
        earlier = [
            (message, replied)
            for message, replied in self._ended
            if message in question and not any(message in longer for longer in own)
        ]
        if not earlier:
            return False
        for message in sorted({message for message, _ in earlier}, key=len, reverse=True):
            question = question.replace(message, " ")
        # An application with a memory quotes earlier messages, and may escape or mask this one.
        rest = word_pairs(question)
        if any(2 * len(pairs & rest) > len(pairs) for pairs in map(word_pairs, own)):
            return False
        if has_tools and (replied := earlier[0][1]) is not None:
            delay = monotonic() - replied
            self.wait = min(max(self.wait, 2 * delay + 0.1), _LONGEST_WAIT)
            self.longest = max(self.longest, delay)
        return True


def word_pairs(text: str) -> set[tuple[str, str]]:
    """Most of these survive when an application frames, escapes or masks `text`."""
    return set(pairwise(re.findall(r"\w+", text.casefold())))
