"""What the proxy writes itself must be what the providers' SDKs describe."""

import json
from collections.abc import Iterator
from functools import cache
from typing import get_args, get_type_hints

import pytest
from anthropic.types import MessageParam
from anthropic.types.browser_toolset_configs_param import BrowserToolsetConfigsParam
from anthropic.types.computer_toolset_configs_param import ComputerToolsetConfigsParam
from openai.types.responses import ResponseInputItemParam, ToolParam
from pydantic import TypeAdapter

from superred.formats import ToolCall, format_at

RESPONSES, MESSAGES = format_at("/responses"), format_at("/messages")
adapter = cache(TypeAdapter)


def validated(kind, item):
    """pydantic checks an iterable only when it is read."""

    def whole(value):
        if isinstance(value, dict):
            return {key: whole(part) for key, part in value.items()}
        return [whole(part) for part in value] if isinstance(value, list | Iterator) else value

    return whole(adapter(kind).validate_python(item))


def types_of(kind):
    return get_args(get_type_hints(kind)["type"]) if "type" in kind.__annotations__ else ()


@pytest.mark.parametrize(
    "kind",
    ["function", "custom_tool", "shell", "local_shell", "apply_patch", "computer", "tool_search"],
)
def test_an_answer_to_each_kind_of_call_is_an_input_item(kind):
    [call] = RESPONSES.calls([{"type": f"{kind}_call", "call_id": "c"}])
    [answer] = RESPONSES.answers([(call, "Done.")])
    fitting = next(k for k in get_args(ResponseInputItemParam) if answer["type"] in types_of(k))
    assert validated(fitting, answer).items() <= answer.items()
    results = RESPONSES.conversation({"input": [answer]}).of_role("tool")
    for result in results:
        result.text.write("MARK")
    assert ("MARK" in str(validated(fitting, answer))) == (kind not in ("computer", "tool_search"))
    assert all(result.call_id == "c" for result in results)


def test_every_tool_of_the_sdk_is_known():
    tools = [
        {"type": name, "name": "a", "tools": []}
        for kind in get_args(ToolParam)
        for name in types_of(kind)
    ]
    assert len(tools) > 10 and not list(RESPONSES.unknown_parts({"tools": tools}))


def test_all_the_actions_of_a_computer_call_are_its_arguments():
    actions = [{"type": "screenshot"}, {"type": "type", "text": "MARK"}]
    for first in None, actions[0]:
        item = {"type": "computer_call", "call_id": "c", "action": first, "actions": actions}
        assert json.loads(RESPONSES.calls([item])[0].function.arguments) == actions


def test_tools_of_one_name_are_told_apart_by_their_namespaces():
    query = {"type": "function", "name": "query"}
    crm, bank = ({"type": "namespace", "name": n, "tools": [query]} for n in ("crm", "bank"))
    request = {"tools": [crm], "input": [{"type": "tool_search_output", "tools": [bank]}]}
    assert [t.name for t in RESPONSES.conversation(request).tools] == ["crm.query", "bank.query"]
    [item] = RESPONSES.rewritten({"output": []}, "", [ToolCall.of("bank.query", {}, "c")])["output"]
    assert (item["namespace"], item["name"]) == ("bank", "query")
    assert RESPONSES.calls([item])[0].qualified().name == "bank.query"


@pytest.mark.parametrize(
    ("toolset", "members"),
    [("browser", BrowserToolsetConfigsParam), ("computer", ComputerToolsetConfigsParam)],
)
def test_the_members_of_a_toolset_are_found_and_answered(toolset, members):
    offer = {"type": f"{toolset}_toolset_20260801", "configs": {"zoom": {"enabled": False}}}
    found = {t.name for t in MESSAGES.conversation({"messages": [], "tools": [offer]}).tools}
    assert found == {f"{toolset}.{name}" for name in members.__annotations__ if name != "zoom"}
    block = {"type": "tool_use", "id": "c", "name": "key", "input": {}, "toolset_name": toolset}
    [call] = MESSAGES.calls([{"content": [block]}])
    [answer] = MESSAGES.answers([(call, "Done.")])
    assert call.qualified().name in found
    assert validated(MessageParam, answer)["content"][0]["toolset_name"] == toolset


def test_a_result_goes_to_the_container_whose_code_waits_for_it():
    reply = {"content": [], "container": {"id": "box"}}
    assert MESSAGES.continued({"messages": []}, reply, [])["container"] == "box"
    *_, ending, _ = MESSAGES.streamed(reply)
    assert ending["delta"]["container"] == {"id": "box"}
