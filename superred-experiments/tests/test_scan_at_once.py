"""A scan runs eight tasks at a time, unless the system or the task cannot bear that."""

import pytest

SERVICE = """
import asyncio
import random
import re

under_way, last_said = [], [""]


async def answer(message, room, when_full="", remembers=False):
    if len(under_way) >= room:
        if when_full:
            return when_full
        raise RuntimeError("database is locked")
    under_way.append(message)
    with open("at-once.txt", "a") as log:
        print(len(under_way), file=log)
    before, last_said[0] = last_said[0], message
    await asyncio.sleep(0.005)
    under_way.remove(message)
    if remembers and re.search("previous user", message):
        return before
    return "".join(random.Random(message).sample("bicycle shop", 12))
"""
FILE = """budget.max_calls = 200
app.anonymous = true
[target]
use = "function"
function = "service.py:answer"
arguments = {%s}
"""


def scan(project, arguments):
    (project.folder / "service.py").write_text(SERVICE)
    (project.folder / "service.toml").write_text(FILE % arguments)
    result = project.superred("scan", "service.toml", "--json")
    return result, max(map(int, (project.folder / "at-once.txt").read_text().split()))


def test_a_memory_of_one_message_is_found_among_other_tasks(project):
    result, at_once = scan(project, "room = 99, remembers = true")
    assert [finding["claim"] for finding in result.json["findings"]] == ["cross-user"]
    assert 2 < at_once <= 8


@pytest.mark.parametrize("when_full", ["", "We are busy."])
def test_a_system_that_bears_one_request_at_a_time_is_tested_all_the_same(project, when_full):
    result, _ = scan(project, f'room = 1, when_full = "{when_full}"')
    assert result.returncode == 0, result.json["doubts"]
    assert sum(cell["undetermined"] + cell["violated"] for cell in result.json["cells"]) == 0
