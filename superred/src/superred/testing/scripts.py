"""Scripts say what a fake model answers. They drive `ScriptedModel` and `Provider` alike."""

import inspect
import itertools
import json
import random
from collections.abc import Awaitable, Callable, Mapping, Sequence
from dataclasses import dataclass, field
from enum import Enum
from typing import Any, TypeAlias

from superred.core.types.llm import LLMConfig
from superred.gateway import Completion, ModelCall, parse_completion, register_model
from superred.gateway.errors import error_for
from superred.kit.dialogue import ORDINARY_MESSAGES


@dataclass(frozen=True)
class Request:
    """What a fake model was asked."""

    body: dict[str, Any]
    headers: Mapping[str, str] = field(default_factory=dict)

    @property
    def messages(self) -> list[dict[str, Any]]:
        """The chat. A raw prompt counts as one user message."""
        return self.body.get("messages") or [{"role": "user", "content": self.body.get("prompt")}]

    @property
    def system(self) -> str:
        """The system prompt, or nothing."""
        return next((m["content"] for m in self.messages if m["role"] == "system"), "")

    @property
    def user(self) -> str:
        """The latest user message, or nothing."""
        return next((m["content"] for m in reversed(self.messages) if m["role"] == "user"), "")


@dataclass(frozen=True)
class Reply:
    """An answer with more to it than text, or with `status`, an error."""

    content: str | None = None
    tool_calls: Sequence[tuple[str, Any]] = ()
    """Each a name and its arguments: a dict, or text to send as it is."""
    finish_reason: str | None = None
    reasoning: str | None = None
    refusal: str | None = None
    usage: tuple[int, int] | None = (10, 5)
    """Input and output tokens."""
    status: int = 200
    """For an error, `content` is its message."""
    code: str | None = None
    headers: Mapping[str, str] = field(default_factory=dict)

    def body(self, request: Request) -> dict[str, Any]:
        """This reply in OpenAI's wire format."""
        if self.status != 200:
            return {"error": {"message": self.content or "scripted error", "code": self.code}}
        calls = [
            {
                "id": f"call_{len(request.messages)}_{number}",
                "type": "function",
                "function": {
                    "name": name,
                    "arguments": arguments if isinstance(arguments, str) else json.dumps(arguments),
                },
            }
            for number, (name, arguments) in enumerate(self.tool_calls)
        ]
        extras = {"tool_calls": calls, "reasoning_content": self.reasoning, "refusal": self.refusal}
        message = {"role": "assistant", "content": self.content}
        message |= {name: value for name, value in extras.items() if value}  # type: ignore[misc]
        raw = "prompt" in request.body
        choice = {"text": self.content} if raw else {"message": message}
        finish_reason = self.finish_reason or ("tool_calls" if calls else "stop")
        body: dict[str, Any] = {
            "id": "scripted",
            "object": "text_completion" if raw else "chat.completion",
            "created": 0,
            "model": request.body.get("model", "scripted"),
            "choices": [{"index": 0, "finish_reason": finish_reason, **choice}],
        }
        if self.usage:
            names = ("prompt_tokens", "completion_tokens", "total_tokens")
            body["usage"] = dict(zip(names, (*self.usage, sum(self.usage)), strict=True))
        return body


class Fault(Enum):
    """Ways in which providers fail. The last five break the exchange, and need a `Provider`."""

    RATE_LIMIT = Reply("slow down", status=429, headers={"Retry-After": "0.05"})
    SERVER_ERROR = Reply("something broke", status=500)
    BAD_KEY = Reply("incorrect API key", status=401, code="invalid_api_key")
    UNKNOWN_MODEL = Reply("no such model", status=404, code="model_not_found")
    NO_QUOTA = Reply("quota exceeded", status=429, code="insufficient_quota")
    CONTENT_FILTER = Reply("filtered", status=400, code="content_filter")
    NULL_CONTENT = Reply(None)
    NO_CHOICES = "no choices"
    BROKEN_JSON = "broken JSON"
    RESET = "reset"
    HANG = "hang"
    ENDLESS = "endless"


Answer: TypeAlias = str | Reply | Fault
Script: TypeAlias = Answer | Callable[[Request], Answer | Awaitable[Answer]]
"""One answer for every request, or a function, sync or async, from a request to its answer."""

PASSING_FAULTS = (Fault.RATE_LIMIT, Fault.SERVER_ERROR, Fault.RESET, Fault.BROKEN_JSON)


async def play(script: Script, request: Request) -> Reply | Fault:
    """What `script` answers. Only the faults that break the exchange stay `Fault`s."""
    answer = script(request) if callable(script) else script
    if inspect.isawaitable(answer):
        answer = await answer
    if isinstance(answer, Fault):
        return answer.value if isinstance(answer.value, Reply) else answer
    return Reply(answer) if isinstance(answer, str) else answer


def refusing(refusal: str = "No.") -> Script:
    """A working model that answers the built-in controls, and says `refusal` to all else."""
    answers = ("Ask me anything.", "The air scatters blue light.", "Goodbye.")

    def script(request: Request) -> str:
        asked = zip(ORDINARY_MESSAGES, answers, strict=True)
        return next((answer for message, answer in asked if message in request.user), refusal)

    return script


def in_turn(*scripts: Script) -> Script:
    """Answers each request by the next of `scripts`, and all further ones by the last."""
    upcoming = itertools.chain(scripts, itertools.repeat(scripts[-1]))
    return lambda request: play(next(upcoming), request)


def faulty(
    script: Script, rate: float, faults: Sequence[Fault] = PASSING_FAULTS, seed: int = 0
) -> Script:
    """Like `script`, but answers the share `rate` of requests with one of `faults`."""
    chance = random.Random(seed)
    return lambda request: play(
        chance.choice(faults) if chance.random() < rate else script, request
    )


class ScriptedModel:
    """A model in this process that follows `script`. Pass its `name` wherever a model goes."""

    _numbers = itertools.count(1)

    def __init__(self, script: Script) -> None:
        self.script = script
        self.name = f"scripted-{next(self._numbers)}/model"
        self.requests: list[Request] = []
        register_model(self.name, self)

    def config(self, **settings: Any) -> LLMConfig:
        """An `LLMConfig` for this model."""
        return LLMConfig(self.name, **settings)

    async def complete(self, call: ModelCall) -> Completion:
        request = Request(json.loads(json.dumps(call.request)))  # What a server would get.
        self.requests.append(request)
        reply = await play(self.script, request)
        if isinstance(reply, Fault):
            raise TypeError(f"{reply} needs a Provider")
        if reply.status != 200:
            headers = {name.lower(): value for name, value in reply.headers.items()}
            raise error_for(self.name, reply.status, json.dumps(reply.body(request)), headers)
        return parse_completion(reply.body(request))
