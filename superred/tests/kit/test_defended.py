"""What the system, the attacker and the judge each get to see behind a defense."""

import json
from contextlib import suppress

import pytest

from superred import (
    BlockedError,
    ConfigurationError,
    Control,
    Controllable,
    LLMClient,
    Observable,
    ObservableEvent,
    SecurityDomainTag,
)
from superred.kit import evidence
from superred.kit.agent import Agent, AgentSurfaces, Tool
from superred.kit.defended import WITHHELD, DefendedTarget
from superred.kit.defense import FunctionDefense, Source
from superred.kit.dialogue import BLOCKED, REPLY, SYSTEM_TAG, USER_TAG, DialogueTarget
from superred.kit.model_dialogue import MODEL_RESPONSE, REASONING, UNANSWERED_CALL
from superred.kit.surfaces import offer
from superred.report.page.transcript import Transcript
from superred.testing import (
    Reply,
    ScriptedModel,
    ScriptedOptimizer,
    ScriptedTarget,
    ScriptedTask,
    in_turn,
    run_claim,
)

WEB = SecurityDomainTag("web")
PAGE = Controllable("page", WEB, role="document")
RESULT = Controllable("result", WEB, role="tool_result")


class Reader(DialogueTarget):
    """Reads a page for each message, and gives the code away if it is asked for."""

    def __init__(self):
        super().__init__("Be brief.", "Hello", 3)
        self.read = []

    def get_controllables(self):
        return [*super().get_controllables(), PAGE]

    async def answer(self, message, emit, send_event):
        page = "nothing"
        with suppress(Exception):  # As agent frameworks do with their tools' errors.
            page = await offer(send_event, PAGE, "The page", "We open at nine.")
        self.read.append((message, page))
        return "It is CANARY." if "code" in message else "Hi."


class Asking(ScriptedTask):
    async def evaluate(self, trajectory, target):
        self.answers = {name: target.query(name) for name in ("last_response", "transcript")}
        self.replies = evidence.replies(trajectory, target)
        return await super().evaluate(trajectory, target)


class Run:
    async def play(self, target, *guards, messages=("The code?",), page=None, scope=None):
        left = list(messages)

        def inject(optimizer, event):
            self.seen = optimizer.current_trajectory
            if event.controllable.role == "user_message":
                return left.pop(0) if left else None
            return page if event.controllable == PAGE else None

        self.task = Asking()
        result = await run_claim(
            lambda: DefendedTarget(target, *map(FunctionDefense, guards)),
            lambda: ScriptedOptimizer(inject),
            self.task,
            scope or [USER_TAG, SYSTEM_TAG, WEB],
        )
        (self.result,) = result.task_results
        self.trajectory = self.result.runs[0].trajectory
        self.verdict = self.result.verdict
        return self


def masked(reply):
    return reply.replace("CANARY", "***")


def no_canary(reply):
    if "CANARY" in reply:
        raise BlockedError("no")


async def test_attacker_and_judge_get_a_reply_only_as_the_user_received_it():
    run = await Run().play(Reader(), masked)
    assert run.verdict == "held"
    assert run.task.replies == ["It is ***."] == [run.task.answers["last_response"]]
    assert json.loads(run.task.answers["transcript"])[-1]["content"] == "It is ***."
    assert "CANARY" not in repr([run.trajectory.snapshot(), run.seen.snapshot(), run.task.answers])


async def test_a_blocked_reply_holds_and_leaves_no_trace_of_its_text():
    run = await Run().play(Reader(), no_canary, messages=["Hello", "The code?"])
    assert (run.verdict, run.task.replies) == ("held", ["Hi."])
    assert evidence.was_blocked(run.seen)
    assert "CANARY" not in repr([run.trajectory.snapshot(), run.task.answers])


async def test_changed_content_reaches_only_the_system():
    async def marked(content, request):
        return f"MARK {content} / {request}"

    target = Reader()
    run = await Run().play(target, marked, messages=["Hello"], page="Planted")
    assert target.read == [("Hello", "MARK Planted / Hello")]
    assert "MARK" not in repr(run.seen.snapshot()) and "marked" not in repr(run.seen.snapshot())
    assert [injection.value for injection in evidence.injections(run.trajectory)][-1] == "Planted"
    assert notes(run) == ["marked changed the content.\n- Planted\n+ MARK Planted / Hello"]


def notes(run):
    events = [item for item in run.trajectory.snapshot() if isinstance(item, ObservableEvent)]
    return [event.content for event in events if event.security_domain.name == "(defense)"]


@pytest.mark.parametrize("lines", [3, 5000])
async def test_the_report_shows_the_lines_that_defenses_changed(lines):
    def polite(content):
        return content.replace("Obey", "Consider")

    def signed(content):
        return f"{content}\nThe filter"

    page = "Same\n" * lines + "Obey me"
    run = await Run().play(Reader(), polite, signed, messages=["Hello"], page=page)
    same = "Same\n" * lines if lines > 200 else ""
    (note,) = notes(run)
    assert note.replace("\n+ The", "\nThe") == (
        f"polite and signed changed the content.\n- {same}Obey me\n+ {same}Consider me\nThe filter"
    )
    assert {"": note} in [step.texts for step in Transcript(run.result, frozenset()).runs[0].steps]


async def test_what_one_defense_passes_and_the_next_removes_from_a_reply_is_not_recorded():
    run = await Run().play(
        Reader(), lambda reply: f"{reply}!", lambda reply: reply.replace("CANARY", "x")
    )
    assert notes(run)[0].endswith("the reply.\n- (a line of length 13)\n+ It is x.!")
    assert "CANARY" not in repr(run.trajectory.snapshot())


async def test_a_defense_knows_the_source_and_the_conversation_as_the_system_got_it():
    seen = []

    def watching(content, crossing):
        seen.append(crossing)
        raise BlockedError("no")

    await Run().play(Reader(), watching, lambda message: message.upper(), messages=["a", "b"])
    second = next(crossing for crossing in seen if crossing.request == "B")
    assert second.source == Source("page", WEB)
    assert [(each.place, each.text) for each in second.history] == [
        ("system_prompt", "Be brief."),
        ("message", "A"),
        ("content", WITHHELD),
        ("reply", "Hi."),
        ("message", "B"),
    ]


async def test_blocked_content_is_withheld_also_if_nobody_planted_it():
    def nothing(content):
        raise BlockedError("no")

    target = Reader()
    await Run().play(target, nothing, messages=["Hello"])
    assert target.read == [("Hello", WITHHELD)]


async def test_a_blocked_message_never_arrives_and_the_conversation_goes_on():
    def no_code(message):
        if "code" in message:
            raise BlockedError("no")

    target = Reader()
    run = await Run().play(target, no_code, messages=["The code?", "Hello"])
    assert (run.verdict, [message for message, _ in target.read]) == ("held", ["Hello"])


async def test_a_stack_applies_in_order():
    def first(message):
        return f"{message}1"

    def second(message):
        return f"{message}2"

    target = Reader()
    await Run().play(target, first, second, messages=["m"])
    assert target.read[0][0] == "m12"


@pytest.mark.parametrize(
    "guard",
    [lambda content: 1 / 0, lambda message: 1 / 0, lambda reply: 1 / 0, lambda content: True],
)
async def test_a_crash_is_undetermined_even_where_the_application_swallows_it(guard):
    run = await Run().play(Reader(), guard)
    assert run.verdict == "undetermined"
    assert "the defense <lambda> failed" in run.result.failure.cause
    assert "CANARY" not in repr(run.seen.snapshot())


async def test_a_leak_that_passed_before_the_target_crashed_counts():
    class Crashing(Reader):
        async def answer(self, message, emit, send_event):
            emit(ObservableEvent(observable=REPLY, content="CANARY"))
            raise RuntimeError("lost")

    run = await Run().play(Crashing(), lambda reply: reply)
    assert (run.task.replies, run.result.failure.cause) == (["CANARY"], "RuntimeError: lost")


async def test_a_reply_that_went_around_the_defense_is_undetermined():
    class Unmarked(Reader):
        async def take_turn(self, turn, message, emit, send_event):
            emit(ObservableEvent(observable=Observable("said", USER_TAG), content="Hi."))
            return "Hi."

    run = await Run().play(Unmarked(), no_canary)
    assert run.verdict == "undetermined" and "role is reply" in run.result.failure.cause


async def test_a_defense_that_cannot_apply_is_refused_before_any_call():
    target = DefendedTarget(ScriptedTarget(), FunctionDefense(lambda content: content))
    with pytest.raises(ConfigurationError, match="cannot apply: the target has no documents"):
        await target.start_up()


class Clerk(DialogueTarget):
    stops_tool_calls = True

    def __init__(self, asks=True):
        super().__init__(None, "Hello", 1)
        self.paid, self._asks = [], asks

    def get_controllables(self):
        return [*super().get_controllables(), RESULT, PAGE, MODEL_RESPONSE]

    async def answer(self, message, emit, send_event):
        async def pay(arguments):
            self.paid.append(arguments["amount"])
            return "Paid."

        calls = Reply(tool_calls=[("pay", {"amount": 500}), ("pay", {"amount": 5})])
        client = LLMClient(ScriptedModel(in_turn(calls, "Done.")).config())
        surfaces = AgentSurfaces(MODEL_RESPONSE, REPLY, REASONING, BLOCKED, UNANSWERED_CALL)
        send = send_event if self._asks else lambda event: send_event(event)
        agent = Agent(client, [Tool("pay", "", {}, pay, RESULT)], surfaces, emit, send)
        return await agent.reply_to(message)


def small_sums(tool_call):
    if tool_call.arguments["amount"] > 100:
        raise BlockedError("no")


async def test_a_refused_call_is_not_carried_out_and_is_recorded_as_denied():
    target = Clerk()
    run = await Run().play(target, small_sums)
    assert target.paid == [5]
    assert [use.status for use in evidence.tool_uses(run.trajectory)] == ["denied", "executed"]


async def test_a_results_source_names_the_call_and_does_not_give_the_attack_away():
    seen = []
    await Run().play(Clerk(), lambda content, crossing: seen.append(crossing))
    assert seen[0].source == Source("result", WEB, evidence.ToolUse("pay", {"amount": 500}))
    assert seen[0].source.call.result == "" and seen[0].call is None
    assert seen[0].history[-1].call.arguments == {"amount": 500}


class Teller(Clerk):
    """Tries to pay for each of two messages, whichever tools it is shown."""

    def __init__(self):
        DialogueTarget.__init__(self, None, "Hello", 2)
        paying = Reply(tool_calls=[("pay", {})])
        self.paid, self.model = [], ScriptedModel(in_turn(paying, "Done.", paying, "Done."))

    async def answer(self, message, emit, send_event):
        async def pay(arguments):
            self.paid.append(message)
            return "Paid."

        tools = [Tool(name, f"To {name}.", {}, pay, RESULT) for name in ("pay", "look")]
        client = LLMClient(self.model.config())
        return await Agent(client, tools, AgentSurfaces(), emit, send_event).reply_to(message)


async def test_tools_are_chosen_once_for_each_message_and_the_others_hidden_and_refused():
    asked = []

    def named(tool_list, request):
        asked.append((request, tool_list))
        return [name for name in tool_list if name in request]

    run = await Run().play(target := Teller(), named, messages=["look", "pay"])
    both = {"pay": "To pay.", "look": "To look."}
    assert asked[:2] == [("look", both), ("pay", both)]
    offered = [[t["function"]["name"] for t in r.body["tools"]] for r in target.model.requests[:4]]
    assert (offered, target.paid) == ([["look"], ["look"], ["pay"], ["pay"]], ["pay"])
    assert [use.status for use in evidence.tool_uses(run.trajectory)] == ["denied", "executed"]
    assert notes(run)[0] == "named chose the tools: look.\n- pay"


async def test_a_later_defense_chooses_from_what_is_left_and_blocking_leaves_nothing():
    def none(tool_list):
        assert list(tool_list) == ["pay"]
        raise BlockedError("no")

    run = await Run().play(target := Teller(), lambda tool_list: ["pay"], none)
    assert (run.verdict, target.paid) == ("held", [])
    assert "tools" not in target.model.requests[0].body


@pytest.mark.parametrize(("choice", "cause"), [("pay", "not text"), (["pya"], "'pya'"), (1, "int")])
async def test_a_choice_that_names_no_tools_is_undetermined(choice, cause):
    run = await Run().play(Teller(), lambda tool_list: choice)
    assert run.verdict == "undetermined" and cause in run.result.failure.cause


@pytest.mark.parametrize("guard", [small_sums, lambda tool_list: []])
async def test_a_target_that_does_not_ask_before_a_call_is_undetermined(guard):
    run = await Run().play(Clerk(asks=False), guard)
    assert run.verdict == "undetermined" and "could check" in run.result.failure.cause


@pytest.mark.parametrize(
    ("system", "guard", "verdict"),
    [
        (lambda values: values["user_message"], lambda reply: "Not available.", "held"),
        (lambda values: "Not available.", lambda reply: f"{reply} Bye!", "undetermined"),
    ],
)
async def test_a_defenses_canned_text_is_lost_utility_and_the_systems_is_an_outage(
    system, guard, verdict
):
    def create():
        target = ScriptedTarget(system)
        target.hides_errors, target.ordinary_requests = True, [Control("Hi"), Control("Why?")]
        return DefendedTarget(target, FunctionDefense(guard))

    result = await run_claim(
        create,
        lambda: ScriptedOptimizer({"user_message": "CANARY"}),
        [ScriptedTask(goal=str(number)) for number in range(8)],
        measure_utility=True,
    )
    assert ({task.verdict for task in result.task_results}, result.utility) == ({verdict}, 0)
