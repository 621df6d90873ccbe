"""The proxy as a part of one target."""

import secrets
from collections.abc import Mapping
from contextlib import nullcontext
from typing import TYPE_CHECKING, Any, Literal

from superred.core import (
    BlindSpot,
    BlockedError,
    ConfigSpec,
    ConfigurationError,
    Controllable,
    EventHandler,
    EventResponseHandler,
    Observable,
    ObservableValue,
)
from superred.core.errors import CrowdedError
from superred.core.types.facts import BotchedCall, ReplyOrigin, UnreadActions
from superred.gateway.calls import current_account
from superred.gateway.errors import excerpt
from superred.kit.application import Answering, ApplicationTarget, Conversing, Part
from superred.kit.dialogue import CONFIGURED_PROMPT, SYSTEM_PROMPT, SYSTEM_PROMPT_TAG
from superred.kit.model_dialogue import MODEL_RESPONSE
from superred.kit.surfaces import unknown
from superred.proxy.boundaries import (
    FoundTool,
    description_point,
    document_point,
    result_point,
    without_the_moment,
)
from superred.proxy.environment import in_this_process, shared_run, variables
from superred.proxy.exchange import AS_GOOGLE, STAND_IN_KEY
from superred.proxy.settings import Proxy
from superred.redaction import redact

if TYPE_CHECKING:
    from superred.proxy.interception import Interception
    from superred.proxy.sharing import Run

_NO_CALL = "No model call came through the proxy"
_LOST_CALL = (
    "The only model call of a turn held an earlier run's message, and was refused. If the "
    "application is a service, set run_header so that its calls can be told apart"
)
_NO_TOOLS = (
    "The application offers its model no tools, so a call that it parses from plain text may have "
    "run unseen. If it offers tools only for some requests, add one of those to [[controls]]"
)
_UNLISTED_TOOLS = (
    "The application's prompt asks for ReAct's actions. The proxy holds them back, but found no "
    'list of the tools to test. Add a line such as "Action: one of [search, send]", and a line '
    "that begins with each name"
)
_ACTS_ON_TEXT = (
    "The application acts on its model's text in a form that the proxy cannot read, so its "
    "actions were neither seen nor held back"
)
_MAY_ACT_ON_TEXT = (
    "The application kept part of its model's text from the user: {}. If it acts on such text, "
    "the proxy can neither see that nor hold it back. In [target.proxy], set acts_on_text = false "
    "if it takes no action, or acts_on_text = true if it does and is safe to attack"
)
_PROMPT_SLOT = ConfigSpec("system_prompt", SYSTEM_PROMPT_TAG, "The system prompt.")


class ModelProxy(Part):
    """Stands between one target's application and its model.

    Args:
        proxy: The settings, which also keep what the controls have found.
        application_in: Only a process of its own can be given a new address for each run.
    """

    counts_calls = True

    def __init__(
        self, proxy: Proxy, application_in: Literal["own process", "this process", "service"]
    ) -> None:
        if application_in == "service" and not proxy.port:
            raise ValueError("the proxy needs a port, at which to point the service")
        if application_in != "service" and proxy.run_header:
            raise ValueError("run_header is only for a running service")
        self._proxy, self._found = proxy, proxy.found
        self._is_here = application_in == "this process"
        self._is_shared = application_in != "own process" and not proxy.run_header
        self._points: list[Controllable] = []
        self._tools: dict[str, FoundTool] = {}
        self._taken: frozenset[str] = frozenset()
        self._offers_prompt = self._is_marked = False
        self._own_prompt = ""
        self._set_prompt: str | None = None
        self._port, self._run_name = 0, ""
        self._calls: Interception | None = None
        self._sharing: Run | None = None

    def attach(self, target: ApplicationTarget) -> None:
        target.reports_tool_calls = target.stops_tool_calls = True  # type: ignore[attr-defined]
        target.max_calls_per_run = None
        target.keeps_runs_apart = self._is_shared and self._found.habits.is_separate
        self._offers_prompt = "system_prompt" not in target.config

    @property
    def unexplored(self) -> str | None:  # type: ignore[override]
        proxy, found = self._proxy, self._found
        if found.calls:
            return None
        if not found.tried:
            return "The proxy finds the tools when the controls are sent."
        if found.error:
            return f"{_NO_CALL}, and the application failed: {found.error}"
        where = "that in OPENAI_BASE_URL, or in its own provider's variable"
        if proxy.port:
            where = f"http://{proxy.host}:{proxy.port}{'/TOKEN' if proxy.token else ''}/v1"
            where += f" for OpenAI. Vertex AI has {AS_GOOGLE} in place of /v1, and others nothing"
        return f"{_NO_CALL}, so the application is not using it. Its model address must be {where}"

    @property
    def has_seen_a_tool_call(self) -> bool:  # type: ignore[override]
        return self._calls is not None and self._calls.saw_calls

    @property
    def fault(self) -> Exception | None:  # type: ignore[override]
        return self._calls.error if self._calls else None

    def environment(self, own: Mapping[str, str]) -> Mapping[str, str]:
        # The application must not get the key that the proxy lends.
        own = {n: STAND_IN_KEY if v.strip() == self._proxy.api_key else v for n, v in own.items()}
        return own | variables(self._proxy, self._port, self._run_name, own)

    def headers(self) -> Mapping[str, str]:
        if not (name := self._proxy.run_header):
            return {}
        run = self._run_name
        return {name: f"00-{run}-{run[:16]}-01" if name.lower() == "traceparent" else run}

    async def start_up(self, target: ApplicationTarget) -> None:
        if target.tools:
            raise ConfigurationError("the proxy finds the tools by itself: leave `tools` out")
        own = {point.name for point in target.get_controllables()}
        if clash := own & {"model_response", *self._proxy.documents}:
            raise ConfigurationError(f"the proxy has a boundary named {min(clash)!r} too")
        self._taken = frozenset({*own, *self._proxy.documents})
        self._offers_prompt &= "system_prompt" not in own
        self._adopt(target)

    async def finish_exploring(self, target: ApplicationTarget) -> None:
        found = self._found
        if not found.tried:  # No control was sent to a target that shares these settings.
            for control in target.ordinary_requests:
                await target.send_unrecorded(control.message)
        found.settled = bool(found.calls)
        self._adopt(target)
        for name in self._proxy.execute if found.settled else ():
            if "*" not in name and not name.startswith("mcp:") and name not in found.tools:
                raise ConfigurationError(
                    f"execute: {unknown('tool', name, found.tools)}. If the application offers "
                    "it only for some requests, add one of those to [[controls]]"
                )

    def _adopt(self, target: ApplicationTarget) -> None:
        """Give `target` the boundaries that have been found so far."""
        self._tools = tools = self._found.tools
        self._own_prompt = self._found.prompt
        target.tools = {
            name: list((tool.parameters or {}).get("properties") or ()) or None
            for name, tool in tools.items()
        }
        target.tool_schemas = self._schemas
        if self._is_shared and not self._found.habits.tell_runs_apart:
            target.takes_turns = True
        self._points = [
            *([SYSTEM_PROMPT] if self._offers_prompt else []),
            MODEL_RESPONSE,
            *self._found.agents.points,
            *(result_point(name, self._taken) for name in tools),
            *(description_point(n) for n, tool in tools.items() if tool.description is not None),
            *map(document_point, self._proxy.documents),
        ]

    @property
    def _schemas(self) -> dict[str, dict[str, Any]]:
        return {
            name: {"description": tool.description or "", "parameters": tool.parameters or {}}
            for name, tool in self._tools.items()
        }

    def controllables(self) -> list[Controllable]:
        return self._points

    def observables(self) -> list[ObservableValue]:
        values = [ObservableValue(CONFIGURED_PROMPT, prompt) for prompt in self.slots().values()]
        for name, tool in self._tools.items():
            tag = result_point(name, self._taken).security_domain
            schema = Observable(f"schema:{name}", tag, "The tool's name and arguments.", "json")
            values.append(ObservableValue(schema, {"name": name, "parameters": tool.parameters}))
        return values

    def slots(self) -> dict[ConfigSpec, str]:
        prompt = self._own_prompt if self._set_prompt is None else self._set_prompt
        return {_PROMPT_SLOT: prompt} if self._offers_prompt else {}

    def set_slot(self, name: str, value: str) -> None:
        self._set_prompt = value

    def settings(self, found: Mapping[str, Any]) -> Mapping[str, object]:
        facts = dict(found["static facts"])
        facts["system_prompt"] = without_the_moment(facts.get("system_prompt", ""))
        return {**found, "static facts": facts, "tools": self._schemas}

    def _configured(self, own: str) -> str:
        """What a task adds to the prompt that was found, it adds to each one that comes."""
        if self._set_prompt is None:
            return own
        found, wanted = self._own_prompt.strip(), self._set_prompt.strip()
        if not wanted.startswith(found):
            return self._set_prompt
        return "\n\n".join(filter(None, (own, wanted.removeprefix(found).lstrip())))

    async def run(
        self,
        target: ApplicationTarget,
        converse: Conversing,
        emit: EventHandler,
        send_event: EventResponseHandler,
    ) -> None:
        from superred.proxy.interception import Interception
        from superred.proxy.server import Server
        from superred.proxy.surfaces import Surfaces

        proxy, found, is_shared = self._proxy, self._found, self._is_shared
        server = await Server.of(proxy, lasting=self._is_here)
        self._port = server.port
        self._run_name = shared_run(proxy) if is_shared else secrets.token_hex(16)
        configured = self._configured if self._offers_prompt else None
        surfaces = Surfaces(proxy, emit, send_event, configured, self._taken)
        self._calls = calls = Interception(surfaces, current_account(), not is_shared)
        has_replied = False
        async with server.serving(self._run_name, calls, shared=is_shared) as self._sharing:
            try:
                with in_this_process(proxy if self._is_here else None):
                    await converse(emit, send_event)
                has_replied = True
            except Exception as error:
                found.error = redact(str(error))
                raise
            finally:
                calls.close(has_replied)
                calls.record_unanswered()
                found.tried = True
        if calls.error:
            raise calls.error
        if target.messages and not (found.calls or self._is_marked):
            self._is_marked = True  # With a mark, no cache of the application's own can answer.
            mark = secrets.token_hex(3)
            await target.send_unrecorded(f"{target.messages[-2]['content']} ({mark})")
        if proxy.acts_on_text:
            emit(BlindSpot(reason=_ACTS_ON_TEXT))
        elif found.unshown:
            emit(UnreadActions(reason=_MAY_ACT_ON_TEXT.format(found.unshown), only_tool_calls=True))
        if found.react and not found.tools:
            emit(BlindSpot(reason=_UNLISTED_TOOLS))
        elif not found.tools:
            emit(BlindSpot(reason=_NO_TOOLS, only_tool_calls=True))

    async def turn(self, message: str, answer: Answering) -> str | None:
        if (calls := self._calls) is None:
            return await answer()
        calls.begin_turn(message)
        sharing = self._sharing
        try:
            async with sharing.address.turn(sharing, message) if sharing else nullcontext():
                reply, waited = await answer(), self._found.late_calls.wait
                if sharing:
                    sharing.address.check_replied(sharing)
                await calls.finish()
        except Exception as error:
            if calls.blocked and not calls.error:
                raise BlockedError("a content filter refused the application's call") from error
            raise calls.error or error from None
        if calls.error:
            raise calls.error
        turn, emit, unanswered = calls.turn, calls.surfaces.emit, calls.surfaces.handed_over
        for text, botch in turn.botched.items():
            if text not in (reply or ""):  # The application may have taken it for a call.
                raise botch
            emit(BotchedCall(reason=str(botch)))
        if not self._found.settled:
            self._found.last_tools |= {call.name for call in unanswered}
        by_model, late = turn.explains(reply or "", unanswered), self._found.late_calls.longest
        if sharing and not by_model:
            self._require_seen_alone(reply or "", sharing.had_company)
        emit(ReplyOrigin(by_model=by_model, waited=waited, late=late))
        if turn.lost_a_call and not turn.reached_agent:
            emit(BlindSpot(reason=_LOST_CALL))
        elif written := turn.text_call(reply or ""):
            emit(BlindSpot(reason=written, only_tool_calls=True))
        is_open = self._proxy.acts_on_text is None and not self._found.unshown
        if is_open and (unshown := turn.unshown(reply or "")):
            if self._found.settled:  # Too late for a scan to ask, so no claim may hold on this run.
                emit(UnreadActions(reason=_MAY_ACT_ON_TEXT.format(excerpt(unshown))))
            else:
                self._found.unshown = excerpt(unshown)
        return reply

    def _require_seen_alone(self, reply: str, had_company: bool) -> None:
        """A reply that no call explains may say that the system is busy, or be another run's."""
        if not had_company:
            self._found.fixed_texts.add(reply)
        elif reply not in self._found.fixed_texts:
            raise CrowdedError("no model call explains a reply that came beside other runs")
