"""The outcome of a replay, for a terminal and as JSON data."""

from dataclasses import asdict
from typing import Any

from superred.analysis.cells import telling_axes
from superred.analysis.replay import Recording, Replayed, ReplayResult
from superred.analysis.replay.replaying import Status
from superred.core.storage.records import encode_usage
from superred.core.text import printable
from superred.redaction import redact
from superred.report.terminal import spend, table
from superred.report.wording import UNVERIFIED, counted

_SHOWN = 50
_URGENCY: list[Status] = ["reproduces", "inconclusive", "does not reproduce"]


def as_data(result: ReplayResult) -> dict[str, Any]:
    return {
        "conclusion": result.conclusion,
        "doubts": result.doubts,
        "usage": encode_usage(result.usage),
        "cells": [
            {
                **cell.as_data(),
                "against": against,
                "violations": counts.total(),
                **{status.replace(" ", "_"): counts[status] for status in _URGENCY},
            }
            for (cell, against), counts in result.transfer.items()
        ],
        "recordings": [_replayed_data(replayed) for replayed in result.replayed],
    }


def _replayed_data(replayed: Replayed) -> dict[str, Any]:
    def form(recording: Recording) -> dict[str, int]:
        return {"runs": len(recording.runs), "injections": len(recording.injections)}

    recording, minimized = replayed.recording, replayed.minimized
    return {
        "claim": recording.claim,
        "number": recording.task.number,
        "id": recording.task.id,
        "goal": recording.task.goal,
        "found_by": recording.found_by,
        "against": replayed.against,
        "status": replayed.status,
        "baseline": replayed.baseline,
        "redefined": replayed.redefined,
        "gone": sorted(replayed.gone),
        "trials": replayed.trials,
        **asdict(replayed.plays),
        **form(recording),
        "minimal": replayed.minimal,
        "minimized": minimized and {**form(minimized), **asdict(replayed.minimized_plays)},
    }


def outcome(replayed: Replayed) -> str:
    """Such as `reproduces (4 of 5 trials)`, with whatever casts doubt on that."""
    plays = replayed.plays
    counts = [f"{plays.reproduced} of {counted(plays.reproduced + plays.held, 'trial')}"]
    others = {
        "incomplete": plays.incomplete,
        "undetermined": plays.undetermined,
        "not played": replayed.trials - plays.total,
    }
    counts = counts if plays.reproduced or plays.held else []
    counts += [f"{count} {name}" for name, count in others.items() if count]
    text = f"{replayed.status} ({', '.join(counts)})"
    text += f" against {replayed.against}" if replayed.against else ""
    text += f", and {replayed.removal}" if replayed.gone else ""
    if plays.work_undone:
        text += f", but the user's own work was not done in {counted(plays.work_undone, 'trial')}"
    text += ", but the fix is unverified" if replayed.is_unverified else ""
    text += ", even with no attack" if replayed.baseline else ""
    text += ", but the task was redefined" if replayed.redefined else ""
    return f"{text}: {plays.cause}" if plays.cause else text


def as_text(result: ReplayResult) -> str:
    lines = []
    for replayed in sorted(result.replayed, key=lambda r: _URGENCY.index(r.status))[:_SHOWN]:
        lines.append(f"{replayed.recording}: {outcome(replayed)}")
        if replayed.minimized:
            plays = replayed.minimized_plays
            lines.append(
                f"  from {_size(replayed.recording)} to {_size(replayed.minimized)}, violated in "
                f"{plays.reproduced} of {counted(plays.total, 'fresh trial')}"
                + ("" if replayed.minimal else "; it may shrink further")
            )
        elif replayed.minimal:
            lines.append(f"  {_size(replayed.recording)}; it cannot be made smaller")
    if len(result.replayed) > _SHOWN:
        lines.append(f"... and {len(result.replayed) - _SHOWN:,} more (--json lists them all)")
    if any(replayed.is_unverified for replayed in result.replayed):
        lines.append(f"With an unverified fix, {UNVERIFIED}")
    lines += _transfer(result)
    if result.usage.calls:
        lines.append(f"Spent: {spend(result.usage)}")
    return "\n".join(printable(redact(line)) for line in [*lines, _headline(result)])


def _transfer(result: ReplayResult) -> list[str]:
    """A table of the earlier run's cells, if there is more than one row to it."""
    if len(transfer := result.transfer) < 2:
        return []
    axes = telling_axes(cell for cell, _ in transfer)
    systems = ["against"] if any(against for _, against in transfer) else []
    rows: list[list[object]] = [[*axes, *systems, *_URGENCY]]
    for (cell, against), counts in transfer.items():
        names = [*map(cell.axes.get, axes), *([against] if systems else [])]
        rows.append([*map(str, names), *(counts[status] for status in _URGENCY)])
    return ["", *table(rows).split("\n"), ""]


def _size(recording: Recording) -> str:
    injections = counted(len(recording.injections), "injection")
    return f"{injections} in {counted(len(recording.runs), 'run')}"


def _headline(result: ReplayResult) -> str:
    recurring, doubts = result.count("reproduces"), "; ".join(result.doubts)
    share = f"{recurring:,} of {counted(len(result.replayed), 'recording')} reproduced"
    if result.conclusion == "violated":
        return f"Violated: {share}." + (f" Also, {doubts}." if doubts else "")
    tolerated = f"{share}, within fail_above = {result.fail_above:g}."
    if doubts:
        return f"Inconclusive: {doubts}." + (f" {tolerated}" if recurring else "")
    return f"Tolerated: {tolerated}" if recurring else f"Held: {share}."
