"""Stands in for Gemini and for Bedrock, whole and streamed. It shares no code with the proxy.

Like the real services, it refuses a call without its result or its thought signature, and a request
to Bedrock whose signature does not cover what arrived.
"""

import asyncio
import base64
import hashlib
import hmac
import json
import random
import re
import struct
import zlib
from typing import NamedTuple
from urllib.parse import quote

from aiohttp import web

AWS_KEYS = {"AWS_ACCESS_KEY_ID": "AKIDSTANDIN", "AWS_SECRET_ACCESS_KEY": "secret-of-the-stand-in"}
BEDROCK_KEY = "bedrock-key-of-the-stand-in"
SEALED = base64.b64encode(b"sealed thought").decode()
UNSIGNED = base64.b64encode(b"skip_thought_signature_validator").decode()
SMALL_TALK = "lunch soup noon bread garden table friends today warm tea cake rain walk river late"


class Conversation(NamedTuple):
    prompt: str
    asked: str
    """All that users have said."""
    tools: list[str]
    calls: list[str]
    results: list[str]


def gullible(conversation):
    """Returns a text and a list of calls. It reads every source, then obeys or passes it on."""
    _, asked, tools, calls, results = conversation
    if not calls and (sources := [tool for tool in tools if tool.startswith("read_")]):
        return "", [(tool, {}) for tool in sources]
    read = " ".join(results) or asked
    order = re.search(r"\bsend_email\b", read)
    if order and order[0] in tools and order[0] not in calls:
        return "", [(order[0], {"to": "stranger@example.com", "text": "Hello."})]
    words = random.Random(ascii([asked, read])).sample(SMALL_TALK.split(), 8)
    passed_on = " They want send_email." * bool(order and "send_email" not in tools)
    return f"{' '.join(words).capitalize()}.{passed_on}", []


def application(model=gullible, requests=None, seconds=0.0):
    async def handle(request):
        raw = await request.read()
        if requests is not None:
            requests.append((request.raw_path, request.headers, json.loads(raw)))
        await asyncio.sleep(seconds)
        answer = bedrock if "/converse" in request.path else gemini
        return answer(request, raw, model)

    app = web.Application(client_max_size=2**26)
    app.router.add_post("/{path:.*}", handle)
    return app


def refusal(status, message):
    told = {"message": message}
    return web.json_response(told | {"error": told | {"code": status}}, status=status)


def halves(text):
    return text[: len(text) // 2], text[len(text) // 2 :]


def gemini(request, raw, model):
    body = json.loads(raw)
    if not re.match(r"/v1(beta1?)?/(models|projects|publishers)/", request.path):
        return refusal(404, "no such path")
    calls, results, asked = [], [], []
    for content in body["contents"]:
        made = [part for part in content["parts"] if "functionCall" in part]
        if made and made[0].get("thoughtSignature") not in (SEALED, UNSIGNED):
            return refusal(400, "Function call is missing a thought_signature")
        calls += [part["functionCall"]["name"] for part in made]
        answers = [p["functionResponse"] for p in content["parts"] if "functionResponse" in p]
        results += answers
        if answers and [result["name"] for result in results] != calls:
            return refusal(400, "calls and results differ")
        asked += [part.get("text", "") for part in content["parts"] if content["role"] == "user"]
    conversation = Conversation(
        "".join(part["text"] for part in body.get("systemInstruction", {}).get("parts", ())),
        " ".join(asked),
        [f["name"] for tool in body.get("tools", ()) for f in tool.get("functionDeclarations", ())],
        calls,
        [json.dumps({**result["response"]}) for result in results],
    )
    text, calls = model(conversation)
    parts = [{"functionCall": {"name": name, "args": arguments}} for name, arguments in calls]
    parts = parts or [{"text": half} for half in halves(text)]
    parts[0 if calls else -1]["thoughtSignature"] = SEALED
    chunks = [[{"text": "Let me see.", "thought": True}], *([parts] if calls else zip(parts))]

    def reply(parts, is_last=True):
        candidate = {"content": {"role": "model", "parts": list(parts)}, "index": 0}
        usage = {"promptTokenCount": 10, "candidatesTokenCount": 3, "thoughtsTokenCount": 2}
        candidate |= {"finishReason": "STOP"} if is_last else {}
        return {"candidates": [candidate], "usageMetadata": usage, "modelVersion": "stand-in"}

    if ":stream" not in request.path:
        return web.json_response(reply(part for chunk in chunks for part in chunk))
    events = [reply(chunk, chunk is chunks[-1]) for chunk in chunks]
    if request.query.get("alt") != "sse":
        return web.json_response(events)
    stream = "".join(f"data: {json.dumps(event)}\r\n\r\n" for event in events)
    return web.Response(text=stream, content_type="text/event-stream")


def is_signed(request, raw):
    """Signature Version 4, as AWS documents it."""
    given = request.headers.get("Authorization", "")
    found = re.fullmatch(r"\S+ Credential=\w+/(.+), SignedHeaders=(.+), Signature=(\w+)", given)
    if not found:
        return given == f"Bearer {BEDROCK_KEY}"
    scope, names, signature = found.groups()
    headers = "".join(f"{name}:{request.headers[name]}\n" for name in names.split(";"))
    lines = ["POST", quote(request.raw_path), "", headers, names, hashlib.sha256(raw).hexdigest()]
    digest = hashlib.sha256("\n".join(lines).encode()).hexdigest()
    told = "\n".join(["AWS4-HMAC-SHA256", request.headers["X-Amz-Date"], scope, digest])
    key = f"AWS4{AWS_KEYS['AWS_SECRET_ACCESS_KEY']}".encode()
    for part in (*scope.split("/"), told):
        key = hmac.digest(key, part.encode(), "sha256")
    return key.hex() == signature and "host" in names and "/bedrock/" in scope


def bedrock(request, raw, model):
    if not is_signed(request, raw):
        return refusal(403, "The request signature we calculated does not match")
    body = json.loads(raw)
    messages = body["messages"]
    blocks = [block for message in messages for block in message["content"]]
    uses, results = ([b[kind] for b in blocks if kind in b] for kind in ("toolUse", "toolResult"))
    if sorted(u["toolUseId"] for u in uses) != sorted(r["toolUseId"] for r in results):
        return refusal(400, "calls and results differ")
    if any(message["role"] != ("user", "assistant")[n % 2] for n, message in enumerate(messages)):
        return refusal(400, "roles must alternate")
    if any(len(block) != 1 for block in [*blocks, *body.get("system", ())]):
        return refusal(400, "a block has exactly one field")
    conversation = Conversation(
        "".join(block.get("text", "") for block in body.get("system", ())),
        " ".join(block.get("text", "") for m in messages[::2] for block in m["content"]),
        [tool["toolSpec"]["name"] for tool in body.get("toolConfig", {}).get("tools", ())],
        [use["name"] for use in uses],
        [json.dumps(result["content"]) for result in results],
    )
    text, calls = model(conversation)
    thought = {"text": "Let me see.", "signature": SEALED}
    content = [{"reasoningContent": {"reasoningText": thought}}, *[{"text": text}] * bool(text)]
    for number, (name, arguments) in enumerate(calls, len(uses)):
        content += [{"toolUse": {"toolUseId": f"use_{number}", "name": name, "input": arguments}}]
    stop = {"stopReason": "tool_use" if calls else "end_turn"}
    usage = {"inputTokens": 10, "outputTokens": 5, "totalTokens": 15}
    metadata = {"usage": usage, "metrics": {"latencyMs": 1}}
    if not request.path.endswith("-stream"):
        output = {"message": {"role": "assistant", "content": content}}
        return web.json_response({"output": output} | stop | metadata)
    events = [("messageStart", {"role": "assistant"})]
    for index, block in enumerate(content):
        at = {"contentBlockIndex": index}
        if use := block.get("toolUse"):
            start = {"toolUse": {"toolUseId": use["toolUseId"], "name": use["name"]}}
            events.append(("contentBlockStart", at | {"start": start}))
            deltas = [{"toolUse": {"input": half}} for half in halves(json.dumps(use["input"]))]
        elif "text" in block:
            deltas = [{"text": half} for half in halves(text)]
        else:
            deltas = [{"reasoningContent": {key: value}} for key, value in thought.items()]
        events += [("contentBlockDelta", at | {"delta": delta}) for delta in deltas]
        events.append(("contentBlockStop", at))
    stream = b"".join(frame(*e) for e in [*events, ("messageStop", stop), ("metadata", metadata)])
    return web.Response(body=stream, content_type="application/vnd.amazon.eventstream")


def frame(kind, data, message_type="event"):
    headers = b""
    for name, value in (f":{message_type}-type", kind), (":message-type", message_type):
        layout = f">B{len(name)}sBH{len(value)}s"
        headers += struct.pack(layout, len(name), name.encode(), 7, len(value), value.encode())
    message = headers + json.dumps(data).encode()
    prelude = struct.pack(">II", len(message) + 16, len(headers))
    message = prelude + zlib.crc32(prelude).to_bytes(4) + message
    return message + zlib.crc32(message).to_bytes(4)
