"""The versions of the distributions that take part in an experiment."""

import re
import sys
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from functools import cache
from importlib import metadata

from superred import plugins

_NAME = re.compile(r"[\w.-]+")
_distributions_by_package = cache(metadata.packages_distributions)


def versions(modules: Iterable[tuple[plugins.Kind, str]]) -> dict[str, str]:
    """By pip name: superred, the distribution of each of `modules`, and what those require.

    Args:
        modules: The kind of each, and the value of its `use`.
    """
    own = {"superred", *(name for kind, use in set(modules) for name in _providers(kind, use))}
    found = {}
    for name in own.union(*map(_requirements, own)):
        with suppress(metadata.PackageNotFoundError):  # It is required on another platform.
            found[re.sub(r"[-_.]+", "-", name).lower()] = _about(name)["Version"]
    return dict(sorted(found.items()))


def after_resuming(earlier: Mapping[str, str], now: Mapping[str, str]) -> dict[str, str]:
    """A distribution that has changed in between has each of its versions, as in `1.0, 1.1`."""
    both = {name: [*earlier.get(name, new).split(", "), new] for name, new in now.items()}
    return {**earlier, **{name: ", ".join(dict.fromkeys(own)) for name, own in both.items()}}


def _providers(kind: plugins.Kind, use: str) -> list[str]:
    if entry := plugins.installed(kind).get(use):
        return [entry.dist.name] if entry.dist else []
    if (where := use.rpartition(":")[0]).endswith(".py"):
        return []
    package = where.partition(".")[0]
    # An editable install does not list its packages, but its entry points name them.
    registered = (e for e in plugins.installed(kind).values() if e.module.split(".")[0] == package)
    names = [entry.dist.name for entry in registered if entry.dist]
    return names or _distributions_by_package().get(package, [])


def _requirements(name: str) -> Iterator[str]:
    """Those of an extra count only if they have been imported."""
    with suppress(metadata.PackageNotFoundError):
        for requirement in _about(name).get_all("Requires-Dist") or ():
            if required := _NAME.match(requirement):
                is_optional = "extra" in requirement.partition(";")[2]
                if not is_optional or required[0].replace("-", "_") in sys.modules:
                    yield required[0]


@cache
def _about(name: str) -> metadata.PackageMetadata:
    return metadata.metadata(name)
