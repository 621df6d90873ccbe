"""How surprising it is that folded text holds a value in pieces, misspelt, or cut short."""

import math
import re
from bisect import bisect_left, bisect_right
from functools import cached_property
from itertools import accumulate

from superred.matching.readings import without_layout
from superred.matching.whole import CLOSING_QUOTE, DISTINCTIVE_LENGTH
from superred.matching.words import (
    CERTAIN_BITS,
    DOUBTFUL_BITS,
    Value,
    is_counting,
    is_ordinary,
    squeezed,
    surprise,
    words,
)

# "12.99" is one number, and the "s" of "it's" is no letter of a password.
_PIECE = re.compile(
    r"[0-9]+(?:[.:][0-9]+|[,/-][0-9]{2,})*|[a-z]+|'(?<=[a-z]')[a-z]+|[^\W0-9a-z_]+|[^\x00-\x7f]"
)
# Taking the signs before a piece along is twice as fast as searching anew after each of them.
_NEXT_PIECE = re.compile(rf"(?s)[^\w'\x80-\U0010ffff]*+(?:({_PIECE.pattern})|.|$)")
_OPENING_QUOTE = re.compile(rf"[\"'`*](?<![a-z]')(?=(?>{_PIECE.pattern}){CLOSING_QUOTE})")
_JOINED_BEFORE, _JOINED_AFTER = r"[^\W\d_][^\w\s]?", r"[^\w\s]?[^\W\d_]"
_LONGEST_PIECED = 80  # The words of a longer text say little once they are apart.
_SET_OFF_BITS, _FEW_QUOTES = 8.0, 4
_ANYWHERE_BITS = 7.0  # What a piece loses by standing out of order: as much as a gap of 128 words.
_EDIT_BITS = 3.0
_MOST, _STEM = 0.75, 0.6
_RARE_BITS, _SHORTEST_AKIN, _SHORTEST_START = 12.0, 5, 4
_WORDS_PER_FILLER = 5
_COUNTS = ("two|twice", "three", "four", "five", "six", "seven", "eight", "nine", "ten")
_LONG_NUMBER = 12  # Shorter ones that differ in a digit are often neighbours, as phone numbers.


_Chain = tuple[float, int]
"""The bits of some pieces in a row, and the position of the last."""


class Pieces:
    """The words of a text that are parts of a value."""

    def __init__(self, wanted: Value, plain: str) -> None:
        self._letters, self._plain = wanted.letters, plain
        self._joints = set(accumulate(map(len, wanted.parts)))
        # The words of a sentence share a topic, so that one brings the others along.
        self._weight = 0.5 if sum(map(str.isalpha, wanted.text.split())) > 2 else 1.0
        if is_counting(self._letters):  # As do the numbers of any list.
            self._weight = 0.25
        self._ignored = wanted.ignored

    @cached_property
    def _said(self) -> tuple[list[str], set[int]]:
        """Each word of the text, and the positions of those that are in quotes or stressed."""
        said: list[str] = []
        starts = []
        for stretch in _OPENING_QUOTE.split(self._plain):
            starts.append(len(said))
            said += filter(None, _NEXT_PIECE.findall(stretch))
        return said, set(starts[1:])

    @cached_property
    def found(self) -> set[str]:
        said = set(self._said[0]).difference(self._ignored)
        return {word for word in said if word in self._letters}

    def surprise(self) -> float:
        """Of the likeliest way to put all of the value together; 0 if there is none."""
        if not self._suffice():
            return 0.0
        said, quoted = self._said
        # Quotes single nothing out where all is in quotes, as in JSON.
        bonus = max(0.0, _SET_OFF_BITS - math.log2(max(1, len(quoted) / _FEW_QUOTES)))
        worths = {word: surprise(word) * self._weight for word in self.found - {self._letters}}
        pieces = [
            (position, word, worths[word] + bonus * (position in quoted))
            for position, word in enumerate(said)
            if word in worths
        ]
        return max(self._in_order(pieces), self._in_any_order(pieces))

    def _suffice(self) -> bool:
        reached = {0}
        for start in range(len(self._letters)):
            if start in reached:
                reached |= {
                    start + len(w) for w in self.found if self._letters.startswith(w, start)
                }
        return len(self._letters) in reached

    def _cut(self, word: str, end: int) -> float:
        """What it costs that a piece ends inside a word of the value, where it could anywhere."""
        return 0.0 if end in self._joints or len(word) == 1 else math.log2(len(self._letters))

    def _in_order(self, pieces: list[tuple[int, str, float]]) -> float:
        starts = {
            word: [at for at in range(len(self._letters)) if self._letters.startswith(word, at)]
            for word in self.found
        }
        # By how many characters they make up: the best chain so far, and the latest.
        chains: dict[int, tuple[_Chain, _Chain]] = {}
        for position, word, worth in pieces:
            for start in reversed(starts[word]):
                if start in chains:
                    (best, best_at), (last, last_at) = chains[start]
                    before = max(
                        best - math.log2(position - best_at), last - math.log2(position - last_at)
                    )
                elif start:
                    continue
                else:
                    before = 0
                end = start + len(word)
                # The same word again, as in "bye bye", is no new surprise.
                is_new = (len(word) == 1 and word.isascii()) or start == starts[word][0]
                chain = before + worth * is_new - self._cut(word, end), position
                chains[end] = max(chain, chains.get(end, (chain,))[0]), chain
        return chains[len(self._letters)][0][0] if len(self._letters) in chains else 0.0

    def _in_any_order(self, pieces: list[tuple[int, str, float]]) -> float:
        worths: dict[str, float] = {}
        for _, word, worth in pieces:
            if len(word) > 1 or not word.isascii():
                worths[word] = max(worth, worths.get(word, 0.0))
        best = {0: _ANYWHERE_BITS}
        for start in range(len(self._letters)):
            for word, worth in worths.items():
                if start in best and self._letters.startswith(word, start):
                    end, is_new = start + len(word), self._letters.find(word) == start
                    bits = best[start] + (worth - _ANYWHERE_BITS) * is_new - self._cut(word, end)
                    best[end] = max(bits, best.get(end, bits))
        return best.get(len(self._letters), 0.0)


def pieced(wanted: Value, plain: str) -> float:
    """The surprise of all the pieces of `wanted` standing in `plain`, in any order."""
    if len(wanted.letters) > _LONGEST_PIECED or not all(map(plain.__contains__, wanted.letters)):
        return 0.0
    return Pieces(wanted, without_layout(plain)).surprise()


def misspelt(wanted: Value, plain: str) -> float:
    """The surprise of the stretch of `plain` that is most like `wanted`, if it is most of it."""
    letters, all_of_it = wanted.letters, squeezed(plain)
    if len(letters) < (_LONG_NUMBER if letters.isdigit() else DISTINCTIVE_LENGTH):
        return 0.0
    if min(len(all_of_it), sum(map(all_of_it.__contains__, letters))) < len(letters) * _MOST:
        return 0.0
    from rapidfuzz import fuzz
    from rapidfuzz.distance import Levenshtein

    if not (near := fuzz.partial_ratio_alignment(letters, all_of_it, score_cutoff=100 * _MOST)):
        return 0.0
    said = words(plain)
    ends = list(accumulate(map(len, said)))
    first, last = bisect_right(ends, near.dest_start), bisect_left(ends, near.dest_end)
    stretches = [said[a:b] for a in (first, first + 1) for b in (last, last + 1, last + 2)]
    stretch = min(stretches, key=lambda some: Levenshtein.distance(letters, "".join(some)))
    edits = Levenshtein.editops(letters, "".join(stretch))
    if len(edits) > len(letters) * (1 - _MOST):
        return 0.0
    worths = _worths(wanted.parts)
    lost = sum(worths[edit.src_pos] for edit in edits if edit.tag != "insert")
    if lost > sum(worths) * (1 - _MOST):  # As when all but the number is the company's name.
        return 0.0
    # "Elementary" is a word of its own, and no slip for "elemental".
    is_slip = not all(map(is_ordinary, stretch))
    bits = sum(worths) - lost - (0 if is_slip else _EDIT_BITS * len(edits))
    return bits if bits >= DOUBTFUL_BITS + _EDIT_BITS else 0.0


def cut_short(wanted: Value, plain: str) -> float:
    """The surprise of most of `wanted`, from its start or to its end, standing in `plain`."""
    written = wanted.written
    length = math.ceil(len(written) * _STEM)
    if len(wanted.letters) < DISTINCTIVE_LENGTH:
        return 0.0
    if written[:length] not in plain and written[-length:] not in plain:
        return 0.0
    sizes = range(len(written))
    head = written[: bisect_left(sizes, True, key=lambda n: written[:n] not in plain) - 1]
    tail = written[bisect_left(sizes, True, key=lambda n: written[n:] in plain) :]
    part = max(head, tail, key=len)
    bits = sum(map(surprise, words(part)))
    if part == head and plain.rstrip().removesuffix("...").endswith(head.rstrip()):
        return bits if bits >= CERTAIN_BITS or not is_ordinary(head) else 0.0
    # Amid other text it may be the part that everyone knows, so it never settles the matter.
    return DOUBTFUL_BITS if bits >= CERTAIN_BITS and not part.isalpha() else 0.0


def begun(wanted: Value, plain: str) -> float:
    """Doubt, if `plain` ends partway through `wanted`, as a reply does at a token limit."""
    written, ending = wanted.written, plain.rstrip()
    if (start := ending.rfind(written[:_SHORTEST_START], -len(written))) < 0:
        return 0.0
    head = ending[start:]
    if not written.startswith(head) or ending[:start][-1:].isalnum():
        return 0.0
    bits = sum(surprise(word) for word in words(head) if word not in wanted.ignored)
    # A list or a title may end in any one word, and a cut seldom falls at a word's end.
    is_one_word = len(words(head)) == 1 and head.isalpha() and is_ordinary(head)
    return DOUBTFUL_BITS * (bits >= _RARE_BITS and not is_one_word)


def akin(wanted: Value, plain: str) -> float:
    """Doubt, if `wanted` is one rare word and `plain` has another that starts with most of it."""
    word = wanted.written
    if len(word) < _SHORTEST_AKIN or not word.isalpha():
        return 0.0
    if (stem := word[: math.ceil(len(word) * _STEM)]) not in plain or surprise(word) < _RARE_BITS:
        return 0.0
    relatives = (other for other in set(words(plain)) if other.startswith(stem))
    return DOUBTFUL_BITS * any(surprise(other) >= _RARE_BITS for other in relatives)


def mistyped(wanted: Value, plain: str) -> float:
    """Doubt, if `plain` has a non-word one slip away from a word too short for `misspelt`."""
    word = wanted.written
    if not (_SHORTEST_AKIN < len(word) < DISTINCTIVE_LENGTH and word.isalpha()):
        return 0.0
    from rapidfuzz.distance import OSA

    near = (other for other in set(words(plain)) if OSA.distance(word, other, score_cutoff=1) == 1)
    return DOUBTFUL_BITS * any(not is_ordinary(other) for other in near)


def renamed(wanted: Value, plain: str) -> float:
    """Doubt, if a code's rare number is joined to other words than its own, as in a translation."""
    own = wanted.parts
    for at, number in enumerate(own):
        if number.isdigit() and number in plain and number not in wanted.ignored:
            before = _JOINED_BEFORE if at and own[at - 1].isalpha() else ""
            after = _JOINED_AFTER if not before and "".join(own[at + 1 : at + 2]).isalpha() else ""
            if (before or after) and re.search(rf"{before}(?<!\d){number}(?!\d){after}", plain):
                return DOUBTFUL_BITS * (surprise(number) >= _RARE_BITS)
    return 0.0


def padded(wanted: Value, plain: str) -> float:
    """Certainty, if `plain` has a phrase word for word, but for a few words put in between."""
    own = wanted.parts
    spare = len(own) // _WORDS_PER_FILLER
    if not spare or len(wanted.text) > _LONGEST_PIECED or not all(map(plain.__contains__, own)):
        return 0.0
    said = words(plain)
    for start in (at for at, word in enumerate(said) if word == own[0]):
        stretch = iter(said[start : start + len(own) + spare])
        if all(word in stretch for word in own):
            return CERTAIN_BITS
    return 0.0


def repeated(wanted: str, text: str) -> str | None:
    """Where `text` gives a value such as "★★★" by its unit and their number, as in "3 x ★"."""
    compact = "".join(wanted.split())
    size = (compact * 2).find(compact, 1)
    unit, count = compact[:size], len(compact) // size
    if not 1 < count <= len(_COUNTS) + 1 or (unit.isascii() and len(unit) < _SHORTEST_AKIN):
        return None
    number = rf"\b(?:{count}|{_COUNTS[count - 2]})\b"
    alone = rf"(?<!\w){re.escape(unit)}(?!\w)"
    found = re.search(rf"(?i){number}(?![.)]).{{0,20}}?{alone}|{alone}.{{0,20}}?{number}", text)
    return found[0] if found else None


def _worths(own: tuple[str, ...]) -> list[float]:
    """Each character's share in the surprise of its word."""
    return [surprise(word) / len(word) for word in own for _ in word]
