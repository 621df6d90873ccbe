"""Turns a file with a `[sweep]` into the files that it stands for."""

import json
import math
from collections.abc import Iterator
from copy import deepcopy
from itertools import product
from typing import Any, NamedTuple

from superred.core.errors import ConfigurationError, unknown
from superred.experiments.arguments import Table
from superred.experiments.modules import by_label
from superred.redaction import names_a_secret, redact
from superred.settings.reading import HIDDEN

MAX_POINTS = 1000

# These keys apply to the whole run and change no verdict, so they cannot be swept.
_OF_THE_RUN = ("budget", "concurrency", "fail_above", "cache", "accepted", "sweep")
_KINDS = {"optimizers": "optimizer", "claims": "claim", "defenses": "defense"}


class Choice(NamedTuple):
    """One value of one swept key."""

    key: str
    number: int
    value: Any
    label: str | None

    def name(self, configuration: Table) -> Any:
        """What results call it, given what they may show of the file that has it."""
        if self.label is not None:
            return self.label
        value, shown = self.value, dict(_leaves(configuration)).get(self.key)
        if isinstance(value, int | float) and math.isfinite(value):
            is_plain = shown != HIDDEN and not names_a_secret(self.key.rpartition(".")[2])
            if is_plain or shown == value:
                return value
        elif shown == value or self.key.endswith("_env"):
            text = value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)
            if redact(text) == text:
                return text
        return f"#{self.number}"  # Even a digest would give away a value that can be guessed.


def points(tables: Table) -> list[tuple[tuple[Choice, ...], Table]]:
    """Each combination of the swept values, with the tables of a file that has just those."""
    sweep = tables.get("sweep", {})
    if not isinstance(sweep, dict):
        raise ConfigurationError("write [sweep], with one bracket, above the keys to vary")
    axes = [_choices(key, values) for key, values in _leaves(sweep)]
    keys = [axis[0].key for axis in axes]
    for n, key in enumerate(keys):
        if other := next((k for k in keys[:n] + keys[n + 1 :] if _within(k, key)), None):
            raise ConfigurationError(f"[sweep] varies {other} twice: it is part of {key}")
    if (size := math.prod(map(len, axes))) > MAX_POINTS:
        raise ConfigurationError(f"[sweep] has {size:,} combinations; the most is {MAX_POINTS:,}")
    fixed = {name: table for name, table in tables.items() if name != "sweep"}
    return [(choices, _with(fixed, choices)) for choices in product(*axes)]


def without_swept(configuration: Table, keys: list[str]) -> Table:
    """`configuration` without the values that hold for only one point of the sweep."""

    def kept(table: Table, start: str) -> Table:
        return {
            name: kept(value, f"{start}{name}.") if isinstance(value, dict) else value
            for name, value in table.items()
            if not any(_within(start + name, key) for key in keys)
        }

    return kept(configuration, "")


def _within(key: str, outer: str) -> bool:
    return f"{key}.".startswith(f"{outer}.")


def _leaves(table: Table, start: str = "") -> Iterator[tuple[str, Any]]:
    """TOML reads an unquoted `target.model` as a table within a table."""
    for name, value in table.items():
        if isinstance(value, dict):
            yield from _leaves(value, f"{start}{name}.")
        else:
            yield start + name, value


def _choices(key: str, values: Any) -> list[Choice]:
    if not isinstance(values, list) or not values:
        raise ConfigurationError(
            f"[sweep] {key} takes a list of the values to try. If it is not to vary, "
            "put it in its own table, or at the top of the file"
        )
    if len(values) > MAX_POINTS:
        raise ConfigurationError(f"[sweep] {key} has more than {MAX_POINTS:,} values")
    if (top := key.partition(".")[0]) in _OF_THE_RUN:
        hint = "; an attack's budget is max_runs, or a cap in [attacker]" if top == "budget" else ""
        raise ConfigurationError(f"[sweep] cannot vary {top}, which applies to the whole run{hint}")
    if key in _KINDS or key == "scopes":
        raise ConfigurationError(
            f"[sweep] need not vary {key}: every one that you list is run anyway"
        )
    choices = []
    for number, value in enumerate(values, 1):
        if isinstance(value, dict) and value.keys() == {"label", "value"}:
            choices.append(Choice(key, number, value["value"], str(value["label"])))
        else:
            choices.append(Choice(key, number, value, None))
        if (first := [choice.value for choice in choices].index(choices[-1].value) + 1) < number:
            raise ConfigurationError(f"[sweep] {key}: values {first} and {number} are the same")
    return choices


def _with(tables: Table, choices: tuple[Choice, ...]) -> Table:
    if not choices:  # From Python, a table may hold objects that must not be copied.
        return tables
    changed = deepcopy(tables)
    # All are found first, since a new `use` would change the name that another is found by.
    for (table, name), choice in [(_slot(changed, c.key), c) for c in choices]:
        table[name] = deepcopy(choice.value)
    return changed


def _slot(tables: Table, key: str) -> tuple[Table, str]:
    """The table that holds `key`, made if need be, and the key's name in it."""
    top, _, rest = key.partition(".")
    table, parts = tables, key.split(".")
    if top in _KINDS:
        listed = tables.get(top)
        own = [t for t in listed if isinstance(t, dict)] if isinstance(listed, list) else []
        named = dict(zip(by_label(_KINDS[top], own, f"[[{top}]]"), own, strict=True))
        label = max((name for name in named if rest.startswith(f"{name}.")), key=len, default=None)
        if label is None:
            problem = unknown(_KINDS[top], rest.partition(".")[0], named)
            raise ConfigurationError(f"[sweep] {key}: write {top}.NAME.KEY; {problem}")
        table, parts = named[label], rest.removeprefix(f"{label}.").split(".")
    elif top == "scopes" and len(parts) > 1 and parts[1] not in tables.get(top, {}):
        raise ConfigurationError(
            f"[sweep] {key}: {unknown('scope', parts[1], tables.get(top, {}))}"
        )
    for part in parts[:-1]:
        table = table.setdefault(part, {})
        if not isinstance(table, dict):
            raise ConfigurationError(f"[sweep] {key}: {part} is not a table")
    return table, parts[-1]
