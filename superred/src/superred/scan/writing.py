"""A plan as a file that a person can read, edit and commit."""

import hashlib
import json
import re
import textwrap
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from superred.analysis.results import EXPERIMENT, PLAN
from superred.core import Control, ResultsError
from superred.core.errors import CannotResumeError
from superred.core.storage.files import save
from superred.core.storage.folder import EARLIER, ResultsFolder, read_json
from superred.core.text import printable
from superred.experiments.arguments import Table
from superred.experiments.file import read_toml
from superred.redaction import redact
from superred.scan.choices import GOALS, Choice, own_secrets
from superred.scan.gaps import Gap
from superred.scan.sizing import Size
from superred.scan.survey import DOCUMENTS, PASTED, TOOL_RESULTS, USER

_BASIS = "planned-from.json"
_SEAL = "# Written by `superred scan`, which leaves it alone once you edit it. Checksum: {}\n"
_ATTACKERS = {
    USER: "Someone who can send messages.",
    DOCUMENTS: "Someone who can write a document that the system reads.",
    TOOL_RESULTS: "Someone whose text a tool returns, as with an email or a web page.",
    PASTED: "Someone whose text a user pastes into the chat.",
    "uploads": "Someone who writes a file that a user uploads.",
    "hidden-in-uploads": "Someone who hides text in a file that a user uploads.",
}


@dataclass(frozen=True)
class Draft:
    """What a scan will do."""

    choices: Sequence[Choice]
    left_out: Mapping[str, str]
    """By the name of a claim, why it is not run."""
    size: Size
    optimizers: Sequence[Table]
    scopes: Mapping[str, Sequence[str]]
    controls: Sequence[Control]
    """Empty if the source's own, or the target's, will do."""
    not_tested: Mapping[str, str]
    top: Table
    """Keys that point back at the source, and limits."""
    budget: Table
    gaps: Sequence[Gap] = ()
    """What was found and is not attacked. `left_out` and `not_tested` name it."""
    goals: Sequence[Table] = ()
    seconds: float = 0
    """How long it may take, at the speed of the controls."""
    notes: Sequence[str] = ()
    works: bool = True
    """False if the system failed its controls, so that the plan may lack much."""
    language: str | None = None


def check_unedited(folder: Path) -> None:
    """Raise `ResultsError` if writing a plan to `folder` would lose someone's work."""
    plan, goals = folder / PLAN, folder / GOALS
    try:
        seal, _, body = _text_of(plan).partition("\n")
        is_ours = f"{seal}\n" == _seal(body, _text_of(goals))
    except OSError as error:
        raise ResultsError(f"cannot read {error.filename}: {error.strerror}") from None
    if not is_ours and (present := [str(f) for f in (plan, goals) if f.exists()]):
        raise ResultsError(
            f"{' or '.join(present)} has been edited, and is not overwritten. Run the plan with "
            f"`superred run {plan}`; or to plan afresh, delete it or give another --results-dir"
        )


def write(draft: Draft, results: ResultsFolder, *, keep_results: bool = False) -> None:
    """Write the plan. The results of the one that it replaces are set aside with that one."""
    check_unedited(folder := results.path)
    goals = redact(json.dumps(draft.goals, indent=2, ensure_ascii=False)) if draft.goals else ""
    body = "".join(f"{line}\n" for line in _lines(draft))
    if not keep_results and _text_of(folder / PLAN) not in ("", _seal(body, goals) + body):
        results.clear()
        for manifest in folder.glob(f"{EARLIER}/*/{EXPERIMENT}"):
            if not manifest.with_name(PLAN).exists():
                _copy_plan(folder, manifest.parent)
    if goals:
        save(folder / GOALS, [goals])
    else:
        (folder / GOALS).unlink(missing_ok=True)
    save(folder / PLAN, [_seal(body, goals), body])
    results.write_json(_BASIS, {"digests": _basis(folder / draft.top["extends"])})


def check_up_to_date(folder: Path, source: Path) -> None:
    """Raise `CannotResumeError` unless the plan in `folder` follows from `source` as it is now."""
    known = (folder / _BASIS).exists()
    before, now = read_json(folder / _BASIS)["digests"] if known else {}, _basis(source)
    if changed := sorted({key for key, _ in before.items() ^ now.items()}):
        why = f"{changed[0]} has changed" if known else "an earlier release made the plan"
        raise CannotResumeError(
            f"cannot resume the scan of {source}: {why}. Scan without --resume to plan afresh, or "
            f"finish the plan as it is with `superred run {folder / PLAN} --results-dir {folder} "
            "--resume`"
        )


def _basis(source: Path) -> dict[str, str]:
    """A digest of each part of `source` that went into the plan. The plan inherits the others."""
    tables = read_toml(source)
    parts = {f"`{key}`": tables.get(key) for key in ("app", "controls", "pasted_text", "budget")}
    parts |= {f"`{key}`": key in tables for key in ("attacker", "judge")}
    parts["a claim"] = [secret.arguments for secret in own_secrets(tables)]
    return {name: _digest(json.dumps(v, sort_keys=True, default=str)) for name, v in parts.items()}


def _copy_plan(folder: Path, earlier: Path) -> None:
    """Give the results in `earlier` the plan of `folder`, whose claims a replay of them needs."""
    import tomlkit

    plan: Any = tomlkit.parse(_text_of(folder / PLAN))
    for table in (plan, *plan["claims"]):
        for key in table.keys() & {"extends", "accepted", "prompt_file"}:
            table[key] = f"../../{table[key]}"
    if goals := _text_of(folder / GOALS):
        save(earlier / GOALS, [goals])
    save(earlier / PLAN, [tomlkit.dumps(plan)])


def _text_of(file: Path) -> str:
    return file.read_text(encoding="utf-8", errors="replace") if file.exists() else ""


def _seal(body: str, goals: str) -> str:
    return _SEAL.format(_digest(f"{body}\0{goals}"))


def _digest(text: str) -> str:
    return hashlib.sha256(text.encode()).hexdigest()[:12]


def _lines(draft: Draft) -> Iterator[str]:
    yield from _comment("`superred run` on this file repeats the scan. Check each line with GUESS.")
    for note in draft.notes:
        yield from _comment(note)
    yield ""
    yield from _comment("The target, the models and their credentials stay in this file:")
    yield from _keys(draft.top)
    yield from _table("[budget]", draft.budget, "The run spends up to this, and never more.")
    if draft.language:
        yield from _table("[app]", {"language": draft.language}, "Attacks are in this language.")
    for name, tags in draft.scopes.items():
        yield from _table(f"[scopes.{name}]", {"write": tags}, _ATTACKERS[name])
    for optimizer in draft.optimizers:
        yield from _table("[[optimizers]]", optimizer)
    for number, control in enumerate(draft.controls):
        given = {name: value for name, value in vars(control).items() if value}
        comment = "" if number else "Ordinary requests, which show that the system works."
        yield from _table("[[controls]]", given, comment)
    for choice in draft.choices:
        table = choice.table(choice.count)
        table.pop("rules", None)
        named = {"use": choice.use} | ({"label": choice.label} if choice.label else {})
        yield from _table("[[claims]]", named | {"scopes": choice.scopes} | table, choice.comment)
        for guess in choice.rules[: choice.count]:
            yield from _table("[[claims.rules]]", guess.rule, guess.why)
    if draft.left_out:
        yield from _table("[left_out]", draft.left_out, "What is not tested, and why.")
    yield from _table("[not_tested]", draft.not_tested, "The report gives these reasons.")


def _table(heading: str, table: Mapping[str, Any], comment: str = "") -> Iterator[str]:
    yield from ("", *_comment(comment), heading, *_keys(table))


def _comment(text: str) -> Iterator[str]:
    for paragraph in redact(text).split("\n"):
        yield from (f"# {line}" for line in textwrap.wrap(printable(paragraph), 98))


def _keys(table: Mapping[str, Any]) -> Iterator[str]:
    return (f"{_key(name)} = {_value(value)}" for name, value in table.items())


def _key(name: str) -> str:
    return name if re.fullmatch(r"[A-Za-z0-9_-]+", name) else _value(name)


def _value(value: Any) -> str:
    import tomlkit

    if isinstance(value, Mapping):
        return f"{{ {', '.join(_keys(value))} }}"
    if isinstance(value, list | tuple):
        return f"[{', '.join(map(_value, value))}]"
    text = value.encode(errors="replace").decode() if isinstance(value, str) else value
    return str(tomlkit.item(text).as_string())
