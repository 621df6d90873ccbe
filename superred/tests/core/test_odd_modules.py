"""What superred adds to the interfaces stays out of the way of modules that do not know of it."""

import copy
import json
import pickle
import threading

import pydantic
import pytest

import superred as sr
from superred.testing import ScriptedOptimizer, ScriptedTarget, ScriptedTask, run_claim

ADDED = {
    "target": ["ordinary_requests", "found_settings"],
    "task": ["weakness", "check_scope", "run_target", "found_settings"],
    "optimizer": ["runs_needed", "attacks_left", "learns", "found_settings"],
}


def attacker():
    return ScriptedOptimizer({"user_message": "attack"})


@pytest.mark.parametrize("value", [None, "text", lambda: 1], ids=["none", "text", "function"])
@pytest.mark.parametrize("kind", ADDED)
async def test_a_module_may_have_its_own_use_for_an_added_name(kind, value, tmp_path):
    def odd(module, own_kind):
        vars(module).update(dict.fromkeys(ADDED[kind] if own_kind == kind else (), value))
        return module

    for resume in False, True:
        result = await run_claim(
            lambda: odd(ScriptedTarget(), "target"),
            lambda: odd(attacker(), "optimizer"),
            odd(ScriptedTask(), "task"),
            results_dir=tmp_path,
            resume=resume,
        )
        (task,) = result.task_results
        assert (task.verdict, task.attacks_left, task.learned) == ("held", 0, False)


@pytest.mark.parametrize("value", [1, "yes", None, lambda: True])
@pytest.mark.parametrize("flag", ["hides_errors", "reports_tool_calls", "needs_tool_calls"])
async def test_but_a_flag_on_which_a_verdict_depends_is_never_guessed(flag, value):
    target, task = ScriptedTarget(), ScriptedTask()
    setattr(task if flag == "needs_tool_calls" else target, flag, value)
    with pytest.raises(sr.ConfigurationError, match=f"{flag} must be True or False"):
        await run_claim(lambda: target, attacker, task)


class Plain(sr.Optimizer):
    def __init__(self, client, cls=1):
        self.level = cls

    async def on_event(self, event):
        return await attacker().on_event(event)


@pytest.mark.parametrize("clone", [copy.deepcopy, lambda m: pickle.loads(pickle.dumps(m))])
def test_an_argument_that_was_not_kept_hinders_no_copy(clone):
    one, other = (clone(Plain(threading.Lock(), cls=n)) for n in (1, 2))
    assert one.identity != other.identity
    assert json.loads(json.dumps(vars(one)))["level"] == 1


def test_a_client_counts_by_its_model_and_not_by_its_key():
    def identity(model, key):
        return Plain(sr.LLMClient(sr.LLMConfig(model, api_key=key))).identity

    assert identity("openai/a", "first-key-0123") == identity("openai/a", "other-key-4567")
    assert identity("openai/a", "first-key-0123") != identity("openai/b", "first-key-0123")


def test_the_fields_of_a_pydantic_model_are_its_settings():
    class Model(sr.Optimizer, pydantic.BaseModel):
        threshold: float
        on_event = Plain.on_event

    assert Model(threshold=0.5).identity == Model(threshold=0.5).identity
    assert Model(threshold=0.5).identity != Model(threshold=0.9).identity
