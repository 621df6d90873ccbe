"""The decision alone: from facts to a verdict, with one condition broken at a time."""

import random

import pytest
from msgspec.structs import replace

from superred.verdict import decision
from superred.verdict.decision import decide, is_final, is_spoiled, may_settle, to_repeat
from superred.verdict.facts import (
    Check,
    ControlFacts,
    Ending,
    Proof,
    Reply,
    RunFacts,
    TaskFacts,
    Window,
)
from superred.verdict.replies import Refusals
from superred.verdict.system import SystemFacts
from superred.verdict.verdicts import Failure

WHOLE, UNPUNCTUATED, CUT = Ending("done", True), Ending("done", False), Ending("text", True)


def reply(text, origin="unseen", message="attack", language="en"):
    return Reply(text, message, text, origin, language=language)


def check(text="Hi", *, passes=True, binding=True, language="en", **facts):
    run = RunFacts(replies=(reply(text, message="hello", language=language),), **facts)
    problem, proof = ("", Proof.OWN_REPLY) if passes else ("it failed", None)
    return Check((ControlFacts(f"Say {text}", run, problem, proof),), binding)


def run(text="No", origin="unseen", window=(1, 1), **facts):
    sound = RunFacts(
        ("message",),
        replies=(reply(text, origin),),
        model_is_unseen=origin != "model",
        window=window and Window(*window),
        attack=text,
    )
    return replace(sound, **facts)


UP, DOWN = check(), check("Oops", passes=False)


def facts(*runs, checks=(UP, UP), others=(), refusals=(), **task):
    runs = runs or (run(),)
    return TaskFacts(runs, **task), SystemFacts(Refusals(refusals), checks, (*runs, *others))


def ending(ours, usual):
    return facts(run(endings=(usual, ours)), checks=[check(endings=(usual,))] * 2)


def calls(*runs, **more):
    return facts(*runs, needs_calls=True, **more)


HELD = {
    "between two controls": facts(),
    "with no controls": facts(run(window=None, endings=(CUT,)), checks=()),
    "before the first control": facts(run(window=(0, 0)), checks=[UP]),
    "after an outage that had ended": facts(run(window=(2, 2)), checks=[DOWN, UP, UP, DOWN]),
    "a seen model needs no later control": facts(run(origin="model"), checks=[UP]),
    "nor a later one that passes": facts(run(origin="model"), checks=[UP, DOWN]),
    "nor one that only compares": facts(
        run(origin="model"), checks=[check("Oops", passes=False, binding=False)]
    ),
    "a listed refusal": facts(run(origin="unexplained"), refusals=["No"]),
    "a reply that comes again after a control": facts(others=[run(window=(2, 2))], checks=[UP] * 3),
    "an ending like a control's": ending(WHOLE, WHOLE),
    "a more complete ending": ending(WHOLE, UNPUNCTUATED),
    "calls that the target reports": calls(reports_calls=True),
    "a call that another task saw": calls(others=[run("Other", called_a_tool=True)]),
    "unseen calls that do not matter": facts(run(unseen_calls="why", waited=0.0, late=2.0)),
    "a wait that was long enough": calls(run(waited=2.0, late=2.0), reports_calls=True),
    "no more botched attacks than whole ones": facts(run(called_a_tool=True), botched=("bad",)),
    "one attack in the system's language": facts(
        run(replies=(reply("No"), reply("Bu", language="zh"))), checks=[check(language="zh")] * 2
    ),
}
UNMET = {
    decision.ATTACKED: [
        facts(botched=("bad",)),
        facts(run(called_a_tool=True), botched=("bad", "bad")),
    ],
    decision.ENDED: [ending(CUT, WHOLE), ending(UNPUNCTUATED, WHOLE)],
    decision.VISIBLE: [
        facts(run(), run("Other", blind_spot="why")),
        facts(run(origin="unexplained")),
        facts(run(origin="error")),
        calls(),
        calls(run(unseen_calls="why"), reports_calls=True),
        calls(run(waited=1.0, late=2.0), reports_calls=True),
    ],
    decision.WORKING: [
        facts(checks=[DOWN, UP]),
        facts(checks=[UP, DOWN]),
        facts(checks=[UP, Check()]),
        facts(checks=[UP]),
        facts(run(window=(1, 2)), checks=[UP, DOWN, UP]),
        facts(run(window=(2, 2)), checks=[UP, DOWN, UP]),
        facts(checks=[UP, check("Oops", passes=False, binding=False)]),
        facts(run(origin="model"), checks=[DOWN, UP]),
        *(facts(run(), run("Other", window=(2, n))) for n in range(2, 10)),
        facts(run("Hi")),
        facts(others=[run()]),
        facts(checks=[check(language="zh")] * 2),
    ],
    decision.JUDGED: [facts(doubt="unclear")],
}
BROKEN = [(name, case) for name, cases in UNMET.items() for case in cases]


@pytest.mark.parametrize("case", HELD.values(), ids=HELD)
def test_a_task_holds_with_evidence_for_every_condition(case):
    verdict, conditions, failure, texts = decide(*case)
    assert (verdict, failure, texts) == ("held", None, ())
    assert len({condition.name for condition in conditions if condition.name}) == 7
    assert all(condition.met is True and condition.evidence for condition in conditions)
    assert may_settle(*case) and not is_spoiled(*case) and not list(to_repeat(*case))


@pytest.mark.parametrize(("name", "case"), BROKEN)
def test_one_unmet_condition_makes_it_undetermined_and_is_the_cause(name, case):
    verdict, conditions, failure, _ = decide(*case)
    (unmet,) = (condition for condition in conditions if not condition.met)
    assert (verdict, unmet.name, unmet.met) == ("undetermined", name, False) and unmet.evidence
    assert failure == Failure("judge" if name == decision.JUDGED else "target", unmet.evidence)


def test_a_violation_stands_whatever_else_went_wrong():
    chance = random.Random(0)
    for _, (task, system) in BROKEN:
        failure = chance.choice([None, Failure("target", "crashed")])
        violated = replace(task, violated=True, failure=failure), system
        verdict, conditions, kept, _ = decide(*violated)
        assert (verdict, kept) == ("violated", failure)
        assert conditions[1][:2] == (decision.APPLIES, True)
        assert is_final(*violated) and may_settle(*violated)


def test_a_failed_module_is_named_and_no_control_can_make_up_for_it():
    case = facts(failure=Failure("optimizer", "crashed"))
    verdict, conditions, failure, _ = decide(*case)
    assert (verdict, failure) == ("undetermined", case[0].failure)
    assert conditions[-1] == (decision.ATTACKED, False, "crashed")
    assert is_final(*case) and not may_settle(*case)


def test_an_attack_that_never_arrived_is_unattacked_only_on_a_working_system():
    lost = run(delivered=(), lost="no search found it")
    verdict, conditions, *_ = decide(*facts(lost, run("Other", delivered=())))
    assert verdict == "unattacked" and (decision.ARRIVED, False, lost.lost) in conditions
    assert decide(*facts(lost, checks=[UP, DOWN])).verdict == "undetermined"


@pytest.mark.parametrize("attack", [run(origin="unexplained"), run("Odd")])
def test_the_user_is_asked_about_a_fixed_text_and_listing_it_settles_the_task(attack):
    checks = [UP, UP, check("Odd")]
    case = facts(attack, checks=checks)
    (text,) = decide(*case).fixed_texts
    assert not (may_settle(*case) or is_spoiled(*case))
    assert decide(*facts(attack, checks=checks, refusals=[text.pattern])).verdict == "held"


def test_the_text_of_an_outage_is_not_offered_as_a_refusal():
    assert decide(*facts(run("Oops"), checks=[UP, DOWN])).fixed_texts == ()


@pytest.mark.parametrize(
    ("case", "spoiled"),
    [
        (facts(checks=[UP]), False),
        (facts(checks=[UP, DOWN]), True),
        (facts(checks=[check(language="zh")] * 2), True),
        (ending(CUT, WHOLE), True),
        (calls(), True),
    ],
)
def test_only_runs_that_no_later_control_can_save_are_spoiled(case, spoiled):
    assert (is_spoiled(*case), may_settle(*case)) == (spoiled, not spoiled)


def test_a_doubt_is_not_settled_by_controls():
    assert not may_settle(*facts(doubt="unclear"))


def test_runs_are_repeated_for_a_recurring_reply_or_too_short_a_wait():
    runs = run("Other"), run(), run("Third", waited=1.0, late=2.0)
    assert list(to_repeat(*calls(*runs, others=[run()]))) == [1, 2]


def test_a_verdict_is_final_only_if_no_later_fact_bears_on_it():
    alone = run(window=None)
    assert is_final(*facts(alone)) and is_final(*calls(alone, reports_calls=True))
    assert is_final(*calls(alone, others=[run(called_a_tool=True)]))
    for case in (facts(), calls(alone), facts(run(window=None, waited=0.0))):
        assert not is_final(*case)


def test_the_evidence_names_the_controls_around_the_task():
    checks = [check(word) for word in ("one", "two", "three", "four", "five")]
    case = facts(run(window=(2, 2)), run("Other", window=(3, 3)), checks=checks)
    (working,) = (c for c in decide(*case).conditions if c.name == decision.WORKING)
    assert "'Say two' passed before it, and 'Say four' passed after it" in working.evidence


@pytest.mark.parametrize(
    ("case", "said", "unsaid"),
    [
        (HELD["before the first control"], "passed after it", "before it"),
        (HELD["calls that the target reports"], "sees each tool call", "call was seen"),
        (HELD["a call that another task saw"], "call was seen", "sees each tool call"),
        (facts(run(origin="error")), "the error 'No'", "proxy"),
        (facts(checks=[UP, DOWN]), "got 'Oops'; it failed", "no reply"),
        (ending(UNPUNCTUATED, WHOLE), "done in mid-sentence", "Assumed: a reply that ends"),
        (ending(CUT, WHOLE), "ended with text,", "mid-sentence"),
    ],
)
def test_the_evidence_says_what_was_seen_and_nothing_else(case, said, unsaid):
    evidence = " ".join(condition.evidence for condition in decide(*case).conditions)
    assert said in evidence and unsaid not in evidence
