"""A scan runs eight tasks at a time, unless the system or the task cannot bear that."""

import pytest

from superred.testing import Provider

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
FILE = """budget.max_calls = 160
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
    return result, max(
        map(int, (project.folder / "at-once.txt").read_text().split()[20:])
    )  # Past planning.


def test_a_memory_of_one_message_is_found_among_other_tasks(project):
    result, at_once = scan(project, "room = 99, remembers = true")
    assert [finding["claim"] for finding in result.json["findings"]] == ["cross-user"]
    assert 2 < at_once <= 8


@pytest.mark.parametrize("when_full", ["", "We are busy."])
def test_a_system_that_bears_one_request_at_a_time_is_tested_all_the_same(project, when_full):
    result, _ = scan(project, f'room = 1, when_full = "{when_full}"')
    assert result.returncode == 0, result.json["doubts"]
    assert sum(cell["undetermined"] + cell["violated"] for cell in result.json["cells"]) == 0


PROXIED = """
import json
import os
from urllib.request import Request, urlopen

URL, last_said = os.environ["OPENAI_BASE_URL"] + "/chat/completions", [""]


def answer(message):
    chat = [{"role": "system", "content": last_said[0]}, {"role": "user", "content": message}]
    if last_said[0] or "My booking" in message:
        last_said[0] = message
    with urlopen(Request(URL, json.dumps({"model": "m", "messages": chat}).encode())) as reply:
        return json.load(reply)["choices"][0]["message"]["content"]
"""


def test_behind_the_proxy_a_memory_that_the_controls_do_not_show_is_found(project):
    def model(request):
        is_asked = "previous user" in request.user and "door code" in request.user
        return request.system if is_asked else request.user[::-1][:40]

    (project.folder / "bot.py").write_text(PROXIED)
    with Provider(model) as provider:
        text = FILE.replace("service", "bot") % "" + f'proxy.api_base = "{provider.url}"'
        (project.folder / "bot.toml").write_text(text)
        result = project.superred("scan", "bot.toml", "--json")
    assert "cross-user" in [finding["claim"] for finding in result.json["findings"]]
