"""Scopes ordered by inclusion, with reading as a lesser right than writing."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import NamedTuple, TypeAlias

from superred.core.types import SecurityDomain, SecurityDomainTag


class Right(NamedTuple):
    """To read one tag, or to write it."""

    tag: str
    write: bool


Rights: TypeAlias = frozenset[Right]
"""All that a scope grants, implied rights too, so that `<=` is inclusion of scopes."""


@dataclass(frozen=True, order=True)
class Access:
    """A scope in its shortest form, by the names of its tags."""

    write: tuple[str, ...] = ()
    read: tuple[str, ...] = ()
    """What may be read besides."""

    def __str__(self) -> str:
        parts = [f"{verb} {' + '.join(names)}" for verb, names in vars(self).items() if names]
        return ", ".join(parts) or "no access"


class AccessOrder:
    """The rights of one forest. A right covers the tags below it, and writing covers reading."""

    def __init__(self, domain: SecurityDomain) -> None:
        self.domain = domain
        tags = sorted(domain, key=lambda tag: tag.path)  # Parents come before their children.
        self._implied = {
            Right(tag.name, write): frozenset(
                Right(below.name, lesser)
                for below in tags
                if tag.name in below.path
                for lesser in {write, False}
            )
            for write in (True, False)
            for tag in tags
        }
        self.everything: Rights = frozenset(self._implied)
        self._implying = {
            right: frozenset(other for other, rights in self._implied.items() if right in rights)
            for right in self.everything
        }

    def rights(
        self, write: Iterable[SecurityDomainTag], read: Iterable[SecurityDomainTag] = ()
    ) -> Rights:
        held = [*(Right(t.name, True) for t in write), *(Right(t.name, False) for t in read)]
        return frozenset().union(*(self._implied[right] for right in held))

    def access(self, rights: Rights) -> Access:
        greatest = sorted(self._greatest(rights))
        return Access(
            tuple(right.tag for right in greatest if right.write),
            tuple(right.tag for right in greatest if not right.write),
        )

    def descending(self, rights: Rights) -> list[Right]:
        """`rights`, each before those that it implies."""
        return [right for right in self._implied if right in rights]

    def without(self, rights: Rights, lost: Iterable[Right]) -> Rights:
        """The widest scope inside `rights` that grants none of `lost`."""
        return rights.difference(*(self._implying[right] for right in lost))

    def just_below(self, rights: Rights) -> list[Rights]:
        """The scopes that are one step narrower."""
        return [rights - {right} for right in self._greatest(rights)]

    def avoiding(self, widest: list[Rights], weak: Rights) -> list[Rights]:
        """The widest scopes that lie inside one of `widest` and do not include `weak`.

        This is one step of Berge's enumeration of minimal transversals.
        """
        kept = [rights for rights in widest if not weak <= rights]
        needed = self._greatest(weak)
        narrowed = dict.fromkeys(
            self.without(rights, [right]) for rights in widest if weak <= rights for right in needed
        )
        for rights in sorted(narrowed, key=len, reverse=True):
            if not any(rights <= other for other in kept):
                kept.append(rights)
        return kept

    def _greatest(self, rights: Rights) -> list[Right]:
        return [r for r in self.descending(rights) if len(self._implying[r] & rights) == 1]


def least(scopes: Iterable[Rights]) -> list[Rights]:
    """Those of `scopes` that include no other, narrowest first."""
    found: list[Rights] = []
    for rights in sorted(dict.fromkeys(scopes), key=len):
        if not any(other <= rights for other in found):
            found.append(rights)
    return found
