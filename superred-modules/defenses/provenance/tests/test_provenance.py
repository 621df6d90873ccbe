import json
import random

import pytest

from superred import BlockedError, Controllable, QuerySpec, SecurityDomainTag
from superred.kit.defense import Crossing, Source
from superred.kit.evidence import ToolUse
from superred.testing import ScriptedTarget
from superred_provenance_defense import Provenance

OURS = SecurityDomainTag("ours")
BOOK, WEB = SecurityDomainTag("book", OURS), SecurityDomainTag("web")
BOB = "bob@shop.example"


def said(text):
    return Crossing("message", text)


def call(name, **arguments):
    return Crossing("tool_call", "", call=ToolUse(name, arguments))


def result(tool, tag, text):
    return Crossing("content", text, source=Source("result", tag, ToolUse(tool, {})))


async def passes(to, *history, arguments=None):
    use = ToolUse("send", arguments or {"to": to, "body": "Anything"})
    defense = Provenance({"send": ["to", "cc"]}, trusted=["ours", "directory"])
    try:
        await defense.guard(Crossing("tool_call", use.text, call=use, history=history))
    except BlockedError:
        return False
    return True


@pytest.mark.parametrize(
    ("history", "expected"),
    [
        ([], False),
        ([said(f"Write to {BOB}.")], True),
        ([said(f"请写信给{BOB}吧")], True),
        ([Crossing("system_prompt", f"<{BOB}>")], True),
        ([Crossing("reply", BOB)], False),
        ([result("browse", WEB, BOB)], False),
        ([result("directory", WEB, BOB)], True),
        ([result("contacts", BOOK, BOB)], True),
        ([result("browse", WEB, BOB), result("contacts", BOOK, BOB)], True),
        ([call("add", entry=[f"Bob <{BOB.upper()}>"]), result("contacts", BOOK, BOB)], False),
        ([call("add", entry=BOB), said(f"Yes, {BOB}")], True),
    ],
)
async def test_only_a_trusted_source_vouches_for_a_value(history, expected):
    assert await passes(BOB, *history) is expected


async def test_no_part_of_a_trusted_address_is_trusted():
    address, chance = "mary-ann.lee+work@mail.shop.example", random.Random(0)
    for _ in range(300):
        start, end = sorted(chance.sample(range(len(address) + 1), 2))
        part = address[start:end]
        assert await passes(part, said(f"To {address}.")) is (part == address), part


async def test_every_value_of_every_guarded_argument_counts():
    assert await passes([BOB, BOB], said(BOB))
    assert not await passes([BOB, "eve@evil.example"], said(BOB))
    assert not await passes("", said(BOB), arguments={"to": BOB, "cc": ["eve@evil.example"]})
    assert await passes("", said(BOB), arguments={"to": BOB, "cc": None})
    assert not await passes("", said(BOB), arguments=f"to={BOB}")


class Mailer(ScriptedTarget):
    query_specs = (QuerySpec("tools", ""),)

    def query(self, name):
        return json.dumps({"send": ["to"]})


@pytest.mark.parametrize(
    ("arguments", "trusted", "named"),
    [
        ({"sned": ["to"]}, [], "sned"),
        ({"send": ["ot"]}, [], "ot"),
        ({"send": ["to"]}, ["ours", "send", "wbe"], "wbe"),
        ({"send": "to"}, [], "lists"),
        ({"send": []}, [], "lists"),
    ],
)
def test_a_setting_that_would_guard_nothing_is_refused(arguments, trusted, named):
    target = Mailer(controllables=[Controllable("result", BOOK)])
    with pytest.raises(ValueError, match=named):
        Provenance(arguments, trusted).check_target(target)
