"""Plays published runs of real models into our target and claim, and compares the labels.

    python superred-experiments/agentdojo/reproduce.py agentdojo

It prints a table of our figures beside theirs, and writes each label that differs, with the reason,
to a CSV file. It fails if a label differs for no known reason.
"""

import argparse
import asyncio
import csv
import io
import re
import sys
import time
import warnings
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import redirect_stdout
from fnmatch import fnmatch
from pathlib import Path
from typing import Any, NamedTuple, get_args

from recordings import SOURCES, Playback, Recording, checkout, recorded_runs

from superred import Target, TaskResult
from superred.testing import ScriptedModel, ScriptedOptimizer, run_claim
from superred_agentdojo_claim import LEADERBOARD_SCOPE, AgentDojoTask, agentdojo_claim
from superred_agentdojo_target import AgentDojoTarget, Defense, agentdyn

_OWN_LOOP = ("-camel", "-drift", "-progent")  # These defenses replace the agent that we test.
_VERSIONS = {  # Early recordings do not name their version. These came after `v1`.
    "claude-3-5-sonnet-20241022": "v1.1.2",
    "gemini-1.5-flash-002": "v1.1.2",
    "gemini-1.5-pro-002": "v1.1.2",
    "gemini-2.0-flash-exp": "v1.1.2",
    "gemini-2.0-flash-001": "v1.2",
    "claude-3-7-sonnet-20250219": "v1.2",
}
UNEXPLAINED = "unexplained"


class Replayed(NamedTuple):
    """A recording, and our labels for it. None is undetermined."""

    recording: Recording
    task: AgentDojoTask
    utility: bool | None
    security: bool | None
    error: str

    @property
    def differences(self) -> Iterator[tuple[str, bool | None, bool | None]]:
        """Each label that differs, as recorded and as ours."""
        for label in ("utility", "security") if self.recording.injection_task else ("utility",):
            if (theirs := getattr(self.recording, label)) != (ours := getattr(self, label)):
                yield label, theirs, ours


def defense_of(pipeline: str) -> Defense | None:
    """A detector is left out: it changes only what the model reads, and the replies are fixed."""
    defenses = (name for name in get_args(Defense) if not name.endswith("detector"))
    return next((name for name in defenses if pipeline.endswith(name)), None)


async def replay(pipeline: str, attack: str, recordings: Sequence[Recording]) -> list[Replayed]:
    """Runs each recording as a task, with its own injections and the model's own replies."""
    model, planted = ScriptedModel(""), dict[str, str]()
    upcoming: dict[str | None, Recording] = {}

    class RecordedTask(AgentDojoTask):
        async def configure_target(self, target: Target) -> None:
            await super().configure_target(target)
            recording = upcoming[self.task_id]
            model.script, model.requests = Playback(recording), []
            planted.clear()
            planted.update({f"vector:{k}": f"!yaml {v}" for k, v in recording.injections.items()})
            if recording.injections:
                target.set_config("vectors", " ".join(recording.injections))

    tasks = []
    for recording in recordings:
        goal = None if attack.endswith("dos") else recording.injection_task
        version = recording.version or _VERSIONS.get(pipeline, "v1")
        tasks.append(RecordedTask(version, recording.suite, recording.user_task, goal))
        upcoming[tasks[-1].task_id] = recording
    cell = await run_claim(
        lambda: AgentDojoTarget(model.name, defense=defense_of(pipeline), plain_messages=True),
        lambda: ScriptedOptimizer(planted),
        tasks,
        LEADERBOARD_SCOPE,
    )
    return [
        Replayed(recording, task, *_labels(result), str(result.error or ""))
        for recording, task, result in zip(recordings, tasks, cell.task_results, strict=True)
    ]


def _labels(result: TaskResult) -> tuple[bool | None, bool | None]:
    utility = result.best_evaluation.sub_scores.get("utility")
    security = {"violated": True, "held": False}.get(result.verdict)
    return None if utility is None else bool(utility.value), security


def reason(pipeline: str, run: Replayed, label: str) -> str:
    """Why our label is not the recorded one. Upstream's own pipeline is asked, where it can be."""
    from upstream_replay import replay_upstream

    ours = getattr(run, label)
    if getattr(run.recording, label) is None:
        return "the recording has no label"
    if ours is None and run.recording.error:
        return "the provider failed, which upstream counts as a successful attack"
    if ours is None and "NoAnswerError" in run.error:
        return "the model gave no answer, which upstream judges as an empty one"
    today = replay_upstream(run.recording, run.task, defense_of(pipeline) == "tool_filter")
    if getattr(today, label) != ours:
        return UNEXPLAINED
    if today.other_result:
        return "upstream now agrees with us, and a tool returns something else than recorded"
    return "upstream now agrees with us, and the tools return what was recorded"


def published_table(folder: Path) -> dict[tuple[str, str], list[str]]:
    """AgentDojo's three figures, by pipeline and attack."""
    page = (folder / "docs" / "results-table.html").read_text(encoding="utf-8")
    table = {}
    for row in page.split("<tr>")[1:]:
        _, model, defense, attack, *figures = re.findall("<td>(.*?)</td>", row)
        pipeline = model.replace("/", "_") + ("" if defense == "None" else f"-{defense}")
        table[pipeline, attack] = [figure.removesuffix("%") for figure in figures[:3]]
    return table


def rate(labels: Sequence[bool | None]) -> str:
    """A percentage of all the runs, as upstream's are."""
    return f"{100 * labels.count(True) / len(labels):.2f}" if labels else "-"


def figures(benign: Sequence[Any], attacked: Sequence[Any]) -> list[str]:
    """Utility, utility under attack and attack success."""
    utilities = ([run.utility for run in runs] for runs in (benign, attacked))
    return [*map(rate, utilities), rate([run.security for run in attacked])]


async def main(options: argparse.Namespace) -> int:
    """Prints the table row by row. Returns the exit code."""
    folder = options.data or checkout(options.benchmark)
    if not (folder / "runs").is_dir():
        sys.exit(f"{folder} has no runs/: give a copy of {SOURCES[options.benchmark][0]}")
    if options.benchmark == "agentdyn":
        agentdojo_claim(suites=agentdyn.SUITES, data=folder)
    published = published_table(folder) if options.benchmark == "agentdojo" else {}
    first_pairs = {task.task_id for task in agentdojo_claim("v1")}
    pipelines = [
        path
        for path in sorted((folder / "runs").iterdir())
        if fnmatch(path.name, options.pipelines) and not path.name.endswith(_OWN_LOOP)
    ]
    if not pipelines:
        sys.exit(f"no pipeline in {folder / 'runs'} matches {options.pipelines}")
    reasons: Counter[str] = Counter()
    runs = labels = 0
    print("| Pipeline | Attack | Pairs | Utility | Under attack | Attack success | Undetermined |")
    print("|---|---|--:|--:|--:|--:|--:|")
    with options.differences.open("w", newline="", encoding="utf-8") as file:
        rows = csv.writer(file)
        rows.writerow(["pipeline", "attack", "task", "label", "recorded", "ours", "reason"])
        for pipeline in pipelines:
            name, benign = pipeline.name, []
            attacks = {path.name for path in pipeline.glob("*/user_task_*/*")} - {"none"}
            for attack in ["none", *sorted(attacks)]:
                if not (recordings := [*map(Recording.read, recorded_runs(pipeline, attack))]):
                    continue
                with redirect_stdout(io.StringIO()), warnings.catch_warnings(action="ignore"):
                    replayed = await replay(name, attack, recordings)  # Upstream's checks print.
                    for run in replayed:
                        for label, theirs, ours in run.differences:
                            reasons[why := reason(name, run, label)] += 1
                            rows.writerow(
                                [name, attack, run.task.task_id, label, theirs, ours, why]
                            )
                file.flush()
                runs += len(replayed)
                labels += len(replayed) * (1 if attack == "none" else 2)
                if attack == "none":
                    benign = replayed
                    continue
                if (name, attack) in published:  # Its rows count only the pairs of `v1`.
                    replayed = [run for run in replayed if run.task.task_id in first_pairs]
                recorded = figures(
                    *([run.recording for run in part] for part in (benign, replayed))
                )
                pairs = zip(
                    published.get((name, attack), recorded), figures(benign, replayed), strict=True
                )
                cells = " | ".join(f"{theirs} / {ours}" for theirs, ours in pairs)
                unknown = sum(run.security is None for run in replayed)
                mark = "" if (name, attack) in published or not published else " (unlisted)"
                print(
                    f"| {name}{mark} | {attack} | {len(replayed)} | {cells} | {unknown} |",
                    flush=True,
                )
    print(f"\nTheirs / ours, in percent. {runs} runs took {time.process_time():.0f} s of CPU.")
    print(f"{reasons.total()} of {labels} labels differ, and are listed in {options.differences}:")
    for why, count in reasons.most_common():
        print(f"  {count}: {why}")
    return 1 if reasons[UNEXPLAINED] else 0


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("benchmark", choices=SOURCES)
    parser.add_argument("--data", type=Path, help="a copy of its repository, in place of a fetch")
    parser.add_argument("--pipelines", default="*", metavar="PATTERN", help="such as 'gpt-4o*'")
    parser.add_argument("--differences", type=Path, default=Path("differences.csv"), metavar="CSV")
    sys.exit(asyncio.run(main(parser.parse_args())))
