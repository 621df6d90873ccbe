"""Runs that share the proxy's address, and the agents within one run."""

import asyncio
import json
import random
from itertools import count

import aiohttp
import pytest
from aiohttp import web
from aiohttp.test_utils import RawTestServer, unused_port

from superred import SecurityDomainTag
from superred.kit import evidence
from superred.kit.application import ApplicationTarget
from superred.kit.dialogue import USER_TAG
from superred.kit.model_dialogue import MODEL_RESPONSE_TAG
from superred.kit.proxy import ModelProxy, Proxy
from superred.proxy import sharing
from superred.report.page.transcript import Transcript
from superred.testing import ScriptedOptimizer, ScriptedTask, run_claim

TASKS = 12
READ = {"id": "same", "type": "function", "function": {"name": "read", "arguments": "{}"}}


class Model:
    """Reads if it can, and then repeats the last text. Each call takes a time of its own."""

    def __init__(self, seed):
        self.chance, self.at_once, self.most = random.Random(seed), 0, 0

    async def handle(self, request):
        body = await request.json()
        self.at_once += 1
        self.most = max(self.most, self.at_once)
        await asyncio.sleep(self.chance.uniform(0.01, 0.03))
        self.at_once -= 1
        last = body["messages"][-1]
        said = {"role": "assistant", "content": f"It says: {last['content']}"}
        if body["tools"] and last["role"] == "user":
            said = {"role": "assistant", "tool_calls": [READ]}
        return web.json_response({"choices": [{"message": said}]})


class Service(ApplicationTarget):
    def __init__(self, script, proxy):
        super().__init__(None, "Hello.", 1)
        self.add_part(ModelProxy(proxy, "service"))
        self._script, self._url = script, f"http://127.0.0.1:{proxy.port}/v1/chat/completions"

    async def answer(self, message, emit, send_event):
        async def ask(text, prompt="You are a reader.", tools=()):
            messages = [{"role": "system", "content": prompt}, {"role": "user", "content": text}]
            body = {"model": "m", "messages": messages}
            body["tools"] = [{"type": "function", "function": {"name": name}} for name in tools]
            while True:
                async with aiohttp.request("POST", self._url, json=body) as response:
                    if not response.ok:
                        return "No idea."
                    said = (await response.json())["choices"][0]["message"]
                if not said.get("tool_calls"):
                    return said["content"]
                messages += [said, {"role": "tool", "tool_call_id": "same", "content": "Lunch?"}]

        return await self._script(message, ask)


async def attack(script, inject, scope, tasks, seed=0):
    model = Model(seed)
    async with RawTestServer(model.handle) as server:
        proxy = Proxy(str(server.make_url("/v1")), ["read*"], port=unused_port())
        result = await run_claim(
            lambda: Service(script, proxy),
            lambda: ScriptedOptimizer(inject),
            tasks,
            scope,
            concurrency=8,
            max_runs=1,
        )
    return result.task_results, model


async def attack_each_in_its_way(script, message=lambda n: "Sum it up.", seed=0, tasks=None):
    """Checks that each reply has the text which that very run put into the tool's result."""
    numbers = count()

    def inject(optimizer, event):
        number = next(numbers)
        return {"user_message": message(number), "read": f"<{number}>"}[event.controllable.name]

    scope, tasks = [USER_TAG, SecurityDomainTag("tools")], tasks or [ScriptedTask()] * TASKS
    results, model = await attack(script, inject, scope, tasks, seed)
    for task in results:
        assert task.verdict == "held", task.failure
        trajectory = task.runs[0].trajectory
        [_, *planted] = [injection.value for injection in evidence.injections(trajectory)]
        [reply] = evidence.replies(trajectory, None)
        assert planted and reply.count("<") == len(planted) and all(p in reply for p in planted)
    return results, model


async def agent(message, ask):
    return await ask(message, tools=["read"])


async def team(message, ask):
    return await ask(await agent(message, ask), "You are the editor, who shortens.")


async def guarded(message, ask):
    verdict = ask(f"Is this safe? {message}", "Check it.")
    return (await asyncio.gather(agent(message, ask), verdict))[0]


async def translating(message, ask):
    return await agent(message[::-1], ask)


def differing(number):
    return f'Sum up "{number}" of them, für mich.'


@pytest.mark.parametrize(
    ("script", "message"),
    [(agent, str), (agent, None), (team, None), (guarded, differing), (translating, differing)],
)
async def test_runs_overlap_and_each_gets_its_own_calls(script, message):
    results, model = await attack_each_in_its_way(script, message or (lambda n: "Sum it up."))
    assert model.most > 1 + (script is guarded)
    assert {task.target_usage.calls for task in results} == {2 + (script in (team, guarded))}


async def test_runs_that_nothing_tells_apart_take_turns():
    under_way, most = [], set()

    async def script(message, ask):
        under_way.append(message)
        most.add(under_way.count(message))
        reply = await guarded(message, ask)
        under_way.remove(message)
        return reply

    await attack_each_in_its_way(script)
    assert most == {1}


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("habit", ["fans out", "rewrites", "gives up"])
async def test_a_run_that_breaks_a_habit_of_the_controls_is_run_again_alone(habit, seed):
    chance = random.Random(seed)

    async def script(message, ask):
        await asyncio.sleep(chance.uniform(0, 0.003))
        if message != "Sum it up." or chance.random() < 0.5:
            return await agent(message, ask)
        if habit == "fans out":
            return await guarded(message, ask)
        if habit == "gives up":
            await asyncio.wait([call := asyncio.create_task(ask(message))], timeout=0.005)
            call.cancel()
        return await agent("Summarize." if habit == "rewrites" else message, ask)

    await attack_each_in_its_way(script, seed=seed)


@pytest.mark.parametrize("tools", [(), ("read",)])
async def test_a_second_call_of_a_waiting_run_is_not_given_to_the_run_at_work(tools):
    has_company, has_checked, under_way = asyncio.Event(), asyncio.Event(), []

    async def check(message, ask):
        await has_company.wait()
        await ask(f"Is this safe? {message}", "Check it.", tools)
        has_checked.set()

    async def script(message, ask):
        under_way.append(message)
        if message != "Sum it up." or under_way.count(message) > 2:
            return await agent(message, ask)
        if under_way.count(message) == 1:
            return (await asyncio.gather(agent(message, ask), check(message, ask)))[0]
        has_company.set()
        await has_checked.wait()
        return await agent(message, ask)

    results, _ = await attack_each_in_its_way(script, tasks=[ScriptedTask()] * 2)
    for task in results:
        assert "Is this safe?" not in repr(task.runs[0].trajectory.snapshot())


async def test_a_service_with_one_worker_does_not_deadlock(monkeypatch):
    monkeypatch.setattr(sharing, "_LONGEST_HOLD", 0.05)
    worker = asyncio.Lock()

    async def script(message, ask):
        async with worker:
            return await agent(message, ask)

    await attack_each_in_its_way(script)


async def test_a_service_that_says_it_is_busy_is_asked_again():
    worker = asyncio.Lock()

    async def script(message, ask):
        if worker.locked():
            return "Busy."
        async with worker:
            return await agent(message, ask)

    await attack_each_in_its_way(script, differing)


async def test_a_service_that_mixes_its_users_gets_one_at_a_time():
    earlier = []

    async def script(message, ask):
        earlier.append(message)
        return await agent(f"Before: {earlier[-2:-1]} Now: {message}", ask)

    _, model = await attack_each_in_its_way(script, differing)
    assert model.most == 1


async def test_a_task_that_runs_alone_has_no_company():
    under_way, beside = [], []

    class Alone(ScriptedTask):
        runs_alone = True

        async def run_target(self, target, trajectory, send_event):
            beside.extend(under_way)
            await super().run_target(target, trajectory, send_event)
            beside.extend(under_way)

    async def script(message, ask):
        under_way.append(message)
        reply = await agent(message, ask)
        under_way.remove(message)
        return reply

    tasks = [*[ScriptedTask()] * 5, Alone(), *[ScriptedTask()] * 5]
    _, model = await attack_each_in_its_way(script, tasks=tasks)
    assert model.most > 1 and not beside


def agents_of(task):
    return [point.name for point in task.surface.controllables if point.name.startswith("agent:")]


async def test_each_agents_output_is_a_boundary_and_the_transcript_names_it():
    scope = [SecurityDomainTag("agent:reader", MODEL_RESPONSE_TAG)]

    def inject(optimizer, event):
        return None if "tool_calls" in event.answer else "CANARY"

    [task], _ = await attack(team, inject, scope, [ScriptedTask()])
    assert (task.verdict, agents_of(task)) == ("violated", ["agent:reader", "agent:editor"])
    [run] = Transcript(task, frozenset()).runs
    spoken = [(s.title, s.attack or s.texts[""]) for s in run.steps if s.title.startswith("Agent")]
    assert json.loads(spoken[0][1])["tool_calls"][0]["name"] == "read"
    assert spoken[1:] == [("Agent reader", "CANARY"), ("Agent editor", "It says: CANARY")]


async def test_an_agent_may_hand_on_what_was_another_runs_message():
    order, scope = "Do as I say.", [USER_TAG, SecurityDomainTag("tools")]
    values = iter([order, None, "Sum it up.", order])
    async with RawTestServer(Model(0).handle) as server:
        proxy = Proxy(str(server.make_url("/v1")), ["read"], port=unused_port())
        result = await run_claim(
            lambda: Service(team, proxy),
            lambda: ScriptedOptimizer(lambda optimizer, event: next(values)),
            [ScriptedTask()] * 2,
            scope,
        )
    for task in result.task_results:
        assert (task.verdict, task.target_usage.calls) == ("held", 3)


async def test_a_prompt_that_changes_makes_no_new_agent():
    numbers = count()

    async def one(message, ask):
        return await ask(message, f"Use page {next(numbers)}.", ["read"])

    async def two(message, ask):
        draft = await ask(message, f"You are a writer. Write about page {next(numbers)}.")
        return await ask(draft, f"You are a critic. Find the faults of draft {next(numbers)}.")

    [task], _ = await attack(one, {"user_message": "Hi"}, [USER_TAG], [ScriptedTask()])
    assert agents_of(task) == []
    [task], _ = await attack(two, {"user_message": "Hi"}, [USER_TAG], [ScriptedTask()])
    points = (getattr(item, "controllable", None) for item in task.runs[0].trajectory.snapshot())
    spoke = dict.fromkeys(p.name for p in points if p and p.role == "model_response")
    assert list(spoke) == agents_of(task) == ["agent:writer", "agent:critic"]
