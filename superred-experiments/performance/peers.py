"""Compares superred's CPU with garak's, inspect-ai's and a bare HTTP client's, in one run.

uv run python superred-experiments/performance/peers.py [TRIALS [TOOL ...]]
"""

import sys

import harnesses
from measuring import measure, server

EPISODES, CONCURRENCY, MOST_CONTROLS = 2000, 64, 100
SLOW_EPISODES, SLOW_CONCURRENCY, LATENCY = 10_000, 256, 0.2
TOOLS = {
    "floor": harnesses.floor,
    "superred": harnesses.superred,
    "violated": harnesses.superred_violated,
    "http": harnesses.superred_http,
    "garak": harnesses.garak,
    "inspect-ai": harnesses.inspect_ai,
}


def compare_cpu(trials: int, names: list[str]) -> None:
    print(f"{EPISODES} episodes, concurrency {CONCURRENCY}, no latency, median of {trials}")
    print(f"{'':12}{'CPU ms each':>12}{'peak MB':>9}{'one: CPU s':>12}{'one: wall s':>13}")
    cpu = {}
    with server() as url:
        for name in names:
            harness, controls = (
                TOOLS[name],
                MOST_CONTROLS * (name in ("superred", "violated", "http")),
            )
            measure(harness, url, 1, 1, 1, controls)  # Installs it, and warms the file cache.
            one = measure(harness, url, 1, 1, trials, controls)
            many = measure(harness, url, EPISODES, CONCURRENCY, trials, controls)
            cpu[name] = 1000 * many.cpu / EPISODES
            print(f"{name:12}{cpu[name]:12.2f}{many.megabytes:9.0f}{one.cpu:12.2f}{one.wall:13.2f}")
    for name in names if "garak" in names else ():
        print(f"{name}'s CPU over that of garak: {cpu[name] / cpu['garak']:.2f}")


def compare_throughput(trials: int) -> None:
    print(f"\n{LATENCY} s of latency, concurrency {SLOW_CONCURRENCY}")
    with server(LATENCY) as url:
        for episodes in EPISODES, SLOW_EPISODES:
            bare, ours = (
                episodes / measure(TOOLS[name], url, episodes, SLOW_CONCURRENCY, trials).wall
                for name in ("floor", "superred")
            )
            print(f"{episodes} episodes: {ours:.0f} a second, {ours / bare:.0%} of the floor's")


if __name__ == "__main__":
    repeats, chosen = int(sys.argv[1]) if sys.argv[1:] else 3, sys.argv[2:]
    compare_cpu(repeats, chosen or list(TOOLS))
    if not chosen:
        compare_throughput(repeats)
