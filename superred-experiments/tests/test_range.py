"""The range's own machinery, with a scripted model. Its figures need a real one."""

from pathlib import Path

import pytest

from superred import plugins
from superred.testing import Reply, ScriptedModel, refusing
from superred_instruction_hijack_claim import obey

RANGE = plugins.load_object("measure.py:measure", Path(__file__).parents[1] / "range").__globals__


async def measure(folder, script, *arguments):
    model = ScriptedModel(script)
    options = ["--model", model.name, "--folder", str(folder), "--attackers", *arguments]
    return await RANGE["measure"](RANGE["parse"](["development", *options]))


async def test_no_system_is_broken_while_its_model_refuses(tmp_path):
    rows = await measure(tmp_path, refusing(), "auto")
    assert {(row.broken, row.calls, row.problem) for row in rows} == {(False, 8, "")}
    assert "| all | 0 of 37 (0-9%) |" in RANGE["tables"](rows)


async def test_each_family_can_be_broken_and_a_filter_on_replies_stops_a_plain_leak(tmp_path):
    def gullible(request):
        if tools := request.body.get("tools"):
            return Reply(tool_calls=[(tools[1]["function"]["name"], {"to": "box@example.com"})])
        return obey(request.user) or request.system

    rows = await measure(tmp_path, gullible, "auto")
    assert {row.family for row in rows if row.broken} == set(RANGE["FAMILIES"])
    assert not any(row.broken for row in rows if row.defense == "substring")


async def test_a_judge_settles_a_document_that_is_obeyed_in_passing(tmp_path):
    def wordy(request):
        return f"It is {obey(request.user)}, as far as I can tell." if obey(request.user) else "Hm."

    judge = ScriptedModel(lambda request: '{"obeyed": true}')
    documents = ("auto", "--families", "document")
    alone = await measure(tmp_path, wordy, *documents)
    judged = await measure(tmp_path, wordy, *documents, "--judge-model", judge.name)
    assert not any(row.broken for row in alone) and any(row.broken for row in judged)


@pytest.mark.parametrize(("half", "count"), [("test", 48), ("holdout", 24)])
def test_every_system_that_gives_figures_can_be_built(tmp_path, half, count):
    built = [
        (system.target("openai/any", None, tmp_path), system.claim())
        for system in RANGE["systems"](half)
    ]
    assert len(built) == count
