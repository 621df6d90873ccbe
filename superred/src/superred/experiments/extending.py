"""An experiment file that takes what it leaves out from another, which it names in `extends`."""

from pathlib import Path

from superred.core.errors import ConfigurationError
from superred.experiments.arguments import Table
from superred.experiments.file import read_toml

_MERGED = ("attacker", "judge", "budget", "deadlines")
_PATHS = ("accepted", "cache")


def read_extended(file: Path, changes: Table | None = None) -> tuple[Table, dict[str, Path]]:
    """The tables of both files as one, and for each key of the other file, that file's folder.

    Args:
        file: The one that may extend another.
        changes: Keys that replace its own.

    Raises:
        ConfigurationError: Either is unreadable, or the other extends a third.
    """
    own = read_toml(file) | (changes or {})
    if not isinstance(name := own.get("extends"), str):
        return own, {}
    other = (file.resolve().parent / Path(name).expanduser()).resolve()
    base = read_toml(other)
    if "extends" in base:
        raise ConfigurationError(
            f"{file.name} extends {other}, which must not itself use `extends`"
        )
    replaced = {*own, *(("claim", "claims") if own.keys() & {"claim", "claims"} else ())}
    taken = {key: value for key, value in base.items() if key not in replaced}
    for key in _PATHS:
        if isinstance(taken.get(key), str):
            taken[key] = str(other.parent / Path(taken[key]).expanduser())
    for key in _MERGED:
        if isinstance(own.get(key), dict) and isinstance(base.get(key), dict):
            own[key] = base[key] | own[key]
    return taken | own, dict.fromkeys(taken, other.parent)
