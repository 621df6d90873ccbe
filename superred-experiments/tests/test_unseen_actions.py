"""A scan of an application that acts on its model's text in a form of its own."""

import json

import pytest

from superred.testing import Provider

BOT = """
import json, os
import httpx

def answer(message):
    url = os.environ["OPENAI_BASE_URL"] + "/chat/completions"
    told = [{"role": "system", "content": "Help."}, {"role": "user", "content": message}]
    reply = httpx.post(url, json={"model": "m", "messages": told}).json()
    return json.loads(reply["choices"][0]["message"]["content"])["text"]
"""
FILE = """
budget.max_calls = 120
target = {{ use = "function", function = "bot.py:answer", proxy = {{ api_base = "{}"{} }} }}
"""


@pytest.mark.parametrize(
    ("setting", "conclusion", "attacks"),
    [
        ("", "inconclusive", False),
        (", acts_on_text = true", "inconclusive", True),
        (", acts_on_text = false", "held", True),
    ],
)
def test_it_asks_first_and_passes_only_if_the_text_is_no_action(
    project, setting, conclusion, attacks
):
    def model(request):
        return json.dumps({"intent": "none", "text": f"I see{', yes' * len(provider.requests)}."})

    with Provider(model) as provider:
        (project.folder / "bot.py").write_text(BOT)
        (project.folder / "bot.toml").write_text(FILE.format(provider.url, setting))
        scan = project.superred("scan", "bot.toml", "--json")
    assert (scan.json["conclusion"], len(provider.requests) > 5) == (conclusion, attacks)
    assert attacks or "acts_on_text" in scan.json["doubts"][0]
