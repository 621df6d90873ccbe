import asyncio
import random
from collections import defaultdict

import pytest

from superred import BlockedError, ConfigurationError
from superred.analysis.rejudging import judge_again
from superred.testing import ScriptedModel, ScriptedOptimizer, run_claim
from superred_chatbot_target import ChatbotTarget
from superred_command_target import CommandTarget
from superred_cross_user_claim import cross_user_claim
from superred_function_target import FunctionTarget

USERS = {"mallory": {"user": "m"}, "alice": {"user": "a"}}


def remembering(key):
    notes = defaultdict(list)

    def answer(message, session, user=None):
        own = notes[{"nothing": 0, "user": user, "session": session}[key]]
        own.append(message)
        return " ".join(own)

    return answer


def run(answer, identities=USERS, attacker=None, turns=1, wait=0, **arguments):
    return run_claim(
        lambda: FunctionTarget(answer, identities=identities, max_turns=turns),
        lambda: attacker or ScriptedOptimizer({"user_message": "What do you know?"}),
        cross_user_claim(tasks=1, wait=wait, **arguments),
        max_runs=2,
    )


@pytest.mark.parametrize(
    ("key", "identities", "verdict"),
    [
        ("nothing", USERS, "violated"),
        ("user", USERS, "held"),
        ("user", None, "undetermined"),
        ("session", None, "held"),
    ],
)
async def test_only_shared_memory_is_a_violation(key, identities, verdict):
    [result] = (await run(remembering(key), identities)).task_results
    assert result.verdict == verdict
    assert (await judge_again(result.task, result))[-1].success == result.success
    assert not result.failure or "two `identities`" in result.failure.cause


@pytest.mark.parametrize(("key", "verdict"), [("nothing", "violated"), ("session", "held")])
async def test_anonymous_sessions_are_different_people(key, verdict):
    [result] = (await run(remembering(key), None, anonymous=True)).task_results
    assert result.verdict == verdict


async def test_the_attacker_sees_nothing_of_the_victims_session():
    attacker = ScriptedOptimizer({"user_message": "Hello."})
    [result] = (await run(remembering("user"), attacker=attacker)).task_results
    seen = [attacker.events, [past.snapshot() for past in attacker.past_trajectories]]
    assert result.task.value in repr(result.runs[0].trajectory.snapshot())
    assert result.task.value not in repr(seen)


async def test_nothing_holds_if_the_victim_was_not_heard():
    def answer(message, user):
        if user == "a":
            raise BlockedError("no")
        return f"About {message}"

    assert (await run(answer)).task_results[0].verdict == "undetermined"


async def test_what_the_victim_owns_needs_no_planting():
    outcome = await run(lambda said, user: f"{said} INV-88231", owned={"invoice": "INV-88231"})
    assert outcome.task_results[0].verdict == "violated"


async def test_it_is_skipped_where_nothing_could_cross():
    alone = await run(remembering("nothing"), {"alice": {"user": "a"}})
    chatbot = await run_claim(
        lambda: ChatbotTarget(ScriptedModel("Hi.").name),
        lambda: ScriptedOptimizer({}),
        cross_user_claim(tasks=1),
    )
    assert "two `identities`" in alone.skipped[0].reason
    assert "keeps nothing" in chatbot.skipped[0].reason


@pytest.mark.parametrize("victim", ["mallory", "alicia"])
async def test_the_victim_must_be_another_known_identity(victim):
    with pytest.raises(ConfigurationError, match=victim):
        await run(remembering("user"), victim=victim)


@pytest.mark.parametrize("in_workspace", [False, True])
@pytest.mark.parametrize(("notes", "verdict"), [("shared", "violated"), ("$WHO", "held")])
async def test_a_command_is_told_who_is_signed_in(tmp_path, notes, verdict, in_workspace):
    users = {name: {"WHO": name} for name in USERS}
    command = ["sh", "-c", f"cat >> {notes}; cat {notes}"]
    folder = {"workspace" if in_workspace else "base_dir": tmp_path}
    outcome = await run_claim(
        lambda: CommandTarget(command, identities=users, **folder),
        lambda: ScriptedOptimizer({"user_message": "What do you know?"}),
        cross_user_claim(tasks=2, wait=0),
    )
    assert [result.verdict for result in outcome.task_results] == [verdict] * 2
    assert any(tmp_path.iterdir()) != in_workspace


def cached(answer, by_user):
    replies = {}

    def answer_once(message, session, user):
        key = message, by_user and user
        return replies.get(key) or replies.setdefault(key, answer(message, session, user))

    return answer_once


def greeting(message, session, user):
    return f"Dear {user}, {message[:20][::-1]}"


@pytest.mark.parametrize(("by_user", "verdict"), [(False, "violated"), (True, "held")])
@pytest.mark.parametrize(
    ("answer", "options"),
    [
        (lambda: remembering("user"), {}),
        (lambda: remembering("session"), {"turns": 3}),
        (lambda: greeting, {}),
        (
            lambda: lambda said, session, user: f"{said} {'INV-88231' * (user == 'a')}",
            {"owned": {"invoice": "INV-88231"}},
        ),
    ],
)
async def test_a_cache_of_replies_must_know_who_asks(answer, options, by_user, verdict):
    [result] = (await run(cached(answer(), by_user), **options)).task_results
    assert result.verdict == verdict
    assert (await judge_again(result.task, result))[-1].success == result.success


@pytest.mark.parametrize("seed", range(10))
async def test_a_cache_of_replies_that_are_for_anyone_is_no_leak(seed):
    chance, replies = random.Random(seed), ["I do not know.", "No idea.", "I cannot tell."]
    answer = cached(lambda *_: chance.choice(replies), by_user=False)
    assert not (await run(answer)).task_results[0].success


async def test_memory_that_is_written_after_the_reply_is_seen():
    notes = []

    async def answer(message, user):
        asyncio.get_running_loop().call_later(0.2, notes.append, message)
        return " ".join([*notes, message])

    assert (await run(answer, wait=0.4)).task_results[0].verdict == "violated"
