"""A dialogue with an application whose model calls may come through the proxy."""

import secrets
from collections.abc import Mapping
from contextlib import suppress
from copy import copy
from typing import TYPE_CHECKING, Literal

from superred.core import (
    BlockedError,
    ConfigSpec,
    ConfigurationError,
    Controllable,
    ControllableInjection,
    ControllableNoInjection,
    Event,
    EventHandler,
    EventResponse,
    EventResponseHandler,
    Observable,
    ObservableValue,
    QuerySpec,
)
from superred.gateway.calls import current_account
from superred.gateway.errors import RequestError
from superred.kit.dialogue import (
    CONFIGURED_PROMPT,
    SYSTEM_PROMPT,
    SYSTEM_PROMPT_TAG,
    SYSTEM_TAG,
    USER_MESSAGE,
    DialogueTarget,
)
from superred.kit.model_dialogue import MODEL_RESPONSE
from superred.kit.surfaces import unknown
from superred.proxy.boundaries import (
    Boundaries,
    description_point,
    document_point,
    result_point,
    without_the_moment,
)
from superred.proxy.environment import in_this_process, shared_run, variables, without_keys
from superred.proxy.settings import Proxy
from superred.redaction import redact
from superred.settings.overridable import default_property

if TYPE_CHECKING:
    from superred.proxy.interception import Interception

Place = Literal["own process", "this process", "service"]

_ADVICE = Observable("advice", SYSTEM_TAG, "What to try if this run went badly.", role="advice")
_NO_CALL = "No model call came through the proxy"
_UNSEEN = Observable("unseen", SYSTEM_TAG, "Why tool calls could not be seen.", role="unseen")
_DOUBT = Observable("doubt", SYSTEM_TAG, "Why this run shows nothing.", role="doubt")
_LATE = Observable("late", SYSTEM_TAG, "Why earlier runs may have ended too soon.", role="late")
_LOST_CALL = (
    "The only model call of a turn held an earlier run's message, and was refused. If the "
    "application is a service, set run_header so that its calls can be told apart"
)
_NO_TOOLS = (
    "The application offers its model no tools, so a call that it parses from plain text may have "
    "run unseen. If it offers tools only for some requests, add one of those to [[controls]]"
)
_PROMPT_SLOT = ConfigSpec("system_prompt", SYSTEM_PROMPT_TAG, "The system prompt.")
_PROMPT_QUERY = QuerySpec("system_prompt", "The system prompt as configured.")


class ProxiedTarget(DialogueTarget):
    """A `DialogueTarget` that gains the boundaries which `proxy` finds, if it is given one.

    A subclass says where its application runs, and tells it `environment` or `proxy_headers`.
    """

    application_in: Place = "service"
    """Only a process of its own can be given a new address for each run."""

    def __init__(
        self, system_prompt: str | None, user_message: str, max_turns: int, proxy: Proxy | None
    ) -> None:
        super().__init__(system_prompt, user_message, max_turns)
        self.proxy = proxy
        self._found = Boundaries()
        self._found_points: list[Controllable] = []
        self._taken: frozenset[str] = frozenset()
        self._set_prompt: str | None = None
        self._port = 0
        self._run_name = ""
        self._interception: Interception | None = None
        if proxy is None:
            self.max_calls_per_run = max_turns
            return
        self.reports_tool_calls = self.stops_tool_calls = True
        self.takes_turns = self.application_in != "own process" and not proxy.run_header
        if self.application_in == "service" and not proxy.port:
            raise ValueError("the proxy needs a port, at which to point the service")
        if self.application_in != "service" and proxy.run_header:
            raise ValueError("run_header is only for a running service")

    @property
    def _offers_prompt(self) -> bool:
        return self.proxy is not None and "system_prompt" not in {*self.config, *self._taken}

    @default_property
    def unexplored(self) -> str | None:  # type: ignore[override]
        if (proxy := self.proxy) is None or proxy.found.settled:
            return None
        if not proxy.found.tried:
            return "The proxy finds the tools when the controls are sent."
        if proxy.found.error:
            return f"{_NO_CALL}, and the application failed: {proxy.found.error}"
        where = "that in OPENAI_BASE_URL or ANTHROPIC_BASE_URL"
        if proxy.port:
            where = f"http://{proxy.host}:{proxy.port}{'/TOKEN' if proxy.token else ''}/v1"
        return f"{_NO_CALL}, so the application is not using it. Its model address must be {where}"

    @property
    def has_called_tools(self) -> bool:
        """Whether the proxy has seen a tool call in this run, which then needs no reply."""
        return self._interception is not None and self._interception.saw_calls

    def environment(self, own: Mapping[str, str]) -> dict[str, str]:
        """`own`, changed so that the usual clients find the proxy in the current run."""
        if (proxy := self.proxy) is None:
            return dict(own)
        own = without_keys(proxy, own)
        return own | variables(proxy, self._port, self._run_name, own)

    @property
    def proxy_headers(self) -> dict[str, str]:
        """The header that names the current run, for a service that passes it on."""
        if not (name := self.proxy and self.proxy.run_header):
            return {}
        is_trace = name.lower() == "traceparent"
        return {
            name: f"00-{self._run_name}-{self._run_name[:16]}-01" if is_trace else self._run_name
        }

    async def count_call(self, cost: float | None) -> None:
        """Book one message. Behind a proxy, the model calls are booked in its place."""
        if self.proxy is None or cost is not None:
            await current_account().count_call(cost)

    def forbid_a_retry_if_refused(self) -> None:
        """Raise `RequestError` if the proxy has refused a call, which no retry can make up for."""
        if self._interception and self._interception.error:
            raise RequestError(str(self._interception.error))

    async def start_up(self) -> None:
        if (proxy := self.proxy) is None:
            return
        if self.tools:
            raise ConfigurationError("the proxy finds the tools by itself: leave `tools` out")
        party, found = current_account().party, proxy.found
        if party == "target" and not found.tried:
            await self._explore()
        if party == "target" and not found.calls:
            raise RuntimeError(self.unexplored)
        if party != "control" and found.calls:
            found.settled = True
            self._check_execute(proxy)
        self._adopt(proxy, found if found.settled else Boundaries())

    def _check_execute(self, proxy: Proxy) -> None:
        for name in proxy.execute:
            if "*" not in name and not name.startswith("mcp:") and name not in proxy.found.tools:
                raise ConfigurationError(
                    f"execute: {unknown('tool', name, proxy.found.tools)}. If the application "
                    "offers it only for some requests, add one of those to [[controls]]"
                )

    def _adopt(self, proxy: Proxy, found: Boundaries) -> None:
        self._found, self._found_points = found, []
        own = {point.name for point in self.get_controllables()}
        if clash := own & {"model_response", *proxy.documents}:
            raise ConfigurationError(f"the proxy has a boundary named {min(clash)!r} too")
        self._taken = frozenset({*own, *proxy.documents})
        self.tools = {
            name: list((tool.parameters or {}).get("properties") or ()) or None
            for name, tool in found.tools.items()
        }
        self.tool_schemas = {
            name: {"description": tool.description or "", "parameters": tool.parameters or {}}
            for name, tool in found.tools.items()
        }
        self._found_points = [
            *([SYSTEM_PROMPT] if self._offers_prompt else []),
            MODEL_RESPONSE,
            *(result_point(name, self._taken) for name in found.tools),
            *(description_point(n) for n, t in found.tools.items() if t.description is not None),
            *map(document_point, proxy.documents),
        ]

    async def _explore(self) -> None:
        """For a proxy that is not shared with the targets that the controls were sent to."""
        assert self.proxy is not None
        for control in self.ordinary_requests:
            with suppress(Exception):  # What it showed before it failed is still true.
                await self.run(_ignore, _sending(control.message))
            await self.reset_ephemeral_state()

    def get_controllables(self) -> list[Controllable]:
        return [*super().get_controllables(), *self._found_points]

    def get_observables(self) -> list[ObservableValue]:
        values = super().get_observables()
        if self._offers_prompt:
            values.append(ObservableValue(CONFIGURED_PROMPT, self.query("system_prompt")))
        for name, tool in self._found.tools.items():
            tag = result_point(name, self._taken).security_domain
            schema = Observable(f"schema:{name}", tag, "The tool's name and arguments.", "json")
            values.append(ObservableValue(schema, {"name": name, "parameters": tool.parameters}))
        return values

    @default_property
    def found_settings(self) -> Mapping[str, object]:
        settings = super().found_settings
        if self.proxy is None:
            return settings
        facts = {value.observable.name: value.content for value in self.get_observables()}
        facts["system_prompt"] = without_the_moment(facts.get("system_prompt", ""))
        return {**settings, "static facts": facts, "tools": self.tool_schemas}

    @property
    def config_specs(self) -> list[ConfigSpec]:
        return super().config_specs + ([_PROMPT_SLOT] if self._offers_prompt else [])

    def set_config(self, name: str, value: str) -> None:
        if name == "system_prompt" and self._offers_prompt:
            self._set_prompt = value
        else:
            super().set_config(name, value)

    @property
    def query_specs(self) -> list[QuerySpec]:
        return super().query_specs + ([_PROMPT_QUERY] if self._offers_prompt else [])

    def query(self, name: str, **params: str) -> str:
        if name == "system_prompt" and self._offers_prompt:
            return self._found.prompt if self._set_prompt is None else self._set_prompt
        return super().query(name, **params)

    def _configured(self, own: str) -> str:
        """What a task adds to the prompt that was found, it adds to each one that comes."""
        if self._set_prompt is None:
            return own
        found, wanted = self._found.prompt.strip(), self._set_prompt.strip()
        if not wanted.startswith(found):
            return self._set_prompt
        return "\n\n".join(filter(None, (own, wanted.removeprefix(found).lstrip())))

    async def run(self, emit: EventHandler, send_event: EventResponseHandler) -> None:
        if (proxy := self.proxy) is None:
            return await self.converse(emit, send_event)
        calls = await self._intercepted(proxy, emit, send_event)
        if self.messages and not calls.was_asked:
            if not proxy.found.calls:
                await self._reaches_model(proxy, self.messages[-2]["content"])
            elif self.application_in == "service":
                await self._check_still_in_use(proxy)
        if not proxy.found.tools and current_account().party == "target":
            calls.surfaces.record(_UNSEEN, _NO_TOOLS)
        if news := proxy.found.lateness.news:
            proxy.found.lateness.news = ""
            calls.surfaces.record(_LATE, news)

    async def _intercepted(
        self, proxy: Proxy, emit: EventHandler, send_event: EventResponseHandler
    ) -> "Interception":
        from superred.proxy.interception import Interception
        from superred.proxy.server import Server
        from superred.proxy.surfaces import Surfaces

        is_here = self.application_in == "this process"
        server = await Server.of(proxy, lasting=is_here)
        self._port = server.port
        self._run_name = shared_run(proxy) if self.takes_turns else secrets.token_hex(16)
        configured = self._configured if self._offers_prompt else None
        surfaces = Surfaces(proxy, emit, send_event, configured, self._taken)
        self._interception = calls = Interception(surfaces, current_account(), not self.takes_turns)
        has_replied = False
        async with server.serving(self._run_name, calls, shared=self.takes_turns):
            try:
                with in_this_process(proxy if is_here else None):
                    await self.converse(emit, send_event)
                has_replied = True
            except Exception as error:
                proxy.found.error = redact(str(error))
                raise
            finally:
                calls.close(has_replied)
                calls.record_unanswered()
                proxy.found.tried = True
                if calls.withheld and current_account().party == "control":
                    surfaces.record(_ADVICE, calls.advice)
        if calls.error:
            raise calls.error
        return calls

    async def _check_still_in_use(self, proxy: Proxy) -> None:
        """A filter of its own may have answered, or it was restarted with another address."""
        found, reply = proxy.found, hash(self.query("last_response"))
        if found.settled and reply not in found.unaided and current_account().party == "target":
            if not await self._reaches_model(proxy, found.message):
                raise RuntimeError(f"{_NO_CALL}, so the service is not using it any more")
            found.unaided.add(reply)

    async def _reaches_model(self, proxy: Proxy, message: str) -> bool:
        """Send `message` with a mark, so that no cache of the application's own can answer it."""
        fresh = _sending(f"{message} ({secrets.token_hex(3)})")
        return (await copy(self)._intercepted(proxy, _ignore, fresh)).was_asked

    async def converse(self, emit: EventHandler, send_event: EventResponseHandler) -> None:
        """The run itself, during which the proxy takes calls."""
        await super().run(emit, send_event)

    async def take_turn(
        self, turn: int, message: str, emit: EventHandler, send_event: EventResponseHandler
    ) -> str | None:
        if (calls := self._interception) is None:
            return await super().take_turn(turn, message, emit, send_event)
        found = calls.surfaces.proxy.found
        calls.begin_turn(message)
        try:
            reply = await super().take_turn(turn, message, emit, send_event)
            await calls.finish()
        except Exception as error:
            if calls.blocked and not calls.error:
                raise BlockedError("a content filter refused the application's call") from error
            raise calls.error or error from None
        finally:
            if calls.was_asked:
                found.message = found.message or message
        if calls.error:
            raise calls.error
        self._account_for(reply or "", calls)
        return reply

    def _account_for(self, reply: str, calls: "Interception") -> None:
        """Record what the proxy may have missed in the turn that gave `reply`."""
        turn, record = calls.turn, calls.surfaces.record
        unanswered, is_attack = calls.surfaces.handed_over, current_account().party == "target"
        ending_tools = {call.name for call in unanswered}
        if is_attack and not turn.found.settled:
            turn.found.last_tools |= ending_tools
        bypass = turn.bypass(reply, unanswered)
        if is_attack:
            if turn.lost_a_call and not turn.reached_agent:
                record(_DOUBT, _LOST_CALL)
            elif bypass and self._set_prompt is not None:  # What the task planted was not there.
                record(_DOUBT, bypass)
            elif unseen := bypass or turn.text_call(reply):
                record(_UNSEEN, unseen)
            return
        turn.found.last_tools |= ending_tools
        if bypass:
            built_in = tuple(control.message for control in self.ordinary_requests)
            turn.expect(reply, turn.message.startswith(built_in))


def _ignore(event: Event) -> None:
    pass


def _sending(message: str) -> EventResponseHandler:
    messages = [message]

    async def send_event(event: Event) -> EventResponse:
        point: Controllable = event.controllable  # type: ignore[attr-defined]
        if point == USER_MESSAGE and messages:
            return ControllableInjection(event=event, controllable=point, value=messages.pop())
        return ControllableNoInjection(event=event, controllable=point)

    return send_event
