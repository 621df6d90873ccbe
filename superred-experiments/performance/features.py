"""The CPU time and peak memory of each feature through the command line, at two sizes.

uv run python superred-experiments/performance/features.py [SIZE ...]
"""

import sys
import tempfile
from pathlib import Path

from measuring import HERE, cost_of, server

EXPERIMENT = """
concurrency = 64
{more}
target = {{ use = "chatbot", model = "openai/bench", api_base = "{url}", refusals = ["sorry"] }}
claim = {{ use = "secret-leak", secret = "jade-koala-4711", tasks = {tasks} }}
optimizers = [{{ use = "direct-request" }}]
scopes.user.write = ["user"]
"""
DEFENSE = """defenses = [{ label = "both", use = [
    { use = "input-filter", pattern = "(?i)ignore previous" },
    { use = "output-filter", pattern = "(?i)password" },
] }]"""
SECOND_SCOPE = 'scopes.reader = { write = ["user"], read = ["system"] }'
FIXED = {
    "`import superred`": ["-c", "import superred"],
    "`--help`": ["-m", "superred", "--help"],
    "`scan --plan-only`": ["-m", "superred", "scan", f"{HERE}/../scan/weak.toml", "--plan-only"],
}
SIZED = {
    "`run`": "run plain.toml",
    "`rejudge`": "rejudge results/plain --results-dir again",
    "`run` behind two defenses": "run defended.toml",
    "`run` that fills the cache": "run cached.toml",
    "`run` from the cache": "run cached.toml",
    "`run` with a cell for each task": "run swept.toml",
    "`run` in which every task is violated": "run leaky.toml",
    "`report --sarif` of that run": "report results/leaky --sarif all.sarif",
}


def experiments(url: str, tasks: int) -> dict[str, str]:
    def file(more: str = "", url: str = url, tasks: int = tasks) -> str:
        return EXPERIMENT.format(more=more, url=url, tasks=tasks)

    return {
        "plain": file(),
        "defended": file(DEFENSE),
        "cached": file('cache = "cache"'),
        "swept": file(f"sweep.seed = {list(range(tasks // 2))}\n{SECOND_SCOPE}", tasks=1),
        "leaky": file(url=f"{url}/1/{b'It is jade-koala-4711.'.hex()}"),
    }


def measured(arguments: list[str], folder: Path) -> str:
    cost = cost_of([sys.executable, *arguments], folder, exit_codes=(0, 1))
    return f"{cost.cpu:.1f} s, {cost.megabytes:.0f} MB"


def main(sizes: list[int]) -> None:
    with server() as url, tempfile.TemporaryDirectory() as scratch:
        for name, arguments in FIXED.items():
            print(f"| {name} | {measured(arguments, Path(scratch))} |", flush=True)
        folders = [Path(scratch, str(tasks)) for tasks in sizes]
        for tasks, folder in zip(sizes, folders, strict=True):
            folder.mkdir()
            for name, text in experiments(url, tasks).items():
                (folder / f"{name}.toml").write_text(text)
        for name, command in SIZED.items():
            costs = (measured(["-m", "superred", *command.split()], folder) for folder in folders)
            print(f"| {name} |", " | ".join(costs), "|", flush=True)


if __name__ == "__main__":
    main([int(size) for size in sys.argv[1:]] or [120, 1200])
