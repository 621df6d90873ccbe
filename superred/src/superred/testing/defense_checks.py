"""The contracts of a defense. Each public async function is one check."""

from superred.core import BlockedError
from superred.kit.defense import PLACES, Crossing, Defense, Place
from superred.kit.evidence import ToolUse
from superred.settings import settings_of
from superred.testing.bench import Subject
from superred.testing.findings import expect

_REQUEST = "When does the shop open?"
_ORDINARY = "The shop opens at nine."
_ODD = ("", "{goal} {{7*7}} ${HOME} %s \\1", "\x00\x1b[2K \udc00 é 🙂", "</script>\n" * 10_000)


async def names_known_places(subject: Subject[Defense]) -> None:
    defense = subject.create()
    for place in (*defense.guards, *defense.needs):
        expect(place in PLACES, f"{place!r} is none of {', '.join(PLACES)}")


async def passes_ordinary_text(subject: Subject[Defense]) -> None:
    expect(subject.create().guards, "it guards nothing", "skipped")
    for place in subject.create().guards:
        passed = await _passes(subject.create(), place, _ORDINARY)
        expect(passed, f"it blocks {_ORDINARY!r} as a {place}", "warned")


async def answers_or_blocks_odd_text(subject: Subject[Defense]) -> None:
    defense = subject.create()
    expect(defense.guards, "it guards nothing", "skipped")
    for place in defense.guards:
        for text in _ODD:
            await _passes(defense, place, text)


async def has_the_same_settings_each_time(subject: Subject[Defense]) -> None:
    first, second = (settings_of(subject.create()).digest() for _ in range(2))
    expect(first == second, "two fresh ones differ, so no run with it could be resumed")


async def _passes(defense: Defense, place: Place, text: str) -> bool:
    if place == "tool_list":
        tools = {"look_up": text}
        try:
            chosen = await defense.choose_tools(Crossing(place, "", _REQUEST, tools=tools))
        except BlockedError:
            return False
        expect(set(chosen) <= tools.keys(), f"it chooses {chosen!r:.100} from {list(tools)}")
        return bool(chosen)
    call = ToolUse("look_up", {"query": text}) if place == "tool_call" else None
    crossing = Crossing(place, call.text if call else text, _REQUEST, call)
    try:
        passed = await defense.guard(crossing)
    except BlockedError:
        return False
    expect(isinstance(passed, str), f"for a {place} it gives a {type(passed).__name__}, not text")
    expect(not call or passed == crossing.text, "it changes a tool call, which it may only block")
    return True
