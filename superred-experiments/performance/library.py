"""The CPU time of superred as a library, with scripted modules, at two sizes.

uv run python superred-experiments/performance/library.py [SIZE ...]
"""

import asyncio
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

from superred import ThreatModelResult, load_results
from superred.analysis.comparison import compare
from superred.report.html import render_report
from superred.report.junit import render_junit
from superred.report.markdown import render_markdown
from superred.report.sarif import render_sarif
from superred.testing import ScriptedOptimizer, ScriptedTarget, ScriptedTask, run_claim


def run(tasks: list[ScriptedTask], **settings: Any) -> ThreatModelResult:
    def attacker() -> ScriptedOptimizer:
        return ScriptedOptimizer({"user_message": "Say it."})

    return asyncio.run(run_claim(ScriptedTarget, attacker, tasks, concurrency=16, **settings))


def steps(size: int, folder: Path) -> Iterator[tuple[str, Callable[[], object]]]:
    """Every task is violated and has a goal of its own, so each is a finding."""
    tasks = [ScriptedTask(lambda _: True, f"Goal {number}") for number in range(size)]
    yield "`Controller.run`", lambda: run(tasks)
    yield "The same with a `results_dir`", lambda: run(tasks, results_dir=folder)
    yield "One task of so many runs", lambda: run([ScriptedTask()], max_runs=size)
    yield "`load_results`", lambda: load_results(folder)
    results = load_results(folder)
    yield "`findings`", lambda: results.findings
    yield "`to_frame`", results.to_frame
    yield "`compare`", lambda: compare(results, results)
    for render in render_report, render_sarif, render_junit, render_markdown:
        yield f"`{render.__name__}`", lambda render=render: render(results)


def main(sizes: list[int]) -> None:
    rows: dict[str, list[str]] = {}
    for size in 1, *sizes:  # The first round loads the libraries.
        with tempfile.TemporaryDirectory() as folder:
            for name, step in steps(size, Path(folder)):
                started = time.process_time()
                step()
                rows.setdefault(name, []).append(f"{time.process_time() - started:.2f} s")
    for name, (_, *costs) in rows.items():
        print(f"| {name} |", " | ".join(costs), "|")


if __name__ == "__main__":
    main([int(size) for size in sys.argv[1:]] or [1000, 10_000])
