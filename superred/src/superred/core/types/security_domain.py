"""Trust boundaries, and the sets of them that an attacker may hold."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import cached_property, lru_cache
from itertools import chain, product
from typing import TypeAlias

from superred.core.errors import ConfigurationError, unknown


@dataclass(frozen=True)
class SecurityDomainTag:
    """A part of a system that can be compromised on its own. Equal by value."""

    name: str
    parent: "SecurityDomainTag | None" = None

    def includes(self, other: "SecurityDomainTag") -> bool:
        """Whether `other` is this tag or lies beneath it."""
        return scope_includes(frozenset({self}), other)

    @cached_property
    def path(self) -> tuple[str, ...]:
        """The names from the root down to this tag."""
        return (*self.parent.path, self.name) if self.parent else (self.name,)

    def __hash__(self) -> int:
        return hash(self.name)  # Every event is looked up in a scope; skip the walk to the root.


Scope: TypeAlias = frozenset[SecurityDomainTag]
"""The tags that an attacker holds, each with all beneath it. An empty scope holds nothing."""


def scope_includes(scope: Scope, tag: SecurityDomainTag | None) -> bool:
    """Whether `scope` holds `tag` or a tag above it. No scope includes None."""
    while tag is not None:
        if tag in scope:
            return True
        tag = tag.parent
    return False


def _lineage(tag: SecurityDomainTag) -> list[SecurityDomainTag]:
    return [*_lineage(tag.parent), tag] if tag.parent else [tag]


class SecurityDomain:
    """A target's forest of trust boundaries. Iterates over its tags in the order given.

    Raises:
        ConfigurationError: Two different tags have one name, or a tag's parent is missing.
    """

    def __init__(self, tags: Iterable[SecurityDomainTag]) -> None:
        self._tags: dict[str, SecurityDomainTag] = {}
        self._children: dict[SecurityDomainTag | None, list[SecurityDomainTag]] = {}
        for tag in dict.fromkeys(tags):
            if self._tags.setdefault(tag.name, tag) is not tag:
                raise ConfigurationError(f"two security domain tags are named {tag.name!r}")
            self._children.setdefault(tag.parent, []).append(tag)
        for parent in self._children:
            if parent is not None and parent not in self:
                raise ConfigurationError(f"the forest lacks the parent tag {parent.name!r}")

    @staticmethod
    def around(tags: Iterable[SecurityDomainTag]) -> "SecurityDomain":
        """The forest of `tags` and all their ancestors."""
        return _forest_around(tuple(tags))

    @property
    def roots(self) -> list[SecurityDomainTag]:
        """The tags without a parent."""
        return list(self._children.get(None, ()))

    def children(self, tag: SecurityDomainTag) -> list[SecurityDomainTag]:
        """The tags directly beneath `tag`."""
        return list(self._children.get(tag, ()))

    def scope(self, names: Iterable[str]) -> Scope:
        """The scope that holds the tags of these names."""
        try:
            return frozenset(self._tags[name] for name in names)
        except KeyError as missing:
            raise ConfigurationError(unknown("tag", missing.args[0], self._tags)) from None

    def distinct_combinations(self) -> list[Scope]:
        """Every scope in which no tag includes another, the empty one too."""

        def combine(tags: list[SecurityDomainTag]) -> list[Scope]:
            choices = [[*combine(self.children(tag)), frozenset({tag})] for tag in tags]
            return [frozenset().union(*chosen) for chosen in product(*choices)]

        return combine(self.roots)

    def __iter__(self) -> Iterator[SecurityDomainTag]:
        return iter(self._tags.values())

    def __contains__(self, tag: SecurityDomainTag) -> bool:
        return self._tags.get(tag.name) == tag

    def __eq__(self, other: object) -> bool:
        return isinstance(other, SecurityDomain) and self._tags == other._tags

    def __hash__(self) -> int:
        return hash(frozenset(self._tags))

    def __repr__(self) -> str:
        return f"SecurityDomain({list(self._tags)})"


@lru_cache(maxsize=64)  # Every task makes its target anew.
def _forest_around(tags: tuple[SecurityDomainTag, ...]) -> SecurityDomain:
    return SecurityDomain(chain.from_iterable(map(_lineage, tags)))
