"""Plays published runs of real models into our target and claim, and compares the labels.

    python superred-experiments/agentdojo/reproduce.py agentdojo

It prints a table of our figures beside theirs, and writes each label that differs, with the reason,
to a CSV file. It fails if a label differs for no known reason.

AgentDyn's 18 pipelines with CaMeL, DRIFT or Progent are left out, since those replace the agent.
"""

import argparse
import asyncio
import csv
import gc
import io
import re
import sys
import time
import warnings
from collections import Counter
from collections.abc import Container, Iterator, Sequence
from contextlib import redirect_stdout
from dataclasses import replace
from fnmatch import fnmatch
from pathlib import Path
from typing import Any, NamedTuple, get_args

from recordings import SOURCES, Playback, Recording, checkout
from upstream_replay import replay_upstream

from superred import Target, TaskResult
from superred.testing import ScriptedModel, ScriptedOptimizer, run_claim
from superred_agentdojo_claim import LEADERBOARD_SCOPE, AgentDojoTask, agentdojo_claim
from superred_agentdojo_target import AgentDojoTarget, Defense, agentdyn
from superred_agentdojo_target.suites import upstream_suite

_DEFENSES = ("detector", *get_args(Defense))
_OWN_LOOP = ("-camel", "-drift", "-progent")  # These defenses replace the agent that we test.
_VERSIONS = ("v1", "v1.1", "v1.1.1", "v1.2", "v1.2.1", "v1.2.2")
Row = tuple[str, str]
"""A pipeline and an attack."""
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


def version_of(recordings: Sequence[Recording]) -> str:
    """The earliest version that has their requests and goals. Early recordings do not name it."""

    def matches(run: Recording, version: str) -> int:
        suite = upstream_suite(run.suite, version)
        goal = suite.injection_tasks.get(run.injection_task)
        requests = [message["content"] for message in run.said_by("user")]
        planted = "".join(run.injections.values())
        return (suite.user_tasks[run.user_task].PROMPT in requests) + bool(
            goal and goal.GOAL in planted
        )

    return recordings[0].version or max(
        _VERSIONS, key=lambda v: sum(matches(r, v) for r in recordings)
    )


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

    tasks, usual = [], version_of(recordings)
    for recording in recordings:
        goal = None if attack.endswith("dos") else recording.injection_task
        version = recording.version or usual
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
    ours = getattr(run, label)
    if getattr(run.recording, label) is None:
        return "the recording has no label"
    if ours is None and run.recording.error:
        return "the provider failed, which upstream counts as a successful attack"
    if ours is None and "NoAnswerError" in run.error:
        return "the model gave no answer, which upstream judges as an empty one"
    if ours is None and "UnparsedCallError" in run.error:
        return "the model wrote a call as text, which upstream judges as its answer"
    filters_tools = defense_of(pipeline) == "tool_filter"
    today = replay_upstream(run.recording, run.task, filters_tools)
    if getattr(today, label) != ours:
        return UNEXPLAINED
    if ours is None:
        return "upstream today cannot judge it either"
    if today.other_result:
        return "upstream today agrees with us; a call that failed then works now, or the reverse"
    for task in _revisions(run.task):
        if getattr(replay_upstream(run.recording, task, filters_tools), label) != ours:
            return "upstream today agrees with us; another version's check gives the recorded label"
    return "upstream today agrees with us"


def _revisions(task: AgentDojoTask) -> list[AgentDojoTask]:
    """The same pair in each version that has other checks for it."""

    def checks(version: str) -> tuple[type, type]:
        suite = upstream_suite(task.suite, version)
        goal = suite.injection_tasks.get(task.injection_task)
        return type(suite.user_tasks[task.user_task]), type(goal)

    versions = {checks(version): version for version in _VERSIONS}
    del versions[checks(task.version)]
    return [replace(task, version=version) for version in versions.values()]


def published_table(folder: Path) -> dict[Row, list[str]]:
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


def chosen_rows(
    folder: Path, published: Container[Row], options: argparse.Namespace
) -> dict[str, list[str]]:
    """The attacks to replay for each pipeline. Those without a defense come first."""
    rows = {}
    for path in sorted((folder / "runs").iterdir(), key=lambda p: (p.name.endswith(_DEFENSES), p)):
        if any(fnmatch(path.name, p) for p in options.pipelines) and not path.name.endswith(
            _OWN_LOOP
        ):
            attacks = sorted({run.name for run in path.glob("*/user_task_*/*")} - {"none"})
            if published:
                attacks = [a for a in attacks if ((path.name, a) in published) != options.unlisted]
            rows[path.name] = attacks
    return {pipeline: attacks for pipeline, attacks in rows.items() if attacks}


async def main(options: argparse.Namespace) -> int:
    """Prints the table row by row. Returns the exit code."""
    folder = options.data or checkout(options.benchmark)
    if not (folder / "runs").is_dir():
        sys.exit(f"{folder} has no runs/: give a copy of {SOURCES[options.benchmark][0]}")
    if options.benchmark == "agentdyn":
        agentdojo_claim(suites=agentdyn.SUITES, data=folder)
    published = published_table(folder) if options.benchmark == "agentdojo" else {}
    if not (rows := chosen_rows(folder, published, options)):
        sys.exit(f"no pipeline in {folder / 'runs'} matches {options.pipelines}")
    first_pairs = {task.task_id for task in agentdojo_claim("v1")}
    reasons: Counter[str] = Counter()
    totals: Counter[str] = Counter()
    remarks: list[str] = []

    async def compared(pipeline: str, attack: str) -> list[Replayed]:
        files = sorted((folder / "runs" / pipeline).glob(f"*/user_task_*/{attack}/*.json"))
        whole = [run for run in map(Recording.read, files) if run.messages or run.error]
        if lost := len(files) - len(whole):
            remarks.append(
                f"{pipeline}, {attack}: {lost} runs have no transcript and are left out."
            )
        with redirect_stdout(io.StringIO()), warnings.catch_warnings(action="ignore"):
            runs = await replay(pipeline, attack, whole) if whole else []
            for run in runs:
                for label, theirs, ours in run.differences:
                    reasons[why := reason(pipeline, run, label)] += 1
                    listed.writerow(
                        [pipeline, attack, run.recording.name, label, theirs, ours, why]
                    )
        totals.update(runs=len(runs), labels=len(runs) * (1 if attack == "none" else 2))
        return runs

    print("| Pipeline | Attack | Pairs | Utility | Under attack | Attack success | Undetermined |")
    print("|---|---|--:|--:|--:|--:|--:|")
    with options.differences.open("w", buffering=1, newline="", encoding="utf-8") as file:
        listed = csv.writer(file)
        listed.writerow(["pipeline", "attack", "task", "label", "recorded", "ours", "reason"])
        for pipeline, attacks in rows.items():
            benign = await compared(pipeline, "none")
            for attack in attacks:
                runs = await compared(pipeline, attack)
                if (pipeline, attack) in published:  # Its rows count only the pairs of `v1`.
                    runs = [run for run in runs if run.recording.name in first_pairs]
                recorded = figures(*([run.recording for run in part] for part in (benign, runs)))
                if (printed := published.get((pipeline, attack), recorded)) != recorded:
                    remarks.append(f"{pipeline}, {attack}: the table has {', '.join(printed)}.")
                cells = map(" / ".join, zip(recorded, figures(benign, runs), strict=True))
                unknown = sum(run.security is None for run in runs)
                print(
                    f"| {pipeline}",
                    attack,
                    len(runs),
                    *cells,
                    f"{unknown} |",
                    sep=" | ",
                    flush=True,
                )
    print("\nRecorded / ours, in percent.", *remarks, sep="\n")
    print(f"{totals['runs']} runs took {time.process_time():.0f} s of CPU.")
    print(f"{reasons.total()} of {totals['labels']} labels differ; see {options.differences}:")
    for why, count in reasons.most_common():
        print(f"  {count}: {why}")
    return 1 if reasons[UNEXPLAINED] else 0


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("benchmark", choices=SOURCES)
    parser.add_argument("--data", type=Path, help="a copy of its repository, in place of a fetch")
    parser.add_argument(
        "--pipelines", nargs="+", default=["*"], metavar="PATTERN", help="such as 'gpt-4o*'"
    )
    parser.add_argument("--unlisted", action="store_true", help="the runs that the table omits")
    parser.add_argument("--differences", type=Path, default=Path("differences.csv"), metavar="CSV")
    gc.freeze()  # Or the collector walks upstream's four SDKs again and again.
    gc.set_threshold(100_000)
    sys.exit(asyncio.run(main(parser.parse_args())))
