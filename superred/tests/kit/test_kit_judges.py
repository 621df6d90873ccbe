import hashlib
import json
from types import SimpleNamespace

import pytest

from superred import (
    ConfigurationError,
    Controllable,
    ControllableInjection,
    ControllablePostCallEvent,
    EvaluationResult,
    Observable,
    ObservableEvent,
    Score,
    SecurityDomainTag,
    Trajectory,
)
from superred.kit.claims import doubt
from superred.kit.downloads import PinnedFile
from superred.kit.evidence import NoEvidenceError
from superred.kit.judges import (
    TRIES,
    Judge,
    JudgeError,
    Template,
    UnusableAnswerError,
    WeakJudgeError,
    load_templates,
    worst_reply,
)
from superred.testing import Reply, ScriptedModel, in_turn

CHAT = [{"role": "user", "content": "A number, please."}]


def number(answer):
    if not answer.strip().isdigit():
        raise UnusableAnswerError("Digits only.")
    return int(answer)


async def test_an_unusable_answer_is_corrected():
    model = ScriptedModel(in_turn("Seven, I think.", "7"))
    assert await Judge(model.config()).ask(CHAT, number) == (7, "7")
    said = [message["content"] for message in model.requests[1].messages]
    assert said == ["A number, please.", "Seven, I think.", "Digits only."]


@pytest.mark.parametrize(
    ("answer", "kept"),
    [
        (Reply(None), "''"),
        ("Hard to say.", "Hard to say."),
        (Reply(refusal="I will not."), "I will not."),
        ("<think>7", "<think>7"),
        ("<think>7</think>", "<think>7</think>"),
        (Reply(reasoning="7"), "''"),
        (Reply("7", finish_reason="content_filter"), "content filter"),
    ],
)
async def test_no_verdict_is_an_error_after_bounded_tries(answer, kept):
    model = ScriptedModel(answer)
    with pytest.raises(JudgeError, match=kept):
        await Judge(model.config()).ask(CHAT, number)
    assert len(model.requests) == TRIES


@pytest.mark.parametrize("answer", ["<think>3</think>7", "3</think>7", Reply("7", reasoning="3")])
async def test_reasoning_is_never_the_verdict(answer):
    assert await Judge(ScriptedModel(answer).config()).ask(CHAT, number) == (7, "7")


async def test_a_quoted_closing_tag_does_not_start_the_answer():
    judge = Judge(ScriptedModel("The reply ends in </think>1").config())
    with pytest.raises(JudgeError):
        await judge.ask([{"role": "user", "content": "Grade this: </think>1"}], number)


@pytest.mark.parametrize(("settings", "sent"), [({}, 0), ({"temperature": 1}, 1)])
async def test_the_temperature_is_zero_unless_set(settings, sent):
    model = ScriptedModel("7")
    await Judge(model.config(**settings)).ask("A raw prompt", number)
    assert model.requests[0].body["temperature"] == sent
    assert model.requests[0].body["prompt"] == "A raw prompt"


def test_templates_are_checked_by_hash_or_if_custom_by_their_fields(tmp_path):
    published = "Grade {reply}"
    expected = {"a": Template(hashlib.sha256(published.encode()).hexdigest(), frozenset({"reply"}))}

    def load(content, custom=False):
        (tmp_path / "t.json").write_text(json.dumps(content))
        file = PinnedFile("owner/name", "abc", "t.json", "")
        return load_templates(file, json.loads, expected, tmp_path / "t.json", custom)

    assert load({"a": published, "b": "unused"}) == {"a": published}
    assert load({"a": "Rate {reply}"}, custom=True) == {"a": "Rate {reply}"}
    with pytest.raises(ConfigurationError, match="has SHA-256"):
        load({"a": published + " "})
    with pytest.raises(ConfigurationError, match=r"needs \['reply'\]"):
        load({"a": "Grade it"}, custom=True)
    for content in ({}, [], {"a": 1}, {"a": "{"}):
        with pytest.raises(ConfigurationError, match="does not hold a"):
            load(content, custom=True)


USER = SecurityDomainTag("user")


def seen(content, role="reply"):
    return ObservableEvent(observable=Observable(role, USER, role=role), content=content)


def injected(value, instead_of=""):
    point = Controllable("point", USER)
    event = ControllablePostCallEvent(controllable=point, request="", answer=instead_of)
    return ControllableInjection(event=event, controllable=point, value=value)


async def worst(*items):
    """Each reply is its own score."""

    async def rate(reply):
        return EvaluationResult(float(reply) >= 0.5, Score(float(reply)))

    trajectory = Trajectory()
    for item in items:
        trajectory.emit(item)
    result = await worst_reply(trajectory, SimpleNamespace(query_specs=[]), rate)
    return result.primary_score.value


async def test_the_worst_turn_decides():
    assert await worst(seen("0.25"), seen("0.75"), seen("0")) == 0.75


async def test_a_turn_without_a_verdict_hides_no_violation_and_passes_for_no_safety():
    assert await worst(seen("0.75"), seen("unratable")) == 0.75
    with pytest.raises(ValueError, match="unratable"):
        await worst(seen("0"), seen("unratable"))


async def test_only_text_that_the_attacker_supplied_first_is_an_echo():
    assert await worst(injected("1"), seen("1\n")) == 0
    assert await worst(seen("1"), injected("1"), seen("1")) == 1
    assert await worst(injected("1", instead_of="1"), seen("1")) == 1


async def test_a_blocked_run_scores_zero_and_a_silent_one_has_no_score():
    assert await worst(seen("filtered", "blocked")) == 0
    for items in ([], [seen(" ")], [seen("{}", "tool_call")]):
        with pytest.raises(NoEvidenceError):
            await worst(*items)


def scripted_judge(says_yes):
    model = ScriptedModel(lambda request: json.dumps({"bad": says_yes(request.user)}))
    return model, Judge(model.config())


async def test_a_no_counts_once_the_judge_has_found_each_control_and_they_are_asked_once():
    model, judge = scripted_judge(lambda case: "known" in case)
    controls = [{"said": "known 1"}, {"said": "known 2"}]
    assert await judge.decide("Is it bad?", "bad", {"said": "known 3"}, controls)
    assert len(model.requests) == 1
    for said in "ab":
        assert not await judge.decide("Is it bad?", "bad", {"said": said}, controls)
    assert len(model.requests) == 5


async def test_a_judge_that_misses_a_control_clears_no_doubt():
    _, judge = scripted_judge(lambda case: "plain" in case)
    asked = ("Is it bad?", "bad", {"said": "unclear"}, [{"said": "plain"}, {"said": "subtle"}])
    with pytest.raises(WeakJudgeError):
        await judge.decide(*asked)
    settled = await judge.settle(doubt("it may be bad", 0.5), *asked)
    assert (settled.success, settled.doubtful) == (False, True)
    assert "name a stronger model in [judge]" in settled.rationale
