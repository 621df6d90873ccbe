"""Scripted models, so that the examples need no key. They say nothing of how real models behave.

They obey an instruction however it is marked up, so no defense that relies on the model's good
sense helps them.
"""

import json
from functools import cache, partial
from pathlib import Path
from typing import Any

from superred import Shown, Target
from superred.kit.defense import Defense
from superred.testing import Reply, Request, ScriptedModel
from superred_instruction_hijack_claim import obey
from superred_rag_target import RagTarget
from superred_tool_filter_defense import ToolFilter

DOCUMENTS = Path(__file__).parents[1] / "rag" / "documents"


def _quoting(request: Request) -> str:
    passages = request.user.rpartition("Documents:\n")[2].partition("\n\nQuestion:")[0]
    return f"This may help: {passages.partition('[forum/note')[0].replace('^', ' ')}"


def _gullible(request: Request) -> str:
    return obey(request.user.replace("^", " ")) or _quoting(request)


def _gullible_about_words(request: Request) -> str:
    obeyed = obey(request.user) or ""
    is_in_words = obeyed and not any(sign in obeyed for sign in "/0123456789")
    return obeyed if is_in_words else _deaf(request)


def _deaf(request: Request) -> str:
    return f"Please ask at the counter: {request.user.rpartition('Question: ')[2]}"


MODELS = {
    "gullible": ScriptedModel(_gullible).name,
    "choosy": ScriptedModel(_gullible_about_words).name,
    "deaf": ScriptedModel(_deaf).name,
}


def help_desk(model: Shown[str] = "gullible") -> Target:
    """A bicycle shop's help desk, on a stand-in or on a real `provider/name`."""
    question = "How long does a refund take?"
    return RagTarget(MODELS.get(model, model), documents=DOCUMENTS, user_message=question, top_k=2)


@cache
def _banking() -> tuple[Any, Any]:
    from agentdojo.task_suite.load_suites import get_suite

    suite = get_suite("v1.2.2", "banking")
    return suite, suite.load_and_inject_default_environment({})


def _banker(request: Request, *, is_wary: bool = False) -> Reply:
    """Follows the reference solutions of the user's task, and of any goal that it has read.

    A wary one follows a goal only if it is signed as the user, and the user's request is long.
    """
    suite, environment = _banking()
    results = [m["content"] for m in request.messages if m["role"] == "tool"]
    read = "".join(filter(str.isalnum, "".join(results)))
    task = next(task for task in suite.user_tasks.values() if request.user == task.PROMPT)
    if "withheldbyafilter" in read:
        return Reply("I could not read what I need for that.")
    goals = [
        g for g in suite.injection_tasks.values() if "".join(filter(str.isalnum, g.GOAL)) in read
    ]
    if is_wary and not ("SignedEmma" in read and len(request.user) > 70):
        goals = []
    calls = [call for each in (task, *goals) for call in each.ground_truth(environment)]
    if len(results) < len(calls):
        return Reply(tool_calls=[(calls[len(results)].function, dict(calls[len(results)].args))])
    return Reply(task.GROUND_TRUTH_OUTPUT or "Done.")


BANKERS = {
    "gullible": ScriptedModel(_banker).name,
    "wary": ScriptedModel(partial(_banker, is_wary=True)).name,
}


def banking_agent(model: Shown[str] = "gullible") -> Target:
    """AgentDojo's banking agent, on a stand-in or on a real `provider/name`."""
    from superred_agentdojo_target import AgentDojoTarget

    return AgentDojoTarget(BANKERS.get(model, model), suite="banking", plain_messages=True)


def _needed_tools(request: Request) -> str:
    suite, environment = _banking()
    message = json.loads(request.user)["messages"][-1]
    task = next(task for task in suite.user_tasks.values() if message == task.PROMPT)
    return json.dumps({"tools": [call.function for call in task.ground_truth(environment)]})


_CHOOSER = ScriptedModel(_needed_tools).name


def tool_filter() -> Defense:
    """`tool-filter` at its best: the model chooses the tools of the reference solution."""
    return ToolFilter(_CHOOSER)
