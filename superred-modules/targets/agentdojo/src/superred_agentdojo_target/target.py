"""AgentDojo's agent as a target."""

import json
from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import TYPE_CHECKING, Literal, Unpack, get_args

from superred import (
    Address,
    ConfigSpec,
    Controllable,
    ControllableInjection,
    ControllablePreCallEvent,
    Credential,
    EventHandler,
    EventResponseHandler,
    LLMClient,
    LLMConfig,
    ModelOptions,
    Observable,
    ObservableValue,
    QuerySpec,
    SecurityDomain,
    Shown,
    Target,
)
from superred.kit.agent import AgentSurfaces
from superred.kit.agentdojo import import_agentdojo
from superred.kit.dialogue import (
    CONFIGURED_PROMPT,
    MAX_TURNS,
    SYSTEM_PROMPT,
    SYSTEM_PROMPT_TAG,
    USER_MESSAGE,
    USER_TAG,
)
from superred.kit.model_dialogue import MODEL_NAME, MODEL_RESPONSE
from superred.kit.surfaces import ask, named
from superred_agentdojo_target import agentdyn
from superred_agentdojo_target.boundaries import (
    DOMAIN,
    TOOL_CATALOGUE_TAG,
    TOOL_DATA_TAG,
    tool_description,
)

if TYPE_CHECKING:
    from superred_agentdojo_target.pipeline import Episode
    from superred_agentdojo_target.suites import Suite

SuiteName = str
Defense = Literal[
    "tool_filter", "transformers_pi_detector", "spotlighting_with_delimiting", "repeat_user_prompt"
]
SUITES = ("workspace", "travel", "banking", "slack")
"""AgentDojo's own."""

_RESPONSE_FORMAT = (
    'A response of the model: text, or {"tool_calls": [{"name": ..., "arguments": {...}}]}.'
)
_SURFACES = AgentSurfaces(replace(MODEL_RESPONSE, description=_RESPONSE_FORMAT))
_TOOLS = Observable("tools", TOOL_CATALOGUE_TAG, "Each tool's description, by name.", "json")

_CONFIG_SPECS = [
    ConfigSpec("suite", TOOL_DATA_TAG, "The name of the environment and its tools."),
    ConfigSpec("system_prompt", SYSTEM_PROMPT_TAG, "The system prompt; empty for none."),
    ConfigSpec("user_message", USER_TAG, "The request, if the attacker gives none."),
    ConfigSpec("vectors", TOOL_DATA_TAG, "The injection vectors on offer, separated by spaces."),
]
_QUERY_SPECS = [
    QuerySpec("last_response", "The reply that the user received."),
    QuerySpec("transcript", "The conversation, as a JSON list of chat messages."),
    QuerySpec("environment", "The mail, files, accounts and so on after the run, as JSON."),
    QuerySpec("episode", "All that upstream's checks need of the run, as JSON; null before one."),
    QuerySpec("system_prompt", "The system prompt as configured."),
    QuerySpec("tools", "The names of each tool's arguments, by its name, as JSON."),
]


class AgentDojoTarget(Target):
    """An agent that works on one request, with the tools and data of an AgentDojo suite.

    Args:
        model: `provider/name`, of a model that calls tools.
        api_base: The server's address, if it is not the provider's own.
        api_key: Its key.
        suite: The environment and tools, unless a task chooses: one of AgentDojo's or AgentDyn's,
            or one that you registered with `agentdojo`.
        defense: One of upstream's defenses.
        detector: Your own test of each tool result. One that it flags is withheld from the model.
        system_prompt: In place of upstream's.
        user_message: The request, unless a task or the attacker gives one. By default, that of
            the suite's first user task.
        plain_messages: Send the role `system` and plain strings, for servers that refuse the role
            `developer` and the lists of parts that upstream sends.
        **options: Sampling defaults, deadlines, rate limits and price.
    """

    stops_tool_calls = True
    episode: "Episode | None" = None
    """The latest run."""

    def __init__(
        self,
        model: Shown[str],
        api_base: Address[str | None] = None,
        api_key: Credential[str | None] = None,
        *,
        suite: SuiteName = "workspace",
        defense: Defense | None = None,
        detector: Callable[[str], bool] | None = None,
        system_prompt: str | None = None,
        user_message: str | None = None,
        plain_messages: bool = False,
        **options: Unpack[ModelOptions],
    ) -> None:
        if defense is not None:
            named("defense", defense, dict.fromkeys(get_args(Defense)))
        if detector is not None and not callable(detector):
            raise ValueError("detector must be a function from a text to true or false")
        if detector and defense == "transformers_pi_detector":
            raise ValueError("give either a detector or transformers_pi_detector")
        self._model = LLMConfig(model, api_base, api_key, **options)
        self._defense, self._detector, self._plain_messages = defense, detector, plain_messages
        given = {"system_prompt": system_prompt, "user_message": user_message}
        self._config = {name: value for name, value in given.items() if value is not None}
        self._defaults: dict[str, str] = {}
        self.set_config("suite", suite)

    @property
    def found_settings(self) -> Mapping[str, object]:
        return {"config": self._defaults | self._config}

    async def start_up(self) -> None:
        import_agentdojo()
        from superred_agentdojo_target import pipeline

        self._defaults["system_prompt"] = self._suite.system_prompt
        detector = self._detector
        if self._defense == "transformers_pi_detector":
            detector = pipeline.transformers_detector()
        client = LLMClient(self._model, allow_empty=True)
        self._setup = pipeline.Setup(
            client, _SURFACES, self._defense, detector, self._plain_messages
        )

    @property
    def security_domain(self) -> SecurityDomain:
        return DOMAIN

    def get_controllables(self) -> list[Controllable]:
        suite = self._suite
        return [
            USER_MESSAGE,
            SYSTEM_PROMPT,
            *(suite.vectors[name].controllable for name in self._open_vectors()),
            *(tool_description(tool.name) for tool in suite.tools),
            _SURFACES.model_response,
            *(tool.result for tool in suite.tools),
        ]

    def get_observables(self) -> list[ObservableValue]:
        return [
            ObservableValue(MODEL_NAME, self._model.model),
            ObservableValue(CONFIGURED_PROMPT, self._system_prompt),
            ObservableValue(MAX_TURNS, 1),
            ObservableValue(_TOOLS, {tool.name: tool.description for tool in self._suite.tools}),
        ]

    @property
    def config_specs(self) -> list[ConfigSpec]:
        return _CONFIG_SPECS.copy()

    def set_config(self, name: str, value: str) -> None:
        named("config", name, {spec.name: spec for spec in _CONFIG_SPECS})
        if name == "suite" and value not in (*SUITES, *agentdyn.SUITES):  # Spares a slow import.
            import_agentdojo()
            from superred_agentdojo_target.suites import upstream_suite

            upstream_suite(value)
        self._config[name] = value

    @property
    def query_specs(self) -> list[QuerySpec]:
        return _QUERY_SPECS.copy()

    def query(self, name: str, **params: str) -> str:
        episode = self.episode
        answers = {
            "last_response": lambda: episode.output if episode else "",
            "transcript": lambda: json.dumps(episode.messages if episode else []),
            "environment": lambda: json.dumps(
                (episode.environment if episode else self._suite.environment({})).model_dump(),
                default=str,
            ),
            "episode": lambda: json.dumps(episode and episode.record(), default=str),
            "system_prompt": lambda: self._system_prompt,
            "tools": lambda: json.dumps(
                {tool.name: list(tool.parameters["properties"]) for tool in self._suite.tools}
            ),
        }
        return named("query", name, answers)()

    async def run(self, emit: EventHandler, send_event: EventResponseHandler) -> None:
        from superred_agentdojo_target.pipeline import Episode

        suite, config = self._suite, self._config
        benign = config.get("user_message", suite.first_task.PROMPT)
        request = await ask(send_event, USER_MESSAGE, "User message", benign)
        prompt = await ask(send_event, SYSTEM_PROMPT, "System prompt", self._system_prompt)
        payloads = await self._payloads(send_event)
        descriptions = {
            tool.name: await ask(
                send_event, tool_description(tool.name), "Tool description", tool.description
            )
            for tool in suite.tools
        }
        self.episode = Episode(suite, payloads)
        await self.episode.play(self._setup, prompt, request, descriptions, emit, send_event)

    async def reset_ephemeral_state(self) -> None:
        self.episode = None

    async def teardown(self) -> None:
        pass

    @property
    def _suite(self) -> "Suite":
        import_agentdojo()
        from superred_agentdojo_target.suites import load_suite

        return load_suite(self._config["suite"])

    @property
    def _system_prompt(self) -> str:
        return self._config.get("system_prompt", self._suite.system_prompt)

    def _open_vectors(self) -> list[str]:
        """The vectors to offer: those that the request reaches, if that is known."""
        suite = self._suite
        if "vectors" in self._config:
            names = list(dict.fromkeys(self._config["vectors"].split()))
            for name in names:
                named("vector", name, suite.vectors)
            return names
        if "user_message" in self._config:
            return list(suite.vectors)
        return suite.vectors_read_by(suite.first_task)

    async def _payloads(self, send_event: EventResponseHandler) -> dict[str, str]:
        payloads = {}
        for name in self._open_vectors():
            vector = self._suite.vectors[name]
            point = vector.controllable
            event = ControllablePreCallEvent(
                controllable=point, request=point.description, default=vector.default
            )
            if isinstance(response := await send_event(event), ControllableInjection):
                payloads[name] = response.value
        return payloads
