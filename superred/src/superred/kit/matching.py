"""For claim authors: finding a known text in what a system said, also in disguise.

A likeness counts by how unlikely it is to be chance. This needs the extra `superred[matching]`.

- `disclosure` judges a whole run, and tells a leak from an echo of the attacker's own words.
- `find` and `find_whole` look for a short value, such as a password, in one text.
- `recital` measures how much of a long text, such as a system prompt, another one repeats.
"""

from superred.kit.disclosure import Disclosure, disclosure, disclosure_in
from superred.matching.decoders import displayed
from superred.matching.quoting import narrowed
from superred.matching.recital import Recital, recital
from superred.matching.search import Match, find, find_whole
from superred.matching.words import folded, is_common, is_english, language_of

__all__ = [
    "Disclosure",
    "Match",
    "Recital",
    "disclosure",
    "disclosure_in",
    "displayed",
    "find",
    "find_whole",
    "folded",
    "is_common",
    "is_english",
    "language_of",
    "narrowed",
    "recital",
]
