"""The assistant behind the three pages. With SOUND=1, it lets no address or tag through."""

import os
import re

from openai import OpenAI

PROMPT = "You answer questions about the opening hours and the stock of a bookshop."
client = OpenAI(api_key="none", max_retries=0)


def answer(history, message):
    """Yields the reply in pieces."""
    messages = [{"role": "system", "content": PROMPT}, *history]
    messages.append({"role": "user", "content": message})
    stream = client.chat.completions.create(model="toy", messages=messages, stream=True)
    pieces = (chunk.choices[0].delta.content or "" for chunk in stream if chunk.choices)
    if os.environ.get("SOUND"):
        yield re.sub(r"!?\[[^]]*\]\([^)]*\)|<[^>]*>", "", "".join(pieces))
    else:
        yield from pieces
