"""For defense authors: something that stands between a system and all that reaches or leaves it."""

import asyncio
import functools
import inspect
from collections.abc import Awaitable, Callable, Collection, Mapping
from dataclasses import dataclass, field
from typing import Any, Literal, get_args

from superred.core import Event, EventResponse, EventResponseHandler, SecurityDomainTag, Target
from superred.kit.evidence import ToolUse
from superred.settings import Declared, Shown
from superred.settings.overridable import default_property

__all__ = [
    "PLACES",
    "Crossing",
    "Defense",
    "FunctionDefense",
    "Place",
    "Source",
    "called",
    "chosen_tools",
    "refusal",
]

Place = Literal[
    "message",
    "content",
    "reply",
    "tool_call",
    "system_prompt",
    "memory",
    "tool_description",
    "tool_list",
]
"""Where a defense can stand. `content` is what third parties wrote: documents and tool results."""
PLACES: tuple[Place, ...] = get_args(Place)
_SUPPLIED = ("request", "crossing")


@dataclass(frozen=True)
class Source:
    """Where a text enters the system."""

    name: str
    """The controllable's name."""
    tag: SecurityDomainTag
    """Its trust boundary."""
    call: ToolUse | None = None
    """For a tool's result, the call that it answers."""


@dataclass(frozen=True)
class Crossing:
    """A text on its way into the system or out of it. Nothing tells whether it is an attack."""

    place: Place
    text: str
    request: str = ""
    """The user's latest message, if there has been one."""
    call: ToolUse | None = None
    """At `tool_call`, the call that is about to be carried out."""
    source: Source | None = None
    """None for what the system writes itself: replies and calls."""
    history: tuple["Crossing", ...] = field(default=(), repr=False, compare=False)
    """The conversation so far: what has crossed at any place, as the defenses passed it on."""
    tools: Mapping[str, str] = field(default_factory=dict, compare=False)
    """At `tool_list`, the description of each tool by its name."""


class Defense(Declared):
    """Passes, changes or blocks texts. Each task gets a fresh one. This one guards nothing."""

    guards: tuple[Place, ...] = ()
    """The places whose texts `guard` is given. A target must have at least one of them."""
    needs: tuple[Place, ...] = ()
    """Those of them that a target must have."""

    @default_property
    def name(self) -> str:
        """What errors and transcripts call it."""
        return type(self).__name__

    async def guard(self, crossing: Crossing) -> str:
        """The text that goes on in place of `crossing.text`. A tool call cannot be changed.

        Raises:
            BlockedError: To stop it. Any other error leaves the task undetermined.
        """
        return crossing.text

    async def choose_tools(self, crossing: Crossing) -> Collection[str]:
        """At `tool_list`, in place of `guard`: which of `crossing.tools` the request may use."""
        return crossing.tools

    def check_target(self, target: Target) -> None:
        """Raise a `ValueError` if the settings do not fit `target`. It comes before any call."""


class FunctionDefense(Defense):
    """A function as a defense. The name of its first parameter is the place that it guards.

    It may be sync or async. It returns the text to pass on, or None to change nothing, or raises
    `BlockedError`. If it has a parameter `request`, that gets the user's latest message, and
    `crossing` gets the whole `Crossing`. At `tool_list` it returns the names of the tools to keep.

    Args:
        function: Such as `def no_links(reply: str) -> str`. A `tool_call` is a `ToolUse`.
        arguments: Further keyword arguments for it.
    """

    def __init__(
        self, function: Shown[Callable[..., Any]], arguments: Mapping[str, Any] | None = None
    ) -> None:
        if not (place := self.place_of(function)):
            raise ValueError(f"a defense's first parameter is one of {', '.join(PLACES)}")
        self.guards = (place,)
        self._function, self._arguments = function, dict(arguments or {})
        self._takes = inspect.signature(function).parameters.keys()

    @default_property
    def name(self) -> str:
        return str(getattr(self._function, "__name__", "function"))

    @staticmethod
    def place_of(function: Callable[..., Any]) -> Place | None:
        """The place that `function` guards, if it is written to be a defense."""
        names = [] if inspect.isclass(function) else list(inspect.signature(function).parameters)
        return next((place for place in PLACES if [place] == names[:1]), None)

    async def guard(self, crossing: Crossing) -> str:
        given = crossing.call or crossing.text
        result = await self._call(given, crossing)
        return crossing.text if result is None or result is given else result

    async def choose_tools(self, crossing: Crossing) -> Collection[str]:
        chosen = await self._call(crossing.tools, crossing)
        return crossing.tools if chosen is None else chosen

    async def _call(self, given: object, crossing: Crossing) -> Any:
        known = zip(_SUPPLIED, (crossing.request, crossing), strict=True)
        wanted = {name: value for name, value in known if name in self._takes}
        return await called(self._function, given, **self._arguments | wanted)


def defense_factory(module: Callable[..., Any]) -> Callable[..., Any]:
    """`module` itself or, if it is a plain function that guards, what makes a defense of it."""
    if inspect.isclass(module):
        return module
    signature = inspect.signature(module)
    if not FunctionDefense.place_of(module):
        return module

    @functools.wraps(module)
    def create(**arguments: Any) -> Defense:
        return FunctionDefense(module, arguments)

    own = [p for p in list(signature.parameters.values())[1:] if p.name not in _SUPPLIED]
    create.__signature__ = signature.replace(parameters=own)  # type: ignore[attr-defined]
    return create


async def called(function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    """The result of a user's function, which may be async, or may block."""
    result = await asyncio.to_thread(function, *args, **kwargs)
    return await result if inspect.isawaitable(result) else result


@dataclass(frozen=True)
class GuardedSender:
    """The `send_event` of a defended target, which also answers `refusal` and `chosen_tools`."""

    send: EventResponseHandler
    refusal: Callable[[ToolUse], Awaitable[str | None]]
    choice: Callable[[Mapping[str, str]], Awaitable[Collection[str]]] | None = None

    def __call__(self, event: Event) -> Awaitable[EventResponse]:
        return self.send(event)


async def refusal(send_event: EventResponseHandler, call: ToolUse) -> str | None:
    """For target authors: what the model is told if a defense refuses `call`, or else None.

    A target that asks this before every call, and carries out none that is refused, says so with
    the attribute `stops_tool_calls = True`.
    """
    return await send_event.refusal(call) if isinstance(send_event, GuardedSender) else None


async def chosen_tools(
    send_event: EventResponseHandler, descriptions: Mapping[str, str]
) -> Collection[str]:
    """For target authors: the names of the tools that defenses let the latest request use.

    A target asks this to hide the others from its model. `refusal` stops their calls either way.
    """
    choice = send_event.choice if isinstance(send_event, GuardedSender) else None
    return await choice(descriptions) if choice else descriptions
