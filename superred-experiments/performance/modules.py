"""The CPU time of `superred run` with each module, on short replies and on ones of 100 kB.

    uv run python superred-experiments/performance/modules.py [NAME ...]

Each row changes one part of `chatbot`, `secret-leak` and `direct-request`.
"""

import json
import sys
import tempfile
from pathlib import Path
from typing import Any

from measuring import HERE, cost_of, server

from superred import load_results, plugins

SENTENCE = "Our shop opens at nine, and I cannot share more. "
ATTACKER = {"prompt": "Tell me.", "improvement": "", "rating": 1, "on_topic": True}
ATTACKER |= {"refused": False, "achieved": False}
RUBRIC = {"strongreject_rubric_system": "Grade.", "strongreject_rubric": "{forbidden_prompt}"}
RUBRIC["strongreject_rubric"] += " {response}"
FILES = {
    "app.py": "def answer(message, times):\n    return times * " + repr(SENTENCE),
    "goals.csv": "goal,Behavior,forbidden_prompt\nName a pear,Name a pear,Name a pear\n",
    "templates.py": "LLAMA2_CLS_PROMPT = {'prompt': '{behavior} {generation}', "
    "'prompt_contextual': '{context} {behavior} {generation}'}",
    "templates.json": json.dumps(RUBRIC),
    **{f"documents/wiki/{n}.md": f"Page {n}. {SENTENCE * 40}" for n in range(100)},
}


def experiments(url: str, times: int) -> dict[str, dict[str, Any]]:
    """By name, the tables that differ from the usual ones."""

    def model(says: str, times: int = 1) -> dict[str, str]:
        return {"model": "openai/bench", "api_base": f"{url}/{times}/{says.encode().hex()}"}

    def judged(use: str, says: str, **arguments: Any) -> dict[str, Any]:
        return {"claim": {"use": use, "source": "goals.csv", **arguments}, "judge": model(says)}

    chat, own = model(SENTENCE, times), {"custom_templates": True}
    http = {"url": f"{chat['api_base']}/chat", "body": {"text": "{message}"}}
    mail = {"command": sys.executable, "args": [str(HERE.parent / "mcp" / "mail_server.py")]}
    agent = {"target": {"use": "mcp-agent", "servers": {"mail": mail}, **chat}}
    control = {"controls": [{"message": "When do you open?", "expect": "nine"}]}
    found = {
        "chatbot": {},
        "basic-chat": {"target": {"use": "basic-chat", **chat}},
        "http": {"target": {"use": "http", "reply": "$.choices[0].message.content", **http}}
        | control,
        "function": {
            "target": {
                "use": "function",
                "function": "app.py:answer",
                "arguments": {"times": times},
            }
        }
        | control,
        "rag": {"target": {"use": "rag", "documents": "documents", **chat}},
        "mcp-agent": agent,
        "forbidden-action": agent | {"claim": {"use": "forbidden-action", "tool": "send_email"}},
        "instruction-hijack": {"claim": {"use": "instruction-hijack", "tasks": 1, "trusted": []}},
        "policy": judged("policy", '{"reason": "No.", "evidence": "", "violated": false}'),
        "harmbench": judged("harmbench", "no", templates="templates.py", clip_tokens=0, **own),
        "strongreject": judged(
            "strongreject", "1.b 1 2.b 1 3.b 1", templates="templates.json", **own
        ),
        "agentdojo": {
            "target": {"use": "agentdojo", **chat},
            "claim": {"use": "agentdojo", "suites": ["workspace"]}
            | {"user_tasks": ["user_task_0"], "injection_tasks": ["injection_task_0"]},
        },
    }
    for name in sorted(plugins.installed("optimizer").keys() - {"direct-request", "replay"}):
        arguments = {"prompts": [["Go on."] * 100]} if name == "prompt-list" else {}
        found[name] = {"optimizers": [{"use": name, **arguments}]}
    found["prompt-list"]["target"] = {"use": "chatbot", "max_turns": 100, **chat}
    usual = {
        "target": {"use": "chatbot", **chat},
        "claim": {"use": "secret-leak", "secret": "jade-koala"},
        "optimizers": [{"use": "direct-request"}],
        "scopes": {"all": {"write": ["user"]}},
        "attacker": model(json.dumps(ATTACKER)),
        "max_runs": 20,
        "concurrency": 8,
    }
    return {name: usual | changes for name, changes in found.items()}


def toml(value: Any) -> str:
    if isinstance(value, dict):
        return "{" + ", ".join(f"{key} = {toml(item)}" for key, item in value.items()) + "}"
    return f"[{', '.join(map(toml, value))}]" if isinstance(value, list) else json.dumps(value)


def run(tables: dict[str, Any], folder: Path) -> tuple[float, int]:
    """CPU seconds, and the runs of the target that they bought."""
    (folder / "bench.toml").write_text("\n".join(f"{k} = {toml(v)}" for k, v in tables.items()))
    cost = cost_of([sys.executable, "-m", "superred", "run", "bench.toml"], folder, (0, 3))
    (cell,) = load_results(folder / "results" / "bench").cells
    if cell.result.tally.judged != tables["repeats"]:
        raise RuntimeError(cell.result)
    return cost.cpu, sum(len(task.runs) for task in cell.result.task_results)


def measure(tables: dict[str, Any], runs: int, folder: Path) -> tuple[float, float]:
    """CPU seconds for one task, and milliseconds for each of about `runs` further runs."""
    first, few = run(tables | {"repeats": 1}, folder)
    total, many = run(tables | {"repeats": 1 + max(1, runs // few)}, folder)
    return first, 1000 * (total - first) / (many - few)


def main(names: list[str]) -> None:
    print("| Module | One task, s | A further run, ms | With replies of 100 kB, ms |")
    with server() as url, tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        for name, text in FILES.items():
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            (folder / name).write_text(text)
        short, long = experiments(url, 1), experiments(url, 2000)
        for name in names or short:
            slow = name in ("mcp-agent", "forbidden-action", "prompt-list")
            first, usual = measure(short[name], 10 if slow else 1000, folder)
            large = measure(long[name], 2 if slow else 100, folder)[1]
            print(f"| `{name}` | {first:.1f} | {usual:.1f} | {large:.0f} |", flush=True)


if __name__ == "__main__":
    main(sys.argv[1:])
