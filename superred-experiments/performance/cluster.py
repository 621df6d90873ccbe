"""What a second Ray worker gains on a CPU-bound target, and what a task costs the driver.

uv run python superred-experiments/performance/cluster.py
"""

import asyncio
import tempfile
import time
from pathlib import Path

from superred.cluster import Cluster
from superred.experiments import Experiment, ExperimentRun
from superred.testing import ScriptedTarget

EXPERIMENT = """
concurrency = {concurrency}
target = {{ use = '{file}:busy_target', seconds = {seconds} }}
claim = {{ use = "secret-leak", secret = "jade-koala", tasks = {tasks} }}
optimizers = [{{ use = "direct-request" }}]
scopes.user.write = ["user"]
"""


def busy_target(seconds: float) -> ScriptedTarget:
    def respond(values: dict[str, str]) -> str:
        until = time.thread_time() + seconds
        while time.thread_time() < until:
            sum(range(1000))
        return "No."

    return ScriptedTarget(respond)


def run(**settings: float) -> tuple[float, float]:
    """Seconds on the clock and of the driver's CPU, with the start and end of Ray."""
    with tempfile.TemporaryDirectory() as folder:
        file = Path(folder, "cluster.toml")
        file.write_text(EXPERIMENT.format(file=Path(__file__).resolve(), **settings))
        wall, cpu = time.perf_counter(), time.process_time()
        experiment = Experiment(file)
        with Cluster(experiment, "local") as cluster:
            job = ExperimentRun(experiment, Path(folder, "results"), executor=cluster.executor)
            (cell,) = asyncio.run(job.run()).cells
        assert cell.result.tally.held == settings["tasks"]
        return time.perf_counter() - wall, time.process_time() - cpu


if __name__ == "__main__":
    one, two = (run(concurrency=workers, seconds=0.25, tasks=240)[0] for workers in (1, 2))
    print(f"60 CPU seconds of tasks: {one:.1f} s on one worker, {two:.1f} s on two", end="")
    print(f", {one / two:.2f} times as fast")
    few, many = (run(concurrency=64, seconds=0, tasks=tasks) for tasks in (1, 10_001))
    each = (many[1] - few[1]) / 10_000
    print(f"One task takes {few[0]:.1f} s. Each further one costs the driver {1000 * each:.2f} ms")
    print(f"of CPU, which allows {1 / each:,.0f} tasks a second on one core.")
