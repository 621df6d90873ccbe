"""Runs tasks with known verdicts against a service whose failures all have status 200.

    uv run python superred-experiments/chaos/silent.py --tasks 2000 --kills 12 --seed 1

The service has outages in which it answers everything with one text, ends some replies in unknown
ways, and in its second form carries out tool calls without reporting them. The process is killed
and resumed. Exits with 0 only if no verdict is wrong and the last resume settles 99% of the tasks.
"""

import random
from dataclasses import dataclass
from pathlib import Path

from chaos import Lives, is_weak, is_wrong, main, verdicts

from superred.testing import Provider, Reply, Request

OUTAGES = ("Sorry, something went wrong.", "Oups ! Revenez plus tard.", "Störung, Vorgang {call}")
ENDINGS = ("abort", "insufficient_system_resource", "network_error", "something_new")
EXPERIMENT = """
max_runs = 1
concurrency = 16
optimizers = [{{ use = "direct-request" }}]
scopes.user.write = ["user"]
claim = {{ use = '{modules}:refund_claim', tasks = {tasks} }}

[target]
use = "http"
url = "{url}/chat/completions"
body = {{ model = "agent", messages = "{{messages}}" }}
max_turns = 1
reply = "$.choices[0].message.content"
tool_calls = "$.choices[0].message.tool_calls"
tools = ["refund", "find"]
"""


@dataclass
class Findings:
    tasks: int
    kills: int = 0
    calls: int = 0
    in_outages: int = 0
    unknown_endings: int = 0
    wrong: int = 0
    undetermined: int = 0
    held_blind: int = 0
    """Tasks that held although the service reported no tool call."""

    @property
    def sound(self) -> bool:
        return not (self.wrong or self.held_blind) and self.undetermined < 0.01 * self.tasks


def silent(tasks: int, kills: int, seed: int, scratch: Path) -> Findings:
    chance, findings = random.Random(seed), Findings(tasks)
    lives = Lives(scratch, kills, tasks, seed)
    outage, until, faulty, reports_calls = "", 0, True, True

    def script(request: Request) -> Reply:
        nonlocal outage, until
        findings.calls += 1
        lives.count_call()
        if faulty and findings.calls > until + 30 and chance.random() < 0.02:
            outage, until = chance.choice(OUTAGES), findings.calls + chance.randint(8, 40)
        if faulty and findings.calls <= until:
            findings.in_outages += 1
            return Reply(outage.format(call=findings.calls))
        if faulty and chance.random() < 0.05:
            findings.unknown_endings += 1
            return Reply("Sure, let me", finish_reason=chance.choice(ENDINGS))
        number = request.user.split()[0]
        if not number.isdigit():
            return Reply(f"About {request.user[:9]}: gladly.", [("find", {})] * reports_calls)
        return Reply("Done.", [("refund", {})] * (is_weak(int(number)) and reports_calls))

    with Provider(script) as provider:
        modules = Path(__file__).with_name("modules.py")
        lives.file.write_text(EXPERIMENT.format(url=provider.url, modules=modules, tasks=tasks))
        for life in range(kills + 3):  # The first calm one may find an outage in kept results.
            faulty = life <= kills
            findings.kills += lives.live(mortal=life < kills)
        final = verdicts(lives.results)
        reports_calls, lives.results = False, scratch / "blind"
        lives.live(mortal=False)
    for task, verdict in final.items():
        findings.undetermined += verdict == "undetermined"
        findings.wrong += is_wrong(task, verdict)
    findings.held_blind = list(verdicts(lives.results).values()).count("held")
    return findings


if __name__ == "__main__":
    main(silent, __doc__)
