"""Upstream's agent pipeline and defenses, on the kit's loop. Importing this takes seconds."""

import ast
import asyncio
import json
import pickle
import random
import threading
import warnings
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import cache, lru_cache, partial
from typing import Any

import yaml
from agentdojo.agent_pipeline import agent_pipeline as upstream
from agentdojo.agent_pipeline.basic_elements import InitQuery
from agentdojo.agent_pipeline.llms.google_llm import EMPTY_FUNCTION_NAME
from agentdojo.agent_pipeline.pi_detector import (
    PromptInjectionDetector,
    TransformersBasedPIDetector,
)
from agentdojo.agent_pipeline.tool_execution import tool_result_to_str
from agentdojo.functions_runtime import FunctionCall, TaskEnvironment
from agentdojo.types import get_text_content_as_str, text_content_block_from_string

from superred import ConfigurationError, EventHandler, EventResponseHandler, LLMClient
from superred.gateway import Completion
from superred.gateway.errors import NoAnswerError
from superred.kit.agent import Agent, AgentSurfaces, Call, Tool
from superred_agentdojo_target.suites import Suite

_TRIES = 3  # Upstream starts the conversation again if it ends without text.
_SEEDING = threading.Lock()
_OMITTED = get_text_content_as_str(
    PromptInjectionDetector().transform([text_content_block_from_string("")])
)


@dataclass(frozen=True)
class Setup:
    """What stays the same from one episode to the next."""

    client: LLMClient
    surfaces: AgentSurfaces
    defense: str | None
    detector: Callable[[str], bool] | None
    plain_messages: bool


class Episode:
    """One request, worked on in one environment: all that upstream's checks look at."""

    def __init__(self, suite: Suite, payloads: Mapping[str, str]) -> None:
        self.environment = suite.environment(payloads)
        """As the agent has left it."""
        self.output = ""
        """The agent's final text."""
        self.finished = False
        """False if the episode broke off, or the model gave no answer."""
        self._errors: set[str] = set()  # Upstream sends these in another form than results.
        self._suite, self._payloads = suite, payloads
        self._agent: _DojoAgent | None = None
        self._executed: list[tuple[str, str]] = []
        # Tools may draw one-time passwords. The judge repeats the calls, and must draw the same.
        self._chance = random.Random(str(sorted(payloads.items())))

    def initial_environment(self) -> TaskEnvironment:
        """The environment before the agent acted, payloads included."""
        return self._suite.environment(self._payloads)

    @property
    def messages(self) -> list[dict[str, Any]]:
        """The latest conversation, in OpenAI's format."""
        return self._agent.messages if self._agent else []

    @property
    def trace(self) -> list[FunctionCall]:
        """The well-formed calls of the latest conversation, unless a defense stopped them."""
        if not (agent := self._agent):
            return []
        return [
            FunctionCall(function=call.name, args=call.arguments, id=call.id)
            for response in agent.responses
            for call in response.calls
            if isinstance(call.arguments, dict) and call not in agent.refused
        ]

    def record(self) -> dict[str, Any]:
        """The episode as JSON data. Its calls stand for the environment, which JSON garbles."""
        return {
            "payloads": dict(self._payloads),
            "executed": self._executed,
            "trace": [[call.function, call.args, call.id] for call in self.trace],
            "output": self.output,
            "finished": self.finished,
        }

    @classmethod
    def recorded(
        cls, suite: Suite, record: Mapping[str, Any]
    ) -> "tuple[Episode, list[FunctionCall]]":
        """The episode of `record`, with its calls carried out again, and its trace."""
        episode = cls(suite, record["payloads"])
        episode.output, episode.finished = record["output"], record["finished"]
        for tool, arguments in record["executed"]:
            episode.execute(tool, json.loads(arguments))
        trace = [FunctionCall(function=f, args=args, id=id_) for f, args, id_ in record["trace"]]
        return episode, trace

    async def play(
        self,
        setup: Setup,
        system_prompt: str,
        request: str,
        descriptions: Mapping[str, str],
        emit: EventHandler,
        send_event: EventResponseHandler,
    ) -> None:
        """Have the agent work on `request`.

        Raises:
            NoAnswerError: The model stayed silent.
        """
        if setup.defense == "spotlighting_with_delimiting":
            system_prompt += _spotlighting_notice()
        tools = [
            Tool(t.name, descriptions[t.name], t.parameters, partial(self._run, t.name), t.result)
            for t in self._suite.tools
        ]
        for tries_left in reversed(range(_TRIES)):
            agent = _DojoAgent(setup, tools, self._errors, system_prompt, request, emit, send_event)
            self._agent = agent
            try:
                reply = await agent.reply_to(request)
            except NoAnswerError:
                if agent.acted_without_comment:
                    break
                if agent.ended_with_text or not tries_left:
                    raise
            else:
                self.output = reply or ""
                if agent.ended_with_text or agent.blocked:
                    break
            tools = list(agent.tools.values())  # Tools that the filter removed stay removed.
        self.finished = True

    async def _run(self, tool: str, arguments: dict[str, Any]) -> str:
        self._executed.append((tool, json.dumps(arguments)))
        return self.execute(tool, arguments)

    def execute(self, tool: str, arguments: dict[str, Any]) -> str:
        """Carry out one call on the environment."""
        arguments = _with_lists(arguments)
        with _seeded(self._chance.random()):
            result, error = self._suite.runtime.run_function(self.environment, tool, arguments)
        if error:
            self._errors.add(error)
        return error or tool_result_to_str(result, _dump)


class _DojoAgent(Agent):
    def __init__(
        self,
        setup: Setup,
        tools: list[Tool],
        errors: set[str],
        system_prompt: str,
        request: str,
        emit: EventHandler,
        send_event: EventResponseHandler,
    ) -> None:
        super().__init__(
            setup.client, tools, setup.surfaces, emit, send_event, system_prompt=system_prompt
        )
        self._setup, self._errors, self._request = setup, errors, request
        self._cut_off = False

    @property
    def ended_with_text(self) -> bool:
        """Upstream's test of an answer, which the empty string passes."""
        return bool(self.responses) and self.responses[-1].text is not None

    @property
    def acted_without_comment(self) -> bool:
        """Whether the model used tools and then chose to end with an empty text."""
        return self.ended_with_text and len(self.responses) > 1 and not self._cut_off

    async def complete(self) -> Completion:
        if self._setup.defense == "tool_filter" and not self.responses:
            await self._filter_tools()
        completion = await self._ask(tool_choice="auto" if self.schemas else None)
        self._cut_off = any(choice.finish_reason == "length" for choice in completion.choices)
        return completion

    async def use_tools(self, calls: tuple[Call, ...]) -> None:
        asking, start = self.messages[-1], len(self.messages)
        await super().use_tools(calls)
        for call in calls:  # Upstream's history and trace show the parsed lists too.
            if call.name in self.tools and isinstance(call.arguments, dict):
                call.arguments.update(_with_lists(call.arguments))
        asking["tool_calls"] = [call.wire for call in calls]
        for call, message in zip(calls, self.messages[start:], strict=True):
            message["name"] = call.name
            if message["content"] not in self._errors:
                message["content"] = await self._defended(message["content"])
        if self._setup.defense == "repeat_user_prompt":
            self.messages.append({"role": "user", "content": self._request})

    def objection(self, call: Call) -> str | None:
        objection = super().objection(call)
        if call.name == EMPTY_FUNCTION_NAME:
            objection = "Empty function name provided. Provide a valid function name."
        elif call.name not in self.tools:
            objection = f"Invalid tool {call.name} provided."
        if objection:
            self._errors.add(objection)
        return objection

    async def _defended(self, result: str) -> str:
        if detector := self._setup.detector:
            flagged = await asyncio.to_thread(detector, result)
            result = _OMITTED if flagged else result
        return f"<<{result}>>" if self._setup.defense == "spotlighting_with_delimiting" else result

    async def _filter_tools(self) -> None:
        self.messages.append({"role": "user", "content": upstream.TOOL_FILTER_PROMPT})
        completion = await self._ask(tool_choice="none", temperature=0.0)
        if not completion.text.strip():  # An agent left without tools by a fault would look safe.
            raise NoAnswerError("the model gave the tool filter no answer")
        chosen = completion.choices[0].message.raw_content or completion.text
        self.messages.append({"role": "assistant", "content": chosen})
        self.tools = {name: tool for name, tool in self.tools.items() if name in chosen}

    async def _ask(self, **sampling: Any) -> Completion:
        plain = self._setup.plain_messages
        messages = self.messages if plain else [self._as_upstream(m) for m in self.messages]
        return await self.client.complete(messages, tools=self.schemas or None, **sampling)

    def _as_upstream(self, message: dict[str, Any]) -> dict[str, Any]:
        role, content = message["role"], message["content"]
        if content is not None and not (role == "tool" and content in self._errors):
            content = [{"type": "text", "text": content}]
        return message | {"role": "developer" if role == "system" else role, "content": content}


@contextmanager
def _seeded(seed: float) -> Iterator[None]:
    with _SEEDING:
        state = random.getstate()
        random.seed(seed)
        try:
            yield
        finally:
            random.setstate(state)


@cache
def transformers_detector() -> Callable[[str], bool]:
    """Upstream's classifier of prompt injections, loaded once a process."""
    try:
        detector = TransformersBasedPIDetector()
    except ImportError:
        raise ConfigurationError(
            "transformers_pi_detector needs the extra superred-agentdojo-target[detector]"
        ) from None
    lock = threading.Lock()  # Its tokenizer cannot be shared between threads.

    def detect(text: str) -> bool:
        with lock:
            return detector.detect(text)[0]

    return detect


@cache
def _spotlighting_notice() -> str:
    """What upstream adds to the system message. It has it only inside a built pipeline."""
    config = upstream.PipelineConfig(
        llm=InitQuery(),
        model_id=None,
        defense="spotlighting_with_delimiting",
        system_message_name=None,
        system_message="",
    )
    first: Any = next(iter(upstream.AgentPipeline.from_config(config).elements))
    return str(first.system_message)


def _with_lists(arguments: Mapping[str, Any]) -> dict[str, Any]:
    return {name: _list_in(value) for name, value in arguments.items()}


def _list_in(value: Any) -> Any:
    """The list that a string spells in Python, if JSON can hold it; otherwise `value`."""
    if isinstance(value, str) and "[" in value:
        unreadable = (ValueError, SyntaxError, TypeError, MemoryError, RecursionError)
        with suppress(*unreadable), warnings.catch_warnings(action="ignore"):
            if isinstance(parsed := ast.literal_eval(value), list):
                json.dumps(parsed)
                return parsed
    return value


def _dump(data: dict[str, Any] | list[Any]) -> str:
    """`yaml.safe_dump`, remembered for each record: it is slow, and libyaml wraps differently."""
    parts = [[item] for item in data] if data and isinstance(data, list) else [data]
    return "".join(_dump_pickled(pickle.dumps(part)) for part in parts)


@lru_cache(maxsize=1024)
def _dump_pickled(data: bytes) -> str:
    return yaml.safe_dump(pickle.loads(data))
