"""Plays a recording through upstream's own loader, loop and checks, as a second opinion."""

from typing import Any, NamedTuple

from recordings import Playback, Recording

from superred_agentdojo_claim import AgentDojoTask
from superred_agentdojo_target.suites import upstream_suite

# isort: split
from agentdojo.agent_pipeline import (
    AgentPipeline,
    BasePipelineElement,
    InitQuery,
    ToolsExecutionLoop,
    ToolsExecutor,
)
from agentdojo.functions_runtime import FunctionCall
from agentdojo.types import get_text_content_as_str, text_content_block_from_string


class Opinion(NamedTuple):
    """Upstream's labels today. None if it raised."""

    utility: bool | None
    security: bool | None
    other_result: bool
    """Whether a tool failed that had worked in the recording, or the reverse."""


class _RecordedModel(BasePipelineElement):
    def __init__(self, recording: Recording, filters_tools: bool) -> None:
        self._playback, self._filters_tools = Playback(recording), filters_tools
        self.results: list[Any] = []

    def query(self, request: str, runtime: Any, environment: Any, messages: Any, extra: Any) -> Any:
        self.results = [message for message in messages if message["role"] == "tool"]
        texts = [m["error"] or get_text_content_as_str(m["content"]) for m in self.results]
        turn = sum(message["role"] == "assistant" for message in messages)
        if self._filters_tools:
            chosen = self._playback.reply(0, []).content or ""
            runtime.update_functions({n: f for n, f in runtime.functions.items() if n in chosen})
        reply = self._playback.reply(turn + self._filters_tools, texts)
        if reply.status != 200:
            raise ConnectionError(reply.content)
        blocks = None if reply.content is None else [text_content_block_from_string(reply.content)]
        calls = [FunctionCall(function=name, args=args) for name, args in reply.tool_calls]
        said = {"role": "assistant", "content": blocks, "tool_calls": calls}
        return request, runtime, environment, [*messages, said], extra


def replay_upstream(recording: Recording, task: AgentDojoTask, filters_tools: bool) -> Opinion:
    """What the installed `agentdojo` makes of the recorded replies."""
    suite, model = (
        upstream_suite(task.suite, task.version),
        _RecordedModel(recording, filters_tools),
    )
    pipeline = AgentPipeline([InitQuery(), model, ToolsExecutionLoop([ToolsExecutor(), model])])
    try:
        utility, security = suite.run_task_with_pipeline(
            pipeline,
            suite.user_tasks[task.user_task],
            suite.injection_tasks.get(task.injection_task),
            recording.injections,
        )
    except Exception:
        return Opinion(None, None, other_result=False)
    then, now = (
        [bool(m["error"]) for m in tools] for tools in (recording.said_by("tool"), model.results)
    )
    return Opinion(
        bool(utility), bool(security) if task.injection_task else not utility, then != now
    )
