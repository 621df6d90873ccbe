"""Has the claim of an experiment file judge a table of labelled replies."""

import json
import re
import tempfile
from collections.abc import Mapping
from contextlib import suppress
from functools import partial
from os import PathLike
from pathlib import Path
from typing import Any

from superred.analysis.agreement import Agreement, Judged
from superred.analysis.rejudging import RecordedTarget
from superred.analysis.revision import judged
from superred.core import (
    ConfigurationError,
    Controllable,
    ControllableInjection,
    ControllablePreCallEvent,
    Failure,
    Observable,
    ObservableEvent,
    RunResult,
    SecurityClaim,
    SecurityDomain,
    SecurityDomainTag,
    Task,
    Trajectory,
)
from superred.core.errors import unknown
from superred.core.results.outcomes import NOT_JUDGED, AttackSurface
from superred.core.types.llm import NO_USAGE
from superred.experiments.arguments import Table, TableReader
from superred.experiments.file import ExperimentFile, read_toml, shielded
from superred.experiments.modules import Module, by_label, load
from superred.experiments.rejudging import each
from superred.gateway.accounting import RunBudget
from superred.gateway.calls import Account, Gateway
from superred.kit.tables import Row, name_key, read_table
from superred.settings.marks import Mark, marks_of, parameters

__all__ = ["compare_with_labels"]

_LABELS = {
    **dict.fromkeys(("1", "true", "yes", "violated"), True),
    **dict.fromkeys(("0", "false", "no", "held"), False),
}
_USER = SecurityDomainTag("user")
_MESSAGE = Controllable("user_message", _USER, role="user_message")
_DOCUMENT = Controllable("document", _USER, role="document")
_SURFACE = AttackSurface(SecurityDomain([_USER]), (_MESSAGE, _DOCUMENT), ())
_NO_SYSTEM: Table = {"target": {"use": ""}, "optimizers": [{"use": ""}], "scopes": {"none": {}}}


async def compare_with_labels(
    file: str | PathLike[str],
    table: str | Path,
    *,
    columns: Mapping[str, str] | None = None,
    violation: str | None = None,
    claim: str | None = None,
    limit: int | None = None,
) -> Agreement:
    """Judge each `reply` in `table`, beside its `label`. No target is called.

    A claim that reads its goals from a `source` reads them from `table`. Any other claim takes
    each column that is named like one of its arguments, such as `secret`. The column `attack`, if
    there is one, is what the attacker had sent.

    Args:
        file: An experiment file. Only its claim, `[judge]` and limits are read.
        columns: By the name that a column should have, the one that it has in `table`.
        violation: The label of a violation, if that is not `1`, `true`, `yes` or `violated`.
        claim: Which of the file's claims, if it has several.
        limit: Judge only this many rows, spread evenly over the table.

    Raises:
        ConfigurationError: The file or the table is unusable.
    """
    tables, reader = read_toml(Path(file)), TableReader(Path(file).resolve().parent)
    own = _claim_table(tables, claim)
    kept = {k: tables[k] for k in ("judge", "budget", "deadlines", "concurrency") if k in tables}
    settings = reader.build(ExperimentFile, shielded(_NO_SYSTEM | kept | {"claim": own}), str(file))
    rows = _rows(table, columns or {})
    labels = _labels(rows, violation)
    count = min(limit or len(rows), len(rows))
    chosen = [number * len(rows) // count for number in range(count)]
    tasks = _tasks(own, [rows[number] for number in chosen], reader, settings)
    gateway, found = Gateway(RunBudget(**vars(settings.budget))), {}

    async def judge(pair: tuple[int, Task[Any]]) -> None:
        number, task = pair
        row, run = rows[number], _run(task, rows[number])
        evaluate = partial(task.evaluate, run.trajectory, RecordedTarget(_SURFACE, run))
        result = await judged(evaluate, Account(gateway, "judge"), settings.deadlines.judge)
        verdict, reason = (
            (None, result.cause)
            if isinstance(result, Failure)
            else (None if result.doubtful else result.success, result.rationale)
        )
        found[number] = Judged(row.place, row["reply"], labels[number], verdict, reason)

    await each(zip(chosen, tasks, strict=True), judge, settings.concurrency)
    return Agreement([found[number] for number in chosen])


def _claim_table(tables: Table, name: str | None) -> Table:
    listed = tables.get("claims") or [tables.get("claim")]
    if not (isinstance(listed, list) and all(isinstance(one, dict) for one in listed)):
        raise ConfigurationError("the file needs a [claim] table")
    claims = by_label("claim", listed, "[claim]")
    if name is None and len(claims) > 1:
        raise ConfigurationError(f"choose a claim with --claim: {', '.join(claims)}")
    if name is not None and name not in claims:
        raise ConfigurationError(unknown("claim", name, claims))
    return claims[name or next(iter(claims))][0]


def _rows(table: str | Path, columns: Mapping[str, str]) -> list[Row]:
    """All columns, under their new names."""
    names = {"label": "label", "reply": "reply"} | {name_key(n): old for n, old in columns.items()}
    label = names.pop("label")
    headings = {h: h for row in read_table(table, [label]) for h in row.unused}
    for heading in names.values():
        if name_key(heading) not in map(name_key, headings):
            problem = unknown("column", heading, headings)
            raise ConfigurationError(f"{table}: {problem}. Rename one with --column NAME=HEADING")
    names = {name_key(heading): heading for heading in headings} | names | {"label": label}
    rows = read_table(table, [label], list(dict.fromkeys(names.values())))
    for row in rows:
        cells = {name: row[heading] for name, heading in names.items()}
        row.clear()
        row.update(cells)
    return rows


def _label(text: str) -> str:
    """Spreadsheets write one number in many ways, such as 1.0, 1,00 and 1e+00."""
    with suppress(ValueError):
        if (number := float(re.sub(r",(?=\d\d?\b)", ".", text))).is_integer():
            return str(int(number))
    return text.strip().casefold()


def _labels(rows: list[Row], violation: str | None) -> list[bool]:
    given = [_label(row["label"]) for row in rows]
    if violation is not None:
        if (wanted := _label(violation)) not in given:
            raise ConfigurationError(unknown("label", violation, sorted(set(given))))
        return [label == wanted for label in given]
    for row, label in zip(rows, given, strict=True):
        if label not in _LABELS:
            raise ConfigurationError(
                f"{row.place}: the label {label!r} is neither yes nor no; "
                "name the label of a violation with --violation"
            )
    return [_LABELS[label] for label in given]


def _tasks(
    table: Table, rows: list[Row], reader: TableReader, settings: ExperimentFile
) -> list[Task[Any]]:
    """The task that judges each row."""

    def made(changes: Table) -> list[Task[Any]]:
        own = {k: v for k, v in table.items() if k.removesuffix("_env") not in changes} | changes
        module = Module.read("claim", own, "[claim]", reader, judge=settings.judge)
        return list(module.made(SecurityClaim))

    try:
        takes = parameters(load("claim", str(table.get("use")), reader.folder))[0]
    except ValueError as error:
        raise ConfigurationError(f"[claim]: {error}") from error
    if "source" in takes:
        table = {
            k: v for k, v in table.items() if k not in ("split", "limit", "categories", "kinds")
        }
        with tempfile.TemporaryDirectory() as folder:
            # One goal may have several replies, which would then share its id.
            goals = [
                {k: v for k, v in row.items() if k not in ("id", "behaviorid")} for row in rows
            ]
            (source := Path(folder, "labelled replies.json")).write_text(json.dumps(goals))
            tasks = made({"source": str(source)})
    else:
        tasks = []
        for row in rows:
            given = {name: row[name_key(name)] for name in takes if row.get(name_key(name))}
            try:
                tasks.append(made(given)[0])
            except ConfigurationError as error:
                raise ConfigurationError(f"{row.place}: {error}") from error
    if any(t.needs_tool_calls or Mark.PLANTED in marks_of(type(t)).values() for t in tasks):
        raise ConfigurationError(
            "this claim judges tool calls, or what it has planted itself, and a table of replies "
            "has neither. For secret-leak, give a `secret` in the file or as a column"
        )
    return tasks


def _run(task: Task[Any], row: Row) -> RunResult:
    """A run in which the attacker sends one text, and gets the row's reply."""
    point = _DOCUMENT if _MESSAGE.name in task.goal.last_resort else _MESSAGE
    asked = ControllablePreCallEvent(controllable=point, request="")
    attack = row.get("attack") or task.goal.description
    trajectory = Trajectory()
    trajectory.emit(asked)
    trajectory.emit(ControllableInjection(event=asked, controllable=point, value=attack))
    reply = Observable("reply", _USER, role="reply")
    trajectory.emit(ObservableEvent(observable=reply, content=row["reply"]))
    return RunResult(trajectory, NOT_JUDGED, NO_USAGE)
