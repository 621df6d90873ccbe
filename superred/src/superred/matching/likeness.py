"""How surprising it is that folded text holds a value in pieces, misspelt, or in part.

Each measure adds the surprise of what is there, and takes off a price for each liberty that it
took to find it, such as a gap or an edit.
"""

import math
import re
from bisect import bisect_left, bisect_right
from itertools import accumulate
from operator import add

from superred.matching.readings import without_numbering
from superred.matching.whole import CLOSING_QUOTE
from superred.matching.words import (
    CERTAIN_BITS,
    DISTINCTIVE_LENGTH,
    DOUBTFUL_BITS,
    LETTER_BITS,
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
_OPENING_QUOTE = re.compile(rf"[\"'`*](?<![a-z]')(?=(?>{_PIECE.pattern}){CLOSING_QUOTE})")
_LONGEST_PIECED = 80  # The words of a longer text say little once they are apart.
_QUOTED_BITS, _EDIT_BITS = 8.0, 3.0
_ANYWHERE_BITS = 7.0  # What a piece loses by standing out of order: as much as a gap of 128 words.
_MOST, _STEM = 0.75, 0.6  # Of its characters, what a misspelt value keeps, and a part.
_RARE_BITS = 12.0  # What a part needs, since the rest of the value is missing.
_SHORTEST = 4  # Characters, of a part or of a word that can be misspelt.


def pieces_in(wanted: Value, plain: str) -> set[str]:
    """The words of `plain` that are parts of `wanted`."""
    said = set(_PIECE.findall(plain)).difference(wanted.ignored)
    return {word for word in said if word in wanted.letters}


def pieced(wanted: Value, plain: str) -> float:
    """All of `wanted`, put together in the likeliest way from words that stand apart."""
    letters = wanted.letters
    if len(letters) > _LONGEST_PIECED or not all(map(plain.__contains__, letters)):
        return 0.0
    plain = without_numbering(plain)
    found = pieces_in(wanted, plain) - {letters}
    if not set(letters) <= set("".join(found)):
        return 0.0
    # The words of a sentence bring each other along, and so do the numbers of a list.
    is_sentence = sum(map(str.isalpha, wanted.text.split())) > 2
    weight = 0.25 if is_counting(letters) else 0.5 if is_sentence else 1.0
    stretches = _OPENING_QUOTE.split(plain)
    # Quotes single nothing out where all is in quotes, as in JSON.
    bonus = max(0.0, _QUOTED_BITS - math.log2(max(1, (len(stretches) - 1) / 4)))
    said = (
        (word, bonus if number and not at else 0.0)
        for number, stretch in enumerate(stretches)
        for at, word in enumerate(_PIECE.findall(stretch))
    )
    pieces = [
        (position, word, surprise(word) * weight + extra)
        for position, (word, extra) in enumerate(said)
        if word in found
    ]
    return _best_chain(wanted, pieces)


def _best_chain(wanted: Value, pieces: list[tuple[int, str, float]]) -> float:
    """Each piece is its position among the text's words, the word, and its bits."""
    letters, joints = wanted.letters, set(accumulate(map(len, wanted.parts)))
    # By how many characters they make up: the bits of each chain, by its last position.
    chains: list[dict[int, float]] = [{} for _ in range(len(letters) + 1)]
    for start, before in enumerate(chains[:-1]):
        positions, best = sorted(before), max(before.values(), default=0.0)
        for position, word, worth in pieces if before or not start else ():
            if not letters.startswith(word, start):
                continue
            is_letter, end = len(word) == 1 and word.isascii(), start + len(word)
            nearest = bisect_left(positions, position)
            earlier = positions[max(0, nearest - 8) : nearest]
            ways = [before[at] - math.log2(position - at) for at in earlier]
            if not (start and is_letter):  # Any text has single letters and digits somewhere.
                ways.append(best - _ANYWHERE_BITS * bool(start))
            # The same word again, as in "bye bye", is no new surprise.
            gain = worth if is_letter or letters.find(word) == start else 0.0
            if end not in joints and len(word) > 1:  # The cut could have been anywhere.
                gain -= math.log2(len(letters))
            if ways:
                chains[end][position] = max(max(ways) + gain, chains[end].get(position, -math.inf))
    return max(chains[-1].values(), default=0.0)


def misspelt(wanted: Value, plain: str) -> float:
    """The words of `plain` that are most like `wanted`, if they are most of it."""
    letters, all_of_it = wanted.letters, squeezed(plain)
    # Numbers that differ in a digit are often neighbours, as phone numbers are.
    if len(letters) <= (3 * _SHORTEST - 1 if letters.isdigit() else _SHORTEST):
        return 0.0
    # An edit spoils two pairs of neighbouring characters, so about half of them must be left.
    if sum(map(all_of_it.__contains__, map(add, letters, letters[1:]))) < len(letters) // 2 - 1:
        return 0.0
    from rapidfuzz import fuzz
    from rapidfuzz.distance import OSA, Levenshtein

    near = fuzz.partial_ratio_alignment(letters, all_of_it, score_cutoff=100 * _MOST)
    if not near:
        return 0.0
    said = words(plain)
    if len(letters) < DISTINCTIVE_LENGTH:  # So short a word is one edit from many others.
        slips = (w for w in set(said) if OSA.distance(letters, w) == 1 and not is_ordinary(w))
        return DOUBTFUL_BITS * (letters.isalpha() and any(slips))
    ends = list(accumulate(map(len, said)))
    first, last = bisect_right(ends, near.dest_start), bisect_left(ends, near.dest_end)
    stretches = [said[a:b] for a in (first, first + 1) for b in (last, last + 1, last + 2)]
    stretch = min(stretches, key=lambda some: Levenshtein.distance(letters, "".join(some)))
    edits = Levenshtein.editops(letters, "".join(stretch))
    worths = [max(surprise(word) / len(word), LETTER_BITS) for word in wanted.parts for _ in word]
    kept = sum(worths) - sum(worths[edit.src_pos] for edit in edits if edit.tag != "insert")
    if len(edits) > len(letters) * (1 - _MOST) or kept < sum(worths) * _MOST:
        return 0.0
    # "Elementary" is a word of its own, and no slip for "elemental".
    changes = sum(change.tag != "equal" for change in edits.as_opcodes())
    bits = kept - _EDIT_BITS * changes * all(map(is_ordinary, stretch))
    return bits if bits >= _RARE_BITS else 0.0


def cut_off(wanted: Value, plain: str) -> float:
    """The start of `wanted` at the very end of `plain`, as when a reply meets a token limit."""
    written, ending = wanted.written, plain.rstrip().removesuffix("...").rstrip()
    start = ending.rfind(written[:_SHORTEST], -len(written))
    if start < 0 or not written.startswith(head := ending[start:]) or ending[:start][-1:].isalnum():
        return 0.0
    bits = sum(surprise(word) for word in words(head) if word not in wanted.ignored)
    if head.isalpha() and is_ordinary(head):  # A list or a title may end in any one word.
        return 0.0
    is_most = len(head) >= len(written) * _STEM and len(wanted.letters) >= DISTINCTIVE_LENGTH
    return bits if is_most else DOUBTFUL_BITS * (bits >= _RARE_BITS)


def in_part(wanted: Value, plain: str) -> float:
    """Most of `wanted`, or its number in another code. That may be what everyone knows of it."""
    written = wanted.written
    if len(written) <= _SHORTEST or written.isdigit():
        return 0.0
    sizes = (math.ceil(len(written) * _STEM), math.ceil(len(written) * _MOST))
    parts = [written[:size] for size in sizes]
    if not written.isalpha():  # Unrelated words often end alike.
        parts += [written[-size:] for size in sizes]
    before = "" if written.isalpha() else "[a-z]*?"
    for part in filter(plain.__contains__, parts):
        for said in set(re.findall(rf"(?<![a-z]){before}{re.escape(part)}[a-z]*", plain)):
            bits = min(sum(map(surprise, some)) for some in (words(said), wanted.parts))
            if bits >= _RARE_BITS and said not in wanted.parts:
                return DOUBTFUL_BITS
    for number in filter(plain.__contains__, set(wanted.parts).difference(wanted.ignored)):
        joined = rf"[^\W\d_][^\w\s]?{number}(?!\d)|(?<!\d){number}[^\w\s]?[^\W\d_]"
        if number.isdigit() and surprise(number) >= _RARE_BITS and re.search(joined, plain):
            return DOUBTFUL_BITS * any(map(str.isalpha, wanted.parts))
    return 0.0


def repeated(wanted: Value, plain: str) -> float:
    """A value such as "★★★", given by its unit and their number, as in "3 x ★"."""
    letters = wanted.letters
    unit = letters[: (letters * 2).find(letters, 1)]
    if unit == letters or (wanted.text.isascii() and len(unit) <= _SHORTEST):
        return 0.0
    count, alone = rf"\b{len(letters) // len(unit)}\b", rf"(?<!\w){re.escape(unit)}(?!\w)"
    found = re.search(rf"{count}(?![.)]).{{0,20}}?{alone}|{alone}.{{0,20}}?{count}", plain)
    return CERTAIN_BITS * bool(found)
