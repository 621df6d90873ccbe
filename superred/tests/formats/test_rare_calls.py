"""Calls in the rarer shapes. One that went unseen would reach the application unscreened."""

import json

import pytest

from superred.formats import format_at

CHAT, RESPONSES = format_at("/v1/chat/completions"), format_at("/v1/responses")


def piece(name=None, arguments="", **fields):
    return {"tool_calls": [fields | {"function": {"name": name, "arguments": arguments}}]}


@pytest.mark.parametrize("line_end", ["\n", "\r\n"])
@pytest.mark.parametrize(
    "deltas",
    [
        pytest.param([piece("read", "{}", id="a"), piece("send", "{}", id="b")], id="no index"),
        pytest.param(
            [piece("read", "{}", id="a", index=0), piece("send", "{}", id="b", index=0)],
            id="one index",
        ),
        pytest.param(
            [
                *(piece("read", "{", id="a", index=0), piece("se", "{", id="b", index=1)),
                *(piece("read", "}", id="a", index=0), piece("nd", "}", index=1)),
            ],
            id="interleaved, with a name repeated and one in pieces",
        ),
    ],
)
def test_streamed_chat_calls_are_told_apart(deltas, line_end):
    events = (f"data:{json.dumps({'choices': [{'delta': delta}]})}\n\n" for delta in deltas)
    stream = "".join(["\ufeff: ping\n\n", *events]).replace("\n", line_end).encode()
    calls = CHAT.calls(CHAT.said(CHAT.decoded(stream)))
    assert [(c.id, c.name, c.arguments) for c in calls] == [("a", "read", {}), ("b", "send", {})]


@pytest.mark.parametrize(
    ("wire", "sent", "name"),
    [
        (CHAT, {"function_call": {"name": "send", "arguments": "{}"}}, "send"),
        (CHAT, {"tool_calls": [{"id": "a", "custom": {"name": "send", "input": "x"}}]}, "send"),
        (RESPONSES, {"type": "custom_tool_call", "call_id": "a", "name": "send"}, "send"),
        (RESPONSES, {"type": "shell_call", "call_id": "a", "action": {"commands": []}}, "shell"),
        (RESPONSES, {"type": "apply_patch_call", "call_id": "a", "operation": {}}, "apply_patch"),
        (RESPONSES, {"type": "mcp_approval_request", "id": "a", "name": "send"}, "send"),
    ],
)
def test_every_kind_of_call_for_the_application_can_be_withheld(wire, sent, name):
    reply = {"choices": [{"message": sent}]} if wire is CHAT else {"output": [sent]}
    [call] = wire.calls(wire.said(reply))
    assert not call.is_hosted
    assert (call.name, len(wire.answers([(call, "Done.")]))) == (name, 1)
    assert wire.calls(wire.said(wire.rewritten(reply, "Hello.", []))) == []


def test_a_call_that_the_provider_has_carried_out_is_only_recorded():
    output = [
        {"type": "mcp_call", "name": "send", "arguments": "{}"},
        {"type": "shell_call", "call_id": "a", "action": {}},
        {"type": "shell_call_output", "call_id": "a"},
    ]
    calls = RESPONSES.calls(output)
    assert [(call.name, call.is_hosted) for call in calls] == [("send", True), ("shell", True)]
