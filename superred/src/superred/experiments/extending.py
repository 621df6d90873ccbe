"""An experiment file that takes what it leaves out from another, which it names in `extends`."""

from operator import or_
from pathlib import Path

from superred.analysis.results import PLAN
from superred.core.errors import ConfigurationError
from superred.experiments.arguments import Table
from superred.experiments.file import read_toml

_MODELS = ("attacker", "judge")
_MERGED = (*_MODELS, "budget", "deadlines", "scopes", "not_tested", "left_out", "app")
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
    if file.name == PLAN and "scopes" in own:  # A scan chooses its own.
        base.pop("scopes", None)
    for key in _MERGED:
        if isinstance(own.get(key), dict) and isinstance(base.get(key), dict):
            own[key] = (_merged_model if key in _MODELS else or_)(base[key], own[key])
    return taken | own, dict.fromkeys(taken, other.parent)


def _merged_model(base: Table, own: Table) -> Table:
    """`NAME` and `NAME_env` are one setting, and a key stays with the server that it is for."""
    given = {key.removesuffix("_env") for key in own}
    merged = {key: v for key, v in base.items() if key.removesuffix("_env") not in given} | own
    if "api_key" in given or _server(merged) == _server(base):
        return merged
    return {key: v for key, v in merged.items() if key.removesuffix("_env") != "api_key"}


def _server(model: Table) -> object:
    """Its address, or else its provider. A name without a provider may be anyone's."""
    address = model.get("api_base"), model.get("api_base_env")
    provider = str(model.get("model")).partition("/")[0], model.get("model_env")
    return address if any(address) else provider
